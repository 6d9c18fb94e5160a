"""The files of a workspace at one moment: a stamp for each, and what is known of its bytes. These calls block.

Git says which files there are. In a large repository its index also says what they held, so that they need not be
stamped one by one. Where that may make git read a file, its filters are switched off: it runs nothing of the
repository's, and it writes nothing.
"""

import hashlib
import os
import re
import shutil
import stat
import subprocess
import tempfile
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import trio
from attrs import Factory, define

from fc_agent.workspace.processes import command_environment, program_path


class Stamp(NamedTuple):
    """No program can change a file and keep its ctime."""

    ctime_ns: int
    size: int
    inode: int
    """Its low 32 bits, which is all that git's index keeps."""
    kind: int
    """Such as `stat.S_IFREG`."""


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
            stamps[path] = Stamp(found.st_ctime_ns, found.st_size, found.st_ino % 2**32, stat.S_IFMT(found.st_mode))
    finally:
        os.close(folder)
    return stamps


def ancestors(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
    yield "."


def folders_of(paths: Iterable[str]) -> set[str]:
    parents = {path.rpartition("/")[0] for path in paths}
    return {".", *(folder for parent in parents for folder in ancestors(parent + "/"))}


_MAX_WALKED = 50_000
_GIT_TIMEOUT_S = 30
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_LITERAL_PATHSPECS")
_INERT = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}


def list_files(folder: Path) -> list[str]:
    """The paths that git does not ignore, a nested repository as one. Where git cannot say, the shallowest files."""
    listed = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return list(_walk(folder)) if listed is None else listed.split("\0")[:-1]


def is_ignored(path: Path) -> bool:
    # Asking from the nearest folder puts the question to the innermost repository.
    folder = next(parent for parent in path.parents if os.path.isdir(parent))
    return git(folder, "check-ignore", "-q", f"./{path.relative_to(folder)}") is not None


def git_names(folder: Path, *arguments: str, index: int | None = None) -> set[str] | None:
    listed = git(folder, *arguments, index=index)
    return None if listed is None else set(listed.split("\0")[:-1])


def git(folder: Path, *arguments: str, index: int | None = None) -> str | None:
    """None if git is missing, finds no repository or says no. `index` is an open file to use in place of git's own."""
    env = {name: value for name, value in command_environment(os.environ).items() if name not in _OTHER_REPOSITORY}
    env["PATH"] = program_path(os.environ) or os.defpath
    if index is not None:
        env["GIT_INDEX_FILE"] = f"/dev/fd/{index}"
    try:
        result = subprocess.run(
            ["git", "-c", "core.fsmonitor=", "-c", "safe.bareRepository=explicit", *arguments],
            cwd=folder,
            env=env | _INERT,
            stdin=subprocess.DEVNULL,
            pass_fds=() if index is None else (index,),
            capture_output=True,
            timeout=_GIT_TIMEOUT_S,
            start_new_session=True,
            check=True,
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return os.fsdecode(result.stdout)


def _walk(root: Path) -> Iterator[str]:
    folders, seen = deque([""]), 0
    while folders:
        folder = folders.popleft()
        try:
            with os.scandir(root / folder) as entries:
                for entry in entries:
                    if (seen := seen + 1) > _MAX_WALKED:
                        return
                    if entry.name == ".git":
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}{entry.name}/")
                    else:
                        yield folder + entry.name
        except OSError:
            continue


_RECORD = re.compile(r"([^\t]+\t([^\0]+)\0(?:.*\n){5})")
_FILE = re.compile(r". (1[02]0\d+) (\w+) 0\t[^\0]+\0  ctime: (\d+):(\d+)\n.*\n.*ino: (\d+)\n.*\n  size: (\d+)")
_CHECKED = ("H 100", "H 120")
"""Files and links. Git passes over the rest: submodules, conflicts, and what is marked as unchanged."""
_GIT_TICK_NS = 2 * 10**9
"""Git compares whole seconds, so it may miss a second change to a file as new as this."""


class Entry(NamedTuple):
    blob: str
    stamp: Stamp
    """Of the file, when it held that blob."""


class Entries:
    """A record is parsed only when it is asked for."""

    def __init__(self, folder: Path, index: int | None = None) -> None:
        listed = git(folder, "ls-files", "-z", "-v", "--stage", "--debug", index=index) or ""
        self.records: dict[str, str] = {path: record for record, path in _RECORD.findall(listed)}

    def get(self, path: str) -> Entry | None:
        if (found := _FILE.match(self.records.get(path, ""))) is None:
            return None
        mode, blob, seconds, nanoseconds, inode, size = found.groups()
        ctime_ns = int(seconds) * 10**9 + int(nanoseconds)
        return Entry(blob, Stamp(ctime_ns, int(size), int(inode), stat.S_IFMT(int(mode, 8))))


class Survey(NamedTuple):
    """Every other file is as its entry says."""

    doubted: set[str]
    """These have an entry, and may differ from it."""
    unindexed: set[str]
    """These have none, and are not ignored."""
    dropped: set[str]
    """These have an entry, but have since left the repository's index."""


