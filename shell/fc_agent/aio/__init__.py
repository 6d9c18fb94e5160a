"""The full agent for asyncio applications. The names in `__all__` are public."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import trio

from fc_agent.aio._agent import Agent
from fc_agent.aio._parts import provider_on_loop, tool_on_loop
from fc_agent.aio._portal import Portal, patiently
from fc_agent.providers.base import Provider
from fc_agent.runtime import agent, harness
from fc_agent.runtime.assembly import Approver, Asker
from fc_agent.runtime.plugins import Plugin
from fc_agent.storage.base import Store
from fc_agent.tools.base import Tool
from fc_core.messages import Message
from fc_core.policy import Policy

__all__ = ["Agent", "Harness", "open_harness"]


class Harness:
    """Made by `open_harness`. Each method means what it does on `fc_agent.Harness`."""

    def __init__(self, portal: Portal, inner: harness.Harness) -> None:
        self._portal, self._inner = portal, inner

    async def create(
        self,
        cwd: str | Path = ".",
        *,
        session_id: str | None = None,
        settings: Mapping[str, Any] | None = None,
        history: Sequence[Message] = (),
    ) -> Agent:
        return await self._start(
            partial(self._inner.create, cwd, session_id=session_id, settings=settings, history=history)
        )

    async def resume(
        self, session_id: str, *, cwd: str | Path | None = None, settings: Mapping[str, Any] | None = None
    ) -> Agent:
        return await self._start(partial(self._inner.resume, session_id, cwd=cwd, settings=settings))

    async def fork(
        self,
        source_id: str,
        *,
        turn: int | None = None,
        session_id: str | None = None,
        cwd: str | Path | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Agent:
        return await self._start(
            partial(self._inner.fork, source_id, turn=turn, session_id=session_id, cwd=cwd, settings=settings)
        )

    async def _start(self, make: Callable[[], Awaitable[agent.Agent]]) -> Agent:
        async def start() -> Agent:
            return Agent(self._portal, await make())

        return await self._portal.in_trio(start, undo=Agent.aclose)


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
) -> AsyncIterator[Harness]:
    """Like `fc_agent.open_harness`. Leaving the block closes every agent, and ends the thread that they ran in.

    Async `tools`, `providers`, `approve` and `ask` run on the caller's loop. `plugins` and `store` run under trio.
    """
    async with Portal() as portal:
        opening = harness.open_harness(
            settings,
            tools=[tool_on_loop(portal, each) for each in tools],
            policies=policies,
            plugins=plugins,
            providers={name: provider_on_loop(portal, each) for name, each in (providers or {}).items()},
            store=store,
            approve=partial(portal.on_loop, approve) if approve else None,
            ask=partial(portal.on_loop, ask) if ask else None,
            environ=environ,
        )
        opened: asyncio.Future[harness.Harness] = asyncio.get_running_loop().create_future()
        left = trio.Event()

        async def hold() -> None:
            async with opening as inner:
                portal.post_to_loop(opened.set_result, inner)
                await left.wait()

        held, scope = portal.start_in_trio(hold)
        try:
            either: list[asyncio.Future[Any]] = [opened, held]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if opened.done():
                yield Harness(portal, opened.result())
        finally:
            portal.post_to_trio(left.set if opened.done() else scope.cancel)
            await patiently(held)
            if not held.cancelled():
                held.result()
