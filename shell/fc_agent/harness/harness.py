"""The shell's long-lived object: it holds the store and the connections, and makes agents."""

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import trio

from fc_agent.base.errors import SessionError
from fc_agent.base.homes import Homes
from fc_agent.features.hooks import HookRunner
from fc_agent.harness.declared import declared_agents, start_declared
from fc_agent.harness.lifecycle import (
    Lifecycle,
    Opened,
    SetupFunction,
    as_metadata,
    new_info,
    with_deps,
    workspace_at,
    workspace_of,
)
from fc_agent.harness.outside import Tape
from fc_agent.providers.base import Provider
from fc_agent.runtime.agent import Agent, session_of
from fc_agent.runtime.driver import escaping
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.setup import Approver, Asker, Setup, Surroundings, check_parts, refuse_unless_store
from fc_agent.runtime.tool import Tool
from fc_agent.storage.base import MemoryJournal, SessionInfo, Store, has_metadata, sessions_in
from fc_agent.storage.forks import copy_session, records_until, salvage
from fc_agent.storage.sql import SqlStore
from fc_core.messages import Message
from fc_core.policy import Policy
from fc_core.records import Record
from fc_core.serde import storable
from fc_core.transcript import flaw_in

if TYPE_CHECKING:
    from fc_agent.storage.rewind import Rewound, Source

_NO_STORE = "This harness has no store, so sessions are not persisted. Pass store=FileStore() to open_harness."


