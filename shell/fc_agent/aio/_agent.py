"""The asyncio face of one live session."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, cast

import trio

from fc_agent.aio._parts import tool_on_loop
from fc_agent.aio._portal import Portal, patiently
from fc_agent.runtime import agent
from fc_agent.runtime.agent import missed_events, run_streaming, told_by
from fc_agent.runtime.approvals import Defer
from fc_agent.runtime.results import Output, TurnResult
from fc_agent.runtime.streams import TurnStream
from fc_agent.runtime.tool import Tool
from fc_agent.runtime.updates import Observers, Status, Update, UpdateStream
from fc_core.inbox import Target
from fc_core.inputs import Cancel, Cause
from fc_core.messages import ToolCall, UserMessage
from fc_core.policies import Approval
from fc_core.policies.context.compaction import Compacted
from fc_core.serde import storable
from fc_core.state import State

T = TypeVar("T")


class Agent:
    """Made by a `Harness`. Each member means what it does on `fc_agent.Agent`. Use it on the harness's loop."""

    def __init__(self, portal: Portal, inner: agent.Agent) -> None:
        self._portal, self._inner, self._observers = portal, inner, Observers()
        self._told = told_by(inner)
        inner.subscribe(self._pass_on)

    def _pass_on(self, update: Update) -> None:
        if update == Status("closed"):
            self._portal.faces.pop(self._inner, None)
        self._portal.post_to_loop(self._publish, update, told_by(self._inner))

    def _publish(self, update: Update, told: int) -> None:
        self._told = told
        self._observers.publish(update)

    @property
    def session_id(self) -> str:
        return self._inner.session_id

    @property
    def cwd(self) -> Path:
        return self._inner.cwd

    @property
    def state(self) -> State:
        """It may be ahead of the updates that have arrived."""
        return self._inner.state

    @property
    def status(self) -> Literal["running", "waiting", "idle", "closed"]:
        return self._inner.status

    @property
    def pending(self) -> tuple[ToolCall, ...]:
        return self._inner.pending

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._inner.warnings

    async def run(
        self, prompt: str | UserMessage, *, output_type: type[Output] | None = None, deps: object = None
    ) -> TurnResult[Output]:
        """Cancelling the task ends the turn. `CancelledError` is raised once that is journalled."""
        return await self._portal.in_trio(partial(self._inner.run, prompt, output_type=output_type, deps=deps))

    @asynccontextmanager
    async def stream(
        self, prompt: str | UserMessage, *, output_type: type[Output] | None = None, deps: object = None
    ) -> AsyncIterator[TurnStream[Output]]:
        portal, left = self._portal, trio.CancelScope()
        stream: TurnStream[Output] = _TurnStream()
        pass_on = partial(portal.post_to_loop, stream.receive)
        running, _ = portal.start_in_trio(partial(run_streaming, self._inner, prompt, output_type, deps, pass_on, left))
        running.add_done_callback(lambda _: stream.end(running.exception() or running.result()))
        try:
            await stream.begun()
            yield stream
        finally:
            portal.post_to_trio(left.cancel)
            await patiently(running)
        stream.raise_failure()

    async def answer(
        self,
        call_id: str,
        approval: bool | Approval | Defer,
        *,
        output_type: type[Output] | None = None,
        deps: object = None,
    ) -> TurnResult[Output]:
        return await self._portal.in_trio(
            partial(self._inner.answer, call_id, approval, output_type=output_type, deps=deps)
        )

    async def send(self, message: str | UserMessage, *, target: Target, wake: bool) -> str:
        return await self._portal.in_trio(partial(self._inner.send, message, target=target, wake=wake))

    async def followup(self, message: str | UserMessage) -> str:
        return await self._portal.in_trio(partial(self._inner.followup, message))

    async def steer(self, message: str | UserMessage) -> str:
        return await self._portal.in_trio(partial(self._inner.steer, message))

    async def inject(self, message: str | UserMessage) -> str:
        return await self._portal.in_trio(partial(self._inner.inject, message))

    async def edit(self, message_id: str, message: str | UserMessage) -> bool:
        return await self._portal.in_trio(partial(self._inner.edit, message_id, message))

    async def remove(self, message_id: str) -> bool:
        return await self._portal.in_trio(partial(self._inner.remove, message_id))

    def cancel(self, cause: Cause = "user", *, keep_inbox: bool = False) -> None:
        """Abort the turn soon: the request has to reach the agent's thread."""
        storable(Cancel(cause, keep_inbox))  # Bad arguments raise here, and not in that thread.
        self._portal.post_to_trio(partial(self._inner.cancel, cause, keep_inbox=keep_inbox))

    async def when_idle(self) -> None:
        await self._portal.in_trio(self._inner.when_idle)

    async def flush(self) -> None:
        await self._portal.in_trio(self._inner.flush)

    async def configure(
        self, settings: Mapping[str, Any] | None = None, *, tools: Sequence[Tool] | None = None
    ) -> None:
        on_loop = None if tools is None else [tool_on_loop(self._portal, each) for each in tools]
        await self._portal.in_trio(partial(self._inner.configure, settings, tools=on_loop))

    async def compact(self, instructions: str = "") -> Compacted | None:
        return await self._portal.in_trio(partial(self._inner.compact, instructions))

    async def run_maintenance(self, task: Callable[[], Awaitable[T]]) -> T:
        on_loop = partial(self._portal.on_loop, task)
        return cast(T, await self._portal.in_trio(partial(self._inner.run_maintenance, on_loop)))

    def subscribe(self, observer: Callable[[Update], None]) -> Callable[[], None]:
        return self._observers.subscribe(observer)

    def updates(self, *, since: int | None = None) -> UpdateStream:
        """`with agent.updates() as updates: async for update in updates: ...`, until the agent closes."""
        earlier = missed_events(self._inner, since, self._told)
        on_loop = earlier and partial(self._portal.in_trio, earlier)
        return _UpdateStream(self._observers, self.status == "closed", on_loop)

    async def aclose(self) -> None:
        if not self._portal.is_closed:
            await self._portal.in_trio(self._inner.aclose)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def face_of(portal: Portal, inner: agent.Agent) -> Agent:
    """Call it under trio. An agent has one face, so that the application and its plugins hold the same object."""
    if inner not in portal.faces:
        portal.faces[inner] = Agent(portal, inner)
    return cast(Agent, portal.faces[inner])


class _UpdateStream(UpdateStream):
    """The same queue, awaited the asyncio way. A wait that is cancelled loses nothing."""

    def _new_event(self) -> Any:
        return asyncio.Event()

    async def _checkpoint(self) -> None:
        """Asyncio has none."""


class _TurnStream(_UpdateStream, TurnStream[Output]):
    pass
