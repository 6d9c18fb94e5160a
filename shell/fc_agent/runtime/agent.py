"""The handle on one live session."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import trio
from attrs import evolve

from fc_agent.base.errors import AgentError, SessionError
from fc_agent.runtime.accounting import Accounting
from fc_agent.runtime.approvals import (
    Defer,
    as_approval,
    check_can_go_on,
    deferred_calls,
    deferred_in,
    remember_approval,
)
from fc_agent.runtime.handlers import RunTask
from fc_agent.runtime.numbering import number, numbered_after
from fc_agent.runtime.results import Output, PromptWatch, TurnResult
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.setup import check_parts
from fc_agent.runtime.streams import PromptFilter, TurnStream
from fc_agent.runtime.tool import Tool
from fc_agent.runtime.updates import Live, Status, Update, UpdateStream
from fc_agent.settings.layers import overlaid
from fc_core.events import Event, Inserted, MaintenanceEnded
from fc_core.inbox import Target
from fc_core.inputs import Cancel, Cause, Configure, EditQueued, Input, Maintain, Outcome, Send
from fc_core.jsonvalue import JsonObject, clean_json
from fc_core.machine import Transition
from fc_core.messages import ToolCall, UserMessage
from fc_core.outcomes import Deferred
from fc_core.payloads import Reply, Request
from fc_core.policies import Approval, Approve
from fc_core.policies.context.compaction import Compact, Compacted
from fc_core.policies.gates.result import results_in
from fc_core.serde import storable
from fc_core.state import State

if TYPE_CHECKING:
    from fc_agent.runtime.shapes import Shape

T = TypeVar("T")
_WAITING = Status("waiting")


class Agent:
    """Made by a `Harness`. Whoever holds it closes it, with `aclose` or `async with`; the harness closes the rest.

    A method that sends something returns once that is in the journal. If it raises, nothing was changed.
    """

    def __init__(self, session: LiveSession, teardown: Callable[[LiveSession], Awaitable[None]]) -> None:
        self._session, self._driver, self._teardown = session, session.driver, teardown
        self._closed = trio.Event()
        context = session.context
        self._accounting = Accounting(
            lambda: self.state,
            session.observers,
            context.homes,
            has_store=context.is_stored,
            is_subagent=context.is_subagent,
        )
        self._told = self.state.seq
        """The number of the last event that observers were told of. The state may be ahead of it."""
        self._answering: set[int] = set()
        context.watch(self._remember)
        context.watch(self._accounting.observe)

    @property
    def session_id(self) -> str:
        return self._session.info.id

    @property
    def cwd(self) -> Path:
        return self._session.setup.cwd

    @property
    def state(self) -> State:
        """The machine's state: the transcript, the inbox, the configuration. It is immutable."""
        return self._driver.state

    @property
    def status(self) -> Literal["running", "waiting", "idle", "closed"]:
        if self._closed.is_set():
            return "closed"
        return "running" if not self._driver.is_idle else "waiting" if self.state.is_waiting else "idle"

    @property
    def pending(self) -> tuple[ToolCall, ...]:
        """The calls whose approval was deferred, by this process or an earlier one."""
        return deferred_calls(self.state)

    @property
    def warnings(self) -> tuple[str, ...]:
        """About its settings and instruction files."""
        return (*self._session.assembly.warnings, *self._session.warnings)

    async def run(
        self, prompt: str | UserMessage, *, output_type: type[Output] | None = None, deps: object = None
    ) -> TurnResult[Output]:
        """Send a followup and wait for its turn. Cancelling this ends the turn, and the session stays usable.

        With `output_type`, the turn completes only with a value of it. `deps` are for this turn's tools.
        """
        return await self._run(prompt, output_type, deps, None, trio.CancelScope())

    @asynccontextmanager
    async def stream(
        self, prompt: str | UserMessage, *, output_type: type[Output] | None = None, deps: object = None
    ) -> AsyncIterator[TurnStream[Output]]:
        """`run`, with this prompt's updates and then their `result`. Leaving the block early ends the turn."""
        stream: TurnStream[Output] = TurnStream()
        left, ended = trio.CancelScope(), trio.Event()

        async def run() -> None:
            try:
                with trio.CancelScope(shield=True):  # Closing the harness ends the turn, and so this too.
                    stream.end(await self._run(prompt, output_type, deps, stream.receive, left))
            except BaseException as error:
                stream.end(error)
            ended.set()

        self._refuse_if_closed()
        self._session.host.start_task(run)
        try:
            await stream.begun()
            yield stream
        finally:
            left.cancel()
            with trio.CancelScope(shield=True):
                await ended.wait()
        stream.raise_failure()

    async def _run(
        self,
        prompt: str | UserMessage,
        output_type: Any,
        deps: object,
        observer: Callable[[Update], None] | None,
        left: trio.CancelScope,
    ) -> TurnResult:
        """Cancelling `left` ends the turn as cancelling the caller does, but there is still a result."""
        await trio.lowlevel.checkpoint_if_cancelled()
        message, shape = await _as_message(prompt), _shape_of(output_type)
        if self.state.is_waiting and self._driver.is_idle:
            raise self._is_waiting(self.state)
        with (
            self._watching() as watch,
            self._session.given.with_prompt(message, shape, deps) as message,
            ExitStack() as stack,
        ):
            if observer is not None:
                stack.callback(self.subscribe(PromptFilter(message, observer).observe))
            watch.follow(item_id := await self._queue(Send(message, "next_turn", True)))
            if self.status == "waiting":
                watch.observe(_WAITING)
            try:
                with left:
                    await watch.done.wait()
            except BaseException:
                await self._withdraw(item_id, watch)
                raise
            if left.cancelled_caught:
                await self._withdraw(item_id, watch)
        if watch.waiting and not watch.is_claimed:  # The turn in front of it may wait for days.
            await self.remove(item_id)
            raise self._is_waiting(watch.waiting)
        return await self._result_of(watch, message.output_schema, shape)

    async def answer(
        self,
        call_id: str,
        approval: bool | Approval | Defer,
        *,
        output_type: type[Output] | None = None,
        deps: object = None,
    ) -> TurnResult[Output]:
        """Decide a call in `pending`, go on with its turn, and return as `run` does. A call is answered once.

        No journal holds `output_type` and `deps`, so give them again if another process began the turn.
        """
        if not isinstance(approval, bool | Approval | Defer):
            raise TypeError(f"An answer is True, False, DEFER or a fc_core.policies.Approval, not {approval!r:.60}.")
        await trio.lowlevel.checkpoint_if_cancelled()
        self._refuse_if_closed()
        asks = {each.call_id: (effect, each) for effect, each in deferred_in(self.state).items()}
        if call_id not in asks or asks[call_id][0] in self._answering:
            raise self._is_not_pending(call_id)
        effect, asked = asks[call_id]
        if not isinstance(approval, Defer):
            is_approved = as_approval(approval).answer not in ("no", "nobody")
            check_can_go_on(
                self.state, effect, call_id, self._session.given.deps if deps is None else deps, is_approved
            )
        schema = results_in(self.state).schema
        shape = self._session.given.for_open_turn(schema, _shape_of(output_type), deps)
        self._answering.add(effect)  # A second answer must not bring its deps to the first one's call.
        try:
            return await self._result_of(await self._answer(effect, asked, approval), schema, shape)
        finally:
            self._answering.discard(effect)

    async def _answer(self, effect: int, asked: Approve, approval: bool | Approval | Defer) -> "_TurnWatch":
        reply: Reply = Deferred()
        if not isinstance(approval, Defer):
            reply = await remember_approval(self._session.context, as_approval(approval), asked.rules)
            await self._session.reload_settings()  # A rule that was saved during the wait holds for this call too.
        with self._watching(is_claimed=True) as watch:
            # Of two answers to one call, the machine takes the first and ignores the other.
            if not (await self._submit(Outcome(effect, reply))).events and not isinstance(reply, Deferred):
                raise self._is_not_pending(asked.call_id)
            if self.status == "waiting":
                watch.observe(_WAITING)
            try:
                await watch.done.wait()
            except BaseException:
                await self._withdraw("", watch)
                raise
        return watch

    def _remember(self, update: Update) -> None:
        if not isinstance(update, Live):
            self._told += 1
            self._session.given.observe(update)
            self._session.remember(update, self.state)

    @contextmanager
    def _watching(self, *, is_claimed: bool = False) -> Iterator["_TurnWatch"]:
        watch = _TurnWatch(lambda: self.state)
        if is_claimed:
            watch.follow("")
            watch.is_claimed = True
        unsubscribe = self._session.context.watch(watch.observe)
        try:
            yield watch
        finally:
            unsubscribe()

    def _is_waiting(self, state: State) -> SessionError:
        calls = ", ".join(f"{call.name} ({call.id})" for call in deferred_calls(state))
        return SessionError(
            f"The session {self.session_id} waits for the approval of {calls}, so the prompt was not sent. "
            "Give that with agent.answer(call_id, approval), or end the turn with agent.cancel()."
        )

    def _is_not_pending(self, call_id: str) -> SessionError:
        waiting = ", ".join(call.id for call in self.pending) or "none"
        return SessionError(
            f"The call {call_id!r} does not wait for an answer. It may have had one. Calls that wait: {waiting}."
        )

    async def _result_of(self, watch: "_TurnWatch", schema: JsonObject | None, shape: "Shape | None") -> TurnResult:
        self._driver.raise_escaped()
        if state := watch.waiting:
            return TurnResult.waiting(self.session_id, state, await self._accounting.cost_of(state.turn.number))
        if watch.ended is None:
            return TurnResult(session_id=self.session_id, stop_reason="aborted", detail="Its turn never started.")
        failure = self._driver.storage_failure
        result = watch.result(self.session_id, await self._accounting.cost_of(watch.ended.turn))
        if failure:
            return evolve(result, stop_reason="error", error=failure)
        if schema is None or result.stop_reason != "completed":
            return result
        if watch.ended.turn not in (values := results_in(self.state).by_turn):
            return evolve(result, stop_reason="unverified", detail="A policy ended the turn before it had a result.")
        value = clean_json(values[watch.ended.turn])  # A copy: the state's own must stay as it is.
        return evolve(result, output=shape.parse(value) if shape else value)

    async def send(self, message: str | UserMessage, *, target: Target, wake: bool) -> str:
        """Queue a message. Returns its id, for `edit` and `remove`."""
        if target not in ("next_turn", "next_step"):
            raise ValueError(f"target must be 'next_turn' or 'next_step', not {target!r}")
        return await self._queue(Send(await _as_message(message), target, bool(wake)))

    async def _queue(self, send: Send) -> str:
        inserted = (await self._submit(send)).events[0]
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
        if not self._session.is_closing:
            self._driver.post(storable(Cancel(cause, keep_inbox)))

    async def when_idle(self) -> None:
        """Until no turn is running and none is due."""
        await self._driver.when_idle()
        self._driver.raise_escaped()

    async def flush(self) -> None:
        """Until all that was sent or has happened before this call is durable."""
        self._refuse_if_closed()
        await self._driver.flush()

    async def configure(
        self, settings: Mapping[str, Any] | None = None, *, tools: Sequence[Tool] | None = None
    ) -> None:
        """Change settings, or replace the host's own tools, from the next step on."""
        session = self._session
        async with session.configuring:
            setup = evolve(session.setup, settings=overlaid(session.setup.settings, settings or {}))
            setup.tools = setup.tools if tools is None else list(tools)
            check_parts(setup)
            before = session.assembly
            session.adopt(await session.host.assemble(session, setup))
            try:
                await self._submit(Configure(self.state.config.news_in(session.assembly.change)))
            except AgentError:
                session.adopt(before)
                raise
            session.setup = setup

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
            self._session.maintenance_task = run_task
        ended = await self._maintain(RunTask())
        if not results:
            raise errors[0] if errors else AgentError(ended.error.message if ended.error else "The task did not run.")
        return results[0]

    def subscribe(self, observer: Callable[[Update], None]) -> Callable[[], None]:
        """Call `observer`, which must not block, with each event and live update. Returns how to unsubscribe."""

        def numbered(update: Update) -> None:
            if not isinstance(update, Live):
                number(update, self._told, self.state)
            observer(update)

        return self._session.observers.subscribe(numbered)

    def updates(self, *, since: int | None = None) -> UpdateStream:
        """`with agent.updates() as updates: async for update in updates: ...`, until the agent closes.

        With `since`, it begins with the events that followed that `seq`.
        """
        return UpdateStream(self, self._closed.is_set(), missed_events(self, since, self._told))

    async def _events_between(self, since: int, until: int) -> list[Event]:
        return numbered_after(since, await self._session.events_until(until))

    async def aclose(self) -> None:
        """Cancel, drain, and release the session. Closing twice is harmless."""
        with trio.CancelScope(shield=True):
            if not self._session.is_closing:
                self._session.is_closing = True
                try:
                    await self._teardown(self._session)
                    await self._accounting.settle()
                finally:
                    self._closed.set()
                self._driver.raise_escaped()
            await self._closed.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _submit(self, given: Input) -> Transition:
        self._refuse_if_closed()
        return await self._driver.submit(given)

    def _refuse_if_closed(self) -> None:
        if self._session.is_closing:
            raise SessionError(f"This agent is closed. Resume the session {self.session_id} to go on with it.")

    async def _withdraw(self, item_id: str, watch: PromptWatch) -> None:
        """The caller of `run` has gone. What others have queued is not its to discard."""
        with trio.CancelScope(shield=True), suppress(AgentError):
            if not watch.is_claimed:
                await self.remove(item_id)
            if not watch.done.is_set():
                self.cancel("parent" if self._session.info.parent_effect else "user", keep_inbox=True)
                await watch.done.wait()
                await self.remove(item_id)  # If the model never saw it, it has been parked with the rest.

    async def _maintain(self, task: Request) -> MaintenanceEnded:
        with self.updates() as updates:
            if not self._driver.is_idle or not (await self._submit(Maintain(task))).events:
                raise SessionError("The agent is busy. Wait with when_idle(), then try again.")
            try:
                async for update in updates:
                    if isinstance(update, MaintenanceEnded):
                        self._driver.raise_escaped()
                        return update
            except trio.Cancelled:
                if self.state.task is not None:
                    self.cancel(keep_inbox=True)
                raise
        self._driver.raise_escaped()
        raise SessionError("The agent was closed.")


