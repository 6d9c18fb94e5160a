"""A command's output as it would stand on a screen: without colours, and with a progress bar's last frame only."""

import re

_BACK_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_STYLE = re.compile(r"\x1b\[[0-9;:?]{0,64}[mKhl]")
_FEWEST_FRAMES = 4
"""Fewer may be lines of a file with old Mac line ends, and cost little anyway."""
_MAX_HELD_CHARS = 1_000_000


class LastFrames:
    """A filter for text that arrives in pieces. It holds back only a line that is being drawn."""

    def __init__(self) -> None:
        self._held: list[str] = []
        self._size = 0

    def passed(self, text: str) -> str:
        if not self._held and not _draws(text):
            return text
        self._held.append(text)
        self._size += len(text)
        if "\n" not in text:
            return self.rest() if self._size > _MAX_HELD_CHARS else ""
        lines, _, last = "".join(self._held).rpartition("\n")
        self._held, self._size = [], 0
        return "".join(_settled(line) + "\n" for line in lines.split("\n")) + self.passed(last)

    def rest(self) -> str:
        line, self._held, self._size = "".join(self._held), [], 0
        return _settled(line)


def _draws(text: str) -> bool:
    return "\r" in text or "\x1b" in text


def _settled(line: str) -> str:
    if not _draws(line):
        return line
    line = _STYLE.sub("", _BACK_TO_LINE_START.sub("\r", line))
    frames = [frame for frame in line.split("\r") if frame.strip()]
    return line if len(frames) < _FEWEST_FRAMES else f"{frames[-1]} [the last of {len(frames)} frames]"
