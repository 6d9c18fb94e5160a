"""What the shell needs from a store. Implement both protocols to keep sessions somewhere else."""

import inspect
import re
import secrets
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import trio
from attrs import field, frozen

from fc_agent.base.errors import NoSuchSession, SessionError
from fc_core.jsonvalue import JsonObject, canonical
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
    metadata: JsonObject = field(factory=dict, hash=False)
    """The host's own, such as who owns the session. Forks and subagents inherit it."""


class Journal(Protocol):
    """A session that is open for writing. Nobody else can open it until `close`.

    One with no `directory` may have `async save_output(call_id, data: bytes)`, to keep long tool output.
    """

    @property
    def directory(self) -> Path | None:
        """For files that belong to the session, such as long tool output. With None they are temporary."""

    async def append(self, record: Record, *, sync: bool) -> None:
        """All or nothing. With `sync`, return only when this record and all before it are durable."""

    async def sync(self) -> None: ...

    async def close(self) -> None:
        """May be called more than once."""


class Store(Protocol):
    """Raises `NoSuchSession` for a missing session, and `SessionError` for one already there, in use or unreadable.

    It may have `sessions()`, async or not, which gives each `SessionInfo`, the most recently written first. If its
    journals have `save_output`, it has `async load_output(session_id, call_id) -> bytes | None`.
    """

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


def one_fitting(given: str, known: Iterable[str]) -> str:
    """The one id that starts or ends with `given`. If none does, `given`."""
    ids = [name for name in known if name.startswith(given) or name.endswith(given)]
    if len(ids) > 1:
        raise SessionError(f"{given} fits {len(ids)} sessions, such as {ids[0]} and {ids[1]}. Give more of the id.")
    return ids[0] if ids else given


def no_such_session(session_id: str) -> NoSuchSession:
    return NoSuchSession(f"There is no session {session_id}. To see those there are: fc-agent sessions list")


def has_metadata(info: SessionInfo, wanted: JsonObject) -> bool:
    own = info.metadata
    return all(key in own and canonical(own[key]) == canonical(value) for key, value in wanted.items())


async def sessions_in(store: Store, wanted: JsonObject) -> list[SessionInfo]:
    """With this metadata. A store whose `sessions` takes any keyword is told it, so that it can use an index."""
    if (listing := getattr(store, "sessions", None)) is None:
        raise SessionError(f"{type(store).__name__} does not list its sessions. Give it a method `sessions()`.")
    can_filter = any(each.kind is each.VAR_KEYWORD for each in inspect.signature(listing).parameters.values())
    listing = partial(listing, **wanted) if can_filter else listing
    if inspect.iscoroutinefunction(listing):
        found = await listing()
    else:
        found = await trio.to_thread.run_sync(lambda: list(listing()), limiter=trio.CapacityLimiter(1))
    return [info for info in found if has_metadata(info, wanted)]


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
