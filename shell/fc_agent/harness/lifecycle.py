"""Bringing an agent to life and ending it, each as one transaction."""

import inspect
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import orjson
import trio
from attrs import evolve, frozen

from fc_agent.base.errors import SessionError, SettingsError, StorageError
from fc_agent.harness.assembly import assemble, policies_of, settle_plugins
from fc_agent.harness.outside import Outside, Tape
from fc_agent.harness.profiles import profile_of
from fc_agent.runtime.agent import Agent, session_of
from fc_agent.runtime.driver import Driver
from fc_agent.runtime.garbage import COLLECTOR
from fc_agent.runtime.pacing import Pacer
from fc_agent.runtime.plugin import Announcement, Plugin
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.setup import Assembly, Setup, Surroundings, check_parts
from fc_agent.runtime.updates import Status, log_failure
from fc_agent.settings.layers import overlaid
from fc_agent.storage.base import Journal, MemoryJournal, SessionInfo, Store, check_session_id, new_session_id
from fc_agent.storage.journal_format import events_of
from fc_agent.views.notices import Notices
from fc_agent.workspace.snapshot import project_snapshot
from fc_core.inputs import Cancel, Configure, Recover
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.machine import initial_state
from fc_core.messages import Message, UserMessage
from fc_core.records import Record
from fc_core.state import State

