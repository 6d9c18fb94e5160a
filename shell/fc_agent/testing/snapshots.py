"""A conversation as text that is the same in any folder and on any day."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from fc_agent.base.homes import Homes
from fc_agent.testing.cassettes.redaction import Redaction, Scrub, patterns_of
from fc_core.messages import AssistantMessage, Message, ToolResult, UserMessage
from fc_core.state import State


class _HasState(Protocol):
    @property
    def state(self) -> State: ...


def stable_transcript(agent: _HasState | State, *, scrub: Scrub = ()) -> str:
    """An agent's conversation, for a snapshot. It holds no path of this machine, time, id, or wording of reminders."""
    state = agent if isinstance(agent, State) else agent.state
    patterns = patterns_of(scrub)
    redaction = Redaction(Path(state.config.workspace or "/"), Homes.find(os.environ), os.environ, patterns)
    said = (each for message in state.transcript.messages for each in _said_in(message))
    return "".join(f"{who}: {redaction.stored(text)}".rstrip().replace("\n", "\n    ") + "\n" for who, text in said)


def _said_in(message: Message) -> Iterator[tuple[str, str]]:
    match message:
        case UserMessage() if message.is_reminder:
            yield "reminder", message.source.removeprefix("reminder:")
        case UserMessage() if message.source != "snapshot":
            yield message.source, message.text + "".join(f" [{each.media_type}]" for each in message.images)
        case AssistantMessage():
            if message.text:
                yield "assistant", message.text
            for call in message.calls:
                yield f"call {call.name}", json.dumps(call.arguments, ensure_ascii=False, sort_keys=True)
        case ToolResult():
            yield f"{'error' if message.is_error else 'result'} {message.name}", message.output
        case _:
            pass
