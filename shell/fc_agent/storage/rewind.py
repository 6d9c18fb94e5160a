"""Going back to an earlier turn: which turn that is, and putting back the files that later turns changed."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import trio
from attrs import frozen

from fc_agent.base.errors import SessionError, StorageError
from fc_agent.storage.base import SessionInfo, Store
from fc_agent.storage.files import FileStore
from fc_agent.storage.journal_format import events_of
from fc_agent.storage.restoring import RewoundFile as RewoundFile
from fc_agent.storage.restoring import restore
from fc_agent.storage.undo import GIT_HEAD, WATCHING, FileChange, UndoLog
from fc_agent.workspace.gitfiles import head_above
from fc_core.events import Configured, FilesReported, ToolFinished, TurnStarted
from fc_core.jsonvalue import clean_text
from fc_core.records import Record

_UNNOTED = "the session changed it, but has no copy of it"
_INCOMPLETE = "some changes by commands are not known: one was cut off or is still running, or a limit was reached"


@frozen
class Rewound:
    session_id: str | None
    """The fork, if one was made."""
    turn: int
    """The last turn kept."""
    files: tuple[RewoundFile, ...]
    """A file that needed no change is not listed."""


class Source(NamedTuple):
    info: SessionInfo
    records: Sequence[Record]
    undo: UndoLog


class Restoration(NamedTuple):
    """What one rewind, or the taking back of one, did to files."""

    number: int
    is_undo: bool
    paths: list[Path]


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
    """Undo the changes after `turn`. Trouble with one file does not stop the others, and comes first in the result."""
    log = _log_of(source)
    changes = [each for each in _own(source, log) if each.turn > turn]
    rewinder = _rewinder(source.info.id)
    number = 1 + max((each.turn for each in log if each.session_id == rewinder), default=0)
    moved_head = _moved_head(changes, Path(source.info.cwd))
    found = restore(by_path(changes), source.undo, Path(source.info.cwd), (rewinder, number), dry_run=dry_run)
    unknown = [RewoundFile(".", "kept", _INCOMPLETE)] if is_incomplete(changes) else []
    unknown += [RewoundFile(path, "kept", _UNNOTED) for path in unnoted(source, changes, lambda each: each > turn)]
    return (*unknown, *moved_head, *found)


def _moved_head(changes: list[FileChange], workspace: Path) -> list[RewoundFile]:
    was = next((each.before for each in changes if each.path == GIT_HEAD), "")
    if not was or (now := head_above(workspace)) in ("", was):
        return []
    return [RewoundFile(".git", "kept", f"commits and checkouts stay: git was at {was}, and is at {now}")]


def undo_rewind(source: Source, *, dry_run: bool) -> Rewound:
    """Take back what the latest rewind of this session did to files. Called again, it takes back the one before."""
    log, undoer = _log_of(source), _undoer(source.info.id)
    rewinds = [each for each in log if each.session_id == _rewinder(source.info.id)]
    undone = {each.turn for each in log if each.session_id == undoer and each.path == WATCHING}
    if not (number := max({each.turn for each in rewinds} - undone, default=0)):
        hint = f" If it came from a rewind, name its source, {source.info.parent}." if source.info.parent else ""
        raise SessionError(f"No rewind of the session {source.info.id} is left to undo.{hint}")
    changes = by_path(each for each in rewinds if each.turn == number)
    found = restore(changes, source.undo, Path(source.info.cwd), (undoer, number), dry_run=dry_run)
    if not dry_run and all(each.outcome != "failed" for each in found):
        source.undo.note_watching(undoer, number, False)
    return Rewound(None, max(_authors(source), default=0), found)


def restorations(undo: UndoLog, session_id: str) -> list[Restoration]:
    """Oldest first. None if the log cannot be read, which the next rewind reports."""
    authors = _rewinder(session_id), _undoer(session_id)
    found: dict[tuple[int, bool], list[FileChange]] = {}
    with suppress(OSError):
        for each in undo.changes():
            if each.session_id in authors and each.is_of_file:
                found.setdefault((each.turn, each.session_id == _undoer(session_id)), []).append(each)
    return [Restoration(*which, sorted(by_path(changes))) for which, changes in found.items()]


def changes_of(source: Source, turn: int | None) -> list[FileChange]:
    """The changes of one turn, or with None of all."""
    if source.info.parent_effect:
        raise SessionError(f"The session {source.info.id} is a subagent's. Its parent, {source.info.parent}, has them.")
    if turn is not None and turn not in (turns := _authors(source)):
        raise SessionError(f"This session has no turn {turn}. Its last is {max(turns, default=0)}.")
    return [each for each in _own(source, _log_of(source)) if turn in (None, each.turn)]


def by_path(changes: Iterable[FileChange]) -> dict[Path, list[FileChange]]:
    found: dict[Path, list[FileChange]] = {}
    for change in changes:
        if change.is_of_file:
            found.setdefault(Path(change.path), []).append(change)
    return found


def is_incomplete(changes: Iterable[FileChange]) -> bool:
    return sum(1 if each.after else -1 for each in changes if each.path == WATCHING) > 0


def unnoted(source: Source, changes: Iterable[FileChange], is_wanted: Callable[[int], bool]) -> list[str]:
    """The files that the journal says were changed in the wanted turns, and that `changes` lack.

    Such are the changes of commands in sessions of the first release, and all in a store that has no folders.
    """
    changed, turn = set(), 0
    for event in events_of(source.records):
        if isinstance(event, TurnStarted):
            turn = event.turn
        elif isinstance(event, ToolFinished | FilesReported) and is_wanted(turn):
            changed |= {touch.path for touch in event.files if touch.before != touch.after and touch.path != "."}
    for path in {clean_text(each.path) for each in changes}:  # By its ending, since the workspace may have moved.
        changed -= {path, *(path[at + 1 :] for at, character in enumerate(path) if character == "/")}
    return sorted(changed)


def _rewinder(session_id: str) -> str:
    """A rewind notes its own changes under this name, with its number for a turn."""
    return f"rewind of {session_id}"


def _undoer(session_id: str) -> str:
    return f"undone {_rewinder(session_id)}"


def _log_of(source: Source) -> list[FileChange]:
    try:
        return source.undo.changes()
    except OSError as error:
        raise StorageError(f"Cannot read {error.filename}: {error.strerror}. No file was changed.") from None


def _own(source: Source, log: list[FileChange]) -> list[FileChange]:
    authors = _authors(source)
    return [each for each in log if authors.get(each.turn) == each.session_id]


def _authors(source: Source) -> dict[int, str]:
    """The session that ran each turn. A fork reuses the numbers of the turns that it left behind."""
    authors, current = {}, source.info.id
    for event in events_of(source.records):
        if isinstance(event, Configured) and event.change.session_id:
            current = event.change.session_id
        elif isinstance(event, TurnStarted):
            authors[event.turn] = current
    return authors
