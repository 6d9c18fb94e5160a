"""Bringing an agent to life and ending it, each as one transaction."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import trio
from attrs import evolve, frozen

from fc_agent.base.errors import SessionError, SettingsError, StorageError
from fc_agent.features.hooks import end_session
from fc_agent.harness.assembly import Setup, Surroundings, assemble, check_parts, policies_of
from fc_agent.harness.features import Site, load_extensions
from fc_agent.harness.installed import settle_plugins
from fc_agent.runtime.agent import Agent
from fc_agent.runtime.driver import Driver
from fc_agent.runtime.plugin import Announcement, Plugin
from fc_agent.runtime.session import Services
from fc_agent.runtime.updates import Status, log_failure
from fc_agent.settings.layers import overlaid
from fc_agent.storage.base import Journal, MemoryJournal, SessionInfo
from fc_agent.storage.journal_format import events_of
from fc_agent.workspace.snapshot import project_snapshot
from fc_core.inputs import Cancel, Configure, Recover
from fc_core.machine import apply, initial_state
from fc_core.messages import Message, UserMessage
from fc_core.records import Record
from fc_core.state import State

if TYPE_CHECKING:
    from fc_agent.harness.harness import Harness

SetupFunction: TypeAlias = Callable[[Setup], Awaitable[Callable[[], object] | None] | Callable[[], object] | None]
"""May be async. What it returns is called as a last check, with nothing awaited between that and publishing."""

D = TypeVar("D", bound=Driver)

_DISPOSALS: dict[Announcement, Announcement] = {
    "session/created": "session/disposed",
    "agent/created": "agent/disposed",
}


@frozen(kw_only=True)
class Opened:
    """A session whose lock is held."""

    info: SessionInfo
    journal: Journal
    cwd: Path
    records: Sequence[Record] = ()
    history: tuple[Message, ...] = ()
    keep_inbox: bool = True


class Lifecycle:
    """The registry of live agents, and the only way in and out of it."""

    harness: "Harness"

    def __init__(self, nursery: trio.Nursery, around: Surroundings, common: Setup) -> None:
        self.around = around
        self.agents: dict[str, Agent] = {}
        self._nursery, self._common = nursery, common
        self._starting: set[str] = set()
        self._announced: dict[Agent, list[tuple[Plugin, Announcement]]] = {}
        self._is_closed = False

    async def start(
        self,
        session_id: str,
        open_session: Callable[[AsyncExitStack], Awaitable[Opened]],
        settings: Mapping[str, Any] | None,
        setup: SetupFunction | None,
    ) -> Agent:
        """`open_session` puts on the stack whatever undoes its work."""
        await trio.lowlevel.checkpoint()
        self._refuse_if_closed()
        if session_id in self._starting or session_id in self.agents:
            raise SessionError(f"The session {session_id} is in use by another agent. Close that, or fork the session.")
        self._starting.add(session_id)
        undo = AsyncExitStack()
        try:
            opened = await open_session(undo)
            agent = await self._build(opened, settings or {}, setup, undo)
            await self._announce(agent)
        except BaseException:
            with trio.CancelScope(shield=True):
                await undo.aclose()
            raise
        finally:
            self._starting.discard(session_id)
        return agent

    def start_task(self, function: Callable[..., Awaitable[object]], *arguments: object) -> None:
        """Run in the background until the harness closes."""
        self._nursery.start_soon(function, *arguments)

    async def aclose(self) -> None:
        self._is_closed = True
        async with trio.open_nursery() as nursery:
            for agent in list(self.agents.values()):
                nursery.start_soon(agent.aclose)
        await self.around.connections.aclose()
        self._nursery.cancel_scope.cancel()

    async def attach(
        self, opened: Opened, settings: Mapping[str, Any], stand_in: Callable[[State, Services], D]
    ) -> tuple[Agent, D]:
        """An agent whose machine runs elsewhere. It can perform effects; it writes nothing and announces nothing."""
        async with AsyncExitStack() as undo:
            state, services, _ = await self._equip(opened, settings, None, undo)
            driver = stand_in(state, services)
            agent = Agent(opened.info, state, opened.journal, services, self._detach, driver)
            self.agents[agent.session_id] = agent
            undo.pop_all()
        return agent, driver

    async def _detach(self, agent: Agent) -> None:
        if self.agents.get(agent.session_id) is agent:
            del self.agents[agent.session_id]
        try:
            await agent._services.closing.aclose()
        finally:
            agent._services.close()

    async def _equip(
        self, opened: Opened, settings: Mapping[str, Any], customise: SetupFunction | None, undo: AsyncExitStack
    ) -> tuple[State, Services, Callable[[], object] | None]:
        common = self._common
        setup = evolve(
            common,
            session_id=opened.info.id,
            cwd=opened.cwd,
            resumed=bool(opened.records),
            is_subagent=opened.info.depth > 0,
            settings=overlaid(common.settings, settings),
            tools=list(common.tools),
            policies=list(common.policies),
            plugins=list(common.plugins),
            providers=dict(common.providers),
        )
        returned = customise(setup) if customise else None
        last_check = await returned if inspect.isawaitable(returned) else returned
        if last_check is not None and not callable(last_check):
            raise TypeError(f"setup returned {last_check!r}. Change its argument, and return None or a last check.")
        check_parts(setup)

        events = events_of(opened.records)
        standing, merged = settle_plugins(setup, self.around.homes, self.around.environ)
        state = reduce(apply, events, initial_state(policies_of(setup)))
        site = Site(
            setup=setup,
            settings=merged,
            standing=standing,
            around=self.around,
            is_stored=not isinstance(opened.journal, MemoryJournal),
            start_task=self.start_task,
            closing=AsyncExitStack(),
        )
        undo.push_async_callback(site.closing.aclose)
        await load_extensions(site)
        assembly = await assemble(setup, standing, state.config, self.around)
        assembly = evolve(assembly, warnings=(*assembly.warnings, *site.warnings))
        services = Services(setup, assembly, self.around, opened.journal.directory)
        services.harness, services.closing = self.harness, site.closing
        services.remember(events)
        return state, services, last_check

    async def _build(
        self, opened: Opened, settings: Mapping[str, Any], customise: SetupFunction | None, undo: AsyncExitStack
    ) -> Agent:
        state, services, last_check = await self._equip(opened, settings, customise, undo)
        agent = Agent(opened.info, state, opened.journal, services, self._tear_down)

        await trio.lowlevel.checkpoint()
        if last_check is not None and last_check() is False:
            raise SessionError("The last check of setup refused this agent.")
        self._refuse_if_closed()
        self._nursery.start_soon(agent._driver.run)
        self.agents[agent.session_id] = agent
        undo.push_async_callback(agent.aclose)

        await agent._driver.submit(first_input(opened, state, services))
        if state.seq:
            from fc_agent.features.jobs import notes_on_lost_jobs

            await agent.when_idle()
            for note in notes_on_lost_jobs(events_of(opened.records)):
                await agent._driver.submit(note)
        return agent

    async def _announce(self, agent: Agent) -> None:
        owed = self._announced[agent] = []
        for what in ("session/created", "agent/created", "session/start"):
            for plugin in agent._services.setup.plugins:
                if what in _DISPOSALS:
                    owed.append((plugin, _DISPOSALS[what]))
                await plugin.announce(what, agent)

    async def _tear_down(self, agent: Agent) -> None:
        driver = agent._driver
        driver.post(Cancel("disposed", keep_inbox=True))
        await driver.when_idle()
        try:
            await agent._services.end_jobs()
            await end_session(agent._services)
            for plugin, what in reversed(self._announced.pop(agent, [])):
                try:
                    await plugin.announce(what, agent)
                except Exception:
                    log_failure(f"The plugin {plugin.name}")
            with suppress(StorageError):  # The turn's result has told of it.
                await driver.flush()
            await agent._services.closing.aclose()
        finally:
            driver.stop()
            agent._services.close()
            try:
                await agent._journal.close()
            finally:
                del self.agents[agent.session_id]
                agent._services.observers.publish(Status("closed"))

    def _refuse_if_closed(self) -> None:
        if self._is_closed:
            raise SessionError("The harness is closed.")


def first_input(opened: Opened, state: State, services: Services) -> Configure | Recover:
    """What a session is told when it is opened."""
    change = services.assembly.change
    if state.seq:
        return Recover(state.config.news_in(change), opened.keep_inbox)
    snapshot = UserMessage(project_snapshot(opened.cwd, datetime.now().astimezone()), source="snapshot")
    has_snapshot = any(isinstance(each, UserMessage) and each.source == "snapshot" for each in opened.history)
    return Configure(change, opened.history if has_snapshot else (snapshot, *opened.history))


def workspace_at(given: str | Path) -> Path:
    try:
        path = Path(given).expanduser().resolve(strict=True)
        if path.is_dir():
            return path
    except (OSError, RuntimeError, ValueError):
        pass
    raise SettingsError(f"The workspace {given} is not a folder. Name one that exists, as with -C DIR.")
