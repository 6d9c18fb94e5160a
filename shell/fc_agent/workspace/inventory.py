"""What is in a workspace, with a way to get each file's bytes back after a command has changed them. It blocks.

The first `refresh` stamps every file, and copies those that git could not give back. Later ones look only at the names
that the kernel says have changed, or at every name where it cannot say. Either way a difference is found by comparing
stamps, so a needless notice does no harm. Whoever holds a `Mark` is told of each difference.

The first stamps cannot wait until a file changes, though they take long in a large repository. Git's index does not
hold a file's exact mode, and after an `rm` nothing does.

Ignored folders and `.git` are *closed*: all that is known of one is that it is there.
"""

import os
import stat
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeAlias

from attrs import define

from fc_agent.workspace import repository
from fc_agent.workspace.copies import Copy, Spool
from fc_agent.workspace.gitfiles import git_dir_of, repository_root
from fc_agent.workspace.ignores import Rules, ignores_itself, is_ignored, rules_above, rules_in
from fc_agent.workspace.paths import OUT_OF_REACH
from fc_agent.workspace.versions import (
    CLOSED,
    CTIME,
    FOLDER,
    MAX_COPY_BYTES,
    MODE,
    SIZE,
    Stamp,
    read_entry,
    stamp_of,
    uncopied,
)
from fc_agent.workspace.watcher import Watcher

_MAX_ENTRIES = 50_000
_MAX_ENTRIES_WITH_GIT = 1_000_000
_MAX_SPOOL_BYTES = 256 * 2**20
_MAX_COPIES_AT_ONCE = 20_000
_MAX_IGNORED_BYTES = 2**20
_SMALL_FILES, _SMALL_BYTES = 1000, 16 * 2**20
"""A workspace within both is copied whole. That is as quick as asking git, and the copies outlast an `rm -r .git`."""
_TICK_NS = 2 * 10**9
"""The coarsest file systems' tick. A file as new as this may change again without a new stamp."""
_KERNEL_TICK_NS = 20_000_000


@define
class Version:
    """What was at a path at one time."""

    stamp: Stamp
    copy: Copy | None = None
    blob: str = ""
    """The id under which git has its bytes, until they are copied."""
    is_closed: bool = False

    @property
    def mode(self) -> int:
        return self.stamp[MODE]

    @property
    def token(self) -> str:
        if stat.S_ISDIR(self.mode):
            return CLOSED if self.is_closed else FOLDER
        return self.copy.digest if self.copy else uncopied(self.stamp)


class Change(NamedTuple):
    path: str
    old: Version | None
    new: Version | None
    is_ignored: bool


class Mark:
    """A point in time. For as long as someone holds it, it collects the old version of each path that changes."""

    def __init__(self) -> None:
        self.old: dict[str, Version | None] = {}
        self.ignored: set[str] = set()


@define
class _Folder:
    rules: Rules | None
    """None in an ignored folder that is open only because git tracks something in it."""
    stamps: dict[str, Stamp]


_Visit: TypeAlias = tuple[str, Iterable[str] | None, bool]
"""A folder ("" or ending in a slash), the names to look at (None for all), and whether what is new there is news."""


