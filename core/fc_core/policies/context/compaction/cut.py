"""Where a compaction cuts the history, and what it carries over. All sizes are in characters."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from fc_core.messages import AssistantMessage, Message, SystemMessage, ToolResult, UserMessage
from fc_core.policies.clipping import clipped, fair_share
from fc_core.policies.context.compaction.summary import INTRO
from fc_core.transcript import Edit, Span, size_of

_LEAST_CHARS = 200
"""No request or result is cut shorter than this, since it would tell the model nothing."""


class Shares(NamedTuple):
    tail: int
    requests: int
    summary: int
    ceiling: int
    """The most that the whole new history may hold. No other limit cuts the newest step."""


class Cut(NamedTuple):
    end: int
    """Messages before this index are summarised."""
    carried: tuple[UserMessage, ...]
    progress: tuple[UserMessage, ...]
    outputs: dict[str, str]
    """Results of the newest step, shortened."""
    freed: int
    """The room gained, before the summary takes some of it."""

    def edit(self, summary: str) -> Edit:
        notes = (UserMessage(INTRO + summary, source="summary"),)
        span = Span(0, self.end, self.carried + notes + self.progress) if self.end else None
        return Edit(span=span, outputs=self.outputs, drop=("reminders", "system"))


def cut_of(messages: Sequence[Message], shares: Shares, handover: Callable[[str], str]) -> Cut:
    """`handover` writes the message that follows the summary, given the tool results that stay."""
    for end in (_tail_start(messages, shares.tail), _after_newest_step(messages)):
        progress = handover("\n".join(each.output for each in messages[end:] if isinstance(each, ToolResult)))
        facts = (UserMessage(progress, source="progress"),) if progress else ()
        added = size_of(UserMessage(INTRO)) + _size(facts)
        carried = _carried(messages, end, shares.requests)
        outputs = _shortened(messages[end:], shares.ceiling - shares.summary - added - _size(carried))
        if outputs is not None:  # Else the calls themselves are too large, so their step is summarised too.
            break
    outputs = outputs or {}
    results = (each for each in messages[end:] if isinstance(each, ToolResult) and each.call_id in outputs)
    trimmed = sum(len(each.output) - len(outputs[each.call_id]) for each in results)
    freed = _size(messages[:end]) - _size(carried) - added
    return Cut(end, carried, facts, outputs, freed + trimmed) if freed > 0 else Cut(0, (), (), outputs, trimmed)


def newest_answer(messages: Sequence[Message]) -> int:
    """The index of the model's newest answer, or -1. The model has seen nothing that follows it."""
    return next((at for at in reversed(range(len(messages))) if isinstance(messages[at], AssistantMessage)), -1)


def _after_newest_step(messages: Sequence[Message]) -> int:
    end = newest_answer(messages) + 1
    while end < len(messages) and _belongs_to_a_call(messages[end]):
        end += 1
    return end


def _tail_start(messages: Sequence[Message], room: int) -> int:
    """What the model has yet to see stays, whatever its size: else it would ask for it again, for ever."""
    newest = newest_answer(messages)
    unseen = [index for index in _requests(messages) if index > newest]
    if _size(messages[index] for index in unseen[:-1]) > room:
        return unseen[-1]  # A prompt that was too large must not block the ones after it.
    start = newest + 1 if _after_newest_step(messages) == newest + 1 else newest
    room -= _size(messages[start:])
    for index in reversed(range(start)):
        if (room := room - _size([messages[index]])) < 0:
            break
        if not _belongs_to_a_call(messages[index]):
            start = index
    return start


def _belongs_to_a_call(message: Message) -> bool:
    return isinstance(message, ToolResult) or _is_tool_image(message)


def _requests(messages: Sequence[Message]) -> list[int]:
    return [index for index, each in enumerate(messages) if isinstance(each, UserMessage) and each.source == "user"]


def _carried(messages: Sequence[Message], end: int, room: int) -> tuple[UserMessage, ...]:
    """The latest request whole; then the first, and the others from the newest, as room allows; then the snapshot."""
    users = {index: each for index, each in enumerate(messages[:end]) if isinstance(each, UserMessage)}
    requests = _requests(messages)
    kept = {index: users[index] for index in requests[-1:] if index < end}
    left = room - min(_size(kept.values()), room // 2)
    for index in (*requests[:-1][:1], *reversed(requests[1:-1])):
        allowed = max(room, _LEAST_CHARS) if index == requests[0] else left
        if index >= end:
            continue
        if size_of(users[index]) <= allowed:
            kept[index] = users[index]
        elif allowed >= _LEAST_CHARS:
            kept[index] = UserMessage(clipped(users[index].text, allowed - 16).strip() or "[An image was here.]")
        else:
            break
        left -= size_of(kept[index])
    snapshots = [each for each in users.values() if each.source == "snapshot" and size_of(each) <= left]
    return (*snapshots[:1], *(kept[index] for index in sorted(kept)))


def _shortened(tail: Sequence[Message], room: int) -> dict[str, str] | None:
    """New text for the results that keep `tail` from fitting. None if it is the model's own part that does."""
    if (excess := _size(tail) - room) <= 0:
        return {}
    results = [each for each in tail if isinstance(each, ToolResult)]
    sizes = [len(each.output) for each in results]
    share = fair_share(sizes, sum(sizes) - excess)
    if results and share < _LEAST_CHARS:
        unavoidable = _size(each for each in tail if isinstance(each, AssistantMessage) or _is_tool_image(each))
        if unavoidable + _LEAST_CHARS * len(results) > max(room, 4 * _LEAST_CHARS):
            return None
    share = max(share, _LEAST_CHARS)
    return {
        each.call_id: clipped(each.output, share, f'\n[Cut to fit the context window: id="{each.call_id}"]\n')
        for each in results
        if len(each.output) > share
    }


def _is_tool_image(message: Message) -> bool:
    return isinstance(message, UserMessage) and message.source == "tool"


def _size(messages: Iterable[Message]) -> int:
    """Reminders and system messages do not count, since a compaction drops them anyway."""
    return sum(
        size_of(each)
        for each in messages
        if not isinstance(each, SystemMessage) and not (isinstance(each, UserMessage) and each.is_reminder)
    )
