"""Markdown files that reach the model, and their front matter."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from fc_agent.base.text import decode_text, is_binary
from fc_core.jsonvalue import clean_text

_MAX_BYTES = 1_000_000
_MAX_FILES = 1_000
_MAX_DEPTH = 3
_MAX_FRONT_CHARS = 16_000
_OPENING = r"\s*---[ \t]*\n(?=\s*(?:#.*\n\s*)*(?:[\"']?[\w-]+[\"']?[ \t]*:|---))"
_CLOSING = r"(?m)^(?:---|\.\.\.)[ \t]*$"
_KEY = r"(?m)^[\"']?([\w-]+)[\"']?[ \t]*:[ \t]*"
_ITEM = re.compile(r"(?:\{[^{}]*\}|\([^()]*\)|[^,])+")
_COMMENT = r"(?m)^#.*| # .*"


class Unusable(Exception):
    """Why a file is skipped. If that `is_expected`, as for one that another overrides, only `doctor` tells of it."""

    def __init__(self, why: str, *, is_expected: bool = False) -> None:
        super().__init__(why)
        self.is_expected = is_expected

    def warning(self, path: Path | str) -> str:
        return clean_text(f"{path} was skipped: {self}.")


def warnings_about(skipped: Mapping[Path, Unusable]) -> list[str]:
    return [why.warning(path) for path, why in skipped.items() if not why.is_expected]


class Page(NamedTuple):
    fields: Mapping[str, object]
    body: str

    def line(self, key: str) -> str:
        value = self.fields.get(key)
        return clean_text(" ".join(value.split())) if isinstance(value, str) else ""

    def items(self, key: str) -> tuple[str, ...]:
        """From a list, or from text with commas. Those in `*.{ts,tsx}` and `Bash(a, b)` divide nothing."""
        value = self.fields.get(key)
        text = self.line(key)
        text = text[1:-1] if text.startswith("[") and text.endswith("]") else text
        parts = value if isinstance(value, list) else _ITEM.findall(text)
        return tuple(clean_text(item) for part in parts if isinstance(part, str) and (item := part.strip(" \"'")))

    def description(self, limit: int) -> str:
        """The first line stands in for a missing one."""
        text = self.line("description") or " ".join(self.body.partition("\n")[0].lstrip("# ").split())
        return text if len(text) <= limit else f"{text[: limit - 1]}…"


def listing(heading: str, descriptions: Mapping[str, str], max_chars: int) -> str:
    """When they do not all fit, the longest descriptions are cut, so that every name keeps its line."""
    lines = [f"- {name}: {description}" for name, description in descriptions.items()]
    width = max(map(len, lines))
    while sum(min(len(line), width) + 1 for line in lines) > max_chars:
        width -= 8
    return "\n".join([heading, *(line[:width] for line in lines)])


def markdown_files(folder: Path, project: Path | None, skip: Callable[[Path, Unusable], None]) -> list[Path]:
    """In it and below it, in order. `skip` is told of each folder whose files are not all among them."""
    found = list(islice(_files_below(folder, project, _MAX_DEPTH, skip), _MAX_FILES + 1))
    if len(found) > _MAX_FILES:
        skip(found.pop(), Unusable(f"only {_MAX_FILES:,} files of {folder} are read"))
    return found


def _files_below(
    folder: Path, project: Path | None, depth: int, skip: Callable[[Path, Unusable], None]
) -> Iterator[Path]:
    paths: list[Path] = []
    if project is not None and not Path(os.path.realpath(folder)).is_relative_to(project):
        skip(folder, Unusable("it is a link that leads out of the project"))
    elif depth < 0:
        skip(folder, Unusable(f"it lies more than {_MAX_DEPTH} folders deep"))
    else:
        try:
            paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        except OSError as error:
            skip(folder, Unusable(f"it cannot be read ({error.strerror})"))
    for path in paths:
        if path.suffix.lower() == ".md":
            yield path
        elif os.path.isdir(path):
            yield from _files_below(path, project, depth - 1, skip)
        else:
            skip(path, Unusable("its name does not end in .md", is_expected=True))


def read_start(path: Path, project: Path | None, max_bytes: int) -> tuple[str, bool]:
    """The text in a file's first bytes, and whether that is all of it."""
    try:
        target = Path(os.path.realpath(path))
        # Otherwise a cloned repository could have any of the user's files sent to the provider.
        if project is not None and not target.is_relative_to(project):
            raise Unusable("it is a link that leads out of the project")
        if not stat.S_ISREG(target.stat().st_mode):
            raise Unusable("it is not a regular file")
        with target.open("rb") as file:
            data, is_whole = file.read(max_bytes), not file.read(1)
    except OSError as error:
        raise Unusable(f"it cannot be read ({error.strerror})") from None
    if is_binary(data):
        raise Unusable("it is not text")
    return clean_text(decode_text(data)), is_whole


def read_text(path: Path, project: Path | None = None) -> str:
    text, is_whole = read_start(path, project, _MAX_BYTES)
    if not is_whole:
        raise Unusable("it is larger than 1 MB")
    return text


def read_page(path: Path, project: Path | None = None) -> Page:
    text = read_text(path, project)
    page = Page({}, text.strip())
    if opening := re.match(_OPENING, text[:_MAX_FRONT_CHARS]):
        front, *body = re.split(_CLOSING, text[opening.end() :], maxsplit=1)
        if not body or len(front) > _MAX_FRONT_CHARS:
            raise Unusable(f"its front matter needs a closing line of --- within {_MAX_FRONT_CHARS:,} characters")
        _, *parts = re.split(_KEY, dedent(front))
        page = Page(dict(zip(map(str.lower, parts[::2]), map(_value, parts[1::2]), strict=True)), body[0].strip())
    if not page.body and not page.line("description"):
        raise Unusable("it is empty")
    return page


def _value(written: str) -> object:
    """YAML reads what is quoted or set in a block. The rest is text, since people write `Use when: ...` unquoted."""
    if written.startswith(("'", '"', "|", ">", "#")) or re.match(r"\s*\n\s*[-\"']", written):
        import yaml  # Slow to load, and most files do without.

        with suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
            # This loader builds only strings, lists and dicts: `no` stays a word.
            return yaml.load(f"key: {written}".expandtabs(), yaml.BaseLoader)["key"]
    return re.sub(_COMMENT, "", written)