SetupFunction: TypeAlias = Callable[[Setup], Awaitable[Callable[[], object] | None] | Callable[[], object] | None]
"""May be async. What it returns is called as a last check, with nothing awaited between that and publishing."""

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

    def __init__(
        self, nursery: trio.Nursery, around: Surroundings, common: Setup, store: Store | None, tape: Tape | None = None
    ) -> None:
        self.around, self.store = around, store
        self.agents: dict[str, Agent] = {}
        self.declared: dict[str, Agent] = {}
        self._nursery, self._common, self._tape = nursery, common, tape
        self._outsides: dict[LiveSession, Outside] = {}
        self._starting: set[str] = set()
        self._announced: dict[LiveSession, list[tuple[Plugin, Announcement]]] = {}
        self._is_closed = False
        self.pacer = Pacer(lambda: len(self.agents) + len(self._starting))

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
            await self.pacer.wait()
            opened = await open_session(undo)
            session = await self._build(opened, settings or {}, setup, undo)
            await self._announce(session)
        except BaseException:
            with trio.CancelScope(shield=True):
                await undo.aclose()
            raise
        finally:
            self._starting.discard(session_id)
        return session.agent

    async def create(
        self,
        info: SessionInfo,
        cwd: Path,
        history: tuple[Message, ...],
        settings: Mapping[str, Any] | None,
        setup: SetupFunction | None,
    ) -> Agent:
        async def open_session(undo: AsyncExitStack) -> Opened:
            return Opened(info=info, journal=await self.new_journal(info, undo), cwd=cwd, history=history)

        return await self.start(info.id, open_session, settings, setup)

    async def new_journal(self, info: SessionInfo, undo: AsyncExitStack) -> Journal:
        if self.store is None:
            return MemoryJournal()
        journal = await self.store.create(info)
        undo.push_async_callback(self.store.delete, info.id)
        undo.push_async_callback(journal.close)
        return journal

    async def start_child(
        self, parent: LiveSession, effect: int, history: tuple[Message, ...], settings: JsonObject
    ) -> LiveSession:
        def inherit(child: Setup) -> None:
            given = parent.setup
            fixed = {
                key: value for each in parent.plugins for key, value in each.subagent_settings(parent.context).items()
            }
            fixed |= settings
            child.settings = {key: value for key, value in given.settings.items() if key not in fixed} | fixed
            child.tools, child.policies, child.plugins = list(given.tools), list(given.policies), list(given.plugins)
            child.providers, child.approve, child.ask = dict(given.providers), given.approve, None
            child.deps = parent.given.deps

        info = new_info(None, parent.setup.cwd, parent.info.id, parent.info.depth + 1, parent.info.metadata)
        info = evolve(info, parent_effect=effect)
        return session_of(await self.create(info, parent.setup.cwd, history, None, inherit))

    async def assemble(self, session: LiveSession, setup: Setup) -> Assembly:
        if session not in self._outsides:
            raise SessionError(f"This agent is closed. Resume the session {session.info.id} to go on with it.")
        return await assemble(session, setup, self._outsides[session])

    def start_task(self, function: Callable[..., Awaitable[object]], *arguments: object) -> None:
        """Run in the background until the harness closes."""
        self._nursery.start_soon(function, *arguments)

    async def aclose(self) -> None:
        self._is_closed = True
        try:
            async with trio.open_nursery() as nursery:
                for agent in list(self.agents.values()):
                    nursery.start_soon(agent.aclose)
        finally:
            await self.around.connections.aclose()
            self._nursery.cancel_scope.cancel()

    async def attach(
        self,
        opened: Opened,
        settings: Mapping[str, Any],
        stand_in: Callable[[LiveSession, State], Driver],
        setup: SetupFunction | None = None,
    ) -> LiveSession:
        """An agent whose machine runs elsewhere. It can perform effects; it writes nothing and announces nothing."""
        async with AsyncExitStack() as undo:
            session, _ = await self._equip(opened, settings, setup, stand_in, undo)
            self._register(session, self._detach)
            undo.pop_all()
        return session

    async def _detach(self, session: LiveSession) -> None:
        if self.agents.get(session.info.id) is session.agent:
            del self.agents[session.info.id]
        await session.closing.aclose()

    async def _equip(
        self,
        opened: Opened,
        settings: Mapping[str, Any],
        customise: SetupFunction | None,
        driver_for: Callable[[LiveSession, State], Driver],
        undo: AsyncExitStack,
    ) -> tuple[LiveSession, Callable[[], object] | None]:
        common = self._common
        setup = evolve(
            common,
            session_id=opened.info.id,
            cwd=opened.cwd,
            resumed=bool(opened.records),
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

        info, around = opened.info, self.around
        above = self.agents.get(info.parent or "") if info.parent_effect else None
        parent = session_of(above) if above else None
        outside = Outside()
        if self._tape is not None:
            outside = self._tape._outside_for(info, self._outsides[parent] if parent else None)  # noqa: SLF001
        kept = profile_of(opened.records)
        standing, merged = settle_plugins(
            setup, around.homes, around.environ, is_subagent=info.depth > 0, outside=outside, kept=kept
        )
        features = outside.features(merged.options.profile)
        session = LiveSession(self, info, opened.journal, setup, features, standing, merged, parent)
        session.outputs.keep_in(self.store, opened.journal, info.id)
        session.closing.push_async_callback(session.outputs.save)
        self._outsides[session] = outside
        COLLECTOR.count_agents(1)
        session.closing.callback(self._forget, session)
        undo.push_async_callback(session.closing.aclose)
        state = session.folded(initial_state(policies_of(setup)), events_of(opened.records))
        session.driver = driver_for(session, state)
        for plugin in session.plugins:
            await plugin.prepare_agent(session.context)
        session.adopt(await self.assemble(session, setup))
        return session, last_check

    def _forget(self, session: LiveSession) -> None:
        del self._outsides[session]
        COLLECTOR.count_agents(-1)

    async def _build(
        self, opened: Opened, settings: Mapping[str, Any], customise: SetupFunction | None, undo: AsyncExitStack
    ) -> LiveSession:
        session, last_check = await self._equip(opened, settings, customise, self._own_driver, undo)
        first = await first_input(opened, session)
        await trio.lowlevel.checkpoint()
        if last_check is not None and last_check() is False:
            raise SessionError("The last check of setup refused this agent.")
        self._refuse_if_closed()
        self._nursery.start_soon(session.driver.run)
        self._register(session, self._tear_down)
        undo.push_async_callback(session.agent.aclose)
        await session.driver.submit(first)
        if opened.records:
            await session.driver.when_idle()
        return session

    def _register(self, session: LiveSession, teardown: Callable[[LiveSession], Awaitable[None]]) -> None:
        self.agents[session.info.id] = session.agent = Agent(session, teardown)
        session.context.watch(Notices(lambda: session.driver.state, session.observers, session.plugins).observe)

    async def _announce(self, session: LiveSession) -> None:
        """Features come last, so they are the first to be disposed of: a host's plugins see all their work."""
        owed = self._announced[session] = []
        for what in ("session/created", "agent/created", "session/start"):
            for plugin in (*session.setup.plugins, *session.features):
                if what in _DISPOSALS:
                    owed.append((plugin, _DISPOSALS[what]))
                await plugin.announce(what, session.agent)

    async def _tear_down(self, session: LiveSession) -> None:
        driver = session.driver
        driver.post(Cancel("disposed", keep_inbox=True))
        await driver.when_idle()
        try:
            for plugin, what in reversed(self._announced.pop(session, [])):
                try:
                    await plugin.announce(what, session.agent)
                except Exception:
                    log_failure(f"The plugin {plugin.name}")
            with suppress(StorageError):  # The turn's result has told of it.
                await driver.flush()
            await session.closing.aclose()
        finally:
            driver.stop()
            try:
                await session.journal.close()
            finally:
                del self.agents[session.info.id]
                session.observers.publish(Status("closed"))

    def _refuse_if_closed(self) -> None:
        if self._is_closed:
            raise SessionError("The harness is closed.")

    def _own_driver(self, session: LiveSession, state: State) -> Driver:
        handle = partial(self._outsides[session].handle, session)
        return Driver(state, session.journal, handle, session.observers, self.pacer)


def new_info(
    session_id: str | None, cwd: Path, parent: str | None, depth: int, metadata: Mapping[str, Any] | None = None
) -> SessionInfo:
    checked = new_session_id() if session_id is None else check_session_id(session_id)
    return SessionInfo(
        id=checked,
        created=round(time.time(), 3),
        cwd=clean_text(str(cwd)),
        parent=parent,
        depth=depth,
        metadata=as_metadata({} if metadata is None else metadata),
    )


def as_metadata(given: Mapping[str, Any]) -> JsonObject:
    """A copy, as any store will give it back."""
    try:
        copied: JsonObject = orjson.loads(orjson.dumps({**given}))
    except TypeError as error:
        raise TypeError(f"metadata must map text to what JSON can hold: {error}") from None
    return copied


def with_deps(setup: SetupFunction | None, deps: object) -> SetupFunction:
    def set_up(parts: Setup) -> Any:
        parts.deps = deps
        return setup(parts) if setup else None

    return set_up


async def first_input(opened: Opened, session: LiveSession) -> Configure | Recover:
    """What a session is told when it is opened."""
    change, state = session.assembly.change, session.driver.state
    if state.seq:
        return Recover(state.config.news_in(change), opened.keep_inbox)
    has_snapshot = any(isinstance(each, UserMessage) and each.source == "snapshot" for each in opened.history)
    if change.profile == "bare" or has_snapshot:
        return Configure(change, opened.history)
    return Configure(change, (await _snapshot(opened.cwd, session), *opened.history))


async def _snapshot(cwd: Path, session: LiveSession) -> UserMessage:
    """It may wait half a second for git and other programs. Meanwhile we load what the first request needs."""
    route = session.assembly.change.route
    async with trio.open_nursery() as meanwhile:
        if route is not None and route.provider not in session.assembly.providers:
            meanwhile.start_soon(_load_http)
        text = await trio.to_thread.run_sync(project_snapshot, cwd, datetime.now().astimezone(), session.env)
        meanwhile.cancel_scope.cancel()
    return UserMessage(text, source="snapshot")


async def _load_http() -> None:
    await trio.sleep(0.01)  # A quick snapshot leaves no wait to fill, and the terminal's prompt should not be held up.
    import_module("fc_agent.providers.transport")


def workspace_of(records: Sequence[Record], given: str | Path) -> Path:
    """Where a stored session goes on. A bare one needs no folder, so it opens on any machine."""
    return Path(given).absolute() if profile_of(records) == "bare" else workspace_at(given)


def workspace_at(given: str | Path) -> Path:
    try:
        path = Path(given).expanduser().resolve(strict=True)
        if path.is_dir():
            return path
    except (OSError, RuntimeError, ValueError):
        pass
    raise SettingsError(f"The workspace {given} is not a folder. Name one that exists, as with -C DIR.")
