"""What compaction has dropped, as one text. It is made from the journal when asked for, and only grows at its end."""

from collections.abc import Iterable, Iterator

import orjson

from fc_agent.runtime.context import Moment
from fc_core.events import Invalidated
from fc_core.messages import AssistantMessage, Message, ToolResult, UserMessage


def dropped_history(past: Iterable[Moment]) -> bytes:
    """Only what the model once saw: no prompt that a hook refused, and a result as a hook amended it."""
    unpruned: dict[str, str] = {}
    entries: list[str] = []
    for before, event, _ in past:
        if isinstance(event, Invalidated) and (edit := event.edit):
            messages = before.transcript.messages
            for result in messages:
                if isinstance(result, ToolResult) and result.call_id in edit.outputs:
                    unpruned.setdefault(result.call_id, result.output)
            if span := edit.span:
                dropped = (each for each in messages[span.start : span.end] if each not in span.replacement)
                entries += (entry for message in dropped for entry in _entries(message, unpruned))
    return "\n".join(entries).encode()


def _entries(message: Message, unpruned: dict[str, str]) -> Iterator[str]:
    match message:
        case UserMessage() if not message.is_reminder:
            yield f"[{message.source}] {message.text}"
        case AssistantMessage():
            if message.text.strip():
                yield f"[assistant] {message.text}"
            for call in message.calls:
                yield f"[call {call.id}] {call.name} {orjson.dumps(call.arguments).decode()}"
        case ToolResult():
            yield f"[result {message.call_id}] {unpruned.pop(message.call_id, message.output)}"
        case _:
            pass
