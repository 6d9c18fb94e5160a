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
from pathlib import Path

import trio
from attrs import field, frozen

from fc_agent.runtime.tool import ToolError
from fc_agent.workspace.processes import program_path, run_process

_ARGUMENT_BYTES = 100_000
_START_WORKER = "import sys; sys.path[:] = sys.argv[1:]; from fc_agent.features.search.grep_worker import main; main()"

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
    rg = shutil.which("rg", path=program_path({**os.environ, **env}))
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
    regex: re.Pattern[str], files: list[str], env: Mapping[str, str], *, context: int, room: int, into: list[FileResult]
) -> None:
    """Results go `into` the list as they come, so that they outlive a cancellation."""
    request = {"pattern": regex.pattern, "flags": regex.flags, "files": files, "context": context, "room": room}
    # Isolated, and without the current folder, so that no module of the user's project can stand in for one of ours.
    imports = [str(Path(__file__).parents[3]), *filter(os.path.isabs, sys.path)]
    unfinished = b""

    def take(chunk: bytes) -> None:
        nonlocal unfinished
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        into.extend(FileResult(**json.loads(line)) for line in lines)

    ended = await run_process(
        [sys.executable, "-I", "-S", "-c", _START_WORKER, *imports],
        cwd=Path("/"),
        env=env,
        on_output=take,
        on_stderr=lambda warning: None,
        stdin=json.dumps(request).encode(),
    )
    if ended.code:
        raise ToolError(f"The search ended early (status {ended.code}). Narrow `path` or `glob`.")
