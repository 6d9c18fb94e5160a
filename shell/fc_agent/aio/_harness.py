"""The asyncio face of the harness."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import trio

from fc_agent.aio._agent import Agent, face_of
from fc_agent.aio._parts import callback_on_loop, provider_on_loop, tool_on_loop
from fc_agent.aio._plugins import original_of, plugin_on_loop
from fc_agent.aio._portal import Portal, patiently
from fc_agent.aio._stores import store_on_loop
from fc_agent.base.errors import AgentError
from fc_agent.harness import harness
from fc_agent.harness.lifecycle import SetupFunction
from fc_agent.harness.outside import Tape
from fc_agent.providers.base import Provider
from fc_agent.runtime import agent
from fc_agent.runtime.agent import session_of
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.setup import Approver, Asker, Setup
from fc_agent.runtime.tool import Tool
from fc_agent.storage.base import SessionInfo, Store
from fc_agent.storage.rewind import Rewound
from fc_core.messages import Message
from fc_core.policy import Policy


class Harness:
    """Made by `open_harness`. Each member means what it does on `fc_agent.Harness`."""

    def __init__(self, portal: Portal, inner: harness.Harness) -> None:
        self._portal, self._inner = portal, inner
        self._declared = {name: face_of(self._portal, each) for name, each in inner.declared.items()}

    @property
    def agents(self) -> Mapping[str, Agent]:
        """As they are now, and without subagents."""
        faces = self._portal.faces.copy()  # At one stroke, since trio's thread changes it.
        return {inner.session_id: face for inner, face in faces.items() if not session_of(inner).info.parent_effect}

    @property
    def declared(self) -> Mapping[str, Agent]:
        return MappingProxyType(self._declared)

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
        create = partial(
            self._inner.create,
            cwd,
            session_id=session_id,
            history=history,
            parent=parent,
            depth=depth,
            deps=deps,
            metadata=metadata,
        )
        return await self._start(create, settings, setup, self._discard)

    async def sessions(self, /, **metadata: Any) -> list[SessionInfo]:
        return await self._portal.in_trio(partial(self._inner.sessions, **metadata))

    async def resume(
        self,
        session_id: str,
        *,
        cwd: str | Path | None = None,
        settings: Mapping[str, Any] | None = None,
        setup: SetupFunction | None = None,
        deps: object = None,
    ) -> Agent:
        resume = partial(self._inner.resume, session_id, cwd=cwd, deps=deps)
        return await self._start(resume, settings, setup, Agent.aclose)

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
        fork = partial(self._inner.fork, source_id, deps=deps, turn=turn, session_id=session_id, cwd=cwd)
        return await self._start(fork, settings, setup, self._discard)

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
    ) -> Rewound:
        rewind = partial(
            self._inner.rewind, source_id, turn=turn, conversation=conversation, files=files, dry_run=dry_run
        )

        async def go_back() -> Rewound:
            done = await rewind(settings=settings, setup=setup_on_loop(self._portal, setup))
            if done.session_id is not None:
                face_of(self._portal, self._inner.agents[done.session_id])
            return done

        return await self._portal.in_trio(go_back)

    async def undo_rewind(self, source_id: str, *, dry_run: bool = False) -> Rewound:
        return await self._portal.in_trio(partial(self._inner.undo_rewind, source_id, dry_run=dry_run))

    async def diff(self, session_id: str, *, turn: int | None = None) -> str:
        return await self._portal.in_trio(partial(self._inner.diff, session_id, turn=turn))

    async def _start(
        self,
        make: Callable[..., Awaitable[agent.Agent]],
        settings: Mapping[str, Any] | None,
        setup: SetupFunction | None,
        undo: Callable[[Agent], Awaitable[None]],
    ) -> Agent:
        async def start() -> Agent:
            return face_of(self._portal, await make(settings=settings, setup=setup_on_loop(self._portal, setup)))

        return await self._portal.in_trio(start, undo=undo)

    async def _discard(self, new: Agent) -> None:
        """Its maker was cancelled and never learnt its id, so nobody could ask for the stored session."""
        await new.aclose()
        if (store := harness.lifecycle_of(self._inner).store) is not None:
            with suppress(AgentError):  # The caller is waiting for its cancellation, and for no other exception.
                await self._portal.in_trio(partial(store.delete, new.session_id))


def setup_on_loop(portal: Portal, setup: SetupFunction | None) -> SetupFunction | None:
    if setup is None:
        return None

    async def run(parts: Setup) -> Callable[[], object] | None:
        parts.plugins = [original_of(each) for each in parts.plugins]
        last_check: Callable[[], object] | None = await portal.on_loop(setup, parts)
        parts.tools = [tool_on_loop(portal, each) for each in parts.tools]
        parts.plugins = [plugin_on_loop(portal, each) for each in parts.plugins]
        parts.providers = {name: provider_on_loop(portal, each) for name, each in parts.providers.items()}
        parts.approve = callback_on_loop(portal, parts.approve)
        parts.ask = callback_on_loop(portal, parts.ask)
        return last_check

    return run


@asynccontextmanager
async def open_harness(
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
) -> AsyncIterator[Harness]:
    """Like `fc_agent.open_harness`. Leaving the block closes every agent, and ends the thread that they ran in.

    What is async in the parts runs on the caller's loop, but for plugins and stores that were written for trio.
    """
    async with Portal() as portal:
        opening = harness.open_harness(
            settings,
            tools=[tool_on_loop(portal, each) for each in tools],
            policies=policies,
            plugins=[plugin_on_loop(portal, each) for each in plugins],
            providers={name: provider_on_loop(portal, each) for name, each in (providers or {}).items()},
            store=store_on_loop(portal, store),
            approve=callback_on_loop(portal, approve),
            ask=callback_on_loop(portal, ask),
            environ=environ,
            progress=partial(portal.post_to_loop, progress) if progress else None,
            declared=declared,
            cassette=cassette,
        )
        opened: asyncio.Future[Harness] = asyncio.get_running_loop().create_future()
        left = trio.Event()

        async def hold() -> None:
            async with opening as inner:
                portal.post_to_loop(opened.set_result, Harness(portal, inner))
                await left.wait()

        held, scope = portal.start_in_trio(hold)
        try:
            either: list[asyncio.Future[Any]] = [opened, held]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if opened.done():
                yield opened.result()
        finally:
            portal.post_to_trio(left.set if opened.done() else scope.cancel)
            await patiently(held)
            if not held.cancelled():
                held.result()
