"""The search by `rg`: one run walks the tree and counts, and a second gets the few lines that will be shown.

Permissions are applied to the names that the first run gives, so no line of a withheld file ever reaches this process.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import trio

from fc_agent.features.search.grep_worker import clipped
from fc_agent.features.search.query import Findings, Query
from fc_agent.workspace.gitfiles import excludes_file, repository_root
from fc_agent.workspace.walk import Folder

_MAX_OUTPUT_BYTES = 256 * 2**20
_MAX_ARGUMENT_CHARS = 60_000
_ROW = re.compile(rb"([^\0]+)\0(?:(\d+):(\d+):|(\d+)-)(.*)\n")
_COUNT = re.compile(r"([^\0]+)\0(\d+)\r?\n")
_DOT = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]?|(\.)", re.DOTALL)
_ANY_CHARACTER = r"(?:.|(?-u:[\xc0-\xff]))"
"""Also a letter of an 8-bit encoding, which is no character to `rg`."""
_NOT_UTF8 = r"(?-u:(?:^|[\x00-\x7f])[\x80-\xc1]|[\xc2-\xff](?:[^\x80-\xbf]|$))"


class Unfit(Exception):
    """`rg` cannot do this search, as when the pattern looks behind. The plain engine does it, or says what is wrong."""


class Ripgrep:
    def __init__(self, program: str, query: Query, env: Mapping[str, str]) -> None:
        self._query, self._env = query, env
        self._command = [program, "--no-config", "--no-messages", "--null", "--with-filename"]
        pattern = _DOT.sub(lambda found: _ANY_CHARACTER if found[1] else found[0], query.pattern)
        self._matching = ["--crlf", *["--ignore-case"] * query.ignore_case]
        if query.multiline:
            self._matching += ["--multiline", "--multiline-dotall"]
            pattern = re.sub(r"\\.|\n", lambda found: r"(?:\r?\n)" if found[0] in ("\n", r"\n") else found[0], pattern)
        self._matching.append(f"--regexp={pattern}")

    async def count(self, where: Sequence[str], into: Findings) -> dict[str, int]:
        """For every text file, its matching lines. `where` is what `place` gave."""
        output, is_whole = await self._run("--count", "--include-zero", *self._matching, *where)
        counts = {file: int(count) for file, count in _COUNT.findall(os.fsdecode(output))}
        if not counts:  # Only the plain engine can tell why: there may be no file, or none that is text to `rg`.
            raise Unfit
        into.is_incomplete |= not is_whole
        return counts

    async def in_legacy_encodings(self, where: Sequence[str]) -> list[str]:
        """The files in which `rg` cannot find a pattern's letters beyond ASCII."""
        if self._query.pattern.isascii():
            return []
        output, _ = await self._run("--files-with-matches", f"--regexp={_NOT_UTF8}", *where)
        return os.fsdecode(output).split("\0")[:-1]

    async def fetch_rows(self, files: Sequence[str], into: Findings) -> None:
        query = self._query
        options = ["--line-number", "--column", "--no-heading", "--no-context-separator", "--text", "--threads=1"]
        options += [
            f"--max-count={query.matches}",
            f"--before-context={query.before}",
            f"--after-context={query.after}",
        ]
        per_run = max(1, _MAX_ARGUMENT_CHARS // max(map(len, files), default=1))
        for start in range(0, len(files), per_run):
            output, is_whole = await self._run(*options, *self._matching, "--", *files[start : start + per_run])
            into.is_incomplete |= not is_whole
            position = 0
            while row := _ROW.match(output, position):
                file, hit, column, near, line = row.groups()
                position, line = row.end(), line.removesuffix(b"\r")
                text = clipped(_decoded(line), len(_decoded(line[: int(column or 1) - 1])))
                into.rows.setdefault(os.fsdecode(file), []).append((int(hit or near), bool(hit), text))

    async def _run(self, *arguments: str) -> tuple[bytes, bool]:
        """Its output, and whether it met no error. `rg` starts nothing, so it needs none of `run_process`'s care."""
        try:
            # Not a pipe: `rg` writes once for each file, and waking up that often would cost more than the search.
            with tempfile.TemporaryFile() as output:
                ended = await trio.run_process(
                    [*self._command, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env=self._env,
                    check=False,
                )
                if ended.returncode < 0 or output.seek(0, os.SEEK_END) > _MAX_OUTPUT_BYTES:
                    raise Unfit
                output.seek(0)
                return output.read(), ended.returncode in (0, 1)
        except (OSError, ValueError):
            raise Unfit from None


def place(root: Path, workspace: Path, last_names: Sequence[str]) -> list[str]:
    """The arguments that make `rg` visit the files that `walk` would, or those whose names fit these patterns."""
    if not root.is_dir():
        return ["--", str(root)]
    options = ["--hidden", "--glob=!.git", "--no-ignore-dot", "--no-ignore-global"]
    if Folder.open(root, workspace).ignores_nothing:
        options.append("--no-ignore")
    elif (top := repository_root(root)) is None:
        options += ["--no-require-git", *["--no-ignore-parent"] * (root == workspace)]
    elif os.path.isfile(users_rules := excludes_file(top)):
        options.append(f"--ignore-file={users_rules}")
    # A type narrows the search as `--glob` would, but brings back nothing that is ignored.
    if all(re.fullmatch(r"[\w.*-]+", name) and "**" not in name for name in last_names):
        options += [*(f"--type-add=wanted:{name}" for name in last_names), "--type=wanted"]
    return [*options, "--", str(root)]


def _decoded(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")
