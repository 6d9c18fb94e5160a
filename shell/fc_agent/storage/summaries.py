"""What a list of sessions shows. Only the two ends of a journal are read, so damage between them goes unseen."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

from attrs import define
from returns.pipeline import is_successful

from fc_agent.base.errors import SessionError
from fc_agent.storage.base import SessionInfo
from fc_agent.storage.files import ARCHIVE, open_journal
from fc_agent.storage.journal_format import NewerFormat, checked, parse_header
from fc_agent.storage.sql import OwnStore, SqlStore, database_of
from fc_core.events import Event, Inserted, StopReason, TurnEnded, TurnStarted
from fc_core.jsonvalue import clean_text
from fc_core.records import decode_record

_BLOCK = 65_536


@define
class Summary:
    info: SessionInfo
    updated: float = 0.0
    archived: bool = False
    turns: int = 0
    stop_reason: StopReason | None = None
    """None while the last turn is open, be it running or crashed."""
    first_prompt: str = ""
    problem: Literal["damaged", "too new", "unreadable"] | None = None


def summaries(store: OwnStore) -> Iterator[Summary]:
    """The most recently written first."""
    if isinstance(store, SqlStore):
        return (_summary_in(store, *row) for row in database_of(store).headers())
    return map(_summary_at, store.journal_paths())


def summary_of(store: OwnStore, session_id: str) -> Summary:
    if isinstance(store, SqlStore):
        return _summary_in(store, *database_of(store).headers(session_id=session_id)[0])
    return _summary_at(store.journal_path(session_id))


def _summary_in(store: SqlStore, session_id: str, header: bytes, updated: float) -> Summary:
    summary, lines = Summary(SessionInfo(id=session_id), updated), partial(database_of(store).lines, session_id, page=4)
    try:
        _fill(summary, header, (line[:-1] for line in lines()), (line[:-1] for line in lines(backwards=True)))
    except NewerFormat:
        summary.problem = "too new"
    return summary


def _summary_at(path: Path) -> Summary:
    summary = Summary(SessionInfo(id=clean_text(path.parent.name)), archived=path.name == ARCHIVE)
    try:
        summary.updated = path.stat().st_mtime
        with open_journal(path) as file:
            _fill(
                summary,
                file.readline(),
                (line[:-1] for line in file if line.endswith(b"\n")),
                _lines_from_the_end(file),
            )
    except NewerFormat:
        summary.problem = "too new"
    except SessionError:
        summary.problem = "damaged"
    except OSError:
        summary.problem = "unreadable"
    return summary


def _fill(summary: Summary, header: bytes, from_the_start: Iterable[bytes], from_the_end: Iterable[bytes]) -> None:
    summary.info = parse_header(header, summary.info.id, "")
    if header.endswith(b"\n") and not is_successful(checked(header[:-1])):
        summary.problem = "damaged"
    for event in _events(summary, from_the_start, b'"inbox/inserted"'):
        if isinstance(event, Inserted) and event.item.message.source == "user":
            summary.first_prompt = event.item.message.text
            break
    for event in _events(summary, from_the_end, b'"turn/start"', b'"turn/end"'):
        if isinstance(event, TurnStarted | TurnEnded):
            summary.turns = event.turn
            summary.stop_reason = event.stop_reason if isinstance(event, TurnEnded) else None
            break


def _events(summary: Summary, lines: Iterable[bytes], *marks: bytes) -> Iterator[Event]:
    """The events of the lines that hold one of `marks`, each line's last event first."""
    for line in lines:
        if line.strip() and not is_successful(checked(line)):
            summary.problem = "damaged"
        elif any(mark in line for mark in marks):
            yield from decode_record(line).map(lambda record: record.events[::-1]).value_or(())


def _lines_from_the_end(file: BinaryIO) -> Iterator[bytes]:
    """Without the header, and without a last line that has no end."""
    end, rest, is_last = file.seek(0, os.SEEK_END), b"", True
    while end:
        start = file.seek(max(0, end - max(_BLOCK, len(rest))))
        rest, *lines = (file.read(end - start) + rest).split(b"\n")
        if lines and is_last:
            lines, is_last = lines[:-1], False
        yield from reversed(lines)
        end = start
