"""Notices that streaming text has become one passage, repeated exactly, again and again.

Text is taken in blocks of a fixed size, so the verdict does not depend on how a provider cut it up. A block goes on
with a run if it equals the text one period earlier. If not, its last earlier occurrence gives the next period to try.
Either is a bounded amount of work for each block, and only the last few thousand characters are kept.
"""

import re

from attrs import define, field

MIN_CHARS = 8_192
MIN_REPEATS = 16
MAX_PERIOD = 4_096

_BLOCK = 512
_FENCE = re.compile(r"(?<!`)```|(?<!~)~~~")
_CALL_OPENINGS = ("[TOOL_CALLS]", "<tool_call>", "<function")
_ROW = re.compile(r"[|\t]|\n *[\[{<(]")


@define
class Repetition:
    """Watches one kind of text of one response."""

    passage: str = ""
    """What is repeated, once that is a loop. Only prose counts: tables, code and data may repeat with good reason."""
    _tail: str = ""
    _waiting: list[str] = field(factory=list)
    _room: int = _BLOCK
    _period: int = 0
    _run: int = 0
    _in_fence: bool = False
    _in_call: bool = False

    @property
    def period(self) -> int:
        """The length of what the text ends in many repeats of, be it prose or not. Otherwise 0."""
        return self._period if self._run >= max(MIN_CHARS, MIN_REPEATS * self._period) else 0

    def feed(self, text: str) -> int:
        """How much of `text` was taken: all of it, or as far as where `passage` was found."""
        if len(text) < self._room:
            self._waiting.append(text)
            self._room -= len(text)
            return len(text)
        taken = 0
        while len(text) - taken >= self._room:
            block = "".join(self._waiting) + text[taken : taken + self._room]
            taken += self._room
            self._waiting, self._room = [], _BLOCK
            self._take(block)
            if self.passage:
                return taken
        return taken + self.feed(text[taken:])

    def _take(self, block: str) -> None:
        text = self._tail + block
        start, self._tail = len(self._tail), text[-MAX_PERIOD:]
        self._in_fence ^= len(_FENCE.findall(text, max(start - 2, 0))) % 2 == 1
        self._in_call = self._in_call or any(opening in text[-2 * _BLOCK :] for opening in _CALL_OPENINGS)
        if self._period and text.startswith(block, start - self._period):
            self._run += _BLOCK
        else:
            earlier = text.rfind(block, 0, len(text) - 1)
            self._period, self._run = (0, 0) if earlier < 0 else (start - earlier, start - earlier + _BLOCK)
        if self.period and not (self._in_fence or self._in_call) and _is_prose(passage := text[-self._period :]):
            self.passage = passage


def _is_prose(passage: str) -> bool:
    """Some words, mostly letters, and no row. Many scripts put no spaces between words."""
    has_words = passage.count(" ") >= 2 or sum(not each.isascii() for each in passage) >= 4
    return has_words and not _ROW.search(passage * 2) and 2 * sum(map(str.isalpha, passage)) >= len(passage)