class Harness:
    """Made by `open_harness`. Each way of making an agent either succeeds whole or leaves nothing behind."""

    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle, self._store = lifecycle, lifecycle.store

    @property
    def agents(self) -> Mapping[str, Agent]:
        """The live agents, by session id."""
        return MappingProxyType(self._lifecycle.agents)

    @property
    def declared(self) -> Mapping[str, Agent]:
        """The agents declared in the settings, by their `id` there."""
        return MappingProxyType(self._lifecycle.declared)

    async def create(
        self,
        cwd: str | Path = ".",
        *,
        session_id: str | None = None,
        settings: Mapping[str, Any] | None = None,
        setup: SetupFunction | None = None,
        history: Sequence[Message] = (),
        parent: str | None = None,
        depth: int = 0,
        metadata: Mapping[str, Any] | None = None,
        deps: object = None,
    ) -> Agent:
        """Start a new session, from `history` if given. `sessions` finds it by its `metadata`."""
        history = tuple(history)
        if strangers := [each for each in history if not isinstance(each, Message)]:
            raise TypeError(f"A history holds the messages of fc_core.messages, not {type(strangers[0]).__name__}.")
        copied = tuple(map(storable, history))
        if flaw := flaw_in(copied):
            raise SessionError(f"No provider would take this history: {flaw}.")
        workspace = workspace_at(cwd)
        return await self._lifecycle.create(
            new_info(session_id, workspace, parent, depth, metadata),
            workspace,
            copied,
            settings,
            with_deps(setup, deps),
        )

    async def sessions(self, /, **metadata: Any) -> list[SessionInfo]:
        """Those that were created with all this metadata, the most recently written first. Subagents' are left out."""
        wanted = as_metadata(metadata)
        if self._store is None:
            live = (session_of(each).info for each in reversed(self._lifecycle.agents.values()))
            found = [info for info in live if has_metadata(info, wanted)]
        else:
            found = await sessions_in(self._store, wanted)
        return [info for info in found if not info.parent_effect]

    async def resume(
        self,
        session_id: str,
        *,
        cwd: str | Path | None = None,
        settings: Mapping[str, Any] | None = None,
        setup: SetupFunction | None = None,
        deps: object = None,
    ) -> Agent:
        """Open a stored session, closing any turn that a crash cut short. `cwd` defaults to the session's own."""

        async def open_session(undo: AsyncExitStack) -> Opened:
            if self._store is None:
                raise SessionError(_NO_STORE)
            journal, info, records = await self._store.open(session_id)
            undo.push_async_callback(journal.close)
            return Opened(info=info, journal=journal, cwd=workspace_of(records, cwd or info.cwd), records=records)

        agent = await self._lifecycle.start(session_id, open_session, settings, with_deps(setup, deps))
        async with AsyncExitStack() as undo:
            undo.push_async_callback(agent.aclose)
            await self._tell_of_rewinds(session_id)
            undo.pop_all()
        return agent

    async def fork(
        self,
        source_id: str,
        *,
        turn: int | None = None,
        session_id: str | None = None,
        cwd: str | Path | None = None,
        settings: Mapping[str, Any] | None = None,
        setup: SetupFunction | None = None,
        deps: object = None,
    ) -> Agent:
        """Start a session that shares another's turns up to `turn`; by default, all that have ended."""
        source, records = await self._read(source_id)
        records = records_until(records, turn)
        workspace = workspace_of(records, cwd or source.cwd)
        info = new_info(session_id, workspace, source.id, 0, source.metadata)

        async def open_session(undo: AsyncExitStack) -> Opened:
            journal = await self._lifecycle.new_journal(info, undo)
            await copy_session(self._store, source.id, records, journal)
            return Opened(info=info, journal=journal, cwd=workspace, records=records, keep_inbox=False)

        original = self.agents.get(source.id)
        agent = await self._lifecycle.start(info.id, open_session, settings, with_deps(setup, deps))
        if self._store is None and original is not None:
            session_of(agent).undo.inherit(session_of(original).undo)
        return agent

    async def rewind(
        self,
        source_id: str,
        *,
        turn: int | None = None,
        conversation: bool = True,
        files: bool = True,
        dry_run: bool = False,
        settings: Mapping[str, Any] | None = None,
        setup: SetupFunction | None = None,
    ) -> "Rewound":
        """Undo the turns after `turn`; by default, the last. The source stays whole, and may be an idle agent's.

        With `conversation`, a fork is started, as `agents[result.session_id]`. With `files`, what those turns
        changed is put back, but for files that anyone else has changed too.
        """
        from fc_agent.storage.rewind import Rewound, restore_files, turn_to_keep

        async with self._held(source_id) as source, AsyncExitStack() as undo:
            kept, fork = turn_to_keep(source, turn), None
            if conversation and not dry_run:
                cwd = live.cwd if (live := self.agents.get(source_id)) else None
                fork = await self.fork(source_id, turn=kept, cwd=cwd, settings=settings, setup=setup)
                undo.push_async_callback(fork.aclose)
            # Nothing is awaited from this check on, so no turn can start under the restoring.
            self._refuse_if_running(source_id)
            restored = restore_files(source, kept, dry_run=dry_run) if files else ()
            undo.pop_all()
        if not (conversation or dry_run):
            await self._tell_of_rewinds(source_id)
        return Rewound(fork.session_id if fork else None, kept, restored)

    async def undo_rewind(self, source_id: str, *, dry_run: bool = False) -> "Rewound":
        """Take back what the last rewind of this session did to files. A fork that it made stays."""
        from fc_agent.storage.rewind import undo_rewind

        async with self._held(source_id) as source:
            self._refuse_if_running(source_id)
            undone = undo_rewind(source, dry_run=dry_run)
        if not dry_run:
            await self._tell_of_rewinds(source_id)
        return undone

    async def diff(self, session_id: str, *, turn: int | None = None) -> str:
        """What the session, or one turn of it, has changed in files, as a unified diff."""
        from fc_agent.storage.diffs import session_diff

        async with self._held(session_id, may_be_running=True) as source:
            return (await trio.to_thread.run_sync(session_diff, source, turn)).decode(errors="replace")

    @asynccontextmanager
    async def _held(self, session_id: str, *, may_be_running: bool = False) -> AsyncIterator["Source"]:
        from fc_agent.storage.rewind import Source, held

        if live := self.agents.get(session_id):
            if not may_be_running:
                self._refuse_if_running(session_id)
            await session_of(live).context.mutations.catch_up()
            yield Source(*await self._read(session_id), session_of(live).undo)
        elif self._store is None:
            raise SessionError(_NO_STORE)
        else:
            async with held(self._store, session_id) as source:
                yield source

    async def _tell_of_rewinds(self, session_id: str) -> None:
        """A session that is not open is told when it is resumed."""
        from fc_agent.harness.rewind_news import tell_of_rewinds

        if live := self.agents.get(session_id):
            await tell_of_rewinds(live)

    def _refuse_if_running(self, session_id: str) -> None:
        if (live := self.agents.get(session_id)) and live.status == "running":
            raise SessionError(f"The session {session_id} is in use. Cancel its turn or wait for it, then rewind.")

    async def _read(self, session_id: str) -> tuple[SessionInfo, Sequence[Record]]:
        if self._store is not None:
            return await salvage(self._store, session_id)
        live = self.agents.get(session_id)
        if live is None or not isinstance(journal := session_of(live).journal, MemoryJournal):
            raise SessionError(_NO_STORE)
        return session_of(live).info, list(journal.records)


