"""Copies of files, made before a command can change them. Most are never needed, so none is stored with a session."""

import tempfile
import threading
import weakref

from fc_core.jsonvalue import digest

_IN_MEMORY_BYTES = 2**20
_MAX_WASTE_BYTES = 64 * 2**20


class Copy:
    """Its bytes are kept for as long as it is."""

    __slots__ = ("__weakref__", "digest", "offset", "size", "spool")

    def __init__(self, spool: "Spool", offset: int, size: int, digest: str) -> None:
        self.spool, self.offset, self.size, self.digest = spool, offset, size, digest

    def read(self) -> bytes:
        return self.spool.read(self)


class Spool:
    """One file without a name, so that nobody else can open it and it goes with the process, however that ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._copies: weakref.WeakValueDictionary[str, Copy] = weakref.WeakValueDictionary()
        self._file, self._close = self._new_file()
        self._end = self._used = 0

    def keep(self, data: bytes) -> Copy:
        name = digest(data)
        with self._lock:
            if (copy := self._copies.get(name)) is None:
                self._file.seek(self._end)
                if self._file.write(data) != len(data):
                    raise OSError("The disk is full")
                copy = self._copies[name] = Copy(self, self._end, len(data), name)
                self._end += len(data)
            return copy

    def read(self, copy: Copy) -> bytes:
        with self._lock:
            self._file.seek(copy.offset)
            return self._file.read(copy.size)

    def tidy(self) -> int:
        """Now and then, drop the bytes that no copy refers to. Returns how many the file holds."""
        with self._lock:
            if self._end - self._used > max(_MAX_WASTE_BYTES, self._used):
                copies = list(self._copies.values())
                if self._end > 1.25 * sum(copy.size for copy in copies):
                    self._move(copies)
                self._used = self._end
            return self._end

    def _move(self, copies: list[Copy]) -> None:
        (file, close), offsets = self._new_file(), []
        for copy in copies:
            offsets.append(file.tell())
            self._file.seek(copy.offset)
            if file.write(self._file.read(copy.size)) != copy.size:
                return
        for copy, offset in zip(copies, offsets, strict=True):
            copy.offset = offset
        self._close()
        self._file, self._close, self._end = file, close, file.tell()

    def _new_file(self) -> tuple["tempfile.SpooledTemporaryFile[bytes]", "weakref.finalize[[], Spool]"]:
        file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, buffering=0)  # noqa: SIM115
        return file, weakref.finalize(self, file.close)
