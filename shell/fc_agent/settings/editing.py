"""Changing one value in a settings file, and leaving its comments, order, encoding and line ends as they are.

The text is edited in place. `strict` is always that text with its comments and trailing commas blanked out: JSON can
parse it, and an offset in one is the same offset in the other.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fc_agent.base.atomic import write_atomically, write_privately
from fc_agent.base.errors import SettingsError
from fc_agent.base.text import Encoding, detect_encoding, usual_line_end
from fc_agent.settings.files import as_strict_json, one_writer_in, read_json_object
from fc_agent.settings.layers import Layer, merge
from fc_agent.settings.schema import ALIASES
from fc_core.jsonvalue import JsonObject
from fc_core.policy import Policy

_TABLES = ("models", "providers", "headers", "mcp_servers")
"""A key may go on into one of these, as `providers.work.base_url` does."""
_BETWEEN = re.compile(r"[\s,:]*")


class _Member(NamedTuple):
    name: str
    name_at: int
    start: int
    """Where its value starts."""
    end: int


def save_settings(path: Path, changes: Mapping[str, Any], policies: Sequence[Policy[Any]]) -> None:
    """Saves all of these dotted keys or none. Raises SettingsError, also for a key or value that has no effect."""

    def changed(old: str) -> str:
        new = old
        for key, value in changes.items():
            new = _with_setting(new, key, value)
        _check(old, new, changes, policies)
        return new

    _rewrite(path, changed, is_private=not os.path.exists(path))


def save_entry(path: Path, table: str, name: str, entry: JsonObject | None, *, is_private: bool) -> None:
    """Puts `entry` under `name` in the top-level object `table`. None removes it. Raises SettingsError."""

    def changed(text: str) -> str:
        strict = as_strict_json(text)
        outer = next((each for each in _members(strict, strict.index("{")) if each.name == table), None)
        if outer and (old := next((each for each in _members(strict, outer.start) if each.name == name), None)):
            text = _without(text, old)
        if entry is None:
            return text
        top, key, value = (outer.start, name, entry) if outer else (strict.index("{"), table, {name: entry})
        return _inserted(text, top, f"{_dumped(key)}: {_dumped(value, indent=2)}")

    _rewrite(path, changed, is_private=is_private)


def _rewrite(path: Path, changed: Callable[[str], str], *, is_private: bool) -> None:
    """`changed` always gets a text that holds an object."""
    try:
        with one_writer_in(path.parent):
            read_json_object(path)  # A broken file is for its owner to mend.
            data = path.read_bytes() if path.exists() else b""
            encoding = detect_encoding(data) or Encoding()
            text = encoding.decode(data)[0]
            if not as_strict_json(text).strip():
                newline = usual_line_end(text) or "\n"
                text += f"{newline if text.strip() else ''}{{}}{newline}"
            (write_privately if is_private else write_atomically)(path.resolve(), encoding.encode(changed(text)))
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"{path} was not changed: {getattr(error, 'strerror', None) or error}.") from None


def _check(old: str, new: str, changes: Mapping[str, Any], policies: Sequence[Policy[Any]]) -> None:
    """Raises if the change brings an error or a warning. A warning that the file already had is no obstacle."""

    def warnings_in(text: str) -> tuple[str, ...]:
        return merge([Layer("Nothing was saved", json.loads(as_strict_json(text)))], policies).warnings

    found = warnings_in(new)
    try:
        known = warnings_in(old)
    except SettingsError:  # This change mends it.
        known = found
    for warning in found:
        if warning not in known or any(f": {key!r}" in warning for key in changes):
            raise SettingsError(warning.replace(" and is ignored", ""))


def _with_setting(text: str, key: str, value: Any) -> str:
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
    return _inserted(text, top, f"{_dumped(names[0])}: {_dumped(value)}")


def _names_in(key: str) -> list[str]:
    """Splits a dotted key into names, from the outermost object inwards. A model's name may hold dots."""
    if found := re.fullmatch(r"models\.(.+?)\.(quirks|price)\.(\w+)|models\.(.+)\.([a-z_]+)|models\.(.+)", key):
        return ["models", *filter(None, found.groups())]
    return key.split(".") if key.partition(".")[0] in _TABLES else key.split(".", 1)


def _inserted(text: str, top: int, member: str) -> str:
    """Puts it first in the object that opens at `top`, where no comma or comment of another member is in the way."""
    strict = as_strict_json(text)
    line = text[:top].rpartition("\n")[2]
    outer = line[: len(line) - len(line.lstrip(" \t"))]
    if (first := next(_members(strict, top), None)) is None:
        if top == strict.index("{") or "\n" in member:
            member = f"\n{member}".replace("\n", f"\n{outer}  ") + f"\n{outer}" * (text[top + 1] not in "\r\n")
    elif indent := re.search(r"[\r\n]([ \t]*)[^\r\n]*\Z", text[top : first.name_at]):
        member = f"\n{member},".replace("\n", f"\n{indent[1]}")
    else:
        member += ", "
    return text[: top + 1] + member.replace("\n", usual_line_end(text) or "\n") + text[top + 1 :]


def _without(text: str, member: _Member) -> str:
    """Also takes out one comma beside it, and its line if nothing else is on it."""
    strict, before, after = as_strict_json(text), text[: member.name_at], text[member.end :]
    gap = as_strict_json(text[member.end : _next_token(strict, member.end)])  # Cut so, a trailing comma shows too.
    if (comma := gap.find(",")) >= 0:
        after = after[:comma] + after[comma + 1 :]
    elif (earlier := strict[: member.name_at].rstrip()).endswith(","):
        before = before[: len(earlier) - 1] + before[len(earlier) :]
    if before.rstrip(" \t").endswith("\n") and (rest_of_line := re.match(r"[ \t]*\r?\n", after)):
        return before.rstrip(" \t") + after[rest_of_line.end() :]
    return before + after


def _named(strict: str, top: int, key: str) -> Iterator[_Member]:
    """Every member that this key stands for, whether the file spells it with dots or nests it."""
    for member in _members(strict, top):
        if member.name == key:
            yield member
        elif key.startswith(f"{member.name}.") and strict[member.start] == "{":
            yield from _named(strict, member.start, key[len(member.name) + 1 :])


def _members(strict: str, top: int) -> Iterator[_Member]:
    """The members of the object that opens at `top`."""
    read, end = json.JSONDecoder().raw_decode, top + 1
    while strict[name_at := _next_token(strict, end)] != "}":
        name, end = read(strict, name_at)
        _, end = read(strict, start := _next_token(strict, end))
        yield _Member(name, name_at, start, end)


def _next_token(strict: str, at: int) -> int:
    return found.end() if (found := _BETWEEN.match(strict, at)) else at


def _dumped(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)
