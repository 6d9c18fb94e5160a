"""A text file as the model sees it, and changes to that view carried back to the exact bytes."""

import re
from array import array
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from fc_agent.base.text import Encoding, declared_codec, detect_encoding, mask_invalid, usual_line_end
from fc_agent.runtime.tool import ToolError

_UNDECODED = re.compile("[\ud800-\udfff\ufffd]")


class Splice(NamedTuple):
    """Put `text` in place of `view[start:end]`."""

    start: int
    end: int
    text: str


class Document:
    """`view` has \\n line ends, no BOM, and U+FFFD for each invalid byte."""

    def __init__(self, data: bytes, encoding: Encoding) -> None:
        self._encoding = encoding
        self._is_ascii = encoding == Encoding() and data.isascii()
        self._text, self._tail = encoding.decode(data)
        self.line_end = usual_line_end(self._text)
        if self.line_end == "\r":
            self._text = self._text.replace("\r", "\n")
        self.view = mask_invalid(self._text).replace("\r\n", "\n")
        crlfs = re.finditer("\r\n", self._text) if len(self.view) < len(self._text) else ()
        self._crlf_offsets = array("I", (found.start() - index for index, found in enumerate(crlfs)))

    @classmethod
    def parse(cls, data: bytes) -> "Document | None":
        """None for a binary file."""
        encoding = detect_encoding(data)
        try:
            return None if encoding is None else cls(data, encoding)
        except UnicodeDecodeError:
            return None

    def as_viewed(self, text: str) -> str:
        """Text from the model, in the terms of `view`."""
        if "\r\n" in self.view:  # The file has CR CR LF, whose first CR is text that the model saw and copied.
            return text
        text = text.replace("\r\n", "\n")
        return text.replace("\r", "\n") if self.line_end == "\r" else text

    def spliced(self, splices: Iterable[Splice]) -> bytes:
        """The file after these changes, which are in order and do not overlap."""
        parts: list[str] = []
        joined, done, feed = [], 0, -1
        for splice in splices:
            start, end = self._exact_offset(splice.start), self._exact_offset(splice.end)
            if self._crlf_offsets and feed < start and (feed := self._text.find("\n", start)) < 0:
                feed = len(self._text)
            line_end = self._line_end_at(feed) if "\n" in splice.text else "\n"
            parts += [self._text[done:start], _carry_over(self._text[start:end], splice.text, line_end)]
            done = end
            if len(parts) > 10_000:  # A million small strings would take many times the file's size.
                joined.append("".join(parts))
                parts.clear()
        text = "".join([*joined, *parts, self._text[done:]])
        del joined, parts
        return self._encode(text) + self._tail

    def rewritten(self, content: str) -> bytes:
        """The file with all its text replaced."""
        if self._encoding.bom:
            content = content.removeprefix("\ufeff")
        if not self.line_end:
            return self._encode(_restore_invalid([self._text], [content])[0])
        line_end = "\r\n" if self.line_end == "\r\n" else "\n"
        return self._encode(_carry_over(self._text, self.as_viewed(content), line_end))

    def _exact_offset(self, offset: int) -> int:
        return offset + bisect_left(self._crlf_offsets, offset)

    def _line_end_at(self, feed: int) -> str:
        if not self._crlf_offsets:
            return "\n"
        return self.line_end if feed == len(self._text) else "\r\n" if self._text.endswith("\r", 0, feed) else "\n"

    def _encode(self, text: str) -> bytes:
        encoding = self._encoding
        if self._is_ascii and not text.isascii():
            # So far the bytes fitted any encoding. Now the one that the file declares begins to matter.
            encoding = Encoding(declared_codec(text[:512].encode("ascii", "replace")) or "utf-8")
        return encoding.encode(text.replace("\n", "\r") if self.line_end == "\r" else text)


def _carry_over(exact: str, new: str, line_end: str) -> str:
    """Spell `new` like the text that it replaces: a line that stays keeps its line end and its invalid bytes."""
    is_uniform = exact.count("\r\n") == (exact.count("\n") if line_end == "\r\n" else 0)
    if is_uniform and "\ufffd" not in new:
        return new.replace("\n", line_end)
    old_lines, new_lines = _lines(exact), _lines(new)
    sources = _sources([mask_invalid(line).replace("\r\n", "\n") for line in old_lines], new_lines)
    kept = set(sources)
    gone = [line for index, line in enumerate(old_lines) if index not in kept]
    come = _restore_invalid(gone, [line for line, source in zip(new_lines, sources, strict=True) if source is None])
    ends = [usual_line_end(line) if line.endswith("\n") else line_end for line in gone]
    if len(ends) != len(come):
        ends = [line_end] * len(come)
    fresh = (line.replace("\n", end) for line, end in zip(come, ends, strict=True))
    return "".join(next(fresh) if source is None else old_lines[source] for source in sources)


def _lines(text: str) -> list[str]:
    """With their ends. `str.splitlines` would also split at form feeds and U+2028."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _sources(old: list[str], new: list[str]) -> list[int | None]:
    """For each new line, the index of the old line that it repeats. Takes linear time, unlike a full diff."""
    head, tail, most = 0, 0, min(len(old), len(new))
    while head < most and old[head] == new[head]:
        head += 1
    while head + tail < most and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    places: defaultdict[str, deque[int]] = defaultdict(deque)
    for index in range(head, len(old) - tail):
        places[old[index]].append(index)
    middle = [places[line].popleft() if places.get(line) else None for line in new[head : len(new) - tail]]
    return [*range(head), *middle, *range(len(old) - tail, len(old))]


def _restore_invalid(gone: list[str], come: list[str]) -> list[str]:
    """Where the model copied a U+FFFD into a changed line, put back the byte that it stood for."""
    originals = _UNDECODED.findall("".join(gone))
    copies = sum(line.count("\ufffd") for line in come)
    if not copies or set(originals) <= {"\ufffd"}:
        return come
    if copies != len(originals):
        raise ToolError(
            "Each \ufffd here stands for an invalid byte, and it is unclear which of them you mean to keep. "
            "Nothing was changed. Use edit on the text around them."
        )
    remaining = iter(originals)
    return [re.sub("\ufffd", lambda _: next(remaining), line) for line in come]