class Inventory:
    """One for each workspace, however many agents work in it."""

    def __init__(self, root: Path, private: frozenset[str]) -> None:
        """`private` has the absolute paths of folders to leave out, such as that of the sessions."""
        self.root, self._prefix, self._private = root, os.path.join(root, ""), private
        self.is_partial = False
        """Some folders are closed only because there are too many files."""
        self._lock = threading.Lock()
        self._marks: weakref.WeakSet[Mark] = weakref.WeakSet()
        self._folders: dict[str, _Folder] = {}
        self._count = 0
        self._spool = Spool()
        self._copies: dict[str, Copy] = {}
        self._blobs: dict[str, str] = {}
        self._uncopied: dict[str, Stamp] = {}
        """New stamps, whose files have yet to be read."""
        self._unfetched: list[Version] = []
        """Old versions that a mark holds, and whose bytes git has yet to be asked for."""
        self._unsettled: set[str] = set()
        """Files read so soon after a change that their stamps prove nothing."""
        self._linked: set[str] = set()
        """Files with a second name, through which they can change without a notice for this one."""
        self._indexes: dict[str, tuple[Path, Stamp | None, set[str]]] = {}
        """By repository: its index, the stamp of that, and the ignored files and folders that it tracks."""
        self._top: Path | None = None
        self._watcher = Watcher.open()
        self._root_stamp: Stamp | None = None
        self._must_scan = self._is_first = True
        self._check_cancelled: Callable[[], None] = lambda: None

    def refresh(self, check_cancelled: Callable[[], None] = lambda: None) -> None:
        """Raises OSError. What was found until then is kept, and the next call finds the rest."""
        while not self._lock.acquire(timeout=0.05):  # Another's first scan can take seconds.
            check_cancelled()
        try:
            self._check_cancelled = check_cancelled
            self._refresh()
        finally:
            self._lock.release()

    def mark(self) -> Mark:
        """A mark for the moment of the last refresh."""
        with self._lock:
            self._marks.add(mark := Mark())
            return mark

    def changes(self, mark: Mark, *, go_on: bool = False) -> list[Change]:
        """From `mark` to the last refresh, sorted by path. With `go_on`, the mark moves there and stays in use."""
        with self._lock:
            changes = [Change(path, old, self._version(path), path in mark.ignored) for path, old in mark.old.items()]
            mark.old, mark.ignored = {}, set()
            if not go_on:
                self._marks.discard(mark)
        return sorted((each for each in changes if _identity(each.old) != _identity(each.new)), key=lambda c: c.path)

    # Finding what differs

    def _refresh(self) -> None:
        must_scan, self._must_scan = self._must_scan, True
        noticed = self._watcher.changed() if self._watcher else None
        root_stamp, self._root_stamp = self._root_stamp, _stamp_at(self.root)
        if self._is_first:
            self._top = repository_root(self.root)
            if self._top:
                self._indexes.setdefault("", (git_dir_of(self._top) / "index", None, set()))
        must_scan |= self._follow_indexes() or root_stamp != self._root_stamp or not self._folders
        if self._is_first:
            self._scan_first()
        elif must_scan or noticed is None or not self._follow(noticed):
            self._visit([("", None, True)])
        self._fetch_old_bytes()
        self._copy_new_bytes()
        self._must_scan = self._is_first = False

    def _follow(self, noticed: dict[str, set[str]]) -> bool:
        """Looks at the names noticed. False if a new hard link turned up, whose other name only a scan can find."""
        for folder, name in map(_split, self._linked):
            noticed.setdefault(folder, set()).add(name)
        linked, self._linked = self._linked, set()
        # New rules may open or close anything below. Parents come first, since they may have taken their children away.
        self._visit(
            (folder, None if names & {".gitignore", ".git"} else names, True)
            for folder, names in sorted(noticed.items())
        )
        return self._linked <= linked

    def _visit(self, visits: Iterable[_Visit]) -> None:
        """Breadth first, so that a limit leaves out the deepest files."""
        listed: set[str] = set()
        for first in visits:
            pending = deque([first] if not first[0] or first[0] in self._folders else [])
            while pending:
                self._check_cancelled()
                if (visit := pending.popleft())[0] not in listed:
                    pending += self._look_in(*visit)
                    if visit[1] is None:
                        listed.add(visit[0])

    def _look_in(self, folder: str, names: Iterable[str] | None, is_news: bool) -> Iterator[_Visit]:
        """Yields the folders to look in next."""
        if (stamps := self._stamps_in(folder, names)) is None:
            return
        if names is None:
            if folder not in self._folders and not self._has_room(len(stamps)):
                return
            known = self._open(folder, stamps)
            names = stamps.keys() | known.stamps.keys() if known.stamps else stamps
        else:
            known = self._folders[folder]
        is_news = is_news and bool(self._marks)
        if not is_news and not known.stamps:  # The first scan is mostly this, so files are taken in bulk.
            known.stamps = {name: stamp for name, stamp in stamps.items() if not stat.S_ISDIR(stamp[MODE])}
            self._uncopied.update({folder + name: stamp for name, stamp in known.stamps.items()})
            self._count += len(known.stamps)
            names = stamps.keys() - known.stamps.keys()
        for name in names:
            path, old, new = folder + name, known.stamps.get(name), stamps.get(name)
            if old != new or path in self._unsettled:
                if is_news:
                    self._tell(path)
                if old:
                    self._forget(path, keep_inside=new is not None and stat.S_ISDIR(new[MODE]))
                if new:
                    known.stamps[name] = new
                    self._count += 1
                    if not stat.S_ISDIR(new[MODE]):
                        self._uncopied[path] = new
            if new and stat.S_ISDIR(new[MODE]):
                if path + "/" in self._folders:
                    yield path + "/", None, is_news
                elif not self._stays_closed(known, path, name):
                    # What was hidden in a closed folder is not new.
                    yield path + "/", None, is_news and not (old and stat.S_ISDIR(old[MODE]))

    def _stamps_in(self, folder: str, names: Iterable[str] | None) -> dict[str, Stamp] | None:
        """Of files, links and folders. None if we may not look."""
        stamps: dict[str, Stamp] = {}
        path = (self._prefix + folder).rstrip("/") or "/"
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno not in OUT_OF_REACH:
                raise
            return None if isinstance(error, PermissionError) else stamps
        try:
            if names is None:
                if self._watcher and not self._watcher.add(folder, path, os.fstat(descriptor).st_dev):
                    self._watcher = None
                names = os.listdir(descriptor)
            for name in names:
                try:
                    status = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
                if stamp := stamp_of(status):
                    stamps[name] = stamp
                    if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
                        self._linked.add(folder + name)
        except PermissionError:
            return None
        finally:
            os.close(descriptor)
        if not folder and ".git" in stamps:  # In a worktree it is a file, and still the user's git state.
            stamps[".git"] = (stat.S_IFDIR, 0, 0, 0, 0)
        return stamps

    def _has_room(self, entries: int) -> bool:
        fits = not self._folders or self._count + entries <= (_MAX_ENTRIES_WITH_GIT if self._top else _MAX_ENTRIES)
        self.is_partial |= not fits
        return fits

    def _open(self, folder: str, stamps: dict[str, Stamp]) -> _Folder:
        path = self._prefix + folder
        if not folder:
            rules = rules_above(self.root, self._top or self.root, self.root)
        else:
            parent, name = _split(folder[:-1])
            rules = self._folders[parent].rules
            rules = None if rules is None or is_ignored(rules, path[:-1], name, True) else rules
        if rules is not None and (".gitignore" in stamps or ".git" in stamps):
            rules = rules_in(path, rules)
        if ".git" in stamps and folder not in self._indexes:
            self._indexes[folder] = git_dir_of(Path(path)) / "index", None, set()
            self._follow_indexes()
        known = self._folders.setdefault(folder, _Folder(rules, {}))
        known.rules = rules
        return known

    def _stays_closed(self, parent: _Folder, path: str, name: str) -> bool:
        absolute = self._prefix + path
        if name == ".git" or absolute in self._private:
            return True
        return self._is_ignored(parent, path, name, True) or (ignores_itself(absolute) and not self._is_forced(path))

    def _is_ignored(self, parent: _Folder, path: str, name: str, is_folder: bool) -> bool:
        by_rule = parent.rules is None or is_ignored(parent.rules, self._prefix + path, name, is_folder)
        return by_rule and not self._is_forced(path)

    def _is_ignored_file(self, path: str) -> bool:
        folder, name = _split(path)
        return self._is_ignored(self._folders[folder], path, name, False)

    def _is_forced(self, path: str) -> bool:
        """Whether git tracks it, or something in it, against the ignore rules."""
        return any(path in forced for _, _, forced in self._indexes.values())

    def _follow_indexes(self) -> bool:
        """Whether git has begun or ceased to track something that is ignored."""
        differs = False
        for folder, (index, stamp, forced) in self._indexes.items():
            if (now := _stamp_at(index)) != stamp:
                files = repository.added_by_force(self._prefix + folder)
                paths = {folder + each for file in files for each in _with_ancestors(file)}
                self._indexes[folder], differs = (index, now, paths), differs or paths != forced
        return differs

    def _tell(self, path: str) -> None:
        """Gives each mark the version that is about to be replaced."""
        old, ignored = self._version(path), self._is_ignored_file(path)
        if old and old.blob:
            self._unfetched.append(old)
        for mark in self._marks:
            mark.old.setdefault(path, old)
            if ignored:
                mark.ignored.add(path)

    def _forget(self, path: str, *, keep_inside: bool = False) -> None:
        if not keep_inside and (inside := self._folders.get(folder := path + "/")):
            for name in list(inside.stamps):
                self._tell(folder + name)
                self._forget(folder + name)
            del self._folders[folder]
            self._indexes.pop(folder, None)
            if self._watcher:
                self._watcher.remove(folder)
        folder, name = _split(path)
        del self._folders[folder].stamps[name]
        self._count -= 1
        self._unsettled.discard(path)
        for table in (self._copies, self._blobs, self._uncopied):
            table.pop(path, None)

    def _version(self, path: str) -> Version | None:
        folder, name = _split(path)
        if folder not in self._folders or (stamp := self._folders[folder].stamps.get(name)) is None:
            return None
        return Version(stamp, self._copies.get(path), self._blobs.get(path, ""), path + "/" not in self._folders)

    # Keeping the bytes

    def _scan_first(self) -> None:
        """In a large repository, a file that is as the index says needs no copy."""
        index = _stamp_at(self._indexes[""][0]) if self._top else None
        is_large = index is not None and index[SIZE] > 80 * _SMALL_FILES  # An entry takes about 80 bytes.
        with ThreadPoolExecutor(1) as pool:
            asked = pool.submit(repository.read_index, self.root) if is_large else None  # While we scan.
            self._visit([("", None, False)])
        new = self._uncopied
        if index is None or (len(new) <= _SMALL_FILES and sum(stamp[SIZE] for stamp in new.values()) <= _SMALL_BYTES):
            return
        listing, converted = asked.result() if asked else repository.read_index(self.root)
        settled = index[CTIME] - (_KERNEL_TICK_NS if index[CTIME] % 10**9 else _TICK_NS)
        blobs = repository.blobs_of_unchanged(listing, new, settled)
        for path in converted:
            blobs.pop(path, None)
        self._blobs |= blobs
        self._uncopied = {path: stamp for path, stamp in new.items() if path not in blobs}

    def _fetch_old_bytes(self) -> None:
        while self._unfetched:
            batch, size = [], 0
            for version in reversed(self._unfetched):
                batch.append(version)
                if (size := size + version.stamp[SIZE]) > MAX_COPY_BYTES:
                    break
            wanted = [each for each in batch if each.stamp[SIZE] <= MAX_COPY_BYTES]
            blobs = repository.read_blobs(self.root, [each.blob for each in wanted])
            for each in wanted:
                if each.blob in blobs:
                    each.copy = self._keep(repository.as_checked_out(blobs[each.blob], each.stamp[SIZE]))
            del self._unfetched[-len(batch) :]

    def _copy_new_bytes(self) -> None:
        """As far as the limits allow: what git does not ignore first, and the smallest first."""
        if not self._uncopied:
            return
        room = _MAX_SPOOL_BYTES - self._spool.tidy()
        ranked = sorted((self._is_ignored_file(path), stamp[SIZE], path) for path, stamp in self._uncopied.items())
        for ignored, size, path in ranked[:_MAX_COPIES_AT_ONCE]:
            self._check_cancelled()
            stamp = self._uncopied[path]
            if size <= min(room, _MAX_IGNORED_BYTES if ignored else MAX_COPY_BYTES):
                is_recent = time.time_ns() - stamp[CTIME] < _TICK_NS
                if copy := self._keep(read_entry(self._prefix + path, stamp)):
                    self._copies[path], room = copy, room - size
                    if is_recent:
                        self._unsettled.add(path)
            del self._uncopied[path]
        self._uncopied = {}

    def _keep(self, data: bytes | None) -> Copy | None:
        try:
            return None if data is None else self._spool.keep(data)
        except OSError:
            return None  # A full disk must not bar the command that frees it. A rewind names the file.


def _identity(version: Version | None) -> tuple[int, str] | None:
    return (version.mode, FOLDER if stat.S_ISDIR(version.mode) else version.token) if version else None


def _stamp_at(path: Path) -> Stamp | None:
    try:
        return stamp_of(os.stat(path))
    except OSError as error:
        if error.errno not in OUT_OF_REACH:
            raise
        return None


def _split(path: str) -> tuple[str, str]:
    folder, slash, name = path.rpartition("/")
    return folder + slash, name


def _with_ancestors(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
