"""JSON and text as they enter the core: valid Unicode, finite numbers and bounded nesting."""

import json
import math
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, TypeAlias

import orjson
from returns.result import Failure, Result, Success

JsonObject: TypeAlias = Mapping[str, Any]

MAX_DEPTH = 64
"""Far above real use, and far enough below orjson's 255 that a record holding the value can be written."""


def clean_text(text: str) -> str:
    """Replace each lone surrogate with U+FFFD. Providers refuse them, and so does the journal's encoder."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clean_json(value: Any, depth: int = MAX_DEPTH) -> Any:
    """Copy `value` into a form that survives the journal unchanged. Raises ValueError if there is none."""
    if depth < 0:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    match value:
        case str():
            return clean_text(value)
        case None | bool():
            return value
        case int() if -(2**63) <= value < 2**64:
            return value
        case float() if math.isfinite(value):
            return value
        case int() | float():
            raise ValueError("a number is out of range")
        case list() | tuple():
            return [clean_json(item, depth - 1) for item in value]
        case Mapping():
            return {clean_text(str(key)): clean_json(item, depth - 1) for key, item in value.items()}
        case _:
            raise ValueError(f"{type(value).__name__} is not a JSON value")


def parse_json(source: str | bytes, *, unique_keys: bool = False) -> Result[Any, str]:
    """Parse untrusted JSON. Text in the result is clean."""
    try:
        text = source if isinstance(source, str) else source.decode("utf-8", "replace")
        return Success(clean_json(json.loads(text, object_pairs_hook=_without_repeats if unique_keys else None)))
    except RecursionError:
        return Failure(f"nested more than {MAX_DEPTH} levels deep")
    except ValueError as error:
        return Failure(str(error))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice in one object")
        found[key] = value
    return found


def canonical(value: Any) -> bytes:
    """One spelling for equal values, whatever their key order."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def digest(data: bytes) -> str:
    """The short content hash used throughout: for transcripts, results and files."""
    return blake2b(data, digest_size=12).hexdigest()
