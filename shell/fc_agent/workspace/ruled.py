"""Finding the files on disk that path rules name, and the secret ones, so that the sandbox can mount over them.

A folder is listed once. After that it costs one `stat` for each search, and is listed again only if it has changed.
"""

import os
import threading
import time
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from fc_core.policies.permissions.judgement import is_secret
from fc_core.policies.permissions.paths import PathPatterns, Places, Position, ending

_MAX_INSIDE, _MAX_OUTSIDE = 100_000, 2_000
"""Folders that are searched in the workspace, and elsewhere. The shallowest come first."""
_NOT_THE_USERS = frozenset((".git", "node_modules", "site-packages", "__pycache__"))
"""What looks like a key in there is a package's list of certificates, or its test data."""
_NOT_FILES = ("/proc", "/sys", "/dev")
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


class _Folder(NamedTuple):
    path: str
    """Without a last slash, so the root is ""."""
    position: Position
    seeks_secrets: bool


class _Listing(NamedTuple):
    stamp: tuple[int, int] | None
    below: list[_Folder]
    found: list[str]
    is_closed: bool = False
    has_git: bool = False


class Found(NamedTuple):
    paths: list[str]
    """As the rules spell them, so they may be links or lead through one."""
    closed: list[str]
    """Folders of the workspace that may not be listed, and so could hold anything."""
    is_complete: bool
    repositories: Sequence[str] = ()
    """The folders with a `.git` that were passed on the way, the shallowest first."""


class Finder:
    def __init__(self, patterns: Sequence[str], places: Places) -> None:
        self._patterns = PathPatterns(patterns, places, widely=True)
        self._roots = tuple(dict.fromkeys(each.rstrip("/") for each in (places.workspace, *places.added)))
        self._project = places.project if places.project not in (*self._roots, places.home) else ""
        self._listings: dict[_Folder, _Listing] = {}
        self._lock = threading.Lock()

    def search(self) -> Found:
        """It blocks. Raises OSError."""
        paths: list[str] = [] if ending(self._patterns.start) is None else ["/"]
        closed: list[str] = []
        repositories: list[str] = []
        around = [_Folder("", self._patterns.start, False), *map(self._start_at, filter(None, [self._project]))]
        is_complete, kept = True, {}
        with self._lock:
            for folders, is_inside in ((list(map(self._start_at, self._roots)), True), (around, False)):
                limit = _MAX_INSIDE if is_inside else _MAX_OUTSIDE
                for folder in islice(folders, limit):  # It grows as it is read.
                    listing = kept[folder] = self._listing(folder, is_inside)
                    folders += listing.below
                    paths += listing.found
                    if listing.is_closed and is_inside:
                        closed.append(folder.path)
                    if listing.has_git and is_inside and folder.seeks_secrets:
                        repositories.append(folder.path)
                is_complete &= len(folders) <= limit or not any(each.position for each in folders[limit:])
            self._listings = kept
        return Found(paths, closed, is_complete, repositories)

    def _start_at(self, root: str) -> _Folder:
        position = self._patterns.start
        for name in filter(None, root.split("/")):
            position = self._patterns.step(position, name)
        return _Folder(root, position, True)

    def _listing(self, folder: _Folder, is_inside: bool) -> _Listing:
        try:
            if not (is_inside or folder.seeks_secrets or any(node.wild or node.is_deep for node in folder.position)):
                names = {name for node in folder.position for name in node.spellings}
                there = [(name, path) for name in names if os.path.lexists(path := f"{folder.path}/{name}")]
                return self._sifted(folder, None, ((name, os.path.isdir(path), False) for name, path in there))
            status = os.stat(folder.path or "/")
            stamp = (status.st_ino, status.st_ctime_ns)
            if (known := self._listings.get(folder)) and known.stamp == stamp:
                return known
            # A second change within one tick of the disk's clock would leave the same stamp.
            is_settled = time.time_ns() - stamp[1] > (_TICK_NS if stamp[1] % 1_000_000 else _COARSE_TICK_NS)
            with os.scandir(folder.path or "/") as scan:
                entries = [
                    (each.name, os.path.isdir(each) if (link := each.is_symlink()) else each.is_dir(), link)
                    for each in scan
                ]
            if not os.access(folder.path or "/", os.X_OK):
                raise PermissionError
            listing = self._sifted(folder, stamp if is_settled else None, entries)
            return listing._replace(has_git=os.path.exists(f"{folder.path}/.git"))
        except (FileNotFoundError, NotADirectoryError):
            return _Listing(None, [], [])
        except PermissionError:
            return _Listing(None, [], [], is_closed=True)

    def _sifted(
        self, folder: _Folder, stamp: tuple[int, int] | None, entries: Iterable[tuple[str, bool, bool]]
    ) -> _Listing:
        """Each entry is a name, whether it leads to a folder, and whether it is a link."""
        listing, parent = _Listing(stamp, [], []), folder.path[folder.path.rfind("/") :]
        parent = parent if parent.startswith("/.") else ""  # Only `.ssh` and the like make a name secret.
        for name, is_folder, is_link in entries:
            position = folder.position and self._patterns.step(folder.position, name)
            is_ruled = bool(position) and ending(position) is not None
            if is_ruled or (folder.seeks_secrets and not is_folder and is_secret(f"{parent}/{name}")):
                listing.found.append(f"{folder.path}/{name}")
            if is_folder and (path := f"{folder.path}/{name}") not in (*self._roots, self._project, *_NOT_FILES):
                if is_link or name == ".git":  # `**` enters neither.
                    position = frozenset(node for node in position if not (node.is_deep and node in folder.position))
                seeks_secrets = folder.seeks_secrets and not is_link and name not in _NOT_THE_USERS
                if seeks_secrets or any(node.is_deep or node.named or node.wild for node in position):
                    listing.below.append(_Folder(path, position, seeks_secrets))
        return listing
