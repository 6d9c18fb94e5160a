"""Markdown files with front matter, read as people write them and not only as YAML allows."""

import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fc_agent.base.text import decode_text, is_binary
from fc_core.jsonvalue import clean_text

_MAX_BYTES = 1_000_000
_MAX_FRONT_CHARS = 16_000
_OPENING = re.compile(r"\s*---[ \t]*\n(?=\s*(?:#.*\n\s*)*(?:[\"']?[\w-]+[\"']?[ \t]*:|---))")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_ENTRY = re.compile(r"([\w-]+)[ \t]*:(.*)")
_PLAIN_ENTRY = re.compile(r"[\w-]+: +(?:\w.*|\[[\w ,-]*\])")


class Unusable(Exception):
    """Why a file is skipped."""

    def warning(self, path: Path | str) -> str:
        return clean_text(f"{path} was skipped: {self}.")


class Page(NamedTuple):
    fields: Mapping[str, object]
    body: str

    def line(self, key: str) -> str:
        value = self.fields.get(key)
        return clean_text(" ".join(value.split())) if isinstance(value, str) else ""

    def items(self, key: str) -> tuple[str, ...]:
        """From a list, or from text with commas."""
        value = self.fields.get(key)
        parts = value if isinstance(value, list) else self.line(key).strip("[]").split(",")
        return tuple(clean_text(item) for part in parts if isinstance(part, str) and (item := part.strip(" \"'")))

    def description(self, limit: int) -> str:
        """The first line stands in for a missing one."""
        text = self.line("description") or " ".join(self.body.partition("\n")[0].lstrip("# ").split())
        return text if len(text) <= limit else f"{text[: limit - 1]}…"


def read_text(path: Path, project: Path | None = None) -> str:
    try:
        target = Path(os.path.realpath(path))
        # Otherwise a cloned repository could have any of the user's files sent to the provider.
        if project is not None and not target.is_relative_to(project):
            raise Unusable("it is a link that leads out of the project")
        if not stat.S_ISREG(target.stat().st_mode):
            raise Unusable("it is not a regular file")
        with target.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise Unusable(f"it cannot be read ({error.strerror})") from None
    if is_binary(data):
        raise Unusable("it is not text")
    if len(data) > _MAX_BYTES:
        raise Unusable("it is larger than 1 MB")
    return clean_text(decode_text(data))


def read_page(path: Path, project: Path | None = None) -> Page:
    text = read_text(path, project)
    page = Page({}, text.strip())
    if opening := _OPENING.match(text, 0, _MAX_FRONT_CHARS):
        closing = _CLOSING.search(text, opening.end())
        if closing is None or closing.start() > _MAX_FRONT_CHARS:
            raise Unusable(f"its front matter needs a closing line of --- within {_MAX_FRONT_CHARS:,} characters")
        page = Page(_fields(text[opening.end() : closing.start()]), text[closing.end() :].strip())
    if not page.body and not page.line("description"):
        raise Unusable("it is empty")
    return page


def _fields(front: str) -> Mapping[str, object]:
    lines = [line for line in front.split("\n") if line.strip()]
    if not all(_PLAIN_ENTRY.fullmatch(line) for line in lines):  # Most files are plain, and PyYAML is slow to load.
        import yaml

        try:
            # This loader builds only strings, lists and dicts: `name: no` stays a word.
            if isinstance(parsed := yaml.load(front, yaml.BaseLoader), dict):
                return {key.lower(): value for key, value in parsed.items()}
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
            pass
    return _line_by_line(lines)


def _line_by_line(lines: list[str]) -> dict[str, str]:
    fields, key = {"": ""}, ""
    for line in lines:
        if entry := _ENTRY.fullmatch(line):
            key, value = entry[1].lower(), entry[2].strip()
            is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
            fields[key] = value[1:-1] if is_quoted else "" if value.rstrip("+-") in ("|", ">") else value
        elif item := re.fullmatch(r"\s*- +(.*)", line):
            fields[key] += f", {item[1]}" if fields[key] else item[1]
        elif not line.startswith("#"):
            fields[key] += f" {line.strip()}"
    return fields
