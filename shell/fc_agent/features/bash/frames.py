"""A command's output as it would stand on a screen: without colours, and with a progress bar's last frame only."""

import re
from collections import defaultdict

_BACK_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_STYLE = re.compile(r"\x1b\[[0-9;:?]{0,64}[mKJhl]")
_UP = re.compile(r"\x1b\[[0-9]{0,3}[AF]")
_TO_ANOTHER_ROW = re.compile(r"(\n|\x1b\[[0-9]{0,3}[AFBE])")
_TALLEST_DISPLAY = 50
_FEWEST_FRAMES = 4
"""Fewer may be lines of a file with old Mac line ends, and cost little anyway."""
_MAX_HELD_CHARS = 1_000_000


class LastFrames:
    """A filter for text that arrives in pieces. It holds back only what is being drawn.

    That is one line, or with `holds_displays` all lines from the first that moves the cursor up. Such a display counts
    as finished only after many more lines, so this does not suit output that someone waits for, such as a job's.
    """

    def __init__(self, *, holds_displays: bool) -> None:
        self._held: list[str] = []
        self._size = 0
        self._holds_displays = holds_displays
        self._display: list[str] = []
        self._display_size = self._lines_since_up = 0

    def passed(self, text: str) -> str:
        if not (self._held or self._display or _draws(text)):
            return text
        self._held.append(text)
        self._size += len(text)
        if "\n" not in text:
            return self.rest() if self._size > _MAX_HELD_CHARS else ""
        lines, _, last = "".join(self._held).rpartition("\n")
        self._held, self._size = [], 0
        return "".join(map(self._passed_line, lines.split("\n"))) + self.passed(last)

    def rest(self) -> str:
        text = "".join(self._display + self._held)
        self._display, self._held, self._display_size, self._size = [], [], 0, 0
        return "\n".join(map(_settled, _rows(text)))

    def _passed_line(self, line: str) -> str:
        goes_up = self._holds_displays and _UP.search(line)
        if not (goes_up or self._display):
            return _settled(line) + "\n"
        self._display.append(line + "\n")
        self._display_size += len(line)
        self._lines_since_up = 0 if goes_up else self._lines_since_up + 1
        if self._lines_since_up < _TALLEST_DISPLAY and self._display_size < _MAX_HELD_CHARS:
            return ""
        return self.rest().removesuffix("\n") + "\n"


def _rows(text: str) -> list[str]:
    """Follows the cursor up and down. Each row of the screen comes back as one line, with `\\r` between its frames."""
    rows: defaultdict[int, list[str]] = defaultdict(list)
    row, pieces = 0, _TO_ANOTHER_ROW.split(text)
    for move, drawn in zip(["\n", *pieces[1::2]], pieces[::2], strict=True):
        row += max(int(move[2:-1] or 1), 1) * (-1 if move[-1] in "AF" else 1)
        rows[row] += filter(None, [drawn])
    return ["\r".join(frames) for _, frames in sorted(rows.items())]


def _draws(text: str) -> bool:
    return "\r" in text or "\x1b" in text


def _settled(line: str) -> str:
    if not _draws(line):
        return line
    line = _STYLE.sub("", _BACK_TO_LINE_START.sub("\r", line))
    frames = [frame for frame in line.split("\r") if frame.strip()]
    return line if len(frames) < _FEWEST_FRAMES else f"{frames[-1]} [the last of {len(frames)} frames]"
