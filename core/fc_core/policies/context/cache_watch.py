"""Watches the provider's prompt cache, and notes a miss that nothing explains."""

from typing import Literal, TypeAlias

from attrs import evolve, frozen

from fc_core.checkpoints import BeforeRequest, TurnEnd
from fc_core.config import Change, Header, Route
from fc_core.events import Answered, Configured, Event, Invalidated, RequestSent
from fc_core.payloads import Note, Wording
from fc_core.policy import Policy
from fc_core.state import State
from fc_core.usage import Usage
from fc_core.verdicts import Pass

CacheStatus: TypeAlias = Literal["cold", "warm", "miss"]

_SURELY_CACHED = 4096
"""Every vendor that caches at all caches a prompt of this many tokens."""


@frozen
class CacheMissed(Note):
    type = "cache/miss"
    expected: int
    """Tokens that should have come from the cache."""
    read: int

    def for_people(self) -> Wording:
        notice = f"The prompt cache missed: {self.read:,} of an expected {self.expected:,} tokens came from it."
        return Wording("cache miss", notice, {"expected": self.expected, "read": self.read}, is_warning=True)


def cache_status(usage: Usage, previous: Usage, *, has_cached: bool) -> CacheStatus:
    """`previous` is the usage of the last response. `has_cached` says whether any earlier one reported caching."""
    if usage.input and usage.cache_read * 2 < _expected(usage, previous, has_cached):
        return "miss"
    return "warm" if usage.cache_read else "cold"


def share_a_cache(one: Route, other: Route) -> bool:
    return one is other or (one.key, one.base_url) == (other.key, other.base_url)


def cache_lifetime_s(header: Header) -> int:
    """`cache_ttl` counts only on a route that is told of it."""
    is_told = header.route.dialect == "anthropic" or header.route.quirks.get("cache_control")
    return 3600 if is_told and header.call.cache_ttl == "1h" else 300


def _expected(usage: Usage, previous: Usage, has_cached: bool) -> int:
    is_sure = has_cached and previous.input >= _SURELY_CACHED
    return min(usage.input, previous.input if is_sure else previous.cache_read + previous.cache_write)


@frozen
class _Call:
    """The last call of the model whose response had usage."""

    header: Header | None = None
    sent_at: float = 0.0
    usage: Usage = Usage()
    has_cached: bool = False


@frozen
class Watched:
    last: _Call = _Call()
    sent_at: float = 0.0
    is_invalidated: bool = False
    status: CacheStatus = "cold"
    """How the latest response fared."""
    unnoted: CacheMissed | None = None


@frozen
class CacheWatch(Policy[Watched]):
    name = "cache_watch"
    folds = (RequestSent, Answered, CacheMissed, Invalidated, Configured)

    def initial(self) -> Watched:
        return Watched()

    def fold(self, own: Watched, event: Event, state: State) -> Watched:
        match event:
            case RequestSent():
                return Watched(own.last, event.at, own.is_invalidated, own.status, own.unnoted)
            case Answered() if state.header is not None:
                return _answered(own, event.usage, state.header)
            case CacheMissed():
                return evolve(own, unnoted=None)
            case Invalidated() | Configured(change=Change(session_id=str())):  # A fork has another cache key.
                return evolve(own, is_invalidated=True)
            case _:
                return own

    def before_request(self, own: Watched, at: BeforeRequest) -> Pass | CacheMissed:
        return own.unnoted or Pass()

    def turn_end(self, own: Watched, at: TurnEnd) -> Pass | CacheMissed:
        return own.unnoted or Pass()


def _answered(own: Watched, usage: Usage, header: Header) -> Watched:
    if not usage.input:
        return evolve(own, status="cold")
    last = own.last if own.last.header and share_a_cache(own.last.header.route, header.route) else _Call()
    status = cache_status(usage, last.usage, has_cached=last.has_cached)
    missed = None
    if status == "miss" and not _is_explained(own, header):
        missed = CacheMissed(_expected(usage, last.usage, last.has_cached), usage.cache_read)
    has_cached = last.has_cached or bool(usage.cache_read or usage.cache_write)
    return Watched(_Call(header, own.sent_at, usage, has_cached), own.sent_at, False, status, missed)


def _is_explained(own: Watched, header: Header) -> bool:
    has_expired = own.sent_at - own.last.sent_at >= cache_lifetime_s(header)
    # Gemini promises no hit.
    return own.is_invalidated or header != own.last.header or has_expired or header.route.dialect == "gemini"
