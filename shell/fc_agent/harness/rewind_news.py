"""Tells the model that a rewind has changed files under a conversation that still describes them."""

import os
from pathlib import Path

from fc_agent.runtime.agent import Agent, session_of
from fc_agent.storage.rewind import Restoration, restorations
from fc_core.events import Discarded, Inserted
from fc_core.messages import UserMessage

_NAMED_FILES = 30


async def tell_of_rewinds(agent: Agent) -> None:
    """Each is told once: the journal shows which have been."""
    session = session_of(agent)
    if not (found := restorations(session.undo, agent.session_id)):
        return
    told: dict[str, UserMessage] = {}
    for event in await session.context.events():
        if isinstance(event, Inserted):
            told[event.item.id] = event.item.message
        elif isinstance(event, Discarded):
            told = {item: message for item, message in told.items() if item not in event.ids}
    for each in found:
        if (news := _news(each, Path(session.info.cwd))) not in told.values():
            await agent.inject(news)


def _news(done: Restoration, workspace: Path) -> UserMessage:
    if done.is_undo:
        what = f"The user has taken back rewind {done.number}, so these files are again as they were before it"
    else:
        what = f"The user has undone your work on these files (rewind {done.number}), whatever earlier messages say"
    names = ", ".join(os.path.relpath(path, workspace) for path in done.paths[:_NAMED_FILES])
    more = f", and {len(done.paths) - _NAMED_FILES} more" if len(done.paths) > _NAMED_FILES else ""
    return UserMessage(f"{what}: {names}{more}.", source="rewind")
