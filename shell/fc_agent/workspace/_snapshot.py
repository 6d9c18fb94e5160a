"""The files of a workspace at one moment: a stamp for each, and what is known of its bytes. These calls block."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from operator import ne
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import Factory, define, evolve, frozen

from fc_agent.workspace._listing import (
    index_file,
    indexed_blobs,
    indexed_files,
    list_files,
    restamped_files,
    untracked_files,
)

Stamp: TypeAlias = tuple[int, int, int, int]
"""Ctime (ns), size, inode and mode. No program can change a file and keep its ctime."""

_LARGE_FILES = 10_000
_READ_AHEAD_FILES = 2000
_READ_AHEAD_BYTES = 64_000_000
_SAME_TICK_NS = 2 * 10**9
"""The coarsest file systems' tick. A file as new as this may change again without a new stamp."""
_GIT_TICK_NS = 2 * 10**9
"""Git compares whole seconds, so it may miss a second change to a file as new as this."""
_BLOB = "git:"


@frozen
class _Survey:
    """While the index stays the same, git will name any file that changes, but for these."""

    index: dict[str, Stamp]
    skipped: set[str]
    """Indexed, but git never looks at them."""
    doubtful: set[str]
    """Indexed, and lately changed or unlike the index."""
    untracked: set[str]


