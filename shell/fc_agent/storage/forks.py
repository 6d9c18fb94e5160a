"""Copying a session up to a turn boundary."""

import shutil
import time
from collections.abc import Sequence
from functools import reduce

import trio

from fc_agent.base.errors import SessionError, StorageError
from fc_agent.storage.base import DamagedJournal, Journal, SessionInfo, Store, new_session_id
from fc_agent.storage.files import FileStore
from fc_agent.storage.journal_format import events_of
from fc_agent.storage.outputs import ids_in
from fc_core.config import Change
from fc_core.events import ToolFinished, TurnEnded, TurnStarted
from fc_core.inputs import Recover
from fc_core.machine import apply, initial_state, step
from fc_core.policies import default_policies
from fc_core.records import Record


async def salvage(store: Store, session_id: str) -> tuple[SessionInfo, Sequence[Record]]:
    """The session's records, or those in front of any damage."""
    try:
        return await store.read(session_id)
    except DamagedJournal as damage:
        return damage.info, damage.intact


def records_until(records: Sequence[Record], turn: int | None) -> Sequence[Record]:
    """All that came before the turn after `turn`. None means the last turn that ended."""
    last = max((event.turn for record in records for event in record.events if isinstance(event, TurnEnded)), default=0)
    if turn is not None and not 0 <= turn <= last:
        raise SessionError(f"Turn {turn} has not ended in this session. Choose one from 0 to {last}.")
    following = (last if turn is None else turn) + 1
    for index, record in enumerate(records):
        if any(isinstance(event, TurnStarted) and event.turn == following for event in record.events):
            return records[:index]
    return records


async def copy_session(store: Store | None, source_id: str, records: Sequence[Record], journal: Journal) -> None:
    """The records, and the stored files that they refer to."""
    try:
        for record in records:
            await journal.append(record, sync=False)
        if isinstance(store, FileStore) and journal.directory is not None:
            for folder in (store.root / source_id).iterdir():
                if folder.is_dir():
                    await trio.to_thread.run_sync(shutil.copytree, folder, journal.directory / folder.name)
        elif (load := getattr(store, "load_output", None)) and (save := getattr(journal, "save_output", None)):
            for call_id in _outputs_named_in(records):
                if (data := await load(source_id, call_id)) is not None:
                    await save(call_id, data)
        await journal.sync()
    except OSError as error:
        raise StorageError(f"The fork could not be written: {error}. Free some space, then try again.") from None


def _outputs_named_in(records: Sequence[Record]) -> set[str]:
    """A cut result is stored under the id in its marker: mostly its call's, but a job's output has its own."""
    results = [event for event in events_of(records) if isinstance(event, ToolFinished)]
    return {each.id for each in results if each.full_digest} | {id for each in results for id in ids_in(each.output)}


async def write_fork(store: Store, source: SessionInfo, records: Sequence[Record]) -> str:
    """Store a fork without starting an agent on it, and return its id. `records` end between turns."""
    created = round(time.time(), 3)
    info = SessionInfo(id=new_session_id(), created=created, cwd=source.cwd, parent=source.id, metadata=source.metadata)
    if records:
        # A later resume keeps what is queued, so the queue is emptied now.
        state = reduce(apply, events_of(records), initial_state(default_policies([])))
        records = [*records, step(state, Recover(Change(session_id=info.id), keep_inbox=False, at=info.created)).record]
    journal = await store.create(info)
    try:
        await copy_session(store, source.id, records, journal)
    except BaseException:
        with trio.CancelScope(shield=True):
            await journal.close()
            await store.delete(info.id)
        raise
    await journal.close()
    return info.id
