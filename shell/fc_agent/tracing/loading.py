"""A stored session's trace, with its subagents in place. It takes no lock and writes nothing."""

from collections.abc import Iterator, Mapping

from fc_agent.errors import SessionError
from fc_agent.storage.base import DamagedJournal, SessionInfo
from fc_agent.storage.files import FileStore
from fc_agent.tracing.building import build
from fc_agent.tracing.spans import Span


async def load(store: FileStore, session_id: str) -> tuple[Span, list[str]]:
    """The trace, and warnings about what it lacks."""
    warnings: list[str] = []
    return await _load(store, session_id, {info.id: info for info in store.sessions()}, warnings), warnings


async def _load(store: FileStore, session_id: str, known: dict[str, SessionInfo], warnings: list[str]) -> Span:
    try:
        info, records = await store.read(session_id)
    except DamagedJournal as damage:
        warnings.append(f"the session {session_id} is damaged. The trace has only what came before the damage.")
        info, records = damage.info, damage.intact
    session = build(info, records)
    starters = {span.effect: span for _, span in session.walk() if span.effect}
    for child in sorted(_subagents(info, known, starters), key=lambda child: child.created):
        del known[child.id]
        try:
            starters.get(child.parent_effect, session).children.append(await _load(store, child.id, known, warnings))
        except SessionError as error:
            warnings.append(f"the subagent {child.id} is left out. {error}")
    return session


def _subagents(
    info: SessionInfo, known: Mapping[str, SessionInfo], starters: Mapping[int, Span]
) -> Iterator[SessionInfo]:
    """A fork also has those that its sources started in the records that it copied."""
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
