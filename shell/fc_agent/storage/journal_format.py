"""The bytes of `journal.jsonl`: a header line, then one record a line, each opening with its own checksum."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO
from zlib import crc32

import orjson
from attrs import evolve, frozen
from returns.result import Failure, Result, Success

from fc_agent.base.errors import SessionError, unwrap_or_raise
from fc_agent.storage.base import DamagedJournal, SessionInfo
from fc_core.events import Event
from fc_core.records import Caused, Record, decode_as, decode_record, encode_record
from fc_core.serde import from_json, to_json

FORMAT = 1

_BODY_START = len(b'{"crc":"00000000",')


class NewerFormat(SessionError):
    """A later version of fc-agent wrote this journal."""


class StoredRecords(Sequence[Record]):
    """Records that are decoded when they are asked for. A resume asks only for `events`."""

    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.events: list[Event] = []

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index] if isinstance(index, slice) else decode_record(self.lines[index]).unwrap()


class StreamedRecords(Sequence[Record]):
    """The records of a long journal, read from its file one at a time. Their checksums have been seen to be right."""

    def __init__(self, path: Path, starts: Sequence[int], parse_whole: Callable[[], object]) -> None:
        """`parse_whole` raises the error that explains a damaged journal."""
        self._path, self._starts, self._parse_whole = path, starts, parse_whole

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        with self._path.open("rb") as file:
            file.seek(self._starts[index])
            return unwrap_or_raise(decode_record(file.readline()), self._damaged)

    def __iter__(self) -> Iterator[Record]:
        return self._decoded(decode_record)

    def events(self) -> Iterator[Event]:
        return (event for record in self._decoded(partial(decode_as, Caused)) for event in record.events)

    def _decoded(self, decode: Callable[[bytes], Result[Any, str]]) -> Iterator[Any]:
        seq = 1
        with self._path.open("rb") as file:
            for line in islice(file, 1, len(self) + 1):
                record = unwrap_or_raise(decode(line), self._damaged)
                if record.seq != seq:
                    raise self._damaged("a record is missing or repeated")
                seq += len(record.events)
                yield record

    def _damaged(self, problem: str) -> SessionError:
        self._parse_whole()
        return SessionError(f"{self._path} changed while it was read: {problem}. Try again.")


def starts_of_records(file: BinaryIO) -> Sequence[int] | None:
    """Where each record begins. None unless every line is whole, and the first is a header."""
    starts, offset = array("Q"), 0
    for line in file:
        sound = checked(line[:-1]) if offset else checked(line[:-1]).bind(_as_header)
        if isinstance(sound, Failure) or not line.endswith(b"\n"):
            return None
        starts.append(offset)
        offset += len(line)
    return starts[1:]


def events_of(records: Sequence[Record]) -> Iterable[Event]:
    if isinstance(records, StreamedRecords):
        return records.events()
    if isinstance(records, StoredRecords):
        return records.events
    return [event for record in records for event in record.events]


@frozen
class Contents:
    info: SessionInfo
    records: Sequence[Record]
    intact_bytes: int
    """Whatever follows is a torn tail. 0 if not even the header is whole."""


def header_line(info: SessionInfo) -> bytes:
    return _sealed(orjson.dumps({"format": FORMAT, **to_json(info)}))


def record_line(record: Record) -> bytes:
    return _sealed(encode_record(record))


def parse_journal(
    data: bytes, session_id: str, where: str, *, lazily: bool = False, can_be_torn: bool = True
) -> Contents:
    """A database tears nothing, so there a bad last line is damage too."""
    lines = data.split(b"\n")
    info = parse_header(lines[0], session_id, where)
    whole: list[Record] = []
    stored, offset = StoredRecords(), 0
    records = stored if lazily else whole
    decode: Callable[[bytes], Result[Record | Caused, str]] = partial(decode_as, Caused) if lazily else decode_record

    def in_sequence(record: Record | Caused) -> Result[Record | Caused, str]:
        return Success(record) if record.seq == len(stored.events) + 1 else Failure("a record is missing or repeated")

    def damaged(problem: str) -> DamagedJournal:
        return DamagedJournal(
            f"{where} is damaged at line {number}: {problem}. It is left as it is. "
            f"To go on from the turns before the damage, run: fc-agent sessions fork {session_id}",
            info,
            records,
        )

    for number, line in enumerate(lines, 1):
        sound = checked(line)
        if isinstance(sound, Failure) and _is_torn_tail(lines, number) and (can_be_torn or not line):
            break
        if number == 1:
            unwrap_or_raise(sound.bind(_as_header), damaged)
        else:
            record = unwrap_or_raise(sound.bind(decode).bind(in_sequence), damaged)
            stored.lines.append(line)
            stored.events += record.events
            whole += [record] if isinstance(record, Record) else []
        offset += len(line) + 1
    return Contents(info, records, min(offset, len(data)))


def _is_torn_tail(lines: list[bytes], number: int) -> bool:
    """A crash tears only the end. If another record follows, something else did the damage."""
    return (number > 1 or len(lines) == 1) and not any(later.startswith(b'{"crc":') for later in lines[number:])


def _as_header(line: bytes) -> Result[bytes, str]:
    return Success(line) if line.startswith(b'"format":', _BODY_START) else Failure("the header is missing")


def parse_header(line: bytes, session_id: str, where: str) -> SessionInfo:
    try:
        header = orjson.loads(line)
        version = header["format"]
    except (ValueError, LookupError, TypeError):
        return SessionInfo(id=session_id)
    if version != FORMAT:
        raise NewerFormat(
            f"{where} has journal format {version!r:.20}, and this fc-agent reads up to {FORMAT}. "
            "Upgrade fc-agent to open it."
        )
    # The folder's name is the id, so that a session can be copied or renamed.
    return evolve(from_json(header, SessionInfo).value_or(SessionInfo(id=session_id)), id=session_id)


def _sealed(document: bytes) -> bytes:
    body = document[1:]
    return b'{"crc":"%08x",%b\n' % (crc32(body), body)


def checked(line: bytes) -> Result[bytes, str]:
    body = line.removesuffix(b"\r")[_BODY_START:]
    is_sound = body and line[:_BODY_START] == b'{"crc":"%08x",' % crc32(body)
    return Success(line) if is_sound else Failure("its checksum is wrong")
