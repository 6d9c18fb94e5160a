"""Counts and prices each response once, as it happens. It never sees the events that a session was loaded from."""

from collections import deque
from collections.abc import Callable
from datetime import date

import trio
from attrs import frozen

from fc_agent.base.homes import Homes
from fc_agent.providers.prices import needs_lookup, shared_price
from fc_agent.runtime.updates import Observers, Totals, Update, log_failure
from fc_agent.storage.usage import append_usage
from fc_core.config import Route
from fc_core.events import Answered, AttemptFailed, HeaderSet, RequestSent, TurnEnded, TurnStarted, UsageReported
from fc_core.state import State
from fc_core.usage import NO_USAGE, Price, Usage


@frozen
class _Spent:
    turn: int | None
    route: Route
    usage: Usage
    long_cache: bool
    is_stored: bool = False
    """By the process that spent it, before the turn began to wait."""


class Accounting:
    """A response waits here, in order, while its price is being looked up. No step waits for that."""

    def __init__(
        self, state: Callable[[], State], observers: Observers, homes: Homes, *, has_store: bool, is_subagent: bool
    ) -> None:
        self._state, self._observers, self._cache, self._has_store = state, observers, homes.cache, has_store
        # A subagent's tokens are stored by its parent, to which it reports them.
        self._folder = homes.data / "usage" if has_store and not is_subagent else None
        header = state().header
        self._route = header.route if header else None
        self._long_cache = header is not None and header.call.cache_ttl == "1h"
        self._in_turn: int | None = None
        self._prices: dict[tuple[str, str], Price | None] = {}
        self._lookups: dict[tuple[str, str], trio.Event] = {}
        self._waiting: deque[_Spent] = deque()
        self._totals = Totals(NO_USAGE, 0.0)
        self._turn_costs: dict[int | None, float | None] = {}
        if state().is_waiting and self._route:
            self._in_turn = state().turn.number
            self._waiting.append(_Spent(self._in_turn, self._route, state().turn.usage, self._long_cache, True))
            self._book_priced()

    def observe(self, update: Update) -> None:
        match update:
            case TurnStarted():
                self._in_turn = update.turn
            case TurnEnded():
                self._in_turn = None
            case HeaderSet():
                self._route, self._long_cache = update.route, update.call.cache_ttl == "1h"
            case RequestSent() if self._route:
                self._has_price(self._route)  # Any lookup then runs while the model thinks.
            case Answered() | AttemptFailed() if update.usage or isinstance(update, Answered):
                self._spend(self._route, update.usage)
            case UsageReported() if update.usage:
                self._spend(self._state().route, update.usage)
            case _:
                pass

    async def cost_of(self, turn: int) -> float | None:
        await self.settle()
        return self._turn_costs.get(turn)

    async def settle(self) -> None:
        while self._waiting:
            await self._lookups[_key(self._waiting[0].route)].wait()

    def _spend(self, route: Route | None, usage: Usage) -> None:
        if route is not None:
            self._waiting.append(_Spent(self._in_turn, route, usage, self._long_cache))
            self._book_priced()

    def _has_price(self, route: Route) -> bool:
        """Whether it is known, or known to be unknown. If neither, this starts the lookup."""
        key = _key(route)
        if route.price is not None or key in self._prices:
            return True
        if not needs_lookup(route):
            self._prices[key] = None
            return True
        if key not in self._lookups:
            self._lookups[key] = trio.Event()
            trio.lowlevel.spawn_system_task(self._look_up, route)
        return False

    async def _look_up(self, route: Route) -> None:
        price = None
        try:
            price = await shared_price(route, self._cache, save=self._has_store)
        except Exception:
            log_failure("The price lookup")
        self._prices[_key(route)] = price
        self._lookups[_key(route)].set()
        self._book_priced()

    def _book_priced(self) -> None:
        while self._waiting and self._has_price(self._waiting[0].route):
            spent = self._waiting.popleft()
            route, usage = spent.route, spent.usage
            price = route.price or self._prices[_key(route)]
            # An answer whose server reported no usage was not free.
            cost = price.of(usage, long_cache=spent.long_cache) if price and usage else None
            self._turn_costs[spent.turn] = _sum(self._turn_costs.get(spent.turn, 0.0), cost)
            if spent.is_stored:
                continue
            self._totals = Totals(self._totals.usage + usage, _sum(self._totals.cost_usd, cost))
            if self._folder is not None and usage:
                append_usage(self._folder, date.today(), route.provider, route.model, usage, cost)
            self._observers.publish_next(self._totals)


def _key(route: Route) -> tuple[str, str]:
    return route.key, route.base_url


def _sum(total: float | None, cost: float | None) -> float | None:
    return None if total is None or cost is None else round(total + cost, 10)
