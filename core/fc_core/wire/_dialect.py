"""What a dialect supplies. To add one, write a module with a `DIALECT` and give it a row in `_MODULES`."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from attrs import field, frozen

from fc_core.config import Header, Route
from fc_core.jsonvalue import JsonObject, digest
from fc_core.messages import Message, SystemMessage, ToolResult, UserMessage
from fc_core.wire._quirks import Quirks
from fc_core.wire._reader import Reader

_MODULES = {
    "openai-chat": "fc_core.wire._openai_chat",
    "anthropic": "fc_core.wire._anthropic",
    "openai-responses": "fc_core.wire._openai_responses",
    "gemini": "fc_core.wire._gemini",
}
DIALECTS: tuple[str, ...] = tuple(_MODULES)

NO_REPLY = "(no reply)"
"""Said for the assistant between two messages that an endpoint refuses to see side by side."""
GO_ON = "(continue)"
"""Said for the user where an endpoint refuses to let the assistant speak next."""

_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 32_768}


@frozen
class Cursor:
    """Where the encoded history stands after a message: all that the next one's bytes may depend on."""

    size: int = 0
    role: str = ""
    """The role of the last message written."""
    breakpoints: tuple[int, ...] = ()
    """The offsets at which a request that ends here gets cache markers, in rising order."""
    calls: Mapping[str, JsonObject] = field(factory=dict)
    """What a result must repeat of each of the latest calls, by id, where the id alone does not pair them."""


@frozen
class Envelope:
    """A request but for its history, which goes between `head` and `tail`."""

    path: str
    headers: Mapping[str, str]
    head: bytes
    tail: bytes
    marker: bytes = b""
    """What is spliced in at each breakpoint."""


@frozen(kw_only=True)
class Dialect:
    envelope: Callable[[Header, Quirks, str], Envelope]
    """From the header, the quirks and the cache key."""
    append: Callable[[Cursor, Message, Route, Quirks], tuple[bytes, Cursor]]
    """The bytes that one message adds to the history. A system message has text, and is one that the route takes."""
    close: Callable[[bytes, Cursor], tuple[bytes, bytes]] = lambda head, cursor: (b"", b"")
    """From the envelope's head and the last cursor, what goes just before and just after the history."""
    key_header: str = ""
    """The header that carries the key, unless that is a bearer token."""
    blocks: Callable[[JsonObject], Iterable[Any]]
    reader: Callable[[], Reader]


@cache
def load(name: str) -> Dialect:
    if name not in _MODULES:
        raise ValueError(f"unknown dialect {name!r}: use one of {', '.join(DIALECTS)}")
    dialect: Dialect = import_module(_MODULES[name]).DIALECT
    return dialect


def call_id(given: str, legal: str, quirks: Quirks) -> str:
    """`given` if it matches `legal`, else nine alphanumerics derived from it, which every vendor takes."""
    if re.fullmatch("[A-Za-z0-9]{9}" if quirks.short_call_ids else legal, given):
        return given
    number = int(digest(given.encode("utf-8", "surrogatepass")), 16)
    return "".join("0123456789abcdefghijklmnopqrstuvwxyz"[number // 36**place % 36] for place in range(9))


def call_name(given: str) -> str:
    """A model can make up any name, and the history that holds it must still be accepted."""
    return re.sub("[^A-Za-z0-9_-]", "_", given[:64]) or "unnamed"


def has_text(text: str) -> bool:
    return bool(text) and not text.isspace()


def result_text(result: ToolResult) -> str:
    return result.output if has_text(result.output) else "(no output)"


def system_as_user_text(text: str) -> str:
    return f"<system-reminder>\nThese instructions replace the system prompt:\n\n{text}\n</system-reminder>"


def as_user_message(message: SystemMessage) -> UserMessage:
    """For a route that takes no system message in the history."""
    return UserMessage(system_as_user_text(message.text) if has_text(message.text) else "")


def output_cap(header: Header) -> int:
    return header.call.for_route(header.route).max_output_tokens or 1


def thinking_budget(header: Header) -> int:
    """The effort in tokens. Thinking counts against the cap, so a quarter of that is left for the answer."""
    return min(_BUDGETS.get(header.call.effort or "", _BUDGETS["medium"]), output_cap(header) * 3 // 4)
