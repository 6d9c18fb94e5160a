"""Anthropic's prompt cache, simulated from its published rules. It sees request bodies and imports nothing of ours."""

from collections.abc import Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple

import orjson

CHARS_PER_TOKEN = 4
LOOK_BACK = 20
MAX_BREAKPOINTS = 4
MIN_TOKENS = 1024
TTL_S = 300
READ, WRITE, OUTPUT = 0.1, 1.25, 5.0
"""Prices, as multiples of an uncached input token's."""


class Prefix(NamedTuple):
    """A request up to the end of one block."""

    key: bytes
    tokens: int
    position: int
    is_breakpoint: bool


class Bill(NamedTuple):
    input: int
    """With reads and writes."""
    read: int = 0
    written: int = 0
    output: int = 0

    @property
    def cost(self):
        return self.input - self.read - self.written + READ * self.read + WRITE * self.written + OUTPUT * self.output


def prefixes(body: bytes) -> list[Prefix]:
    request = orjson.loads(body)
    groups = [("tools", request.get("tools", [])), ("prompt", request.get("system", []))]
    groups += [(message["role"], message["content"]) for message in request["messages"]]
    found, chain, chars, position, previous = [], blake2b(request["model"].encode(), digest_size=16), 0, 0, None
    for role, blocks in groups:
        chain.update(role.encode())
        for block in blocks:
            control = block.pop("cache_control", None)
            if control not in (None, {"type": "ephemeral"}):
                raise ValueError(f"Only the five-minute cache is simulated, not {control}.")
            data, kind = orjson.dumps(block), block.get("type")
            chain.update(data)
            chars += len(data)
            position += not (kind == previous and kind in ("tool_use", "tool_result"))
            previous = kind
            found.append(Prefix(chain.digest(), chars // CHARS_PER_TOKEN, position, control is not None))
    return found


class PrefixCache:
    def __init__(self):
        self._expiry: dict[bytes, float] = {}

    def holds(self, prefix: Prefix, now: float) -> bool:
        return now < self._expiry.get(prefix.key, now)

    def serve(self, request: Sequence[Prefix], now: float, breakpoints: Sequence[int] | None = None) -> Bill:
        """`breakpoints` are indexes that replace the request's own."""
        if breakpoints is None:
            breakpoints = [index for index, prefix in enumerate(request) if prefix.is_breakpoint]
        if len(breakpoints) > MAX_BREAKPOINTS:
            raise ValueError(f"A request may have {MAX_BREAKPOINTS} breakpoints, not {len(breakpoints)}.")
        hits = [hit for index in breakpoints if (hit := self._look_back(request, index, now))]
        writes = [request[index] for index in breakpoints if request[index].tokens >= MIN_TOKENS]
        self._expiry.update((prefix.key, now + TTL_S) for prefix in hits + writes)
        read = max((prefix.tokens for prefix in hits), default=0)
        return Bill(request[-1].tokens, read, max((prefix.tokens - read for prefix in writes), default=0))

    def _look_back(self, request, index, now):
        for prefix in reversed(request[: index + 1]):
            if request[index].position - prefix.position >= LOOK_BACK:
                break
            if self.holds(prefix, now):
                return prefix
        return None


class Sent(NamedTuple):
    request: list[Prefix]
    at: float
    output: int


def bills_with_foresight(session: Sequence[Sent]) -> list[Bill]:
    """As if the client knew its next request: it reads all that is cached and writes only what will be read."""
    cache, bills = PrefixCache(), []
    for sent, following in pairwise([*session, None]):
        is_in_time = following is not None and following.at - sent.at < TTL_S
        wanted = {prefix.key for prefix in following.request} if is_in_time else set()
        held = [index for index, prefix in enumerate(sent.request) if cache.holds(prefix, sent.at)]
        reused = [index for index, prefix in enumerate(sent.request) if prefix.key in wanted]
        bill = cache.serve(sent.request, sent.at, held[-1:] + reused[-1:])
        bills.append(bill._replace(output=sent.output))
    return bills
