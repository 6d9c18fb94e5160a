"""Carries out a search: by `rg` if it is installed and able, else by the plain engine, a walk and a Python process."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import trio
from attrs import frozen

from fc_agent.base.text import detect_encoding
from fc_agent.features.search.globbing import Glob, files_in
from fc_agent.features.search.query import Findings, Query
from fc_agent.features.search.ripgrep import Ripgrep, Unfit, place
from fc_agent.runtime.tool import ToolError
from fc_agent.workspace.processes import StartError, program_path, run_process

MAX_FILE_BYTES = 100_000_000
_START_WORKER = "import sys; sys.path[:] = sys.argv[1:]; from fc_agent.features.search.grep_worker import main; main()"


@frozen
class Search:
    query: Query
    workspace: Path
    places: dict[Path, Glob]
    excludes: Callable[[str], bool]
    may_read: Callable[[str], bool]
    env: Mapping[str, str]

    async def run(self, into: Findings) -> None:
        program = shutil.which("rg", path=program_path({**os.environ, **self.env}))
        rg, for_python = program and Ripgrep(program, self.query, self.env), []
        for root, glob in self.places.items():
            try:
                if not rg or not _suits_rg(root):
                    raise Unfit
                for_python += await self._count(rg, root, glob, into)
            except Unfit:
                for_python += await trio.to_thread.run_sync(self._walk, root, glob, into, abandon_on_cancel=True)
        if rg and (first := self._first_matching(into)):
            try:
                await rg.fetch_rows(first, into)
            except Unfit:
                for_python += first
        if for_python:
            await self._match_in_python(sorted(set(for_python)), into)

    async def _count(self, rg: Ripgrep, root: Path, glob: Glob, into: Findings) -> list[str]:
        """Returns the files that are left to the plain engine."""
        where = place(root, self.workspace, [rest[-1] if rest else "**" for rest in glob.patterns])
        counts, legacy = await rg.count(where, into), set(await rg.in_legacy_encodings(where))
        return await trio.to_thread.run_sync(self._sift, root, glob, counts, legacy, into, abandon_on_cancel=True)

    def _sift(self, root: Path, glob: Glob, counts: dict[str, int], legacy: set[str], into: Findings) -> list[str]:
        """Every file is judged, matching or not, so that no note depends on what a withheld one holds."""
        start, takes, for_python = len(os.path.join(root, "")), glob.matcher()[1], []
        for file, count in counts.items():
            if ((relative := file[start:]) and not takes(relative)) or self.excludes(file):
                continue
            if not self.may_read(file):
                into.skipped[file] = "withheld"
            elif file in legacy:
                for_python.append(file)
            else:
                into.counts[file] = count
        folders = {str(root)} if root.is_dir() else set()
        for folder in {file.rpartition("/")[0] for file in counts}:
            while len(folder) >= start and folder not in folders:
                folders.add(folder)
                folder = folder.rpartition("/")[0]
        into.folders |= folders
        return for_python

    def _first_matching(self, found: Findings) -> list[str]:
        files, wanted = [], self.query.matches
        for file in sorted(file for file, count in found.counts.items() if count):
            if wanted <= 0:
                break
            files.append(file)
            wanted -= found.counts[file]
        return files

    def _walk(self, root: Path, glob: Glob, into: Findings) -> list[str]:
        files = []
        for file in files_in(self.workspace, root, glob, into.folders):
            if self.excludes(file):
                continue
            if reason := self._reason_to_skip(file):
                into.skipped[file] = reason
            else:
                files.append(file)
        return files

    def _reason_to_skip(self, file: str) -> str:
        try:
            if not self.may_read(file) or (os.path.islink(file) and not self.may_read(os.path.realpath(file))):
                return "withheld"
            return "large" if os.path.getsize(file) > MAX_FILE_BYTES else ""
        except OSError:
            return "unreadable"

    async def _match_in_python(self, files: list[str], into: Findings) -> None:
        # Isolated, and without the current folder, so that no module of the user's project can stand in for ours.
        imports = [str(Path(__file__).parents[3]), *filter(os.path.isabs, sys.path)]
        unfinished, complaint = bytearray(), bytearray()

        def take(chunk: bytes) -> None:
            unfinished.extend(chunk)
            if b"\n" in chunk:
                *lines, unfinished[:] = unfinished.split(b"\n")
                for file, count, rows in map(json.loads, lines):
                    if isinstance(count, str):
                        into.skipped[file] = count
                    else:
                        into.counts[file], into.rows[file] = count, rows

        try:
            ended = await run_process(
                [sys.executable, "-I", "-S", "-Wignore", "-c", _START_WORKER, *imports],
                cwd=Path("/"),
                env=self.env,
                on_output=take,
                on_stderr=complaint.extend,
                stdin=json.dumps({**self.query._asdict(), "files": files}).encode(),
            )
        except StartError as error:
            raise ToolError(f"Nothing was searched. {error}") from None
        if ended.code:
            said = complaint.decode(errors="replace").strip().rpartition("\n")[2]
            raise ToolError(said or f"The search ended early (status {ended.code}). Narrow `path` or `glob`.")


def _suits_rg(root: Path) -> bool:
    """`rg` misreads some encodings and line ends. A file that the call names then goes to the plain engine."""
    if not root.is_file():
        return root.is_dir()
    try:
        with root.open("rb") as file:
            head = file.read(8192)
    except OSError:
        return False  # The plain engine reports it.
    encoding = detect_encoding(head)
    return encoding is not None and encoding.codec == "utf-8" and (b"\n" in head or b"\r" not in head)