class _TurnWatch(PromptWatch):
    """Is also done when a turn begins to wait."""

    def __init__(self, state: Callable[[], State]) -> None:
        super().__init__()
        self._state = state
        self.waiting: State | None = None

    def observe(self, update: Update) -> None:
        super().observe(update)
        is_open = isinstance(update, Status) and self._id is not None and not self.done.is_set()
        if is_open and update == _WAITING and self._state().is_waiting:
            self.waiting = self._state()
            self.done.set()


async def maintain(agent: Agent, task: Request) -> MaintenanceEnded:
    """Give the policies a task between turns. Raises `SessionError` during one."""
    return await agent._maintain(task)  # noqa: SLF001


def session_of(agent: Agent) -> LiveSession:
    """For the harness, the command and its hosts. Private, so that no embedder comes to rely on a session's parts."""
    return agent._session  # noqa: SLF001


def run_streaming(
    agent: Agent,
    prompt: str | UserMessage,
    output_type: Any,
    deps: object,
    observer: Callable[[Update], None],
    left: trio.CancelScope,
) -> Awaitable[TurnResult]:
    """`Agent.run`, which also tells `observer` of the prompt's updates. The asyncio bridge builds `stream` on it."""
    return agent._run(prompt, output_type, deps, observer, left)  # noqa: SLF001


def told_by(agent: Agent) -> int:
    """The number of the last event that the agent's observers have heard of."""
    return agent._told  # noqa: SLF001


def missed_events(agent: Agent, since: int | None, until: int) -> Callable[[], Awaitable[list[Event]]] | None:
    """How to read the events that a new subscriber, who hears of those after `until`, has asked for too."""
    if since is None:
        return None
    if type(since) is not int or not 0 <= since <= agent.state.seq:
        raise ValueError(f"since must be the seq of an event, a number from 0 to {agent.state.seq}, not {since!r}.")
    return partial(agent._events_between, since, until)  # noqa: SLF001


def _shape_of(output_type: Any) -> "Shape | None":
    if output_type is None:
        return None
    from fc_agent.runtime.shapes import shape_of

    try:
        return shape_of(output_type)
    except TypeError as error:
        raise TypeError(f"This cannot be an output_type: {error}.") from error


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