class PinnedIndex:
    """A private copy of git's index. Files are compared with that, so `git add` or a commit hides no change."""

    def __init__(self, root: Path, location: str, stamp: Stamp) -> None:
        self._root, self._location = root, location
        self._pinned_stamp = self._listed_stamp = stamp
        self._added: set[str] = set()
        self._dropped: set[str] = set()
        with open(root / location, "rb") as source, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(source, copy)
            self._copy, status = os.dup(copy.fileno()), os.fstat(source.fileno())
        weakref.finalize(self, os.close, self._copy)
        # Git reads the files that are as new as their index, since their stamps prove nothing. Once is enough.
        os.utime(self._copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        since = time.time_ns() - _GIT_TICK_NS
        with ThreadPoolExecutor(2) as pool:
            restamped, untracked = pool.submit(self._restamped), pool.submit(self._untracked)
            self.entries = Entries(root, self._copy)
            self._unchecked = {path for path, each in self.entries.records.items() if not each.startswith(_CHECKED)}
            self._unchecked |= self._changed_since(since) if stamp.ctime_ns > since else set()
            self.first_survey = self._combined(restamped.result(), untracked.result())
        os.utime(self._copy)

    @classmethod
    def of(cls, root: Path, *, min_files: int) -> "PinnedIndex | None":
        """None unless git has more than `min_files` of this folder in its index."""
        location = _location(root)
        stamp = stamps_of(root, [location]).get(location)
        if stamp is None or stamp.kind != stat.S_IFREG:
            return None
        try:
            with open(root / location, "rb") as file:
                if int.from_bytes(file.read(12)[8:]) < min_files:  # The header's count, for the whole repository.
                    return None
            index = cls(root, location, stamp)
        except OSError:
            return None
        return index if len(index.entries.records) > min_files else None

    @property
    def is_outdated(self) -> bool:
        return self._listed_stamp != self._pinned_stamp

    def survey(self) -> Survey | None:
        """None if git cannot say."""
        with ThreadPoolExecutor(2) as pool:
            restamped, untracked = pool.submit(self._restamped), pool.submit(self._untracked)
            if _location(self._root) != self._location or not self._follow_the_real_index():
                return None
            return self._combined(restamped.result(), untracked.result())

    def _combined(self, restamped: set[str] | None, untracked: set[str] | None) -> Survey | None:
        if restamped is None or untracked is None:
            return None
        return Survey(restamped | self._unchecked, untracked | self._added, self._dropped)

    def _follow_the_real_index(self) -> bool:
        """It decides which files count: one that it holds is never ignored."""
        stamp = stamps_of(self._root, [self._location]).get(self._location)
        if stamp == self._listed_stamp:
            return True
        if stamp is None or (listed := git_names(self._root, "ls-files", "-z")) is None:
            return False
        pinned = self.entries.records.keys()
        differing = listed.symmetric_difference(pinned)
        self._listed_stamp, self._added, self._dropped = stamp, differing & listed, differing - listed
        return True

    def _changed_since(self, since_ns: int) -> set[str]:
        entries = self.entries
        return {path for path in entries.records if (entry := entries.get(path)) and entry.stamp.ctime_ns > since_ns}

    def _untracked(self) -> set[str] | None:
        return git_names(self._root, "ls-files", "-z", "--others", "--exclude-standard")

    def _restamped(self) -> set[str] | None:
        """The paths whose stamps, to the second, are not those of their entries."""
        names = git_names(self._root, "config", "-z", "--list", "--name-only")
        filters = {name.rpartition(".")[0] for name in names or () if name.startswith("filter.")}
        if names is None or any("=" in name for name in filters):  # `-c` cannot spell such a name.
            return None
        settings = ["core.trustctime=true", "core.checkStat=default"]
        settings += [f"{name}.{key}=" for name in filters for key in ("clean", "process", "required")]
        options = [word for setting in settings for word in ("-c", setting)]
        comparison = ("diff-files", "-z", "--name-only", "--relative", "--ignore-submodules=all")
        return git_names(self._root, *options, *comparison, index=self._copy)


def _location(root: Path) -> str:
    """Of the index: absolute, or relative to `root`. "" outside a repository."""
    return (git(root, "rev-parse", "--git-path", "index") or "").removesuffix("\n")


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
                return Inventory(self.root, folders=folders, index=index).surveyed(index.first_survey)
        return self.rescanned()[0]

    def rescanned(self) -> tuple["Inventory", set[str]]:
        """The workspace as it is now, and the paths whose bytes may differ, which have not been read."""
        survey = self._index.survey() if self._index else None
        new = self.surveyed(survey) if survey else self._listed()
        suspects = {path for path, stamp in new.stamps.items() if self.stamps.get(path) != stamp}
        suspects |= self.unsettled | (self.stamps.keys() - new.stamps.keys())
        new.contents = self.contents.copy()
        for path in suspects:
            new.contents.pop(path, None)
        return new, suspects

    def surveyed(self, survey: Survey) -> "Inventory":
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
