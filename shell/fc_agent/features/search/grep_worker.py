"""The process that matches lines for `grep` where `rg` cannot.

`re` holds the GIL and cannot be interrupted from another thread, so only a process of its own can be stopped in the
middle of a regex that backtracks. It reads one JSON request, and writes a JSON line for each file.
"""

import json
import re
import sys
from collections.abc import Iterator

from fc_agent.base.text import decode_text, is_binary

_LINE_CHARS = 300
_HEAD_BYTES = 65_536
_POSIX_CLASSES = {
    "[:alpha:]": "a-zA-Z",
    "[:alnum:]": "a-zA-Z0-9",
    "[:upper:]": "A-Z",
    "[:lower:]": "a-z",
    "[:digit:]": "0-9",
    "[:xdigit:]": "0-9a-fA-F",
    "[:space:]": r"\s",
    "[:blank:]": r" \t",
    "[:punct:]": r"!-/:-@\[-`\{-~",
    "[:word:]": r"\w",
}


def main() -> None:
    request = json.load(sys.stdin)
    regex, wanted = _compiled(request["pattern"], request["ignore_case"], request["multiline"]), request["matches"]
    for file in request["files"]:
        lines = _lines(file)
        if isinstance(lines, str):
            print(json.dumps([file, lines, []]))
            continue
        hits = _hits(regex, lines, request["multiline"])
        shown = _with_context(list(hits)[: max(wanted, 0)], request["before"], request["after"], len(lines))
        rows = [(index + 1, index in hits, clipped(lines[index], hits.get(index, 0))) for index in shown]
        wanted -= len(hits)
        print(json.dumps([file, len(hits), rows]), flush=bool(hits))


def _compiled(pattern: str, ignore_case: bool, multiline: bool) -> re.Pattern[str]:
    pattern = re.sub(r"\[:[a-z]+:\]", lambda name: _POSIX_CLASSES.get(name[0], name[0]), pattern)
    try:
        return re.compile(pattern, (re.IGNORECASE * ignore_case) | ((re.MULTILINE | re.DOTALL) * multiline))
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        sys.exit(f"Invalid regex: {error}. To match any of ()[]{{}}.*+?|^$\\, put \\ before it.")


def _hits(regex: re.Pattern[str], lines: list[str], multiline: bool) -> dict[int, int]:
    """By the index of each matching line, the column at which the match starts."""
    if not multiline:
        return {index: found.start() for index, found in enumerate(map(regex.search, lines)) if found}
    text, hits, index, passed = "".join(line + "\n" for line in lines), {}, 0, 0
    for found in regex.finditer(text):
        index, passed = index + text.count("\n", passed, found.start()), found.start()
        last = index + text.count("\n", passed, max(passed, found.end() - 1))
        hits.update(dict.fromkeys(range(index, min(last + 1, len(lines))), 0))
    return hits


def _lines(file: str) -> list[str] | str:
    """The lines of a file, or why it has none."""
    try:
        with open(file, "rb") as source:
            data = source.read(_HEAD_BYTES)
            if is_binary(data):
                return "binary"
            data += source.read()
    except OSError:
        return "unreadable"
    lines = decode_text(data).split("\n")
    return lines if lines[-1] else lines[:-1]


def _with_context(hits: list[int], before: int, after: int, length: int) -> Iterator[int]:
    unseen = 0
    for hit in hits:
        end = min(hit + after + 1, length)
        yield from range(max(hit - before, unseen), end)
        unseen = end


def clipped(line: str, column: int) -> str:
    """The part of a long line around this column."""
    start = max(0, min(column - _LINE_CHARS // 3, len(line) - _LINE_CHARS))
    end = start + _LINE_CHARS
    return f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
