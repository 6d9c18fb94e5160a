"""A model that says what the test tells it to."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from fc_agent.providers.base import Attempt, stream_again
from fc_core.config import ModelRequest
from fc_core.messages import AssistantMessage, Part, Text
from fc_core.outcomes import Answer, Failed

ScriptedReply: TypeAlias = str | Part | Sequence[str | Part] | Answer | Failed


class ScriptedModel:
    """A provider: `providers={"model": ScriptedModel([call("refund", order=7), "Refunded."])}`.

    Each request takes the next reply: text, a call, a list of those for one answer, an `Answer` or a `Failed`. The
    waits between retries take no time. A request beyond the last reply ends the turn with an `internal` error.
    """

    is_instant = True

    def __init__(self, replies: Iterable[ScriptedReply]) -> None:
        if isinstance(replies, str) or not isinstance(replies, Iterable):
            raise TypeError(f"ScriptedModel takes a list of replies. Write ScriptedModel([{replies!r:.40}]).")
        self.requests: list[ModelRequest] = []
        """All that it was asked, in order, by subagents and side calls too."""
        self._replies = deque(map(_as_outcome, replies))

    async def __call__(self, request: ModelRequest, attempt: Attempt) -> Answer | Failed:
        self.requests.append(request)
        if not self._replies:
            last = f"{request.messages[-1]!r:.300}" if request.messages else "nothing"
            return Failed("internal", f"The script has no reply for request {len(self.requests)}. It ends with {last}")
        stream_again(attempt, outcome := self._replies.popleft(), None)
        return outcome


def _as_outcome(reply: ScriptedReply) -> Answer | Failed:
    if isinstance(reply, Answer | Failed):
        return reply
    given: Sequence[Any] = reply if isinstance(reply, list | tuple) else [reply]
    if strangers := [each for each in given if not isinstance(each, str | Part)]:
        raise TypeError(f"A reply is text, a call, a list of those, an Answer or a Failed, not {strangers[0]!r:.60}.")
    message = AssistantMessage(tuple(Text(each) if isinstance(each, str) else each for each in given))
    return Answer(message, "tool_calls" if message.calls else "stop")
