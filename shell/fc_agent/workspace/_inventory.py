"""The files of a workspace at one moment: a stamp for each, and what is known of its bytes. These calls block."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trio
from attrs import Factory, define

from fc_agent.workspace._index import Entries, PinnedIndex, Survey
from fc_agent.workspace._listing import list_files
from fc_agent.workspace._stamps import Stamp, folders_of, stamps_of

_LARGE_FILES = 10_000
_READ_AHEAD_FILES = 2000
_READ_AHEAD_BYTES = 64_000_000
_SAME_TICK_NS = 2 * 10**9
"""The coarsest file systems' tick. A file as new as this may change again without a new stamp."""
_BLOB = "git:"


@define
class Inventory:
    root: Path
    stamps: dict[str, Stamp] = Factory(dict)
    contents: dict[str, str] = Factory(dict)
    """A digest, or the id of a git blob. A file that was not worth reading has neither."""
    unsettled: set[str] = Factory(set)
    """Files read so soon after a change that their stamps prove nothing."""
    folders: dict[str, Stamp] = Factory(dict)
    _index: PinnedIndex | None = None
    """In a large repository, this stands for every file that git has never doubted. Those are not in `stamps`."""
    _doubted: set[str] = Factory(set)

    @property
    def is_large(self) -> bool:
        return self._index is not None or len(self.stamps) > _LARGE_FILES

    @property
    def needs_new_index(self) -> bool:
        """As after a switch to a distant branch."""
        return self._index is not None and self._index.is_outdated and len(self.stamps) > _READ_AHEAD_FILES

    def renewed(self) -> "Inventory":
        """The workspace as it is now, for a caller who need not know what has changed."""
        is_first = not self.folders
        if is_first or self.needs_new_index or (self.is_large and self._index is None):
            index = PinnedIndex.of(self.root, min_files=0 if self.is_large else _LARGE_FILES)
            if index and index.first_survey:
                folders = stamps_of(self.root, folders_of(index.entries.records))
                return Inventory(self.root, folders=folders, index=index)._surveyed(index.first_survey)
        return self.rescanned()[0]

    def rescanned(self) -> tuple["Inventory", set[str]]:
        """The workspace as it is now, and the paths whose bytes may differ, which have not been read."""
        survey = self._index.survey() if self._index else None
        new = self._surveyed(survey) if survey else self._listed()
        suspects = {path for path, stamp in new.stamps.items() if self.stamps.get(path) != stamp}
        suspects |= self.unsettled | (self.stamps.keys() - new.stamps.keys())
        new.contents = self.contents.copy()
        for path in suspects:
            new.contents.pop(path, None)
        return new, suspects

    def _surveyed(self, survey: Survey) -> "Inventory":
        self._spell_out(survey.doubted | survey.dropped)
        stamps = self._stamp_listed([*(self._doubted - survey.dropped), *survey.unindexed], {})
        folders = stamps_of(self.root, {*self.folders, *folders_of(stamps)})
        return Inventory(self.root, stamps, folders=folders, index=self._index, doubted=self._doubted.copy())

    def _listed(self) -> "Inventory":
        if self._index:
            self._spell_out(self._index.entries.records)
        with ThreadPoolExecutor(1) as pool:
            listing = pool.submit(list_files, self.root)
            known = stamps_of(self.root, self.stamps)  # While git works.
            stamps = self._stamp_listed(listing.result(), known)
        return Inventory(self.root, stamps, folders=stamps_of(self.root, folders_of(stamps)))

    def _spell_out(self, paths: Iterable[str]) -> None:
        """Put what the index has stood for into `stamps` and `contents`."""
        if self._index is None:
            return
        for path in paths:
            if path in self._index.entries.records and path not in self._doubted:
                self._doubted.add(path)
                if entry := self._index.entries.get(path):
                    self.stamps[path], self.contents[path] = entry.stamp, _BLOB + entry.blob

    def refresh(self, paths: set[str]) -> None:
        self._spell_out(paths)
        stamps = stamps_of(self.root, paths)
        for path in paths:
            self.contents.pop(path, None)
            self.unsettled.discard(path)
            if path in stamps and stamps[path].kind != stat.S_IFDIR:
                self.stamps[path] = stamps[path]
                self.read(path)
            else:
                self.stamps.pop(path, None)

    def read_ahead(self) -> None:
        """Learn what files hold before a command rewrites them: from git's index if many, the newest by reading."""
        unknown = self.stamps.keys() - self.contents.keys()
        size = sum(self.stamps[path].size for path in unknown)
        if len(unknown) > _READ_AHEAD_FILES or size > _READ_AHEAD_BYTES:
            entries = self._index.entries if self._index else Entries(self.root)
            for path in list(unknown):
                if (entry := entries.get(path)) and entry.stamp == self.stamps[path]:
                    self.contents[path] = _BLOB + entry.blob
                    unknown.remove(path)
        room = _READ_AHEAD_BYTES
        for path in sorted(unknown, key=self.stamps.__getitem__, reverse=True)[:_READ_AHEAD_FILES]:
            if self.stamps[path].size <= room:
                room -= self.stamps[path].size
                self.read(path)

    def read(self, path: str) -> str:
        """`jsonvalue.digest` of the file's bytes."""
        if time.time_ns() - self.stamps[path].ctime_ns < _SAME_TICK_NS:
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
        return self.contents.get(path) or f"stat:{self.stamps[path].ctime_ns}:{self.stamps[path].size}"

    def holds_same(self, path: str, old: "Inventory") -> bool:
        """Whether a file that has been `read` has the bytes that it had in `old`."""
        was = old.token(path)
        if not was.startswith(_BLOB):
            return was == self.token(path)
        size, blob = self.stamps[path].size, was.removeprefix(_BLOB)
        if size != old.stamps[path].size or size > _READ_AHEAD_BYTES:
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
        size = self.stamps[path].size
        if self.stamps[path].kind == stat.S_IFLNK:
            yield os.fsencode(os.readlink(self.root / path))
            return
        with open(os.open(self.root / path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb", buffering=0) as file:
            while size > 0 and (block := file.read(min(size, 1 << 20))):
                size -= len(block)
                yield block
                if size:
                    trio.from_thread.check_cancelled()

    def _stamp_listed(self, listed: list[str], known: dict[str, Stamp]) -> dict[str, Stamp]:
        """Files and links, with those of nested repositories. `known` has stamps that were taken just now."""
        known.update(stamps_of(self.root, [path for path in listed if path not in known]))
        stamps = {path: known[path] for path in listed if path in known}
        for path in [path for path, stamp in stamps.items() if stamp.kind not in (stat.S_IFREG, stat.S_IFLNK)]:
            del stamps[path]
            if os.path.exists(self.root / path / ".git"):
                inner = [f"{path.rstrip('/')}/{each}" for each in list_files(self.root / path) if each != "./"]
                stamps.update(self._stamp_listed(inner, known))
        return stamps
