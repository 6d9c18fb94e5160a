"""What a provider is: an async function from a request to an answer."""

from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeAlias

from fc_agent.providers.streams import DeltaKind as DeltaKind
from fc_agent.providers.streams import TimedDelta, pack, unpack
from fc_core.config import ModelRequest
from fc_core.messages import AssistantMessage, Reasoning, Text
from fc_core.outcomes import Answer, Failed, Stream
from fc_core.payloads import Reply
from fc_core.usage import NO_USAGE


class Attempt:
    """One request in flight. A provider streams into it and keeps `usage` current, so that a cancel loses neither."""

    def __init__(self, show: Callable[[DeltaKind, str], None]) -> None:
        self.usage = NO_USAGE
        self._show = show
        self._began = monotonic()
        self._deltas: list[TimedDelta] = []

    def stream(self, text: str, kind: DeltaKind = "text") -> None:
        if not isinstance(text, str) or kind not in ("text", "reasoning", "tool"):
            raise TypeError(f"stream takes text, and 'text', 'reasoning' or 'tool', not {text!r:.40} and {kind!r:.40}")
        if text:
            self._deltas.append((kind, text, int((monotonic() - self._began) * 1000)))
            self._show(kind, text)

    def interrupted(self) -> Answer:
        """What has arrived so far. Its reasoning is unsigned and has no origin, so it is never sent back."""
        parts = (Reasoning(self._joined("reasoning")), Text(self._joined("text")))
        return Answer(AssistantMessage(tuple(part for part in parts if part.text)), interrupted=True)

    def _joined(self, kind: DeltaKind) -> str:
        return "".join([text for each, text, _ in self._deltas if each == kind])


Provider: TypeAlias = Callable[[ModelRequest, Attempt], Awaitable[Answer | Failed]]
"""Return `Failed` for what recovery should see. An exception ends the turn as an internal error."""


def stream_of(attempt: Attempt, reply: Reply) -> Stream | None:
    """What to keep beside `reply` so that `stream_again` can repeat the attempt. None if nothing was streamed."""
    return pack(attempt._deltas, reply)  # noqa: SLF001


def stream_again(attempt: Attempt, reply: Reply, stream: Stream | None) -> None:
    """Stream the recorded deltas into `attempt`, without waiting. They keep their recorded times."""
    for kind, text, at_ms in unpack(stream, reply):
        attempt.stream(text, kind)
        attempt._deltas[-1] = (kind, text, at_ms)  # noqa: SLF001
