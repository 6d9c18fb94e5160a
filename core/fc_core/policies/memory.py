"""Brings notes from earlier sessions into the conversation. The host keeps the notes, and searches them."""

from collections.abc import Iterator
from typing import NamedTuple

from attrs import field, frozen
from attrs.validators import ge, le

from fc_core.checkpoints import BeforeRequest, BeforeRequestVerdict, Some
from fc_core.events import Event, Reminded, TurnEnded
from fc_core.messages import AssistantMessage, UserMessage
from fc_core.payloads import Note, Reply, Request
from fc_core.policies.clipping import clipped
from fc_core.policies.context.compaction.partner import CompactionPartner
from fc_core.policy import set_by_host
from fc_core.state import State
from fc_core.verdicts import Ask, Pass, Remind

_QUERY_CHARS = 1_000
_LOOK_BACK = 32
_PREFACE = "Memories from earlier sessions in this project. They may be out of date, and the user's words come first."


@frozen
class Recall(Request):
    """Reply with `Recalled` within `wait_s`. What is found later goes into the next reply."""

    type = "memory/recall"
    read_only = True
    query: str
    limit: int
    wait_s: float


@frozen
class Recalled(Reply):
    type = "memory/recalled"
    names: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()


@frozen
class MemoriesShown(Note):
    type = "memory/shown"
    names: tuple[str, ...]


class Remembered(NamedTuple):
    shown: frozenset[str] = frozenset()
    completed_turns: int = 0
    reminders: tuple[str, ...] = ()
    """The texts that showed the memories, the newest first."""


@frozen(kw_only=True)
class Memory(CompactionPartner[Remembered]):
    """Recalls memories. Saving them happens outside any turn, so the host does it, by the settings kept here."""

    name = "memory"
    folds = (MemoriesShown, Reminded, TurnEnded)
    enabled: bool = True
    scope: str = ""
    """Whose memories these are, such as a user's id. Each scope has its own."""
    max_recalled: int = field(default=8, validator=ge(0))
    hops: int = field(default=2, validator=[ge(0), le(100)])
    """How far a search follows links and tags."""
    recall_wait_s: float = field(default=0.05, validator=[ge(0), le(60)])
    extract_every: int = field(default=8, validator=ge(1))
    max_extracted: int = field(default=3, validator=ge(0))
    closing_wait_s: float = field(default=10.0, validator=[ge(0), le(600)])
    has_any: bool = set_by_host(False)

    def initial(self) -> Remembered:
        return Remembered()

    def fold(self, own: Remembered, event: Event, state: State) -> Remembered:
        if isinstance(event, MemoriesShown):
            return own._replace(shown=own.shown.union(event.names))
        if isinstance(event, Reminded) and event.source == self.name:
            return own._replace(reminders=(event.text, *own.reminders))
        if isinstance(event, TurnEnded) and event.stop_reason == "completed":
            return own._replace(completed_turns=own.completed_turns + 1)
        return own

    def before_request(self, own: Remembered, at: BeforeRequest) -> Some[BeforeRequestVerdict]:
        if not (self.enabled and self.has_any and self.max_recalled):
            return Pass()
        if at.reply is None:
            return Ask(Recall("\n".join(_news(at.state))[: 2 * _QUERY_CHARS], self.max_recalled, self.recall_wait_s))
        found = dict(zip(at.reply.names, at.reply.texts, strict=False)) if isinstance(at.reply, Recalled) else {}
        if names := tuple(name for name in found if name not in own.shown)[: self.max_recalled]:
            return MemoriesShown(names), Remind("\n\n".join([_PREFACE, *(found[name] for name in names)]))
        return Pass()

    def restated(self, own: Remembered, kept: str) -> list[str]:
        return [text for text in own.reminders if self.enabled and text not in kept]


def memory_in(state: State) -> tuple[Memory, Remembered]:
    """The policy as a session has it, and its state. One that a host has replaced counts as switched off."""
    memory = state.policy(Memory)
    return (memory, state.state_of(memory)) if memory else (Memory(enabled=False), Remembered())


def _news(state: State) -> Iterator[str]:
    """What the user and the model have said since the last request, the newest first."""
    for message in reversed(state.transcript.messages[-_LOOK_BACK:]):
        if isinstance(message, UserMessage) and message.source == "user":
            yield clipped(message.text, _QUERY_CHARS, "\n")  # What is asked comes before or after a long paste.
        elif isinstance(message, AssistantMessage):
            if message.calls:
                yield clipped(message.text, _QUERY_CHARS, "\n")
                arguments = (value for call in message.calls for _, value in sorted(call.arguments.items()))
                yield from (value[:200] for value in arguments if isinstance(value, str))
            return
