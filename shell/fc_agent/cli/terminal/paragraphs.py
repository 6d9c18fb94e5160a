"""Finds the part of streamed Markdown that later text cannot change, which can go to the scrollback."""

import re

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})(.*)")


class Paragraphs:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._partial = ""
        self._fence = ""

    @property
    def unfinished(self) -> str:
        return "\n".join([*self._lines, self._partial])

    def feed(self, text: str) -> list[str]:
        """The blocks that `text` completes. One ends where a blank line is followed by one that is not indented."""
        finished = []
        for number, piece in enumerate(text.split("\n")):
            if number:
                self._end_line()
            self._partial += piece
            if self._partial[:1].strip() and not self._fence and self._lines and not self._lines[-1].strip():
                finished.append("\n".join(self._lines).strip("\n"))
                self._lines = []
        return [block for block in finished if block.strip()]

    def _end_line(self) -> None:
        if found := _FENCE.match(self._partial):
            if not self._fence:
                self._fence = found[1]
            elif found[1].startswith(self._fence) and not found[2].strip():
                self._fence = ""
        self._lines.append(self._partial)
        self._partial = ""
