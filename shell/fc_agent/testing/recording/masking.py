"""Puts placeholders for secrets and for what differs from one run to the next."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

SECRET = "{{@secret}}"
_SHORTEST_SECRET = 8
"""A shorter key is a local server's placeholder, such as "local", and is likely to be an ordinary word."""
SESSION_ID = re.compile(r"\b\d{8}-\d{6}-[0-9a-f]{8}\b")
_SNAPSHOT_FACTS = re.compile(r'\\nPlatform: \w+\\nGit: .{0,2000}?\\nTime: [^\\"]*')


class Mask:
    def __init__(self, places: Mapping[str, Path]) -> None:
        """Of two places with one path, the first gives the name."""
        self._places = {f"{{{{@{name}}}}}": str(path) for name, path in places.items()}
        self._spellings: dict[str, str] = {}
        self._compile()
        for name, path in places.items():
            self.add_place(name, str(path))

    def add_place(self, name: str, path: str) -> None:
        """`path` gets the placeholder of this name. `expand` still gives the path that the mask was made with."""
        if path not in ("", "/") and path not in self._spellings:
            for spelling in (*_spellings(path), path.replace(" ", "\\\\ ")):
                self._spellings.setdefault(spelling, f"{{{{@{name}}}}}")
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
        text = self.text(SESSION_ID.sub("{{@session}}", body.decode(errors="replace")))
        return _SNAPSHOT_FACTS.sub(r"\\n{{@platform, git and time}}", text)


def _spellings(text: str) -> tuple[str, ...]:
    return text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]
