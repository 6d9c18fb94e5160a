"""An ordinary journal, shared by processes of which none holds it open."""

import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from fc_agent.base.atomic import sync_file
from fc_agent.base.errors import SessionError, unwrap_or_raise
from fc_agent.storage.journal_format import checked
from fc_core.records import Record, decode_record

_PAGE_BYTES = 2**19
_LOCK_PATIENCE_S = 5
"""A client that prepares the session holds its lock for a moment."""


@asynccontextmanager
async def shared_lock(directory: Path) -> AsyncIterator[None]:
    """The lock that a local agent takes for itself alone. Workers share it, so they exclude that and not each other."""
    lock = os.open(directory / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        deadline = trio.current_time() + _LOCK_PATIENCE_S
        while not _try_to_share(lock):
            if trio.current_time() > deadline:
                raise SessionError(
                    f"The session {directory.name} is in use by an agent outside Temporal, so its workflow has "
                    "stopped. When that agent has ended, submit to the session again."
                )
            await trio.sleep(0.1)
        yield
    finally:
        os.close(lock)


def _try_to_share(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def append_at(path: Path, offset: int, lines: bytes) -> bool:
    """Make `lines` durable at `offset`. False if they were there already.

    A repeat writes the same bytes to the same place, so it mends a torn attempt and is harmless however late it comes.
    """
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(offset)
        found = file.read(len(lines))
        if size < offset or not lines.startswith(found):
            raise SessionError(
                f"Something else has written to {path} while its workflow ran, so the workflow has stopped. "
                "To go on from what the journal holds, submit to the session again."
            )
        file.write(lines[len(found) :])
        file.flush()
        sync_file(file.fileno())
    return found != lines


def read_page(path: Path, offset: int) -> bytes:
    """Some whole lines from `offset` on; none at the end."""
    with path.open("rb") as file:
        file.seek(offset)
        page = file.read(_PAGE_BYTES) + file.readline()
    return page[: page.rfind(b"\n") + 1]


def records_in(page: bytes, offset: int) -> list[Record]:
    """`offset` is where the page was read. The first line of all is the header."""
    damaged = "The session's journal is damaged. To see where, run: fc-agent replay SESSION"
    lines = page.split(b"\n")[0 if offset else 1 : -1]
    return [unwrap_or_raise(checked(line).bind(decode_record), lambda _: SessionError(damaged)) for line in lines]


class Tail:
    """Gives each record once."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def read(self) -> list[Record]:
        records: list[Record] = []
        while page := read_page(self._path, self._offset):
            records += records_in(page, self._offset)
            self._offset += len(page)
        return records
