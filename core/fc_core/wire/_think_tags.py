"""Reasoning that a server leaves in the text, as `<think>…</think>` at the very start of a reply."""

from collections.abc import Iterable
from typing import Literal

from attrs import evolve

from fc_core.messages import Part, Reasoning, Text

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Sorts streamed text into reasoning and answer. It holds back only what may be the start of a tag."""

    def __init__(self) -> None:
        self._place: Literal["before", "inside", "after", "past"] = "before"
        self._held = ""

    @property
    def is_past(self) -> bool:
        """All further text is the answer."""
        return self._place == "past"

    def feed(self, text: str) -> list[tuple[Literal["text", "reasoning"], str]]:
        text, self._held, thought = self._held + text, "", ""
        if self._place == "before":
            start = text.lstrip()
            if start.startswith(_OPEN):
                self._place, text = "inside", start.removeprefix(_OPEN)
            elif _OPEN.startswith(start):
                self._held = start
                return [("text", text.removesuffix(start))]
        if self._place == "inside":
            thought, closed, text = text.partition(_CLOSE)
            if not closed:
                self._held = next((_CLOSE[:n] for n in range(1, len(_CLOSE)) if thought.endswith(_CLOSE[:n])), "")
                return [("reasoning", thought.removesuffix(self._held))]
            self._place = "after"
        if self._place == "after":
            text = text.lstrip()
        if text:
            self._place = "past"
        return [("reasoning", thought), ("text", text)]


def with_thought_apart(given: Iterable[Part]) -> tuple[Part, ...]:
    """Moves the thought out of a whole reply's text. A thought that is never closed takes all of the text."""
    parts = tuple(given)
    index, first = next(((n, part) for n, part in enumerate(parts) if isinstance(part, Text)), (0, None))
    if first is None or not (text := first.text.lstrip()).startswith(_OPEN):
        return parts
    thought, _, answer = text.removeprefix(_OPEN).partition(_CLOSE)
    reasoning = [Reasoning(thought)] if thought.strip() else []
    rest = [evolve(first, text=answer.lstrip())] if answer.strip() or first.opaque else []
    return (*parts[:index], *reasoning, *rest, *parts[index + 1 :])
