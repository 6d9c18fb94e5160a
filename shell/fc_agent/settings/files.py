"""Reads JSON as people save it: any Unicode encoding, comments and trailing commas."""

import re
import stat
from pathlib import Path
from typing import Any

from returns.pipeline import is_successful

from fc_agent.base.errors import SettingsError
from fc_agent.base.text import decode_text
from fc_core.jsonvalue import parse_json

MAX_BYTES = 1_000_000

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|(\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])")


def read_json_object(path: Path) -> dict[str, Any]:
    """A missing or blank file holds nothing. Any other trouble is an error, so that no rule is dropped unseen."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise SettingsError(f"{path} is not a regular file. Replace it with one, or remove it.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}. Make it readable, or remove it.") from None
    if len(data) > MAX_BYTES:
        raise SettingsError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes. Shorten it.")
    text = _TRAILING_COMMA.sub(_blanked, _COMMENT.sub(_blanked, decode_text(data)))
    parsed = parse_json(text if text.strip() else "{}", unique_keys=True)
    if not is_successful(parsed):
        raise SettingsError(f"{path} is not valid JSON: {parsed.failure()}. Mend it, or remove the file.")
    value = parsed.unwrap()
    if not isinstance(value, dict):
        raise SettingsError(f'{path} must hold one object, such as {{"model": "NAME"}}.')
    return value


def _blanked(match: re.Match[str]) -> str:
    """Spaces keep the lines and columns that an error names. An unclosed comment stays, to be reported."""
    return match[0] if match.lastindex else re.sub(r"[^\n]", " ", match[0])
