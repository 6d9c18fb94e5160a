"""The handle on one live session, and the few private ways behind it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import trio
from attrs import evolve

from fc_agent.base.errors import AgentError, SessionError
from fc_agent.features.hooks import GRACE_S
from fc_agent.harness.assembly import assemble, check_parts
from fc_agent.runtime.accounting import Accounting
from fc_agent.runtime.driver import Driver, Running
from fc_agent.runtime.handlers import RunTask, call_model, handle
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.results import PromptWatch, TurnResult
from fc_agent.runtime.session import Services
from fc_agent.runtime.tool import Tool
from fc_agent.runtime.updates import Update, UpdateStream
from fc_agent.settings.layers import overlaid
from fc_agent.storage.base import Journal, MemoryJournal, SessionInfo
from fc_agent.views.notices import Notices
from fc_agent.workspace.folders import memory_folder
from fc_core.config import Change
from fc_core.events import Inserted, MaintenanceEnded, ToolFinished
from fc_core.inbox import Target
from fc_core.inputs import Cancel, Cause, Configure, EditQueued, Input, Maintain, Progress, Send
from fc_core.machine import Transition
from fc_core.messages import UserMessage
from fc_core.payloads import Reply, Request
from fc_core.policies.context.compaction import Compact, Compacted
from fc_core.policies.requests import CallModel
from fc_core.serde import storable
from fc_core.state import State

T = TypeVar("T")
P = TypeVar("P", bound=Plugin)


class Agent:
    """Made by a `Harness`. Whoever holds it closes it, with `aclose` or `async with`; the harness closes the rest.

    A method that sends something returns once that is in the journal. If it raises, nothing was changed.
    """

    def __init__(
        self,
        info: SessionInfo,
        state: State,
        journal: Journal,
        services: Services,
        teardown: Callable[["Agent"], Awaitable[None]],
        driver: Driver | None = None,
    ) -> None:
        self._info, self._journal, self._services = info, journal, services
        self._driver = driver or Driver(state, journal, partial(handle, services), services.observers)
        self._teardown = teardown
        self._closing = False
        self._closed = trio.Event()
        self._configuring = trio.StrictFIFOLock()
        services.agent = self
        watch_events(self, lambda update: services.remember([update]) if isinstance(update, ToolFinished) else None)
        self._accounting = Accounting(
            lambda: self.state,
            services.observers,
            services.around.homes,
            has_store=not isinstance(journal, MemoryJournal),
            is_subagent=info.depth > 0,
        )
        watch_events(self, self._accounting.observe)
        watch_events(self, Notices(lambda: self.state, services.observers).observe)

    @property
    def session_id(self) -> str:
        return self._info.id

    @property
    def cwd(self) -> Path:
        return self._services.setup.cwd

    @property
    def state(self) -> State:
        """The machine's state: the transcript, the inbox, the configuration. It is immutable."""
        return self._driver.state

    @property
    def status(self) -> Literal["running", "idle", "closed"]:
        return "closed" if self._closed.is_set() else "idle" if self._driver.is_idle else "running"

    @property
    def warnings(self) -> tuple[str, ...]:
        """About its settings and instruction files."""
        return self._services.assembly.warnings

    async def run(self, prompt: str | UserMessage) -> TurnResult:
        """Send a followup and wait for its turn. Cancelling this ends the turn, and the session stays usable."""
        await trio.lowlevel.checkpoint_if_cancelled()
        watch = PromptWatch()
        unsubscribe = watch_events(self, watch.observe)
        try:
            watch.follow(item_id := await self.followup(prompt))
            try:
                await watch.done.wait()
            except BaseException:
                await self._withdraw(item_id, watch)
                raise
        finally:
            unsubscribe()
        if watch.ended is None:
            return TurnResult(session_id=self.session_id, stop_reason="aborted", detail="Its turn never started.")
        failure = self._driver.storage_failure
        result = TurnResult.of(self.session_id, watch.ended, await self._accounting.cost_of(watch.ended.turn))
        return evolve(result, stop_reason="error", error=failure) if failure else result

    async def send(self, message: str | UserMessage, *, target: Target, wake: bool) -> str:
        """Queue a message. Returns its id, for `edit` and `remove`."""
        if target not in ("next_turn", "next_step"):
            raise ValueError(f"target must be 'next_turn' or 'next_step', not {target!r}")
        inserted = (await self._submit(Send(await _as_message(message), target, bool(wake)))).events[0]
        assert isinstance(inserted, Inserted)
        return inserted.item.id

    async def followup(self, message: str | UserMessage) -> str:
        """Start a turn with it, after those already queued."""
        return await self.send(message, target="next_turn", wake=True)

    async def steer(self, message: str | UserMessage) -> str:
        """Add it to the next step, starting a turn if none is running."""
        return await self.send(message, target="next_step", wake=True)

    async def inject(self, message: str | UserMessage) -> str:
        """Add it to the next step, whenever that is."""
        return await self.send(message, target="next_step", wake=False)

    async def edit(self, message_id: str, message: str | UserMessage) -> bool:
        """Replace a queued message. False if it is no longer queued."""
        return bool((await self._submit(EditQueued(message_id, await _as_message(message)))).events)

    async def remove(self, message_id: str) -> bool:
        """Take back a queued message. False if it is no longer queued."""
        return bool((await self._submit(EditQueued(message_id, None))).events)

    def cancel(self, cause: Cause = "user", *, keep_inbox: bool = False) -> None:
        """Abort the turn. No effect starts after this call. While idle it does nothing."""
        if not self._closing:
            self._driver.post(storable(Cancel(cause, keep_inbox)))

    async def when_idle(self) -> None:
        """Until no turn is running and none is due."""
        await self._driver.when_idle()

    async def flush(self) -> None:
        """Until all that was sent or has happened before this call is durable."""
        self._refuse_if_closed()
        await self._driver.flush()

    async def configure(
        self, settings: Mapping[str, Any] | None = None, *, tools: Sequence[Tool] | None = None
    ) -> None:
        """Change settings, or replace the host's own tools, from the next step on."""
        async with self._configuring:
            services = self._services
            setup = evolve(services.setup, settings=overlaid(services.setup.settings, settings or {}))
            setup.tools = setup.tools if tools is None else list(tools)
            check_parts(setup)
            assembly = await assemble(setup, services.assembly.standing, self.state.config, services.around)
            before = services.setup, services.assembly
            # Until the machine has heard of the change, it may still dispatch the old tools.
            services.assembly = evolve(assembly, tools={**services.assembly.tools, **assembly.tools})
            try:
                await self._submit(Configure(self.state.config.news_in(assembly.change)))
            except AgentError:
                services.setup, services.assembly = before
                raise
            services.setup = setup

    async def compact(self, instructions: str = "") -> Compacted | None:
        """Summarise the older history now. None if that would free nothing. Raises `SessionError` if it is busy."""
        if not isinstance(instructions, str):
            raise TypeError(f"instructions must be text, not {type(instructions).__name__}")
        done: list[Compacted] = []
        unsubscribe = self.subscribe(lambda update: done.append(update) if isinstance(update, Compacted) else None)
        try:
            ended = await self._maintain(storable(Compact(instructions)))
        finally:
            unsubscribe()
        if ended.error:
            raise AgentError(ended.error.message)
        return next((each for each in done if each.trigger == "request"), None)

    async def run_maintenance(self, task: Callable[[], Awaitable[T]]) -> T:
        """Run `task` while no turn can start. Raises `SessionError` if the agent is busy."""
        results: list[T] = []
        errors: list[Exception] = []

        async def run_task() -> None:
            try:
                results.append(await task())
            except Exception as error:
                errors.append(error)
                raise

        if self._driver.is_idle:
            self._services.task = run_task
        ended = await self._maintain(RunTask())
        if not results:
            raise errors[0] if errors else AgentError(ended.error.message if ended.error else "The task did not run.")
        return results[0]

    def subscribe(self, observer: Callable[[Update], None]) -> Callable[[], None]:
        """Call `observer`, which must not block, with each event and live update. Returns how to unsubscribe."""
        return self._services.observers.subscribe(observer)

    def updates(self) -> UpdateStream:
        """`with agent.updates() as updates: async for update in updates: ...`, until the agent closes."""
        return UpdateStream(self._services.observers, self._closed.is_set())

    async def aclose(self) -> None:
        """Cancel, drain, and release the session. Closing twice is harmless."""
        with trio.CancelScope(shield=True):
            if not self._closing:
                self._closing = True
                try:
                    await self._teardown(self)
                    await self._accounting.settle()
                finally:
                    self._closed.set()
            await self._closed.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _submit(self, given: Input) -> Transition:
        self._refuse_if_closed()
        return await self._driver.submit(given)

    def _refuse_if_closed(self) -> None:
        if self._closing:
            raise SessionError(f"This agent is closed. Resume the session {self.session_id} to go on with it.")

    async def _withdraw(self, item_id: str, watch: PromptWatch) -> None:
        """The caller of `run` has gone. What others have queued is not its to discard."""
        with trio.CancelScope(shield=True), suppress(AgentError):
            if not watch.is_claimed:
                await self.remove(item_id)
            if not watch.done.is_set():
                self.cancel("parent" if self._info.parent_effect else "user", keep_inbox=True)
                await watch.done.wait()
                await self.remove(item_id)  # If the model never saw it, it has been parked with the rest.

    async def _maintain(self, task: Request) -> MaintenanceEnded:
        with self.updates() as updates:
            if not self._driver.is_idle or not (await self._submit(Maintain(task))).events:
                raise SessionError("The agent is busy. Wait with when_idle(), then try again.")
            try:
                async for update in updates:
                    if isinstance(update, MaintenanceEnded):
                        return update
            except trio.Cancelled:
                if self.state.task is not None:
                    self.cancel(keep_inbox=True)
                raise
        raise SessionError("The agent was closed.")


