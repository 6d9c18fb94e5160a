"""Gathers what the simple commands of one line would run, read and write."""

import glob
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from itertools import islice, takewhile
from pathlib import Path

from fc_agent.features.permissions.commandline.expansion import Word
from fc_agent.features.permissions.commandline.programs import FILE_COMMANDS, Reading, files_named, is_listed, reading
from fc_agent.workspace.guarded import git_may_run_programs
from fc_agent.workspace.paths import resolve
from fc_agent.workspace.processes import command_environment, program_path
from fc_core.policies.permissions.access import UNKNOWN, Access

Folders = frozenset[str]
"""Every directory that the shell may be in."""

_MAX_MATCHES = 500
_MAX_SEARCHED = 50_000
_MAX_FOLDERS = 16
_NOT_FILES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")


class Survey:
    def __init__(self, workspace: Path, is_withheld: Callable[[str], bool] | None, env: Mapping[str, str]) -> None:
        self.anywhere: Folders = frozenset([str(workspace)])
        """Where the shell may be by now, whichever of the commands so far have succeeded."""
        self.parts: list[str] = []
        """The commands that are not plainly read-only, as written. Allow rules must cover each."""
        self.forms: list[str] = []
        """Every spelling of every command. A deny rule needs to match only one."""
        self.doubt = ""
        self._workspace, self._is_withheld, self._env = workspace, is_withheld, env
        self._programs_known = True
        self._unknown_paths: set[str] = set()
        # These four map each path, as it was given, to where it leads.
        self._reads: dict[str, str] = {}
        self._writes: dict[str, str] = {}
        # A command such as `cp` needs approval as a command, so only rules that restrict a path see its files.
        self._named_reads: dict[str, str] = {}
        self._named_writes: dict[str, str] = {}

    def start_in(self, folder: str) -> None:
        """Starting in a folder counts as reading it, as `cd` does."""
        self.anywhere = frozenset([folder])
        self._note(self._reads, folder, ".")

    def access(self, command: str) -> Access:
        return Access(
            reads=tuple(sorted(set(self._reads.values()) - {str(self._workspace)})),
            writes=tuple(sorted(set(self._writes.values()))),
            read_as=_other_spellings(self._reads, self._named_reads),
            written_as=_other_spellings(self._writes, self._named_writes),
            command=command,
            parts=tuple(dict.fromkeys(self.parts)),
            forms=tuple(form for form in dict.fromkeys(self.forms) if form != command),
            doubt=self.doubt,
            programs_known=bool(self.doubt) and self._programs_known,
            unknown_paths=tuple(sorted(self._unknown_paths)),
        )

    def doubts(self, why: str) -> None:
        self.doubt = self.doubt or why

    def doubts_program(self, why: str) -> None:
        """The line may start a program that it does not name."""
        self.doubts(why)
        self._programs_known = False

    def spell(self, words: list[Word]) -> None:
        """Notes three forms: as written, without quotes, and without the path to the program."""
        known = [each.value or "" for each in takewhile(lambda each: each.value is not None and not each.glob, words)]
        self.forms.append(" ".join(each.raw for each in words).strip())
        if known:
            rest = [*known[1:], UNKNOWN] if len(known) < len(words) else known[1:]
            self.forms += [" ".join([name, *rest]) for name in (known[0], os.path.basename(known[0]))]

    def is_plain(self, program: str, arguments: list[Word], here: Folders) -> bool:
        """Whether the command is plainly read-only. Also notes what it reads."""
        if not is_listed(program):
            return False
        is_plain = all(each.value is not None for each in arguments)
        for folder in sorted(here):
            expanded = [_expanded(each, folder) for each in arguments]
            found = reading(program, [value for values in expanded for value in values])
            is_plain &= found.is_plain and all(len(values) <= _MAX_MATCHES for values in expanded)
            if program == "git" and is_plain:
                is_plain = not git_may_run_programs(Path(os.path.realpath(os.path.join(folder, found.paths[0]))))
            is_unknown = found.opens_more or any(each.value is None for each in arguments)
            if found.opens_files and (is_unknown or any(len(values) > _MAX_MATCHES for values in expanded)):
                self._unknown_paths.add("read")
            for path in found.paths:
                resolved = self._note(self._reads, folder, path)
                if found.is_recursive and resolved and not self._search(program, found, folder, path, resolved):
                    is_plain = False
                    self._unknown_paths.add("read")
        return is_plain

    def note_files(self, program: str, arguments: list[Word], here: Folders) -> None:
        for folder in sorted(here) if program in FILE_COMMANDS else ():
            expanded = [_expanded(each, folder) for each in arguments]
            if any(len(values) > _MAX_MATCHES for values in expanded):
                self.doubts("names too many files to check")
            named = files_named(program, [value for values in expanded for value in values], folder)
            unknown = {each.raw for each in arguments if each.value is None}
            for notes, paths in ((self._named_reads, named.reads), (self._named_writes, named.writes)):
                for path in filter(None, paths):
                    self._note(notes, folder, path)
                if unknown.intersection(paths):
                    self._unknown_paths.add("read" if notes is self._named_reads else "edit")

    def redirect(self, target: Word, here: Folders, writes: bool) -> None:
        if target.value is None or target.glob or target.value.startswith(("/dev/tcp/", "/dev/udp/")):
            self.doubts("redirects to a place that is only known when it runs")
            return
        for folder in here:
            self._note(self._writes if writes else self._reads, folder, target.value)

    def change_directory(self, arguments: list[Word], here: Folders) -> Folders:
        target = arguments[0].value if len(arguments) == 1 and not arguments[0].glob else None
        if not target or target.startswith(("-", "+")) or len(self.anywhere) > _MAX_FOLDERS:
            self.doubts("changes to a directory that is only known when it runs")
            return here
        # bash takes `link/..` by its spelling first, and as the disk has it if that fails.
        there = {os.path.normpath(os.path.join(folder, target)) for folder in here}
        if ".." in target:
            there |= {os.path.realpath(os.path.join(folder, target)) for folder in here}
        for folder in there:
            self._note(self._reads, folder, ".")
        self.anywhere |= there
        return frozenset(there)

    def can_enter(self, target: str) -> bool:
        """Whether `cd target` will succeed. An earlier command that does more than read could remove the folder."""
        paths = [os.path.join(folder, target) for folder in self.anywhere]
        return not (self.parts or self.doubt) and all(
            # Outside the workspace, a sandbox may show other folders than we see.
            os.path.isdir(path) and os.access(path, os.X_OK) and Path(path).resolve().is_relative_to(self._workspace)
            for path in paths
        )

    def _note(self, paths: dict[str, str], folder: str, given: str) -> str | None:
        if given in _NOT_FILES:
            return None
        joined = os.path.join(folder, given)
        try:
            resolved = str(resolve(self._workspace, joined))
        except ValueError:
            self.doubts("names a path that leads nowhere")
            return None
        # `link/../a` and `a` may be two files, and neither may hide the other.
        spelled = os.path.normpath(joined)
        paths[spelled if paths.get(spelled, resolved) == resolved else joined] = resolved
        return resolved

    def _search(self, program: str, found: Reading, folder: str, given: str, root: str) -> bool:
        """Notes a few of the files under `root` that may not be read freely. False if there are too many to tell."""
        if self._is_withheld is None or not os.path.isdir(root):
            return True
        listed = self._listed(program, found.filters, root, folder, given) if found.is_plain else None
        files = list(islice(_files_under(root), _MAX_SEARCHED + 1)) if listed is None else listed
        for path in islice(filter(self._is_withheld, files), 20):
            self._note(self._reads, root, path)
        is_whole = listed is not None or len(files) <= _MAX_SEARCHED
        return is_whole and not (program == "diff" and any(map(os.path.islink, files)))

    def _listed(self, program: str, filters: tuple[str, ...], root: str, folder: str, given: str) -> list[str] | None:
        """Only rg knows for sure which files its ignore rules, globs and types leave, and only git which it tracks."""
        listings = {"rg": ["--files", "--null", *filters, "--", given], "git": ["-C", root, "ls-files", "-z"]}
        if program not in listings or (path := shutil.which(program, path=program_path(self._env))) is None:
            return None
        try:
            argv, env = [path, *listings[program]], command_environment(self._env)
            done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, timeout=20, check=False)
        except (OSError, subprocess.TimeoutExpired):
            return None
        names, skipped = os.fsdecode(done.stdout).split("\0")[:-1], len(given) if program == "rg" else 0
        return [f"{root}/{name[skipped:].lstrip('/')}" for name in names] if done.returncode in (0, 1) else None


def _other_spellings(opened: dict[str, str], named: dict[str, str]) -> tuple[str, ...]:
    return tuple(sorted({*opened, *named, *named.values()} - set(opened.values())))


def _expanded(word: Word, folder: str) -> list[str]:
    if word.glob is None:
        return [word.raw if word.value is None else word.value]
    # Python's brackets differ from bash's, so each stands for any character: more matches, never fewer.
    pattern = re.sub(r"\[[^/]*\]", "*", word.glob)
    return sorted(islice(glob.iglob(pattern, root_dir=folder), _MAX_MATCHES + 1)) or [word.value or ""]


def _files_under(root: str) -> Iterator[str]:
    for folder, folders, names in os.walk(root):
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        yield from (os.path.join(folder, name) for name in names + links)
