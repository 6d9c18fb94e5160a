"""Reads JSON as people save it: any Unicode encoding, comments and trailing commas."""

import fcntl
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from returns.result import Failure, Result, Success

from fc_agent.base.atomic import make_private_directory
from fc_agent.base.errors import SettingsError, unwrap_or_raise
from fc_agent.base.text import decode_text
from fc_core.jsonvalue import parse_json

MAX_BYTES = 1_000_000

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|(\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])")


def read_json_object(path: Path, *, unique_keys: bool = True) -> dict[str, Any]:
    """A missing or blank file holds nothing. Any other trouble is an error, so that no rule is dropped unseen."""
    parsed = _bytes_of(path).map(decode_text).bind(lambda text: _json_in(text, unique_keys)).bind(_as_object)
    return unwrap_or_raise(parsed, lambda problem: SettingsError(f"{path} {problem}"))


def as_strict_json(text: str) -> str:
    """Replaces comments and trailing commas with spaces, so that all else keeps its offset."""
    return _TRAILING_COMMA.sub(_blanked, _COMMENT.sub(_blanked, text))


@contextmanager
def one_writer_in(folder: Path) -> Iterator[None]:
    """Locks the folder, so that two processes cannot both read a file there and write it back. Raises OSError."""
    make_private_directory(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _bytes_of(path: Path) -> Result[bytes, str]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return Failure("is not a regular file. Replace it with one, or remove it.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return Success(b"")
    except OSError as error:
        return Failure(f"cannot be read: {error.strerror}. Make it readable, or remove it.")
    if len(data) > MAX_BYTES:
        return Failure(f"is larger than the limit of {MAX_BYTES:,} bytes. Shorten it.")
    return Success(data)


def _json_in(text: str, unique_keys: bool) -> Result[Any, str]:
    strict = as_strict_json(text)
    parsed = parse_json(strict if strict.strip() else "{}", unique_keys=unique_keys)
    return parsed.alt(lambda problem: f"is not valid JSON: {problem}. Mend it, or remove the file.")


def _as_object(value: Any) -> Result[dict[str, Any], str]:
    return Success(value) if isinstance(value, dict) else Failure('must hold one object, such as {"model": "NAME"}.')


def _blanked(match: re.Match[str]) -> str:
    """Spaces keep the lines and columns that an error names. An unclosed comment stays, to be reported."""
    return match[0] if match.lastindex else re.sub(r"[^\n]", " ", match[0])
