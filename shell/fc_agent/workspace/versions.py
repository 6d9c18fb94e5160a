"""How change tracking and rewind both describe what is at a path.

A *token* is the digest of a file's bytes or of a link's target, "" for nothing, or one of the forms below.
"""

import os
import stat
from typing import TypeAlias

from fc_agent.workspace.paths import OUT_OF_REACH

MAX_COPY_BYTES = 64 * 2**20
FOLDER = "folder"
CLOSED = "closed folder"
"""One whose files are not followed."""
UNCOPIED = "stat:"
"""Begins the token of a file that was not read."""

Stamp: TypeAlias = tuple[int, int, int, int, int]
"""No program can change a file and keep its ctime. There is a stamp for every file, so it is a plain tuple, which is
the quickest to make."""
MODE, CTIME, MTIME, SIZE, INODE = range(5)
"""The places in a `Stamp`."""


def stamp_of(status: os.stat_result) -> Stamp | None:
    """None for a pipe, socket or device."""
    if stat.S_ISREG(mode := status.st_mode) or stat.S_ISLNK(mode):
        return mode, status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
    return (mode, 0, 0, 0, status.st_ino) if stat.S_ISDIR(mode) else None


def uncopied(stamp: Stamp) -> str:
    return f"{UNCOPIED}{stamp[CTIME]}:{stamp[SIZE]}"


def read_entry(path: str, stamp: Stamp) -> bytes | None:
    """A file's bytes or a link's target. None if it has gone since it was stamped, or is not ours to read."""
    try:
        if stat.S_ISLNK(stamp[MODE]):
            return os.fsencode(os.readlink(path))
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW)) as file:
            return file.read(stamp[SIZE])
    except OSError as error:
        if error.errno not in OUT_OF_REACH:
            raise
        return None
