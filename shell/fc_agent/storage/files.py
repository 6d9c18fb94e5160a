"""Sessions as folders. Only the user may read them."""

import fcntl
import io
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import trio

from fc_agent.base.atomic import make_private_directory, sync_directory, sync_file, write_privately
from fc_agent.base.errors import SessionError, StorageError
from fc_agent.base.homes import Homes
from fc_agent.storage.base import Journal, SessionInfo, check_session_id, no_such_session, one_fitting
from fc_agent.storage.journal_format import (
    Contents,
    StreamedRecords,
    header_line,
    parse_header,
    parse_journal,
    record_line,
    starts_of_records,
)
from fc_core.records import Record

JOURNAL = "journal.jsonl"
ARCHIVE = "journal.jsonl.zst"

_STREAMED_FROM_BYTES = 1 << 20
_fsync = partial(sync_file, data_only=True)


class FileJournal:
    _open_count = 0

    def __init__(self, directory: Path, lock: int, size: int) -> None:
        self.directory = directory
        self._lock = lock
        self._file = os.open(directory / JOURNAL, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._size = size
        self._torn = os.fstat(self._file).st_size != size
        FileJournal._open_count += 1

    async def append(self, record: Record, *, sync: bool) -> None:
        size = self._size
        try:
            self._write(record_line(record))
            if sync:
                await self.sync()
        except OSError:
            self._size, self._torn = size, True
            with suppress(OSError):
                self._cut_tail()
            raise

    def _write(self, line: bytes) -> None:
        self._cut_tail()
        rest = memoryview(line)
        while rest:
            rest = rest[os.write(self._file, rest) :]
        self._size += len(line)

    async def sync(self) -> None:
        self._cut_tail()
        # A thread keeps other agents moving. With no other agent, the hop to it would only cost time.
        if FileJournal._open_count > 1:
            await trio.to_thread.run_sync(_fsync, self._file)
        else:
            _fsync(self._file)

    async def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
            os.close(self._lock)
            self._file = -1
            FileJournal._open_count -= 1

    def _cut_tail(self) -> None:
        if self._torn:
            os.ftruncate(self._file, self._size)
            self._torn = False


class FileStore:
    """Keeps sessions under `root`; by default, where the `fc-agent` command keeps them."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = Homes.find(os.environ).sessions if root is None else Path(root).absolute()

    async def create(self, info: SessionInfo) -> Journal:
        directory = self.root / check_session_id(info.id)
        with _explained(directory), ExitStack() as undo:
            make_private_directory(directory)
            lock = self._take_lock(directory)
            undo.callback(os.close, lock)
            if _journal_in(directory):
                raise SessionError(f"The session {info.id} exists already. Resume it, or choose another id.")
            undo.callback(shutil.rmtree, directory, ignore_errors=True)
            write_privately(directory / JOURNAL, header := header_line(info))
            sync_directory(self.root)
            journal = FileJournal(directory, lock, len(header))
            undo.pop_all()
        return journal

    async def open(self, session_id: str) -> tuple[Journal, SessionInfo, Sequence[Record]]:
        directory = self.journal_path(session_id).parent
        with _explained(directory), ExitStack() as undo:
            lock = self._take_lock(directory)
            undo.callback(os.close, lock)
            contents = self._streamed(session_id) or self._mended(session_id, directory)
            (directory / ARCHIVE).unlink(missing_ok=True)
            journal = FileJournal(directory, lock, contents.intact_bytes)
            undo.pop_all()
        return journal, contents.info, contents.records

    def _streamed(self, session_id: str) -> Contents | None:
        """None if the journal is short enough to hold in memory, or has to be unpacked or mended."""
        path = self.journal_path(session_id)
        if path.name != JOURNAL or (size := path.stat().st_size) < _STREAMED_FROM_BYTES:
            return None
        with path.open("rb") as file:
            info = parse_header(file.readline(), session_id, str(path))
            file.seek(0)
            if (starts := starts_of_records(file)) is None:
                return None
        return Contents(info, StreamedRecords(path, starts, partial(self._load, session_id)), size)

    def _mended(self, session_id: str, directory: Path) -> Contents:
        data, contents = self._load(session_id, lazily=True)
        intact = data[: contents.intact_bytes] or header_line(contents.info)
        intact += b"" if intact.endswith(b"\n") else b"\n"
        if torn := data[contents.intact_bytes :]:
            write_privately(directory / f"torn-at-{contents.intact_bytes}", torn)
        if not (directory / JOURNAL).exists() or not data.startswith(intact):
            write_privately(directory / JOURNAL, intact)
        return Contents(contents.info, contents.records, len(intact))

    async def read(self, session_id: str) -> tuple[SessionInfo, Sequence[Record]]:
        with _explained(self.journal_path(session_id).parent):
            _, contents = self._load(session_id)
        return contents.info, contents.records

    async def delete(self, session_id: str) -> None:
        with self.locked(session_id) as directory:
            shutil.rmtree(directory)

    async def archive(self, session_id: str) -> None:
        """Compress the journal. It still opens like any other, and resuming it unpacks it."""
        import zstandard

        with self.locked(session_id) as directory:
            data, _ = self._load(session_id)
            written = self.journal_path(session_id).stat()
            write_privately(directory / ARCHIVE, zstandard.ZstdCompressor(level=9, write_checksum=True).compress(data))
            # Archiving must not make an old session the latest.
            os.utime(directory / ARCHIVE, ns=(written.st_atime_ns, written.st_mtime_ns))
            (directory / JOURNAL).unlink(missing_ok=True)

    def journal_paths(self) -> list[Path]:
        """The most recently written first."""
        found = []
        with _explained(self.root), suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.root) as entries:
            for entry in entries:
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    if path := _journal_in(Path(entry.path)):
                        found.append((path.stat().st_mtime_ns, path))
        return [path for _, path in sorted(found, reverse=True)]

    def sessions(self) -> Iterator[SessionInfo]:
        """The most recently written first. One that cannot be read has only its id."""
        for path in self.journal_paths():
            session_id = path.parent.name
            try:
                with open_journal(path) as file:
                    info = parse_header(file.readline(), session_id, str(path))
            except (OSError, SessionError):
                info = SessionInfo(id=session_id)
            yield info

    def complete_id(self, given: str) -> str:
        """The one id that starts or ends with `given`, if `given` is not an id itself."""
        if (self.root / check_session_id(given)).is_dir():
            return given
        return one_fitting(given, (path.parent.name for path in self.journal_paths()))

    def revision(self) -> object:
        """Differs once any session has been written to."""
        sizes = {}
        for path in self.root.glob(f"*/{JOURNAL}"):
            with suppress(OSError):
                sizes[path] = path.stat().st_size
        return sizes

    def journal_path(self, session_id: str) -> Path:
        directory = self.root / check_session_id(session_id)
        with _explained(directory):
            if path := _journal_in(directory):
                return path
        raise no_such_session(session_id)

    def _load(self, session_id: str, *, lazily: bool = False) -> tuple[bytes, Contents]:
        path = self.journal_path(session_id)
        with open_journal(path) as file:
            data = file.read()
        return data, parse_journal(data, session_id, str(path), lazily=lazily)

    @contextmanager
    def locked(self, session_id: str) -> Iterator[Path]:
        """The session's folder, which nobody else can open meanwhile."""
        directory = self.journal_path(session_id).parent
        with _explained(directory):
            lock = self._take_lock(directory)
            try:
                yield directory
            finally:
                os.close(lock)

    def _take_lock(self, directory: Path) -> int:
        """An OS lock, so it dies with its process and never goes stale."""
        lock = os.open(directory / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise SessionError(
                f"The session {directory.name} is in use by another agent. Wait for it to end, or fork the session."
            ) from None
        return lock


def _journal_in(directory: Path) -> Path | None:
    return next((path for name in (JOURNAL, ARCHIVE) if (path := directory / name).is_file()), None)


def open_journal(path: Path) -> BinaryIO:
    """For reading, whether it is archived or not."""
    if path.name == JOURNAL:
        return path.open("rb")
    import zstandard

    # Unlike `decompress`, this also takes what `zstd` makes from a pipe, which does not state its size.
    unpacker = zstandard.ZstdDecompressor().decompressobj()
    with suppress(zstandard.ZstdError):
        data = unpacker.decompress(path.read_bytes())
        if unpacker.eof and not unpacker.unused_data:
            return io.BytesIO(data)
    raise SessionError(f"{path} is damaged and cannot be unpacked. Restore it from a backup.")


@contextmanager
def _explained(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot use {error.filename or directory}: {error.strerror or error}. "
            "Free some space, mend its permissions, or set FC_AGENT_HOME to another folder."
        ) from None
