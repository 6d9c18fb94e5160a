"""A stored session's trace, with its subagents in place: whole, or as it grows. It takes no lock and writes nothing."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import trio

from fc_agent.base.errors import SessionError
from fc_agent.providers.prices import price_of
from fc_agent.storage.base import DamagedJournal, SessionInfo
from fc_agent.storage.sql import OwnStore
from fc_agent.views.tracing.span_builder import Pricing, build
from fc_agent.views.tracing.spans import Span
from fc_core.config import Route
from fc_core.usage import Price


def pricing(cache: Path) -> Pricing:
    """The price that a route was journalled with, or else today's."""
    known: dict[tuple[str, str], Price | None] = {}

    def look_up(route: Route) -> Price | None:
        if route.price is not None:
            return route.price
        if (key := (route.key, route.base_url)) not in known:
            known[key] = price_of(route, cache, save=False)
        return known[key]

    return look_up


async def load(store: OwnStore, session_id: str, prices: Pricing) -> tuple[Span, list[str]]:
    """The trace, and warnings about what it lacks."""
    warnings: list[str] = []
    known = {info.id: info for info in store.sessions()}
    return await _load(store, session_id, prices, known, warnings), warnings


async def _load(
    store: OwnStore, session_id: str, prices: Pricing, known: dict[str, SessionInfo], warnings: list[str]
) -> Span:
    try:
        info, records = await store.read(session_id)
    except DamagedJournal as damage:
        warnings.append(f"the session {session_id} is damaged. The trace has only what came before the damage.")
        info, records = damage.info, damage.intact
    session = build(info, records, prices)
    starters = {span.effect: span for _, span in session.walk() if span.effect}
    for child in sorted(_subagents(info, known, starters), key=lambda child: child.created):
        del known[child.id]
        try:
            subagent = await _load(store, child.id, prices, known, warnings)
            starters.get(child.parent_effect, session).children.append(subagent)
        except SessionError as error:
            warnings.append(f"the subagent {child.id} is left out. {error}")
    return session


def _subagents(
    info: SessionInfo, known: Mapping[str, SessionInfo], starters: Mapping[int, Span]
) -> Iterator[SessionInfo]:
    """The session's subagents. A fork also has those that were started in the records that it copied."""
    sources: set[str] = set()
    source: SessionInfo | None = info
    while source and source.parent and not source.parent_effect and source.parent not in sources:
        sources.add(source.parent)
        source = known.get(source.parent)
    for child in known.values():
        starter = starters.get(child.parent_effect)
        is_copied = starter is not None and starter.start <= min(child.created, info.created)
        if child.parent_effect and (child.parent == info.id or (child.parent in sources and is_copied)):
            yield child


_POLL_S = 0.2


async def follow(
    store: OwnStore, session_id: str, prices: Pricing, show: Callable[[int, Span], bool], warn: Callable[[str], None]
) -> None:
    """Returns when `show` says that nobody reads any more."""
    shown: set[tuple[str, int]] = set()
    warned: set[str] = set()
    while True:
        before = store.revision()
        session, warnings = await load(store, session_id, prices)
        for warning in sorted(set(warnings) - warned):
            warn(warning)
        warned.update(warnings)
        for depth, span in _ended(session, -1):
            if (key := (span.session_id, span.seq)) not in shown and not show(depth, span):
                return
            shown.add(key)
        await trio.sleep(_POLL_S)
        while store.revision() == before:
            await trio.sleep(_POLL_S)


def _ended(span: Span, depth: int) -> Iterator[tuple[int, Span]]:
    for child in span.children:
        yield from _ended(child, depth + 1)
    if depth >= 0 and not span.is_open and (span.children or span.kind != "session"):
        yield depth, span