# What the command, its hosts and the built-in extensions need of an agent, and an embedder does not.


def watch_events(agent: Agent, observer: Callable[[Update], None]) -> Callable[[], None]:
    """Like `subscribe`, but of the frames it gets only notices, so streaming costs it nothing."""
    return agent._services.observers.subscribe(observer, frames=False)


def hurry_session_end(agent: Agent) -> None:
    """Leave the SessionEnd hooks only the grace. It counts from their start, or from now if they are running."""
    agent._services.ending_session.relative_deadline = GRACE_S


def plugin_of(agent: Agent, kind: type[P]) -> P | None:
    return next((each for each in agent._services.setup.plugins if isinstance(each, kind)), None)


def provider_keys(agent: Agent) -> tuple[str, ...]:
    return agent._services.keys


def memory_folder_of(agent: Agent) -> Path:
    return memory_folder(agent._services.around.homes, agent._services.assembly.standing.root)


async def tell_policy(agent: Agent, name: str, **values: Any) -> None:
    """Change values that the host gives a policy, which are no settings. The journal gets only news."""
    async with agent._configuring:
        policies = agent.state.config.policies or {}
        if name in policies and (changed := {**policies[name], **values}) != policies[name]:
            await agent._driver.submit(Configure(Change(policies={**policies, name: changed})))


async def call_model_aside(agent: Agent, request: CallModel, spender: str) -> Reply:
    """A model call outside any turn. Its usage is journalled under `spender`, even after a cancel."""
    running = Running(0)
    try:
        return await call_model(agent._services, request, running)
    finally:
        await agent._driver.submit(Progress(None, running.usage, spender))


async def _as_message(message: str | UserMessage) -> UserMessage:
    if not isinstance(message, str | UserMessage):
        raise TypeError(f"A message must be text or a fc_core.messages.UserMessage, not {type(message).__name__}.")
    message = UserMessage(message) if isinstance(message, str) else storable(message)
    if message.is_empty:
        raise ValueError("The message is empty. Give it some text or an image.")
    if message.images:
        from fc_agent.workspace.images import refit

        numbered = enumerate(message.images, 1)
        images = [await trio.to_thread.run_sync(refit, image, f"Image {number}") for number, image in numbered]
        message = evolve(message, images=tuple(images))
    return message