@define
class Snapshot:
    root: Path
    stamps: dict[str, Stamp] = Factory(dict)
    contents: dict[str, str] = Factory(dict)
    """A digest, or the id of a git blob. A file that was not worth reading has neither."""
    unsettled: set[str] = Factory(set)
    """Files read so soon after a change that their stamps prove nothing."""
    folders: dict[str, Stamp] = Factory(dict)
    _survey: _Survey | None = None

    @property
    def is_large(self) -> bool:
        return len(self.stamps) > _LARGE_FILES

    def rescanned(self) -> tuple["Snapshot", set[str]]:
        """The workspace as it is now, and the paths whose bytes may differ, which have not been read."""
        started = time.time_ns()
        new, changed = self._scan_candidates(started) or self._scan_all(started)
        suspects = changed | self.unsettled
        for path in suspects:
            new.contents.pop(path, None)
        return new, suspects

    def _scan_candidates(self, started: int) -> tuple["Snapshot", set[str]] | None:
        """Stamp only what git names or cannot vouch for. None if that is not enough."""
        if (last := self._survey) is None or stamps_of(self.root, last.index) != last.index:
            return None
        with ThreadPoolExecutor(2) as pool:
            asked = pool.submit(restamped_files, self.root), pool.submit(untracked_files, self.root)
            is_same_repository = index_file(self.root) in last.index
            stamps, contents = self.stamps.copy(), self.contents.copy()
            dirty, untracked = (each.result() for each in asked)
        if dirty is None or untracked is None or not is_same_repository:
            return None
        if stamps_of(self.root, last.index) != last.index:
            return None
        indexed = dirty | last.doubtful | last.skipped
        found = self._stamp_listed([*indexed, *untracked], {})
        changed = {path for path in {*indexed, *last.untracked, *found} if found.get(path) != stamps.get(path)}
        for path in changed - found.keys():
            del stamps[path]
        stamps.update(found)
        doubtful = dirty | (_recent(found, started) & indexed)
        survey = evolve(last, doubtful=doubtful, untracked=found.keys() - indexed)
        folders = stamps_of(self.root, {*self.folders, *_folders_of(found)})
        return Snapshot(self.root, stamps, contents, folders=folders, survey=survey), changed

    def _scan_all(self, started: int) -> tuple["Snapshot", set[str]]:
        may_be_large = self.is_large or not self.folders
        index = stamps_of(self.root, filter(None, [index_file(self.root)])) if may_be_large else {}
        with ThreadPoolExecutor(1) as pool:
            listing = pool.submit(list_files, self.root)
            # The first scan learns the size from the listing. Later ones have git work while they stamp.
            if not index or not (self.is_large or len(listing.result()) > _LARGE_FILES):
                return self._stamp_all(stamps_of(self.root, self.stamps), listing.result())
            asked = pool.submit(indexed_files, self.root), pool.submit(restamped_files, self.root)
            new, changed = self._stamp_all(stamps_of(self.root, self.stamps), listing.result())
            indexed, dirty = asked[0].result(), asked[1].result()
        if indexed is not None and dirty is not None:
            checked, skipped = indexed
            doubtful = dirty | (_recent(new.stamps, started) & checked)
            new._survey = _Survey(index, skipped, doubtful, new.stamps.keys() - checked - skipped)
        return new, changed

    def _stamp_all(self, known: dict[str, Stamp], listed: list[str]) -> tuple["Snapshot", set[str]]:
        # The usual case, and it saves several passes over a large workspace.
        same_files = listed == list(known) and len(known) == len(self.stamps)
        changed = self._restamped(known)
        if same_files and self.folders and all(known[path][3] == self.stamps[path][3] for path in changed):
            stamps, folders = known, set(self.folders)
        else:
            stamps = self._stamp_listed(listed, known)
            folders = _folders_of(stamps)
            changed |= stamps.keys() ^ self.stamps.keys()
        return Snapshot(self.root, stamps, self.contents.copy(), folders=stamps_of(self.root, folders)), changed

    def _restamped(self, stamps: dict[str, Stamp]) -> set[str]:
        if len(stamps) == len(self.stamps):  # Then they are in our order, and need no look-ups.
            return set(compress(stamps, map(ne, stamps.values(), self.stamps.values())))
        return {path for path, stamp in stamps.items() if self.stamps[path] != stamp}

    def refresh(self, paths: set[str]) -> None:
        stamps = stamps_of(self.root, paths)
        for path in paths:
            if survey := self._survey:
                is_indexed = path in self.stamps and path not in survey.untracked
                (survey.doubtful if is_indexed else survey.untracked).add(path)
            self.contents.pop(path, None)
            self.unsettled.discard(path)
            if path in stamps and not stat.S_ISDIR(stamps[path][3]):
                self.stamps[path] = stamps[path]
                self.read(path)
            else:
                self.stamps.pop(path, None)

    def read_ahead(self) -> None:
        """Learn what files hold before a command rewrites them: from git's index if many, the newest by reading."""
        unknown = self.stamps.keys() - self.contents.keys()
        if len(unknown) > _READ_AHEAD_FILES or sum(self.stamps[path][1] for path in unknown) > _READ_AHEAD_BYTES:
            for path, blob, ctime, size in indexed_blobs(self.root):
                if path in unknown and self.stamps[path][:2] == (ctime, size):
                    self.contents[path] = _BLOB + blob
                    unknown.remove(path)
        room = _READ_AHEAD_BYTES
        for path in sorted(unknown, key=self.stamps.__getitem__, reverse=True)[:_READ_AHEAD_FILES]:
            if self.stamps[path][1] <= room:
                room -= self.stamps[path][1]
                self.read(path)

    def read(self, path: str) -> str:
        """`jsonvalue.digest` of the file's bytes."""
        if time.time_ns() - self.stamps[path][0] < _SAME_TICK_NS:
            self.unsettled.add(path)
        content = hashlib.blake2b(digest_size=12)
        try:
            for block in self._blocks(path):
                content.update(block)
        except OSError:
            return self.token(path)
        self.contents[path] = content.hexdigest()
        return self.contents[path]

    def token(self, path: str) -> str:
        """What is known of a file's bytes; "" if there is no such file."""
        if path not in self.stamps:
            return ""
        return self.contents.get(path) or "stat:{}:{}".format(*self.stamps[path][:2])

    def holds_same(self, path: str, old: "Snapshot") -> bool:
        """Whether a file that has been `read` has the bytes that it had in `old`."""
        was = old.token(path)
        if not was.startswith(_BLOB):
            return was == self.token(path)
        size, blob = self.stamps[path][1], was.removeprefix(_BLOB)
        if size != old.stamps[path][1] or size > _READ_AHEAD_BYTES:
            return False
        try:
            data = b"".join(self._blocks(path))
        except OSError:
            return False
        algorithm = "sha1" if len(blob) == 40 else "sha256"
        # Git may have changed the line ends on checkout.
        return any(
            hashlib.new(algorithm, b"blob %d\0%b" % (len(each), each), usedforsecurity=False).hexdigest() == blob
            for each in (data, data.replace(b"\r\n", b"\n"))
        )

    def _blocks(self, path: str) -> Iterator[bytes]:
        _, size, _, mode = self.stamps[path]
        if stat.S_ISLNK(mode):
            yield os.fsencode(os.readlink(self.root / path))
            return
        with open(os.open(self.root / path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb", buffering=0) as file:
            while size > 0 and (block := file.read(min(size, 1 << 20))):
                size -= len(block)
                yield block
                if size:
                    trio.from_thread.check_cancelled()

    def _stamp_listed(self, listed: list[str], known: dict[str, Stamp]) -> dict[str, Stamp]:
        known.update(stamps_of(self.root, [path for path in listed if path not in known]))
        stamps = {path: known[path] for path in listed if path in known}
        for path in [path for path, stamp in stamps.items() if not stat.S_ISREG(stamp[3])]:
            if stat.S_ISLNK(stamps[path][3]):
                continue
            del stamps[path]
            if os.path.exists(self.root / path / ".git"):
                inner = [f"{path.rstrip('/')}/{each}" for each in list_files(self.root / path) if each != "./"]
                stamps.update(self._stamp_listed(inner, known))
        return stamps


def stamps_of(root: Path, paths: Iterable[str]) -> dict[str, Stamp]:
    """For those of `paths` that exist."""
    try:
        folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return {}
    stamps = {}
    try:
        for path in paths:
            try:
                found = os.lstat(path, dir_fd=folder)
            except (OSError, ValueError):
                continue
            stamps[path] = found.st_ctime_ns, found.st_size, found.st_ino, found.st_mode
    finally:
        os.close(folder)
    return stamps


def ancestors(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
    yield "."


def _recent(stamps: dict[str, Stamp], now_ns: int) -> set[str]:
    since = now_ns - _GIT_TICK_NS
    return {path for path, stamp in stamps.items() if stamp[0] > since}


def _folders_of(paths: Iterable[str]) -> set[str]:
    parents = {path.rpartition("/")[0] for path in paths}
    return {".", *(folder for parent in parents for folder in ancestors(parent + "/"))}
