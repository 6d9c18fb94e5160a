"""Which session a command works in."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, cast

from attrs import frozen

from fc_agent.base.errors import SessionError, SettingsError
from fc_agent.base.homes import Homes
from fc_agent.cli.stores import chosen_store
from fc_agent.harness.assembly import policies_of, settle_plugins, setup_at
from fc_agent.harness.declared import declared_agents, start_declared
from fc_agent.harness.harness import Harness, lifecycle_of
from fc_agent.harness.lifecycle import workspace_at
from fc_agent.runtime.agent import Agent
from fc_agent.storage.base import DamagedJournal, SessionInfo
from fc_agent.storage.sql import OwnStore
from fc_agent.views.printing import one_line, print_warnings
from fc_agent.views.wording import counted
from fc_core.jsonvalue import clean_text
from fc_core.policies import default_policies
from fc_core.policy import Policy
from fc_core.records import Record

_SESSIONS_OFFERED = 30


@frozen(kw_only=True)
class SessionChoice:
    cwd: str | None = None
    latest: bool = False
    resume: str | None = None
    fork: str | None = None
    no_session: bool = False
    agent: str | None = None

    def __attrs_post_init__(self) -> None:
        ways = {
            "--continue": self.latest,
            "--resume": self.resume is not None,
            "--fork": self.fork is not None,
            "--agent": self.agent is not None,
            "--no-session": self.no_session and self.agent is None,  # A declared agent can run without storing.
        }
        if len(used := [name for name, is_used in ways.items() if is_used]) > 1:
            raise SettingsError(f"{used[0]} and {used[1]} cannot be used together. Choose one.")

    def store(
        self, settings: Mapping[str, Any], homes: Homes, environ: Mapping[str, str] = os.environ
    ) -> OwnStore | None:
        return None if self.no_session else chosen_store(settings, self.cwd, homes, environ)

    async def start(self, harness: Harness, settings: dict[str, Any]) -> Agent:
        around = lifecycle_of(harness).around
        store = cast(OwnStore, lifecycle_of(harness).store)  # With --no-session, nothing below uses it.
        if self.agent is not None:
            declared = {each.id: each for each in declared_agents(around, setup_at(Path(), settings), self.cwd or ".")}
            if self.agent not in declared:
                known = f"They declare: {', '.join(declared)}." if declared else 'Add it under "agents".'
                raise SettingsError(f"The settings declare no agent {self.agent!r}. {known}")
            return await start_declared(
                harness, declared[self.agent], self.cwd, settings, is_stored=not self.no_session
            )
        if self.fork is not None:
            source, _ = await read_for_fork(store, self.fork)
            return await harness.fork(source.id, cwd=self.cwd, settings=settings)
        if self.resume is not None:
            return await harness.resume(store.complete_id(self.resume), cwd=self.cwd, settings=settings)
        if self.latest:
            return await harness.resume(latest_session(store, self.cwd), cwd=self.cwd or ".", settings=settings)
        return await harness.create(self.cwd or ".", settings=settings)


async def read_for_fork(store: OwnStore, given: str) -> tuple[SessionInfo, Sequence[Record]]:
    """Of a damaged session it returns the records before the damage, and warns the user."""
    try:
        return await store.read(store.complete_id(given))
    except DamagedJournal as damage:
        print_warnings(f"the session {damage.info.id} is damaged. The fork has only the turns before the damage.")
        return damage.info, damage.intact


def latest_session(store: OwnStore, cwd: str | None) -> str:
    workspace = clean_text(str(workspace_at(cwd or ".")))
    for info in store.sessions():
        if info.cwd == workspace and info.depth == 0:
            return info.id
    raise SessionError(f"No session has run in {workspace} yet. Start one with: fc-agent run PROMPT")


def recent_sessions(store: OwnStore, workspace: Path, but: str = "") -> dict[str, str]:
    """Labels to choose from, by id, the newest first. A fork is marked, since it has its source's first prompt."""
    from datetime import datetime

    from fc_agent.storage.summaries import summaries

    here = clean_text(str(workspace))
    found = (each for each in summaries(store) if each.info.cwd == here and each.turns and not each.info.depth)
    return {
        each.info.id: f"{datetime.fromtimestamp(each.updated):%b %d %H:%M}  "
        f"{counted(each.turns, 'turn'):<9} {one_line('(fork) ' * bool(each.info.parent) + each.first_prompt, 48)}"
        for each in islice((each for each in found if each.info.id != but), _SESSIONS_OFFERED)
    }


@cache
def load_enabled_plugins() -> tuple[Policy[Any], ...]:
    """Call it before a journal is read, so that the plugins' notes are understood. Returns all known policies."""
    try:
        setup = setup_at(Path.cwd(), {})
        settle_plugins(setup, Homes.find(os.environ), os.environ)
        return policies_of(setup)
    except (SettingsError, OSError) as error:  # Reading a session must not depend on this folder's settings.
        print_warnings(f"no plugin is loaded. {error}")
        return default_policies()
