"""Git's index as a record of what files held, so that a large repository need not be stamped file by file.

These calls block.
"""

import os
import re
import shutil
import stat
import tempfile
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fc_agent.workspace._listing import git, git_names
from fc_agent.workspace._stamps import Stamp, stamps_of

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
    """A private copy of the index. Files are compared with that, so `git add` or a commit hides no change."""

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
