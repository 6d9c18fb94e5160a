"""The journal's unit: one input and what it caused.

An event often carries the input's payload. In JSON it holds `{"$ref": "reply.output"}` instead, a path into the input,
so that a journal stays close to the size of its conversation. A payload's own `$` keys get a second `$`.
"""

from typing import Any, TypeVar, cast

import orjson
from attrs import frozen
from returns.result import Result, safe

from fc_core.effects import Abort, CallProvider, Effect, EmitReminder, Perform, RunToolBatch, Sleep
from fc_core.events import Event
from fc_core.inputs import Input
from fc_core.serde import from_json, to_json

_WORTH_A_REFERENCE = 48
_NESTING = (dict, list, tuple)
_SIZABLE = (str, *_NESTING)


@frozen
class Record:
    seq: int
    """The number of its first event. Events are numbered from 1 through the whole session."""
    input: Input
    events: tuple[Event, ...]
    effects: tuple[str, ...] = ()
    """Labels only, for replay to compare: the events hold all that an effect is made from."""


@frozen
class Caused:
    """A record without its input: all that a fold needs, and quicker to decode."""

    seq: int
    events: tuple[Event, ...]


_Decoded = TypeVar("_Decoded", Record, Caused)


def label(effect: Effect) -> str:
    match effect:
        case CallProvider():
            return f"call_provider {effect.id}"
        case RunToolBatch():
            return "run_tool_batch " + ",".join(str(call.id) for call in effect.calls)
        case Sleep():
            return f"sleep {effect.id}"
        case Perform():
            return f"perform {effect.id}"
        case EmitReminder():
            return f"emit_reminder {effect.source}"
        case Abort():
            return "abort " + ",".join(map(str, effect.ids))


def encode_record(record: Record) -> bytes:
    """One line of JSON, without its line end."""
    given = to_json(record.input)
    places: dict[bytes, str] = {}
    _index(given, "", places)
    events = [_with_references(to_json(event), places) for event in record.events]
    return orjson.dumps({"seq": record.seq, "input": given, "events": events, "effects": record.effects})


def decode_record(line: bytes) -> Result[Record, str]:
    return decode_as(Record, line)


def decode_as(kind: type[_Decoded], line: bytes) -> Result[_Decoded, str]:
    return _expanded(line).alt(lambda error: f"not a record ({error})").bind(lambda data: from_json(data, kind))


@safe((ValueError, LookupError, TypeError, AttributeError))
def _expanded(line: bytes) -> Any:
    data = orjson.loads(line)
    if b'"$' in line:
        data["events"] = _resolved(data["events"], data["input"])
    return data


def _index(value: Any, prefix: str, places: dict[bytes, str]) -> None:
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if not isinstance(child, _SIZABLE) or len(spelling := orjson.dumps(child)) < _WORTH_A_REFERENCE:
            continue
        if "." not in str(key):
            places.setdefault(spelling, f"{prefix}{key}")
            if not isinstance(child, str):
                _index(child, f"{prefix}{key}.", places)


def _with_references(value: Any, places: dict[bytes, str]) -> Any:
    if not isinstance(value, _SIZABLE):
        return value
    spelling = orjson.dumps(value)
    if spelling in places:
        return {"$ref": places[spelling]}
    if isinstance(value, str) or (len(spelling) < _WORTH_A_REFERENCE and b'"$' not in spelling):
        return value
    if isinstance(value, dict):
        return {f"${key}" if key[:1] == "$" else key: _with_references(item, places) for key, item in value.items()}
    return [_with_references(item, places) for item in value]


def _resolved(value: Any, given: Any) -> Any:
    """Takes a list or an object, and changes it in place."""
    if "$ref" in value and isinstance(value, dict):
        for part in cast(str, value["$ref"]).split("."):
            given = given[int(part)] if isinstance(given, list) else given[part]
        return given
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if type(item) in _NESTING and b'"$' in orjson.dumps(item):  # Spelling it is quicker than walking it.
            value[key] = _resolved(item, given)
    if isinstance(value, dict) and "$" in "".join(value):
        return {key.removeprefix("$"): item for key, item in value.items()}
    return value
