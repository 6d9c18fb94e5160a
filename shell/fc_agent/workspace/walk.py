"""The files of a folder as git sees them. All of it blocks, so async code calls it in a thread."""

import json
import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from attrs import evolve, frozen

from fc_agent.workspace.gitfiles import repository_root
from fc_agent.workspace.ignores import Rules, ignores_itself, is_ignored, rules_above, rules_in
from fc_agent.workspace.paths import OUT_OF_REACH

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
    _inherited: Rules | None
    """None when nothing at all is ignored."""

    @classmethod
    def open(cls, start: Path, workspace: Path) -> "Folder":
        """Both paths are resolved. Whoever names an ignored folder wants to see inside, so it hides nothing."""
        top = repository_root(start) or (workspace if start.is_relative_to(workspace) else start)
        folder = cls(str(start), "", start, rules_above(start, top, workspace))
        hides_all = start != workspace and is_ignored(folder._rules() or (), f"{start}/{_ANY_NAME}", _ANY_NAME, False)
        return evolve(folder, inherited=None) if hides_all else folder

    @property
    def ignores_nothing(self) -> bool:
        return self._inherited is None

    def list(self, limit: int | None = None) -> Listing:
        """What is here and not ignored, from at most `limit` entries. One that is gone or forbidden is empty."""
        try:
            with os.scandir(self.path) as scan:
                entries = sorted(islice(scan, limit), key=lambda entry: entry.name)
                complete = next(scan, None) is None
        except OSError as error:
            if error.errno not in OUT_OF_REACH:
                raise
            return Listing([], [])
        has_rules = not complete or any(entry.name in (".git", ".gitignore") for entry in entries)
        rules = self._rules() if has_rules else self._inherited
        listing = Listing([], [], complete)
        for entry in entries:
            is_folder = self._is_folder(entry)
            if is_folder is None or is_ignored(rules or (), entry.path, entry.name, is_folder):
                continue
            if not is_folder:
                listing.files.append(entry.name)
            elif rules is None or not ignores_itself(entry.path):
                listing.folders.append(Folder(entry.path, f"{self.relative}{entry.name}/", self._start, rules))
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
        except OSError as error:
            if error.errno not in OUT_OF_REACH:
                raise
            return None
        return False

    def _rules(self) -> Rules | None:
        return None if self._inherited is None else rules_in(self.path, self._inherited)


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
