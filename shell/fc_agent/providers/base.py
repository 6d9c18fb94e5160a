"""What a provider is: an async function from a request to an answer."""

from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias

from fc_core.config import ModelRequest
from fc_core.messages import AssistantMessage, Reasoning, Text
from fc_core.outcomes import Answer, Failed
from fc_core.usage import NO_USAGE

DeltaKind: TypeAlias = Literal["text", "reasoning", "tool"]


class Attempt:
    """One request in flight. A provider streams into it and keeps `usage` current, so that a cancel loses neither."""

    def __init__(self, show: Callable[[DeltaKind, str], None]) -> None:
        self.usage = NO_USAGE
        self._show = show
        self._pieces: dict[DeltaKind, list[str]] = {"text": [], "reasoning": [], "tool": []}

    def stream(self, text: str, kind: DeltaKind = "text") -> None:
        self._pieces[kind].append(text)
        self._show(kind, text)

    def interrupted(self) -> Answer:
        """What has arrived so far. Its reasoning is unsigned and has no origin, so it is never sent back."""
        parts = (Reasoning("".join(self._pieces["reasoning"])), Text("".join(self._pieces["text"])))
        return Answer(AssistantMessage(tuple(part for part in parts if part.text)), interrupted=True)


Provider: TypeAlias = Callable[[ModelRequest, Attempt], Awaitable[Answer | Failed]]
"""Return `Failed` for what recovery should see. An exception ends the turn as an internal error."""
