"""Reading JSON of unknown shape, where a wrong type reads as absent, and writing it in pieces."""

import json
from typing import Any

import orjson

from fc_core.jsonvalue import JsonObject, parse_json


def loads(data: bytes) -> Any:
    """The value, or None. Surrogates are kept, since the other half of a pair may come in the next event."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        pass
    try:
        return json.loads(data.decode("utf-8", "replace"), strict=False)
    except (ValueError, RecursionError):
        return None


def read_object(text: str) -> JsonObject:
    """The object that `spell` wrote, or an empty one."""
    return as_object(parse_json(text).value_or(None)) if text else {}


def as_object(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[JsonObject]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any, otherwise: int = 0) -> int:
    return int(value) if type(value) in (int, float) and 0 <= value < 2**48 else otherwise


def spell(value: Any) -> str:
    """Anything that `loads` gave, as ASCII. What is nested too deeply becomes text that does not parse."""
    try:
        return json.dumps(value)
    except RecursionError:
        return "(nested too deeply)"


def dumps(value: Any) -> bytes:
    return orjson.dumps(value, default=dict)


def open_array(fields: JsonObject, name: str) -> bytes:
    """An object of the fields that are not None, left open just inside a last field that is an array."""
    present = {key: value for key, value in fields.items() if value is not None and key != name}
    return dumps({**present, name: []}).removesuffix(b"]}")
