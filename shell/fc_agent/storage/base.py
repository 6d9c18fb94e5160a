"""What the shell needs from a store. Implement both protocols to keep sessions somewhere else."""

import re
import secrets
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from attrs import frozen

from fc_agent.base.errors import SessionError
from fc_core.records import Record


@frozen(kw_only=True)
class SessionInfo:
    id: str
    created: float = 0.0
    cwd: str = ""
    parent: str | None = None
    """The session that this one was forked from, or whose subagent it is."""
    depth: int = 0
    """0 unless it is a subagent's."""
    parent_effect: int = 0
    """For a subagent, the `seq` of the parent's event that started it."""


class Journal(Protocol):
    """A session that is open for writing. Nobody else can open it until `close`."""

    @property
    def directory(self) -> Path | None:
        """For files that belong to the session, such as long tool output. With None they are temporary."""

    async def append(self, record: Record, *, sync: bool) -> None:
        """All or nothing. With `sync`, return only when this record and all before it are durable."""

    async def sync(self) -> None: ...

    async def close(self) -> None:
        """May be called more than once."""


class Store(Protocol):
    """Raises `NoSuchSession` for a missing session, and `SessionError` for one already there, in use or unreadable."""

    async def create(self, info: SessionInfo) -> Journal: ...

    async def open(self, session_id: str) -> tuple[Journal, SessionInfo, Sequence[Record]]: ...

    async def read(self, session_id: str) -> tuple[SessionInfo, Sequence[Record]]:
        """Without taking the lock. For a damaged session, raise `DamagedJournal`."""

    async def delete(self, session_id: str) -> None: ...


class DamagedJournal(SessionError):
    """Holds the records in front of the damage, which a fork can salvage."""

    def __init__(self, message: str, info: SessionInfo, intact: Sequence[Record]) -> None:
        super().__init__(message)
        self.info, self.intact = info, intact


def new_session_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"


def check_session_id(session_id: str) -> str:
    """An id names a folder, so it must not be able to name any other."""
    if not re.fullmatch(r"\w[\w.-]{0,127}", session_id, re.ASCII):
        raise SessionError(f"{session_id!r} is not a session id. Use up to 128 letters, digits, '_', '.' and '-'.")
    return session_id


class MemoryJournal:
    """That of a session that has no store."""

    directory = None

    def __init__(self) -> None:
        self.records: list[Record] = []

    async def append(self, record: Record, *, sync: bool) -> None:
        self.records.append(record)

    async def sync(self) -> None:
        """There is nothing more durable to reach."""

    async def close(self) -> None:
        self.records = []
