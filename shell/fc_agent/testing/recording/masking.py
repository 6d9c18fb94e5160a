"""Puts placeholders for secrets and for what differs from one run to the next."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeAlias

import orjson

SECRET = "{{@secret}}"
_SHORTEST_SECRET = 8
"""A shorter key is a local server's placeholder, such as "local", and is likely to be an ordinary word."""
_SESSION_ID = re.compile(r"\b\d{8}-\d{6}-[0-9a-f]{8}\b")
_SNAPSHOT_FACTS = re.compile(r'\\nPlatform: \w+\\nGit: .{0,2000}?\\nTime: [^\\"]*')

_Fragment: TypeAlias = tuple[int, dict[str, Any], str]
"""A line's number, and the object and key of a string in that line."""


class Mask:
    def __init__(self, places: Mapping[str, Path]) -> None:
        """Of two places with one path, the first gives the name."""
        self._places = {f"{{{{@{name}}}}}": str(path) for name, path in places.items()}
        self._spellings: dict[str, str] = {}
        for placeholder, path in self._places.items():
            if path != "/":
                for spelling in (*_spellings(path), path.replace(" ", "\\\\ ")):
                    self._spellings.setdefault(spelling, placeholder)
        self._compile()

    def add_secrets(self, values: Iterable[str]) -> None:
        secrets = [value.strip() for value in values if len(value.strip()) >= _SHORTEST_SECRET]
        self._spellings |= {spelling: SECRET for secret in secrets for spelling in _spellings(secret)}
        self._compile()

    def _compile(self) -> None:
        # /tmp/notes is no part of /tmp/notes.txt or of /var/tmp/notes. In JSON, a line starts after a backslash and n.
        start, end = r"(?:(?<![\w.-])|(?<=\\[nrt]))", r"(?![\w-]|\.\w)"
        choices = [
            re.escape(each) if self._spellings[each] == SECRET else start + re.escape(each) + end
            for each in sorted(self._spellings, key=len, reverse=True)
        ]
        self._pattern = re.compile("|".join(choices) or "(?!)")

    def holds_secret(self, data: bytes) -> bool:
        return any(each.encode(errors="replace") in data for each, name in self._spellings.items() if name == SECRET)

    def text(self, text: str) -> str:
        if not any(spelling in text for spelling in self._spellings):
            return text
        return self._pattern.sub(lambda found: self._spellings[found[0]], text)

    def expand(self, text: str, *, in_json: bool = False) -> str:
        for placeholder, path in self._places.items():
            text = text.replace(placeholder, json.dumps(path, ensure_ascii=False)[1:-1] if in_json else path)
        return text

    def request(self, body: bytes) -> str:
        """Two requests are the same if this makes them so."""
        text = self.text(_SESSION_ID.sub("{{@session}}", body.decode(errors="replace")))
        return _SNAPSHOT_FACTS.sub(r"\\n{{@platform, git and time}}", text)

    def response(self, body: bytes) -> str:
        """A model spells a path token by token, so each field is searched as the client will join it."""
        lines = body.decode(errors="replace").split("\n")
        events: dict[int, Any] = {}
        fields: dict[str, list[_Fragment]] = defaultdict(list)
        for number, line in enumerate(lines):
            if line.startswith("data:"):
                with suppress(ValueError):
                    events[number] = orjson.loads(line[5:])
                    for field, owner, key in _strings(events[number], ""):
                        fields[field].append((number, owner, key))
        for number in {number for fragments in fields.values() for number in self._mask_joined(fragments)}:
            lines[number] = f"data: {orjson.dumps(events[number]).decode()}" + "\r" * lines[number].endswith("\r")
        return self.text("\n".join(lines))

    def _mask_joined(self, fragments: list[_Fragment]) -> Iterator[int]:
        """Yields the lines that it changes. The fragment where a match starts gets the whole placeholder."""
        texts = [owner[key] for _, owner, key in fragments]
        starts = [0, *accumulate(map(len, texts))]
        for found in reversed(list(self._pattern.finditer("".join(texts)))):
            first, last = (bisect_right(starts, at) - 1 for at in (found.start(), found.end() - 1))
            for index in range(first, last + 1):
                number, owner, key = fragments[index]
                before = (
                    owner[key][: found.start() - starts[index]] + self._spellings[found[0]] if index == first else ""
                )
                owner[key] = before + (owner[key][found.end() - starts[index] :] if index == last else "")
                yield number


def _spellings(text: str) -> tuple[str, ...]:
    return text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]


def _strings(value: Any, field: str) -> Iterator[tuple[str, dict[str, Any], str]]:
    if isinstance(value, list):
        for item in value:
            yield from _strings(item, field)
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{field}[{value.get('index')}].{key}"
            if isinstance(item, str):
                yield inner, value, key
            else:
                yield from _strings(item, inner)
