"""Changing one value in a settings file, and leaving its comments, order, encoding and line ends as they are."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fc_agent.base.atomic import write_atomically, write_privately
from fc_agent.base.errors import SettingsError
from fc_agent.base.text import Encoding, detect_encoding, usual_line_end
from fc_agent.settings.files import as_strict_json, one_writer_in, read_json_object
from fc_agent.settings.layers import Layer, merge
from fc_agent.settings.schema import ALIASES
from fc_core.policy import Policy

_TABLES = ("models", "providers", "headers", "mcp_servers")
"""A key may go on into one of these, as `providers.work.base_url` does."""
_BETWEEN = re.compile(r"[\s,:]*")


class _Member(NamedTuple):
    name: str
    name_at: int
    start: int
    end: int
    """Of its value, like `start`."""


def save_settings(path: Path, changes: Mapping[str, Any], policies: Sequence[Policy[Any]]) -> None:
    """All of the dotted keys or none. Raises SettingsError, also for a key or value that would have no effect."""
    try:
        with one_writer_in(path.parent):
            read_json_object(path)  # A broken file is for its owner to mend.
            data = path.read_bytes() if (exists := path.exists()) else b""
            encoding = detect_encoding(data) or Encoding()
            text = old = encoding.decode(data)[0]
            for key, value in changes.items():
                text = _with_setting(text, key, value)
            _check(old, text, changes, policies)
            (write_atomically if exists else write_privately)(path, encoding.encode(text))
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"{path} was not changed: {getattr(error, 'strerror', None) or error}.") from None


def _check(old: str, new: str, changes: Mapping[str, Any], policies: Sequence[Policy[Any]]) -> None:
    def warnings_in(text: str) -> tuple[str, ...]:
        return merge([Layer("Nothing was saved", json.loads(as_strict_json(text).strip() or "{}"))], policies).warnings

    found = warnings_in(new)
    try:
        known = warnings_in(old)
    except SettingsError:  # This change mends it.
        known = found
    for warning in found:
        if warning not in known or any(f": {key!r}" in warning for key in changes):
            raise SettingsError(warning.replace(" and is ignored", ""))


def _with_setting(text: str, key: str, value: Any) -> str:
    newline = usual_line_end(text) or "\n"
    if not as_strict_json(text).strip():
        text += f"{newline if text.strip() else ''}{{}}{newline}"
    strict, full = as_strict_json(text), ALIASES.get(key, key)
    spellings = {full, *(alias for alias, meant in ALIASES.items() if meant == full)}
    top = strict.index("{")
    if found := sorted(
        {each for name in spellings for each in _named(strict, top, name)}, key=lambda each: -each.start
    ):
        for member in found:
            text = text[: member.start] + _dumped(value) + text[member.end :]
        return text
    names = _names_in(key)
    while len(names) > 1 and (outer := next((each for each in _members(strict, top) if each.name == names[0]), None)):
        if strict[outer.start] != "{":
            raise SettingsError(f"{names[0]} is not an object, so {key} cannot be set. Set {names[0]} as a whole.")
        top, names = outer.start, names[1:]
    for name in reversed(names[1:]):
        value = {name: value}
    return _inserted(text, strict, top, f"{_dumped(names[0])}: {_dumped(value)}", newline)


def _names_in(key: str) -> list[str]:
    """From the outermost object inwards. A model's name may hold dots."""
    if found := re.fullmatch(r"models\.(.+?)\.(quirks|price)\.(\w+)|models\.(.+)\.([a-z_]+)|models\.(.+)", key):
        return ["models", *filter(None, found.groups())]
    return key.split(".") if key.partition(".")[0] in _TABLES else key.split(".", 1)


def _inserted(text: str, strict: str, top: int, member: str, newline: str) -> str:
    """As the first member, where no comma or comment of another is in the way."""
    if (first := next(_members(strict, top), None)) is None:
        if top == strict.index("{"):
            member = f"{newline}  {member}{newline}"
    elif indent := re.search(r"[\r\n]([ \t]*)[^\r\n]*\Z", text[top : first.name_at]):
        member = f"{newline}{indent[1]}{member},"
    else:
        member += ", "
    return text[: top + 1] + member + text[top + 1 :]


def _named(strict: str, top: int, key: str) -> Iterator[_Member]:
    """Every member that this key stands for, whether the file spells it with dots or nests it."""
    for member in _members(strict, top):
        if member.name == key:
            yield member
        elif key.startswith(f"{member.name}.") and strict[member.start] == "{":
            yield from _named(strict, member.start, key[len(member.name) + 1 :])


def _members(strict: str, top: int) -> Iterator[_Member]:
    """Of the object that opens at `top`."""

    def next_token(at: int) -> int:
        return found.end() if (found := _BETWEEN.match(strict, at)) else at

    read, end = json.JSONDecoder().raw_decode, top + 1
    while strict[name_at := next_token(end)] != "}":
        name, end = read(strict, name_at)
        _, end = read(strict, start := next_token(end))
        yield _Member(name, name_at, start, end)


def _dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
