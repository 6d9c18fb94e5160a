"""One page of a stored output, in flat memory.

A search runs this file as a script, because nothing short of a signal stops a regular expression. So it imports only
the standard library.
"""

import io
import json
import re
import sys
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, TextIO

_BLOCK = 1 << 18
_OVERLAP = 4096
"""A line above `_BLOCK` is searched in pieces that share this much."""
_EXCERPT = 400
_FOOTER_ROOM = 90


class Query(NamedTuple):
    offset: int
    column: int
    limit: int
    pattern: str
    max_chars: int


class _Row(NamedTuple):
    line: int
    column: int
    text: str


def page(source: BinaryIO, query: Query) -> str:
    room = max(query.max_chars - _FOOTER_ROOM, 30)
    _skip_lines(source, query.offset - 1)
    with io.TextIOWrapper(source, "utf-8", "replace", newline="\n") as text:
        pieces = _pieces(text, query, _BLOCK if query.pattern else room)
        shown = _fill(_matches(pieces, re.compile(query.pattern)) if query.pattern else pieces, query.limit, room)
    if shown:
        return shown
    if query.pattern:
        return f"No match from line {query.offset} on."
    return "The output is empty." if query.offset == 1 else f"The output ends before line {query.offset}."


def _skip_lines(source: BinaryIO, count: int) -> None:
    while count and (block := source.read(_BLOCK)):
        found = block.count(b"\n")
        if found >= count:
            source.seek(-len(block.split(b"\n", count)[-1]), io.SEEK_CUR)
            return
        count -= found


def _pieces(text: TextIO, query: Query, size: int) -> Iterator[_Row]:
    """Lines with their ends; those above `size` come in several pieces."""
    line, column = query.offset, 1
    while True:
        to_skip = query.column - column if line == query.offset else 0
        piece = text.readline(min(to_skip, _BLOCK) if to_skip > 0 else size)
        if not piece:
            return
        if to_skip <= 0:
            yield _Row(line, column, piece)
        line, column = (line + 1, 1) if piece[-1] == "\n" else (line, column + len(piece))


def _matches(pieces: Iterator[_Row], pattern: re.Pattern[str]) -> Iterator[_Row]:
    """Each short line that matches, and an excerpt round each match in a long one."""
    carried, shown_to = "", (0, 0)
    for line, column, piece in pieces:
        goes_on = len(piece) == _BLOCK and piece[-1] != "\n"
        text = carried + piece.removesuffix("\n").removesuffix("\r")
        column -= len(carried)
        # Starting after the first carried character keeps `^` from matching in the middle of a line.
        position = max(bool(carried), shown_to[1] - column if shown_to[0] == line else 0)
        while match := pattern.search(text, position):
            if goes_on and match.start() == len(text):
                break
            if goes_on and match.end() == len(text) and match.start() > len(text) - _OVERLAP:
                break  # Only the next piece can tell where this one really ends.
            start = 0 if len(text) <= _EXCERPT else max(position, match.start() - _EXCERPT // 4)
            excerpt = text[start : start + _EXCERPT]
            position = start + len(excerpt)
            shown_to = line, column + position
            yield _Row(line, column + start, excerpt + ("…" if position < len(text) else ""))
            if position >= len(text):
                break
        carried = text[-_OVERLAP:] if goes_on else ""


def _fill(rows: Iterator[_Row], limit: int, room: int) -> str:
    shown: list[str] = []
    for line, column, text in rows:
        label = f"{line}\t" if column == 1 else f"{line}:{column}\t"
        text = text.removesuffix("\n")
        if len(label) + len(text) >= room or len(shown) == limit:
            if not shown:
                kept = max(room - len(label) - 1, 1)
                shown.append(label + text[:kept])
                column += kept
            place = f"offset={line}" if column == 1 else f"offset={line}, column={column}"
            shown.append(f"[There is more. Go on with {place}]")
            break
        shown.append(label + text)
        room -= len(shown[-1]) + 1
    return "\n".join(shown)


def _main() -> None:
    """Stdin holds a line of JSON with the query and a path; with no path, the text follows that line."""
    fields, path = json.loads(sys.stdin.buffer.readline())
    try:
        with open(path, "rb") if path else io.BytesIO(sys.stdin.buffer.read()) as source:
            sys.stdout.buffer.write(page(source, Query(*fields)).encode())
    except (re.error, RecursionError, OverflowError) as error:
        sys.exit(f"The pattern is not a valid regular expression: {error}. Put a backslash before a literal symbol.")
    except OSError as error:
        sys.exit(f"The stored output cannot be read: {error.strerror}.")


if __name__ == "__main__":
    _main()
