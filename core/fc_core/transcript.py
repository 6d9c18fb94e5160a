"""The messages that the model sees. Appending is routine; any other edit costs the provider's cache."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import orjson
from attrs import evolve, field, frozen

from fc_core.jsonvalue import digest
from fc_core.messages import AssistantMessage, Message, Part, Reasoning, SystemMessage, Text, ToolResult, UserMessage
from fc_core.serde import to_json

_IMAGE_CHARS = 6_000
"""An image costs about 1,500 tokens, whatever its size in bytes."""
_FRAME_CHARS = 16


@frozen
class Span:
    """Messages `start` up to `end`, and what takes their place."""

    start: int
    end: int
    replacement: tuple[Message, ...]


@frozen(kw_only=True)
class Edit:
    """A change to history. Bound reasoning goes too, from the first changed message on."""

    span: Span | None = None
    outputs: Mapping[str, str] = field(factory=dict)
    """New text for tool results, by call id."""
    drop: tuple[Literal["images", "reasoning", "bound_reasoning", "system", "reminders"], ...] = ()


@frozen
class Transcript:
    """The totals are kept up message by message, so no step has to walk the history."""

    messages: tuple[Message, ...] = ()
    digest: str = ""
    chars: int = 0
    system: str | None = None
    """The newest system prompt told in the history."""
    system_stranded: bool = False
    """A system message got no answer, and providers take none in front of a user's message."""

    def extended(self, messages: Sequence[Message]) -> "Transcript":
        chain, chars, system, stranded = self.digest, self.chars, self.system, self.system_stranded
        previous = self.messages[-1] if self.messages else None
        for message in messages:
            chain = digest(chain.encode() + orjson.dumps(to_json(message)))
            chars += size_of(message)
            stranded |= isinstance(previous, SystemMessage) and not isinstance(message, AssistantMessage)
            system = message.text if isinstance(message, SystemMessage) else system
            previous = message
        return Transcript(self.messages + tuple(messages), chain, chars, system, stranded)

    def edited(self, edit: Edit) -> "Transcript":
        messages = self.messages
        if edit.span is not None:
            messages = messages[: edit.span.start] + edit.span.replacement + messages[edit.span.end :]
        kept = [new for old in messages if (new := _edited(old, edit)) is not None]
        pairs = enumerate(zip(kept, self.messages, strict=False))
        first_change = next((index for index, (new, old) in pairs if new is not old and new != old), len(kept))
        unbind = Edit(drop=("bound_reasoning",))
        kept[first_change:] = [new for old in kept[first_change:] if (new := _edited(old, unbind)) is not None]
        return Transcript().extended(kept)


def size_of(message: Message) -> int:
    """About how many characters a message adds to a request."""
    match message:
        case UserMessage():
            return _FRAME_CHARS + len(message.text) + _IMAGE_CHARS * len(message.images)
        case AssistantMessage():
            return _FRAME_CHARS + sum(map(_size_of_part, message.parts))
        case ToolResult():
            return _FRAME_CHARS + len(message.output)
        case SystemMessage():
            return _FRAME_CHARS + len(message.text)


def _size_of_part(part: Part) -> int:
    if isinstance(part, Text | Reasoning):
        return len(part.text)
    return _FRAME_CHARS + len(part.name) + len(orjson.dumps(part.arguments))


def sendable(message: AssistantMessage) -> AssistantMessage | None:
    """The message without empty text; None if it neither says nor calls anything."""
    if not message.text.strip() and not message.calls:
        return None
    parts = tuple(part for part in message.parts if not isinstance(part, Text) or part.text.strip() or part.opaque)
    return message if len(parts) == len(message.parts) else evolve(message, parts=parts)


def flaw_in(messages: Iterable[Message]) -> str | None:
    """Why no provider would take this history, or None."""
    awaited: list[str] = []
    used: set[str] = set()
    for index, message in enumerate(messages):
        if isinstance(message, ToolResult):
            if not awaited or awaited.pop(0) != message.call_id:
                return f"message {index} is a result for {message.call_id!r}, which is not the next open call"
            continue
        if awaited:
            break
        if isinstance(message, UserMessage) and message.is_empty:
            return f"message {index} is empty"
        if isinstance(message, AssistantMessage):
            if sendable(message) is None:
                return f"message {index} is empty"
            for call in message.calls:
                if not call.id or call.id in used:
                    return f"message {index} has a call whose id {call.id!r} is empty or already used"
                used.add(call.id)
                awaited.append(call.id)
    return f"call {awaited[0]!r} is not followed by its result" if awaited else None


def _edited(message: Message, edit: Edit) -> Message | None:
    match message:
        case ToolResult():
            output = edit.outputs.get(message.call_id)
            return message if output is None else evolve(message, output=output)
        case SystemMessage():
            return None if "system" in edit.drop else message
        case UserMessage():
            if message.is_reminder and "reminders" in edit.drop:
                return None
            if message.images and "images" in edit.drop:
                return evolve(message, text=f"{message.text}\n[An image was removed here.]".strip(), images=())
            return message
        case AssistantMessage():
            parts = tuple(part for part in message.parts if not _is_dropped(part, edit))
            if "reasoning" in edit.drop and message.origin:
                # Some vendors sign text and calls too. Without an origin, none of that is sent back.
                return AssistantMessage(parts)
            return message if len(parts) == len(message.parts) else evolve(message, parts=parts)


def _is_dropped(part: Part, edit: Edit) -> bool:
    return isinstance(part, Reasoning) and ("reasoning" in edit.drop or (part.bound and "bound_reasoning" in edit.drop))