def open_harness(
    settings: Mapping[str, Any] | None = None,
    *,
    tools: Sequence[Tool] = (),
    policies: Sequence[Policy[Any]] = (),
    plugins: Sequence[Plugin] = (),
    providers: Mapping[str, Provider] | None = None,
    store: Store | None = None,
    approve: Approver | None = None,
    ask: Asker | None = None,
    environ: Mapping[str, str] | None = None,
    progress: Callable[[str], None] | None = None,
    declared: bool = True,
    cassette: Tape | None = None,
) -> AbstractAsyncContextManager[Harness]:
    """`async with open_harness() as harness:`. Leaving the block closes every agent.

    `settings` go on top of the user's own. Without a `store`, sessions live in memory. Without `approve`, whatever
    needs approval is denied. `environ` stands in for the process's environment: keys, `FC_AGENT_*` and commands.
    `progress` is told what a starting agent waits for. With `declared=False`, the agents that the settings declare are
    not started, so their sessions stay free. A `fc_agent.testing.Cassette` records all the agents, or plays them back.
    """
    if cassette is not None and not hasattr(cassette, "_outside_for"):
        raise TypeError(f"{cassette!r} is not a cassette. Pass fc_agent.testing.Cassette(FOLDER).")
    if store is None and (url := (settings or {}).get("store")):
        store = SqlStore(url)
    environ = dict(os.environ if environ is None else environ)
    common = Setup(
        session_id="",
        cwd=Path(),
        settings=dict(settings or {}),
        tools=list(tools),
        policies=list(policies),
        plugins=list(plugins),
        providers=dict(providers or {}),
        approve=approve,
        ask=ask,
    )
    check_parts(common)
    refuse_unless_store(store)
    around = Surroundings(environ=environ, homes=Homes.find(environ), progress=progress)
    return harness_in(around, common, store, start_declared_agents=declared, tape=cassette)


def lifecycle_of(harness: Harness) -> Lifecycle:
    """For the command and its hosts, which share the harness's tasks or run a session's machine elsewhere."""
    return harness._lifecycle  # noqa: SLF001


def hurry_session_end(agent: Agent) -> None:
    """The user has asked to stop, so the SessionEnd hooks get only a moment."""
    session_of(agent).context.plugin(HookRunner).hurry()


@asynccontextmanager
async def harness_in(
    around: Surroundings,
    common: Setup,
    store: Store | None,
    *,
    start_declared_agents: bool = False,
    tape: Tape | None = None,
) -> AsyncIterator[Harness]:
    """`open_harness` for those who bring their own surroundings, as recording and replay bring their connections."""
    try:
        trio.lowlevel.current_task()
    except RuntimeError:
        raise RuntimeError("fc_agent.open_harness needs trio. Under asyncio, use fc_agent.aio.open_harness.") from None
    failure: BaseException | None = None
    with nullcontext() if tape is None else tape._in_harness():  # noqa: SLF001
        async with _nursery() as nursery:
            lifecycle = Lifecycle(nursery, around, common, store, tape)
            harness = Harness(lifecycle)
            try:
                for declared in declared_agents(around, common) if start_declared_agents else ():
                    lifecycle.declared[declared.id] = await start_declared(
                        harness, declared, is_stored=store is not None
                    )
                yield harness
            except BaseException as error:
                failure = error  # Raised outside the nursery, which would wrap it in a group.
            with trio.CancelScope(shield=True):
                await lifecycle.aclose()
        if failure is not None:
            raise failure


@asynccontextmanager
async def _nursery() -> AsyncIterator[trio.Nursery]:
    """What escapes from a background task, as from `pytest.fail`, reaches the caller as itself and not in a group."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        if (escaped := escaping(group)) is None:
            raise
        raise escaped from escaped.__cause__
