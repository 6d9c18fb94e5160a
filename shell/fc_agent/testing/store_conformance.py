"""`check_store`: tests a store against what the shell needs of it. Each duty's docstring is its error message."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from fc_agent.base.errors import NoSuchSession, SessionError
from fc_agent.storage.base import Journal, SessionInfo, Store, new_session_id
from fc_core.records import Record, encode_record
from fc_core.testing import ScriptedHost, call

_AWKWARD = "NUL \x00, quotes '\";--, a line\r\nend, \u2028 and \U0001f600 " * 3_000


async def check_store(store: Store, other: Store | None = None) -> None:
    """Raises `AssertionError`, naming the first duty that `store` fails. It runs on the caller's loop.

    `other` is a second object on the same storage, as another server would have. The check makes sessions under new
    ids, and deletes them. Optional members are checked if they are there.
    """
    for duty in (_keeps_records, _names_what_is_missing, _has_one_writer, _deletes, _lists, _keeps_outputs):
        try:
            async with AsyncExitStack() as undo:
                await duty(_Trial(store, store if other is None else other, undo))
        except Exception as error:
            why = str(error) if isinstance(error, _Broken) else f"it raised {error!r}"
            raise AssertionError(f"{duty.__doc__} But {why}.") from error


class _Broken(Exception):
    """The store answered, and wrongly."""


class _Trial:
    def __init__(self, store: Store, other: Store, undo: AsyncExitStack) -> None:
        self.store, self.other, self._undo = store, other, undo

    async def create(self) -> tuple[SessionInfo, Journal]:
        metadata = {"owner": "Zoë", "tags": [1, None]}
        info = SessionInfo(
            id=new_session_id(), created=1.5, cwd="/a b", parent="p", depth=1, parent_effect=7, metadata=metadata
        )
        journal = await self.store.create(info)
        self._undo.push_async_callback(self._remove, info.id)
        self._undo.push_async_callback(journal.close)
        return info, journal

    async def open(self, session_id: str) -> tuple[Journal, SessionInfo, Sequence[Record]]:
        opened = await self.other.open(session_id)
        self._undo.push_async_callback(opened[0].close)
        return opened

    async def _remove(self, session_id: str) -> None:
        with suppress(NoSuchSession):
            await self.store.delete(session_id)


async def _keeps_records(trial: _Trial) -> None:
    """A store gives back a session's info and its records, whole and in order."""
    (info, journal), (*first, last) = await trial.create(), _story()
    _require(not (await trial.other.read(info.id))[1], "a new session has records")
    for record in first:
        await journal.append(record, sync=record is first[-1])
    found, records = await trial.other.read(info.id)
    _require(found == info, f"read gave {found} for {info}")
    _require(_spelt(records) == _spelt(first), "read gave other records than were appended and synced")
    await journal.close()
    journal, found, records = await trial.open(info.id)
    _require(found == info and _spelt(records) == _spelt(first), "open gave something else than read")
    await journal.append(last, sync=False)
    await journal.sync()
    _require(_spelt((await trial.store.read(info.id))[1]) == _spelt([*first, last]), "a resumed journal lost a record")


async def _names_what_is_missing(trial: _Trial) -> None:
    """A store raises NoSuchSession for a session that it lacks."""
    for name, method in (("open", trial.open), ("read", trial.store.read)):
        await _refused(name, NoSuchSession, method, new_session_id())


async def _has_one_writer(trial: _Trial) -> None:
    """A session has one writer, until that closes its journal."""
    info, journal = await trial.create()
    await journal.append(_story()[0], sync=True)
    await _refused("opening a new session that is in use", SessionError, trial.open, info.id)
    await journal.close()
    await _refused("creating a session a second time", SessionError, trial.other.create, info)
    _, _, records = await trial.open(info.id)
    _require(len(records) == 1, "a refused create changed the session")
    await journal.close()  # A second close must not free the next writer's claim.
    await _refused("opening a resumed session that is in use", SessionError, trial.open, info.id)


async def _deletes(trial: _Trial) -> None:
    """A deleted session is gone, and takes no other with it."""
    (info, journal), (kept, _) = await trial.create(), await trial.create()
    await journal.append(_story()[0], sync=True)
    await journal.close()
    await trial.store.delete(info.id)
    await _refused("reading it", NoSuchSession, trial.other.read, info.id)
    await trial.other.read(kept.id)
    await (await trial.store.create(info)).close()
    _require(not (await trial.other.read(info.id))[1], "its records came back under the same id")


async def _lists(trial: _Trial) -> None:
    """A store that has `sessions` lists each session with its info."""
    if listing := getattr(trial.other, "sessions", None):
        info, _ = await trial.create()
        found = listing()
        listed = [each for each in (await found if inspect.isawaitable(found) else found) if each.id == info.id]
        _require(listed == [info], f"it listed {listed} for {info}")


async def _keeps_outputs(trial: _Trial) -> None:
    """A store that has `load_output` gives back what its journal's `save_output` was given last."""
    if load := getattr(trial.other, "load_output", None):
        journal: Any
        (info, journal), (apart, _) = await trial.create(), await trial.create()
        for data in (b"first", _AWKWARD.encode()):
            await journal.save_output("call/1", data)
            _require(await load(info.id, "call/1") == data, "it gave other bytes")
        _require(await load(apart.id, "call/1") is None, "another session has the output too")


def _story() -> list[Record]:
    host = ScriptedHost()
    host.send(_AWKWARD)
    host.play([*(call("write", n=number) for number in range(6)), "Done."])
    return host.records


def _spelt(records: Sequence[Record]) -> list[bytes]:
    return [encode_record(record) for record in records]


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise _Broken(otherwise)


async def _refused(what: str, kind: type[Exception], method: Callable[[Any], Awaitable[object]], given: object) -> None:
    with suppress(kind):
        await method(given)
        raise _Broken(f"{what} did not raise {kind.__name__}")
