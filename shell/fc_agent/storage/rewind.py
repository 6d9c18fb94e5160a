"""Going back to an earlier turn: which turn that is, and putting back the files that later turns changed."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import trio
from attrs import frozen

from fc_agent.base.atomic import write_atomically
from fc_agent.base.errors import SessionError, StorageError
from fc_agent.storage.base import SessionInfo, Store
from fc_agent.storage.files import FileStore
from fc_agent.storage.undo import FileChange, UndoLog
from fc_agent.workspace.paths import label
from fc_core.events import Configured, TurnStarted
from fc_core.jsonvalue import digest
from fc_core.records import Record

_CHANGED = "someone else or a command has changed it"


@frozen
class RewoundFile:
    path: str
    """Relative to the workspace if inside it, else absolute."""
    outcome: Literal["restored", "removed", "kept", "failed"]
    reason: str = ""
    """Why it was kept, or what failed."""


@frozen
class Rewound:
    session_id: str | None
    """The fork, if one was made."""
    turn: int
    """The last turn kept."""
    files: tuple[RewoundFile, ...]
    """Without those that were already as they had been."""


class Source(NamedTuple):
    info: SessionInfo
    records: Sequence[Record]
    undo: UndoLog


@asynccontextmanager
async def held(store: Store, session_id: str) -> AsyncIterator[Source]:
    """A stored session that nobody else can run meanwhile."""
    if isinstance(store, FileStore):  # Opening would unpack an archive and mend a torn tail.
        with store.locked(session_id) as directory:
            yield Source(*await store.read(session_id), UndoLog(directory))
        return
    journal, info, records = await store.open(session_id)
    try:
        yield Source(info, records, UndoLog(journal.directory))
    finally:
        with trio.CancelScope(shield=True):
            await journal.close()


def turn_to_keep(source: Source, turn: int | None) -> int:
    """By default the one before the last, whether that ended or crashed."""
    if source.info.parent_effect:
        raise SessionError(f"The session {source.info.id} is a subagent's. Rewind its parent, {source.info.parent}.")
    last = max(_authors(source), default=0)
    if not last:
        raise SessionError(f"The session {source.info.id} has no turn to undo.")
    if turn is not None and not 0 <= turn < last:
        raise SessionError(f"The last turn of this session is {last}. Choose a turn to keep from 0 to {last - 1}.")
    return last - 1 if turn is None else turn


def restore_files(source: Source, turn: int, *, dry_run: bool) -> tuple[RewoundFile, ...]:
    """Undo the changes after `turn`. Trouble with one file does not stop the others."""
    found = []
    for path, changes in _changes_after(source, turn).items():
        name = label(Path(source.info.cwd), path)
        try:
            outcome = _restore(path, name, changes, source.undo, dry_run)
        except OSError as error:
            outcome = RewoundFile(name, "failed", error.strerror or str(error))
        if outcome is not None:
            found.append(outcome)
    return tuple(reversed(found))


def _authors(source: Source) -> dict[int, str]:
    """The session that ran each turn. A fork reuses the numbers of the turns that it left behind."""
    authors, current = {}, source.info.id
    for record in source.records:
        for event in record.events:
            if isinstance(event, Configured) and event.change.session_id:
                current = event.change.session_id
            elif isinstance(event, TurnStarted):
                authors[event.turn] = current
    return authors


def _changes_after(source: Source, turn: int) -> dict[Path, list[FileChange]]:
    """The file first changed comes last, so that a new folder is empty by the time its maker is removed."""
    try:
        changes = source.undo.changes()
    except OSError as error:
        raise StorageError(f"Cannot read {error.filename}: {error.strerror}. No file was restored.") from None
    authors = _authors(source)
    by_path: dict[Path, list[FileChange]] = {}
    for change in changes:
        if change.turn > turn and authors.get(change.turn) == change.session_id:
            by_path.setdefault(Path(change.path), []).append(change)
    return dict(reversed(by_path.items()))


def _restore(path: Path, name: str, changes: list[FileChange], undo: UndoLog, dry_run: bool) -> RewoundFile | None:
    first, current = changes[0], _digest_at(path)
    if current == first.before:
        return None
    if current is None or not _explain(changes, current):
        return RewoundFile(name, "kept", _CHANGED)
    if not first.before:
        if not dry_run:
            path.unlink()
            with suppress(OSError):  # One that holds anything else stays.
                for folder in path.parents[: first.new_folders]:
                    folder.rmdir()
        return RewoundFile(name, "removed")
    if (old := undo.content(first.before)) is None:
        return RewoundFile(name, "failed", "its saved copy is missing or damaged")
    if not dry_run:
        write_atomically(path, old)
    return RewoundFile(name, "restored")


def _explain(changes: list[FileChange], current: str) -> bool:
    """Whether these changes alone lead to `current`. Any of them may have failed, or been undone already."""
    for change in reversed(changes):
        if current == change.after:
            current = change.before
    return current == changes[0].before


def _digest_at(path: Path) -> str | None:
    """Empty if nothing is there. None for what is no longer a plain file at that very place."""
    if os.path.realpath(path) != str(path):
        return None
    if not os.path.lexists(path):
        return ""
    return digest(path.read_bytes()) if path.is_file() else None
