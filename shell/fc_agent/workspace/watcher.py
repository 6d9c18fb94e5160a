"""Linux's notice of which names in which folders have changed (inotify), so that a workspace need not be scanned.

The kernel queues a notice before the call that made the change returns, so there is nothing to wait for. Whenever the
notices may be incomplete, `changed` says so and the caller scans.
"""

import ctypes
import os
import struct
import sys
import threading
import weakref
from pathlib import Path

from fc_agent.workspace.paths import OUT_OF_REACH

_EVENT = struct.Struct("iIII")
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200
"""Modified, attributes, closed after writing, moved from, moved to, created, deleted."""
_ONLY_REAL_FOLDERS = 0x01000000 | 0x02000000
_LOST_TRACK = 0x2000 | 0x4000
"""Unmounted, or the queue overflowed."""
_WATCH_ENDED = 0x8000
_LOCAL_FILE_SYSTEMS = {0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0x2FC12FC1, 0xF2F52010}
"""ext4, XFS, Btrfs, tmpfs, overlay, ZFS and F2FS. On others, such as NFS, files change without the kernel's knowing."""
_MAX_WATCHERS = 8
"""A user has 128 by default, and editors and other programs need theirs."""

_libc = ctypes.CDLL(None, use_errno=True)
_watchers: "weakref.WeakSet[Watcher]" = weakref.WeakSet()
_counting = threading.Lock()


class Watcher:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._close = descriptor, weakref.finalize(self, os.close, descriptor)
        self._close.atexit = False
        self._folders: dict[int, str] = {}
        self._watches: dict[str, int] = {}
        self._local_devices: set[int] = set()
        self._max_watches = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 4

    @classmethod
    def open(cls) -> "Watcher | None":
        """None where there is no such thing, or this process has had its share."""
        with _counting:
            if sys.platform != "linux" or len(_watchers) >= _MAX_WATCHERS:
                return None
            if (descriptor := _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
                return None
            try:
                _watchers.add(watcher := cls(descriptor))
            except OSError:
                return None
        return watcher

    def add(self, folder: str, path: str, device: int) -> bool:
        """Call this before the folder is listed. False if changes in it would go unnoticed."""
        if device not in self._local_devices:
            status = (ctypes.c_ulong * 32)()  # A `struct statfs`, which begins with the type.
            if _libc.statfs(os.fsencode(path), status) or status[0] & 0xFFFFFFFF not in _LOCAL_FILE_SYSTEMS:
                return False
            self._local_devices.add(device)
        with _counting:
            in_use = sum(len(each._watches) for each in _watchers)  # noqa: SLF001
        if folder not in self._watches and in_use >= self._max_watches:
            return False
        if (watch := _libc.inotify_add_watch(self._descriptor, os.fsencode(path), _CHANGES | _ONLY_REAL_FOLDERS)) < 0:
            return ctypes.get_errno() in OUT_OF_REACH  # Then it cannot be listed either.
        if self._watches.get(folder) != watch:
            self.remove(folder)
        self._folders[watch], self._watches[folder] = folder, watch
        return True

    def remove(self, folder: str) -> None:
        # A watch follows its folder through a move, so it may have a new name by now.
        if (watch := self._watches.pop(folder, None)) is not None and self._folders.get(watch) == folder:
            del self._folders[watch]
            _libc.inotify_rm_watch(self._descriptor, watch)

    def changed(self) -> dict[str, set[str]] | None:
        """Names by folder, since the last call. None if some may be missing."""
        names: dict[str, set[str]] = {}
        is_complete = True
        for _ in range(64):  # A busy writer must not keep us here.
            try:
                data, at = os.read(self._descriptor, 1 << 16), 0
            except BlockingIOError:
                return names if is_complete else None
            while at < len(data):
                watch, mask, _, length = _EVENT.unpack_from(data, at)
                at += _EVENT.size + length
                # The end of any other folder is told by the one above it.
                if mask & _LOST_TRACK or (mask & _WATCH_ENDED and self._folders.get(watch) == ""):
                    is_complete = False
                if length and watch in self._folders:
                    names.setdefault(self._folders[watch], set()).add(os.fsdecode(data[at - length : at].rstrip(b"\0")))
        return None
