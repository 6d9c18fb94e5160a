"""A session as people read it. It is made from events, so what compaction hides from the model is still here."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from attrs import frozen

from fc_agent.views.wording import early_end
from fc_core import events as e
from fc_core.messages import AssistantMessage, Message, ToolCall, ToolResult, UserMessage


@frozen
class Entry:
    turn: int
    """0 for the history that the session started from."""
    role: Literal["user", "assistant", "tool", "notice"]
    text: str
    calls: tuple[ToolCall, ...] = ()
    result: ToolResult | None = None
    images: int = 0
    inner: e.ToolCalled | None = None
    """The call that a result answers, if a program made it: no message of the model's shows that one."""


def with_prompts(events: Iterable[e.Event]) -> Iterator[tuple[Sequence[Message], e.Event]]:
    """Each event, after the messages that it brings into the conversation from the inbox or a seed."""
    queued: dict[str, UserMessage] = {}
    claimed: Sequence[Message] = ()
    for event in events:
        entering: Sequence[Message] = ()
        match event:
            case e.Seeded():
                entering = event.messages
            case e.Inserted():
                queued[event.item.id] = event.item.message
            case e.Edited():
                queued[event.id] = event.message
            case e.Claimed():
                claimed = [queued[each] for each in event.ids]
            case e.Parked():
                claimed = ()  # A later turn claims them again.
            case e.StepStarted() | e.TurnEnded():
                entering, claimed = claimed, ()
            case _:
                pass
        yield entering, event


def ending_notice(ended: e.TurnEnded) -> str:
    return early_end(ended.stop_reason, ended.error.message if ended.error else ended.detail)


def conversation(events: Iterable[e.Event]) -> Iterator[Entry]:
    turn = 0
    results: dict[str, ToolResult] = {}
    inner: dict[str, e.ToolCalled] = {}
    for prompts, event in with_prompts(events):
        yield from _entries(turn, prompts)
        match event:
            case e.TurnStarted():
                turn = event.turn
            case e.TurnEnded() if event.stop_reason != "completed":
                yield Entry(turn, "notice", ending_notice(event))
            case e.Answered():
                yield from _entries(turn, [event.message])
            case e.ToolCalled() if event.parent:
                inner[event.id] = event
            case e.ToolFinished():
                results[event.id] = ToolResult(event.id, event.name, event.output, event.is_error)
            case e.ToolCommitted():  # In the order of the calls, however they finished.
                result = results.pop(event.id)
                yield Entry(turn, "tool", result.output, result=result, inner=inner.pop(event.id, None))
            case _:
                pass
    yield from _entries(turn, results.values())


def _entries(turn: int, messages: Iterable[Message]) -> Iterator[Entry]:
    for message in messages:
        match message:
            case UserMessage() if not message.is_reminder and message.source not in ("snapshot", "tool"):
                yield Entry(turn, "user", message.text, images=len(message.images))
            case AssistantMessage() if message.text.strip() or message.calls:
                yield Entry(turn, "assistant", message.text, message.calls)
            case ToolResult():
                yield Entry(turn, "tool", message.output, result=message)
            case _:
                pass
