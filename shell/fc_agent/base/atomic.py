"""The two ways to replace a file so that a failure leaves it whole: one for the user's files, and one for our own."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Give `path` this content, keeping its mode, owner, attributes and links. Its folder must exist.

    Raises OSError, also for a read-only file, which a rename would replace without complaint. A file that a rename
    would part from its hard links, or cannot replace, is overwritten in place: safe from a full disk, not from a crash.
    """
    target = Path(os.path.realpath(path))
    old = _writable_status(target)
    if old is not None and old.st_nlink > 1:
        _overwrite(target, data)
        return
    try:
        with _replacement(target, 0o666 if old is None else 0o600) as descriptor:
            _write_at(descriptor, data, 0)
            if old is not None:
                _copy_metadata(target, old, descriptor)
                sync_file(descriptor)  # Or a power cut could keep the rename and lose both contents.
    except OSError as error:
        # The folder is closed to us, or the file is a mount point, as single files in containers are.
        if old is None or error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):
            raise
        _overwrite(target, data)


def write_privately(path: Path, data: bytes) -> None:
    """Only the user may read the file, or any folder made for it. It is durable when this returns. Raises OSError."""
    make_private_directory(path.parent)
    with _replacement(path, 0o600) as descriptor:
        _write_at(descriptor, data, 0)
        sync_file(descriptor)
    sync_directory(path.parent)


def _writable_status(target: Path) -> os.stat_result | None:
    try:
        status = target.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", str(target))
    if not status.st_mode & 0o222 or not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", str(target))
    return status


@contextmanager
def _replacement(target: Path, mode: int) -> Iterator[int]:
    """A new file, which takes the place of `target` if the block ends well."""
    # The name does not grow from the target's, which may be as long as a name can be.
    temporary = target.with_name(f".fc-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file.fileno()
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise


def _copy_metadata(source: Path, status: os.stat_result, descriptor: int) -> None:
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):  # One may be allowed without the other.
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    if hasattr(os, "listxattr"):
        with suppress(OSError):
            for name in os.listxattr(source):
                with suppress(OSError):
                    os.setxattr(descriptor, name, os.getxattr(source, name))
    os.fchmod(descriptor, stat.S_IMODE(status.st_mode))  # Last, because a new owner clears the set-id bits.


def _overwrite(target: Path, data: bytes) -> None:
    with open(target, "r+b", buffering=0) as file:
        old, descriptor = file.readall(), file.fileno()
        try:
            # Growth comes first, so that a full disk shows before any old byte is touched.
            _write_at(descriptor, data[len(old) :], len(old))
            _write_at(descriptor, data[: len(old)], 0)
            sync_file(descriptor)
        except BaseException:
            with suppress(OSError):
                file.truncate(len(old))
                _write_at(descriptor, old, 0)
            raise
        file.truncate(len(data))


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    view, done = memoryview(data), 0
    while done < len(data):
        done += os.pwrite(descriptor, view[done:], offset + done)


def make_private_directory(path: Path) -> None:
    if not path.is_dir():
        make_private_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def privately(path: str, flags: int) -> int:
    """An `opener` for `open`: only the user may read a file that it creates."""
    return os.open(path, flags, 0o600)


def sync_file(descriptor: int, *, data_only: bool = False) -> None:
    """Returns once the disk has the file. On macOS, fsync only hands it to the drive's cache."""
    if full := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # As on a network share.
                raise
        else:
            return
    (getattr(os, "fdatasync", os.fsync) if data_only else os.fsync)(descriptor)


def sync_directory(path: Path) -> None:
    """A new file survives a power cut only once its name does."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)
