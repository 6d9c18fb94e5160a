"""The process that matches lines for `grep`.

`re` holds the GIL and cannot be interrupted from another thread, so only a process of its own can be stopped in the
middle of a regex that backtracks. It reads one JSON request, and writes a JSON line for each file worth a mention.
"""

import json
import re
import sys
from collections.abc import Iterator

from fc_agent.base.text import decode_text, is_binary

_LINE_CHARS = 300
_HEAD_BYTES = 65_536


def main() -> None:
    request = json.load(sys.stdin)
    regex = re.compile(request["pattern"], request["flags"])
    room = request["room"]
    for file in request["files"]:
        lines = _lines(file)
        if isinstance(lines, str):
            print(json.dumps({"file": file, "skipped": lines}), flush=True)
            continue
        hits = [index for index, found in enumerate(map(regex.search, lines)) if found]
        if not hits:
            continue
        rows = []
        for index, is_hit in _with_context(hits, request["context"], len(lines)):
            if room < 0:
                break
            text = _clipped(lines[index], regex)
            room -= len(text) + 4
            rows.append((index + 1, is_hit, text))
        print(json.dumps({"file": file, "count": len(hits), "rows": rows}), flush=True)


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


def _with_context(hits: list[int], context: int, length: int) -> Iterator[tuple[int, bool]]:
    is_hit, unseen = set(hits), 0
    for hit in hits:
        end = min(hit + context + 1, length)
        yield from ((index, index in is_hit) for index in range(max(hit - context, unseen), end))
        unseen = end


def _clipped(line: str, regex: re.Pattern[str]) -> str:
    if len(line) <= _LINE_CHARS:
        return line
    found = regex.search(line)
    start = max(0, min(found.start() - _LINE_CHARS // 3, len(line) - _LINE_CHARS)) if found else 0
    end = start + _LINE_CHARS
    return f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
