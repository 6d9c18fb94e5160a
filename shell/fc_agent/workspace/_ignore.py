"""One ignore file, asked about one entry at a time, as git asks while it descends."""

import re
from functools import lru_cache
from itertools import groupby

from attrs import frozen

# pathspec lets a pattern match all that lies below its match, so `!src` would bring back `src/a.log`. Ending both
# pattern and path with a character that no name holds confines a pattern to the entry itself.
_END = "\0"


@frozen
class _Kind:
    ignores: bool
    only_folders: bool
    anchored: bool


@frozen
class IgnoreFile:
    _prefix_length: int
    _rules: tuple[tuple[_Kind, re.Pattern[str]], ...]

    @classmethod
    def parse(cls, folder: str, text: str) -> "IgnoreFile":
        return cls(len(folder.rstrip("/")) + 1, _compile(text))

    def verdict(self, path: str, name: str, is_folder: bool) -> bool | None:
        """Whether the entry is ignored, or None if this file does not speak of it."""
        relative, name = path[self._prefix_length :] + _END, name + _END
        for kind, regex in self._rules:
            if (is_folder or not kind.only_folders) and regex.match(relative if kind.anchored else name):
                return kind.ignores
        return None


@lru_cache(maxsize=256)
def _compile(text: str) -> tuple[tuple[_Kind, re.Pattern[str]], ...]:
    """Last rule first. Neighbours that agree share a regex for each kind, so a long file costs few calls."""
    rules = [rule for line in reversed(text.split("\n")) if (rule := _rule(line))]
    merged: list[tuple[_Kind, re.Pattern[str]]] = []
    for _, run in groupby(rules, key=lambda rule: rule[0].ignores):
        by_kind: dict[_Kind, list[str]] = {}
        for kind, regex in run:
            by_kind.setdefault(kind, []).append(regex)
        merged += [(kind, re.compile("|".join(each), re.DOTALL)) for kind, each in by_kind.items()]
    return tuple(merged)


def _rule(line: str) -> tuple[_Kind, str] | None:
    line = line.removesuffix("\r")
    trimmed = line.rstrip(" ")
    line = trimmed + " " if trimmed.endswith("\\") and trimmed != line else trimmed
    body = line.removeprefix("!").removesuffix("/")
    if not body or line.startswith("#"):
        return None
    kind = _Kind(ignores=not line.startswith("!"), only_folders=line.endswith("/"), anchored="/" in body)
    regex = _translate("/" + body.removeprefix("/") + ("/*" if body.endswith("/**") else "") + _END)
    return None if regex is None else (kind, regex)


def _translate(pattern: str) -> str | None:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    try:
        regex, _ = GitIgnoreSpecPattern.pattern_to_regex(pattern)
        if regex is None:
            return None
        regex = re.sub(r"\(\?P<\w+>", "(?:", regex)  # A group's name may not recur in the merged regex.
        if "[" in pattern:
            re.compile(regex)  # A range such as [z-a] must not spoil its neighbours.
    except (ValueError, re.error):
        return None  # Git, too, passes over a broken line.
    return regex
