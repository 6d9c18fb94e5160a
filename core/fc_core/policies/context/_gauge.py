"""How full the window is: the provider's newest count, plus an estimate of what has been added since."""

from typing import NamedTuple

import orjson

from fc_core.events import Answered
from fc_core.state import State
from fc_core.transcript import sendable, size_of

CHARS_PER_TOKEN = 4.0


class Count(NamedTuple):
    """What the provider made of one request."""

    tokens: int = 0
    chars: int = 0
    """Of that request's messages."""
    is_current: bool = False
    """The history still starts with that request. If not, the count only tells how dense the text is."""


def counted(event: Answered, state: State) -> Count:
    answer = sendable(event.message)
    return Count(event.usage.input, state.transcript.chars - (size_of(answer) if answer else 0), True)


def header_chars(state: State) -> int:
    tools = [tool.as_sent for tool in state.config.tools]
    return len(state.system) + len(orjson.dumps(tools, default=dict))


def tokens_in(state: State, count: Count) -> int:
    """Of the next request."""
    header, chars = header_chars(state), state.transcript.chars
    density = min(max(count.tokens / (header + count.chars), 1 / CHARS_PER_TOKEN), 1.0)
    if count.is_current:
        return count.tokens + int((chars - count.chars) * density)
    return int((header + chars) * density)


def is_surely_under(tokens: int, state: State, count: Count) -> bool:
    """A bound that takes no work, for the ordinary step."""
    return count.is_current and count.tokens + state.transcript.chars - count.chars < tokens
