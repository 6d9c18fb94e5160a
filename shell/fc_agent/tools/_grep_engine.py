"""Runs a search in child processes.

One matcher, Python's, decides every result. `rg` only rules out files that cannot match, which is most of the work,
so the results are the same with it, without it and with any version of it.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import trio
from attrs import field, frozen

from fc_agent.tools.base import ToolError

_ARGUMENT_BYTES = 100_000
_START_WORKER = "import sys; sys.path[:] = sys.argv[1:]; from fc_agent.tools._grep_worker import main; main()"

# The two engines agree on plain ASCII text. Any other byte brings in encodings, line ends or Unicode tables.
_UNUSUAL_BYTE = r"(?-u:[\x00-\x08\x0b-\x1f\x7f-\xff])"
_READ_DIFFERENTLY = re.compile(
    r"""  [^ -~]                            # case folding beyond ASCII
        | \\[ABZ<>] | \\b\{                 # anchors
        | \[\^?\]?(?:\\.|[^\]\\])*?(?:\[|&&|--|~~)  # nested sets and set operations
        | (?<!\\)\{(?!\d+(?:,\d*)?\})       # braces that are not a plain count
        | \(\?[a-zA-Z-]*[xa]                # verbose and ASCII modes
        | \$.*\^ | \\b[^|]*(?<!\[)\^        # rg misses a line's start after another anchor
    """,
    re.VERBOSE,
)


@frozen
class FileResult:
    file: str
    count: int = 0
    rows: list[tuple[int, bool, str]] = field(factory=list)
    """Line number, whether the line matches, and its text. Only as many as could be shown."""
    skipped: str = ""


async def candidates(regex: re.Pattern[str], files: list[str], env: Mapping[str, str]) -> list[str]:
    """Those of `files` (absolute paths) that may match."""
    # A relative entry of PATH would find a program that came with the project.
    folders = [each for each in env.get("PATH", os.environ.get("PATH", "")).split(os.pathsep) if os.path.isabs(each)]
    rg = shutil.which("rg", path=os.pathsep.join(folders))
    if rg is None or len(files) < 2 or _READ_DIFFERENTLY.search(regex.pattern):
        return files
    command = [rg, "--no-config", "--files-with-matches", "--null", "--text", "--encoding=none"]
    command += ["--ignore-case"] if regex.flags & re.IGNORECASE else []
    command += [f"--regexp={_UNUSUAL_BYTE}", f"--regexp={regex.pattern}", "--"]
    kept: set[bytes] = set()
    for batch in _batches(files):
        try:
            done = await trio.run_process(
                command + batch, capture_stdout=True, stderr=subprocess.DEVNULL, check=False, env=env
            )
        except OSError:
            return files
        if done.returncode not in (0, 1):  # It refuses look-around and back-references, or could not read a file.
            return files
        kept.update(done.stdout.split(b"\0"))
    return [file for file in files if os.fsencode(file) in kept]


def _batches(files: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for file in files:
        batch.append(file)
        size += len(os.fsencode(file)) + 9
        if size > _ARGUMENT_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


async def match_lines(
    regex: re.Pattern[str], files: list[str], *, context: int, room: int, lifetime_s: int, into: list[FileResult]
) -> None:
    """Results go `into` the list as they come, so that they outlive a cancellation."""
    request = {"pattern": regex.pattern, "flags": regex.flags, "files": files}
    request |= {"context": context, "room": room, "lifetime_s": lifetime_s}
    # Isolated, and without the current folder, so that no module of the user's project can stand in for one of ours.
    imports = [str(Path(__file__).parents[2]), *filter(os.path.isabs, sys.path)]
    command = [sys.executable, "-I", "-S", "-c", _START_WORKER, *imports]
    process = await trio.lowlevel.open_process(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    )
    assert process.stdin is not None and process.stdout is not None
    try:
        with suppress(trio.BrokenResourceError):  # The exit status tells of that below.
            await process.stdin.send_all(json.dumps(request).encode())
        await process.stdin.aclose()
        unfinished = b""
        async for chunk in process.stdout:
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            into += [FileResult(**json.loads(line)) for line in lines]
        if await process.wait():
            raise ToolError(f"The search ended early (status {process.returncode}). Narrow `path` or `glob`.")
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.stdin.aclose()
            await process.stdout.aclose()
            await process.wait()
