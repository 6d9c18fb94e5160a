"""The files of a folder as git sees them. All of it blocks, so async code calls it in a thread."""

import json
import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path

from attrs import evolve, frozen

from fc_agent.workspace.gitfiles import common_dir, read_small, repository_root

# pathspec lets a pattern match all that lies below its match, so `!src` would bring back `src/a.log`. Ending both
# pattern and path with a character that no name holds confines a pattern to the entry itself.
_END = "\0"


@frozen
class _Kind:
    ignores: bool
    only_folders: bool
    anchored: bool


@frozen
class IgnoreFile:
    """It is asked about one entry at a time, as git asks while it descends."""

    _prefix_length: int
    _rules: tuple[tuple[_Kind, re.Pattern[str]], ...]

    @classmethod
    def parse(cls, folder: str, text: str) -> "IgnoreFile":
        return cls(len(folder.rstrip("/")) + 1, _compile(text))

    def verdict(self, path: str, name: str, is_folder: bool) -> bool | None:
        """Whether the entry is ignored, or None if this file does not speak of it."""
        relative, name = path[self._prefix_length :] + _END, name + _END
        for kind, regex in self._rules:
            if (is_folder or not kind.only_folders) and regex.match(relative if kind.anchored else name):
                return kind.ignores
        return None


@lru_cache(maxsize=256)
def _compile(text: str) -> tuple[tuple[_Kind, re.Pattern[str]], ...]:
    """Last rule first. Neighbours that agree share a regex for each kind, so a long file costs few calls."""
    rules = [rule for line in reversed(text.split("\n")) if (rule := _rule(line))]
    merged: list[tuple[_Kind, re.Pattern[str]]] = []
    for _, run in groupby(rules, key=lambda rule: rule[0].ignores):
        by_kind: dict[_Kind, list[str]] = {}
        for kind, regex in run:
            by_kind.setdefault(kind, []).append(regex)
        merged += [(kind, re.compile("|".join(each), re.DOTALL)) for kind, each in by_kind.items()]
    return tuple(merged)


def _rule(line: str) -> tuple[_Kind, str] | None:
    line = line.removesuffix("\r")
    trimmed = line.rstrip(" ")
    line = trimmed + " " if trimmed.endswith("\\") and trimmed != line else trimmed
    body = line.removeprefix("!").removesuffix("/")
    if not body or line.startswith("#"):
        return None
    kind = _Kind(ignores=not line.startswith("!"), only_folders=line.endswith("/"), anchored="/" in body)
    regex = _translate("/" + body.removeprefix("/") + ("/*" if body.endswith("/**") else "") + _END)
    return None if regex is None else (kind, regex)


def _translate(pattern: str) -> str | None:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    try:
        regex, _ = GitIgnoreSpecPattern.pattern_to_regex(pattern)
        if regex is None:
            return None
        regex = re.sub(r"\(\?P<\w+>", "(?:", regex)  # A group's name may not recur in the merged regex.
        if "[" in pattern:
            re.compile(regex)  # A range such as [z-a] must not spoil its neighbours.
    except (ValueError, re.error):
        return None  # Git, too, passes over a broken line.
    return regex


_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_ANY_NAME = "\x01"


@frozen
class Listing:
    files: list[str]
    """Names, sorted, like `folders`."""
    folders: list["Folder"]
    complete: bool = True


@frozen
class Folder:
    path: str
    relative: str
    """From where the walk began, ending in a slash; "" at the start."""
    _start: Path
    _inherited: tuple[IgnoreFile, ...] | None
    """Nearest first. None when nothing at all is ignored."""

    @classmethod
    def open(cls, start: Path, workspace: Path) -> "Folder":
        """Both paths are resolved. Whoever names an ignored folder wants to see inside, so it hides nothing."""
        top = repository_root(start) or (workspace if start.is_relative_to(workspace) else start)
        folder = cls(str(top), "", start, ())
        for name in start.relative_to(top).parts:
            rules, path = folder._rules(), os.path.join(folder.path, name)
            if _is_ignored(rules, path, name, True):
                # A workspace is a project of its own, even when a repository around it ignores it.
                rules = () if workspace.is_relative_to(path) else None
            folder = cls(path, "", start, rules)
        hides_all = start != workspace and _is_ignored(folder._rules(), f"{start}/{_ANY_NAME}", _ANY_NAME, False)
        return evolve(folder, inherited=None) if hides_all else folder

    def list(self, limit: int | None = None) -> Listing:
        """What is here and not ignored, from at most `limit` entries. An unreadable folder is empty."""
        try:
            with os.scandir(self.path) as scan:
                entries = sorted(islice(scan, limit), key=lambda entry: entry.name)
                complete = next(scan, None) is None
        except OSError:
            return Listing([], [])
        has_rules = not complete or any(entry.name in (".git", ".gitignore") for entry in entries)
        rules = self._rules() if has_rules else self._inherited
        listing = Listing([], [], complete)
        for entry in entries:
            is_folder = self._is_folder(entry)
            if is_folder is None or _is_ignored(rules, entry.path, entry.name, is_folder):
                continue
            if is_folder:
                listing.folders.append(Folder(entry.path, f"{self.relative}{entry.name}/", self._start, rules))
            else:
                listing.files.append(entry.name)
        return listing

    def _is_folder(self, entry: os.DirEntry[str]) -> bool | None:
        """None for what a walk leaves alone."""
        try:
            if entry.name == ".git":
                return None
            if entry.is_dir(follow_symlinks=False):
                return True
            if not entry.is_file():
                return None
            if entry.is_symlink():
                target = Path(os.path.realpath(entry.path))
                if not target.is_relative_to(self._start) or ".git" in target.relative_to(self._start).parts:
                    return None
        except OSError:
            return None
        return False

    def _rules(self) -> tuple[IgnoreFile, ...] | None:
        if self._inherited is None:
            return None
        here, inherited = Path(self.path), self._inherited
        sources = [here / ".gitignore"]
        if os.path.exists(here / ".git"):  # Another repository's rules end here.
            sources.append(common_dir(here) / "info" / "exclude")
            inherited = ()
        return (*(IgnoreFile.parse(self.path, text) for text in map(read_small, sources) if text), *inherited)


def _is_ignored(rules: tuple[IgnoreFile, ...] | None, path: str, name: str, is_folder: bool) -> bool:
    for file in rules or ():
        if (verdict := file.verdict(path, name, is_folder)) is not None:
            return verdict
    return False


def walk(start: Path, workspace: Path, enter: Callable[[str], bool] = lambda relative: True) -> Iterator[str]:
    """Each file below `start`, relative to it, in a fixed order. `enter` can rule out a folder, given as "a/b/"."""
    pending = [Folder.open(start, workspace)]
    while pending:
        folder = pending.pop()
        if folder.relative and not enter(folder.relative):
            continue
        listing = folder.list()
        yield from (folder.relative + name for name in listing.files)
        pending += reversed(listing.folders)


def one_line(name: str) -> str:
    """A file's name for a listing: quoted and escaped if it would break the line or is not valid text."""
    return json.dumps(name) if _UNPRINTABLE.search(name) else name
