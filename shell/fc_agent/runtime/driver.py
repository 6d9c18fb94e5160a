"""The host's loop: step, persist, perform. One task takes the inputs in order; each effect gets a task of its own.

An `Exception` from a provider, tool or plugin is a failure that the machine hears of. Anything else, such as what
`pytest.fail` raises, is meant for the caller. It *escapes*: the turn ends, and the next to wait on the agent gets it.
"""

import errno
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal, TypeAlias

import trio
from attrs import define, evolve, field

from fc_agent.base.errors import AgentError, SessionError, StorageError
from fc_agent.providers.base import Attempt, stream_of
from fc_agent.runtime.pacing import Pacer
from fc_agent.runtime.updates import Frame, Observers, Status
from fc_agent.storage.base import Journal
from fc_core.effects import Abort, CallProvider, Dispatch, Effect, EmitReminder, Perform, RunToolBatch, Sleep
from fc_core.inputs import Cancel, Input, Outcome, Progress
from fc_core.machine import Transition, step
from fc_core.outcomes import Aborted, Denial, Failed, Stream
from fc_core.payloads import Reply
from fc_core.records import Record, encode_record
from fc_core.state import State
from fc_core.usage import NO_USAGE, Usage

DRAIN_S = 3.0
"""How long an aborted effect may take to report before the turn ends without it."""

Work: TypeAlias = CallProvider | Dispatch | Sleep | Perform


@define
class Running:
    """An effect in flight. Its handler keeps `usage` and `if_aborted` current, so an abort loses neither."""

    id: int
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    usage: Usage = NO_USAGE
    denials: tuple[Denial, ...] = ()
    """The denied calls that a subagent made on its behalf."""
    if_aborted: Callable[[], Reply] = Aborted
    _stream_of: Callable[[Reply], Stream | None] | None = field(default=None, init=False)


def follow(running: Running, attempt: Attempt, *, keep_stream: bool) -> None:
    """However the effect ends, its outcome then has what the attempt streamed."""
    running.if_aborted = attempt.interrupted
    running._stream_of = partial(stream_of, attempt) if keep_stream else None  # noqa: SLF001


def outcome_for(running: Running, reply: Reply, at: float = 0.0) -> Outcome:
    stream = running._stream_of(reply) if running._stream_of else None  # noqa: SLF001
    return Outcome(running.id, reply, running.usage, stream=stream, at=at)


@define
class _Ticket:
    given: Input | None
    """None asks for a flush."""
    done: trio.Event | None = None
    result: Transition | None = None
    error: Exception | None = None


class Driver:
    def __init__(
        self,
        state: State,
        journal: Journal,
        handle: Callable[[Work, Running], Awaitable[Reply]],
        observers: Observers,
        pacer: Pacer | None = None,
    ) -> None:
        self._pacer = pacer or Pacer()
        self.state = state
        self.storage_failure: Failed | None = None
        """Set while the state is ahead of the journal."""
        self._journal, self._handle, self._observers = journal, handle, observers
        self._send, self._receive = trio.open_memory_channel[_Ticket](math.inf)
        self._backlog = 0
        self._cancels_waiting = 0
        self._running: dict[int, Running] = {}
        self._unwritten: deque[Record] = deque()
        self._quiet = trio.Event()
        self._told = "waiting" if state.is_waiting else "idle"
        self._escaped: BaseException | None = None
        self._is_halted = False
        observers.on_escape = self._escape

    @property
    def is_idle(self) -> bool:
        """Nothing will happen until the next input. A turn that waits for an answer counts."""
        return (self.state.is_idle or self.state.is_waiting or self._is_halted) and not self._backlog

    def post(self, given: Input) -> None:
        """Queue an input. Once a cancel is queued, no further effect starts until the machine has seen it."""
        self._enqueue(_Ticket(evolve(given, at=_now())))

    async def submit(self, given: Input) -> Transition:
        """Queue an input and wait until it is journalled."""
        transition = await self._wait_for(evolve(given, at=_now()))
        assert transition is not None
        return transition

    async def when_idle(self) -> None:
        await trio.lowlevel.checkpoint()
        while not self.is_idle:
            self._quiet = trio.Event() if self._quiet.is_set() else self._quiet
            await self._quiet.wait()

    async def flush(self) -> None:
        """Wait until all that is queued is durable."""
        await self._wait_for(None)

    def raise_escaped(self) -> None:
        """Each is raised once."""
        escaped, self._escaped = self._escaped, None
        if escaped is not None:
            raise escaped

    def stop(self) -> None:
        self._send.close()

    async def run(self) -> None:
        """Until `stop`. Shielded, because a cancelled host still has to journal how its turn ended."""
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as effects:
                async for ticket in self._receive:
                    await self._pacer.wait()
                    try:
                        if ticket.given is None:
                            await self._flush()
                        elif not self._is_halted:
                            ticket.result = await self._take(ticket.given, effects)
                    except Exception as error:
                        ticket.error = error
                        self._answer_instead(ticket.given, error)
                    except BaseException as error:
                        self._halt(error)
                    self._backlog -= 1
                    if ticket.done is not None:
                        ticket.done.set()
                    self._note_idleness()
                effects.cancel_scope.cancel()

    async def _wait_for(self, given: Input | None) -> Transition | None:
        done = trio.Event()
        if not self._enqueue(ticket := _Ticket(given, done)):
            raise SessionError("The agent is closed.")
        # Shielded, or a cancelled caller could not tell whether its input was taken.
        with trio.CancelScope(shield=True):
            await done.wait()
        if ticket.error is not None:
            raise ticket.error
        if given is not None and ticket.result is None:
            self.raise_escaped()
            raise SessionError("This agent was stopped by what a policy or its store raised. Close it, and resume.")
        return ticket.result

    def _enqueue(self, ticket: _Ticket) -> bool:
        """False once the driver has stopped."""
        try:
            self._send.send_nowait(ticket)
        except trio.ClosedResourceError:
            return False
        self._backlog += 1
        self._cancels_waiting += isinstance(ticket.given, Cancel)
        return True

    async def _take(self, given: Input, effects: trio.Nursery) -> Transition:
        self._cancels_waiting -= isinstance(given, Cancel)
        transition = step(self.state, given)
        for policy, error in transition.raised:
            log_error(f"The policy {policy!r}", error)
        if not transition.events:
            return transition
        is_durable = await self._persist(transition)
        self.state = transition.state
        if not (self.state.is_idle or self.state.is_waiting):
            self._tell("running")
        for event in transition.events:
            self._observers.publish(event)
        for effect in transition.effects:
            self._start(effect, effects, is_durable)
        return transition

    def _escape(self, error: BaseException) -> None:
        if self._escaped is None:
            self._escaped = escaping(error) or error
            self.post(Cancel("host", keep_inbox=True, error=Failed("internal", describe_exception(self._escaped))))

    def _halt(self, error: BaseException) -> None:
        """It escaped from a transition, so no more can be decided. The journal is left as after a crash."""
        self._is_halted = True
        self._escape(error)
        for running in self._running.values():
            running.scope.cancel()
        self._observers.publish(Status("closed"))

    def _answer_instead(self, given: Input | None, error: Exception) -> None:
        """A plugin's reply can be one that the machine cannot digest. Its effect is still owed an outcome."""
        if isinstance(given, Outcome) and not isinstance(given.reply, Failed) and not self.state.is_waiting:
            self.post(Outcome(given.id, Failed("internal", f"Unusable reply: {type(error).__name__}: {error}")))

    async def _persist(self, transition: Transition) -> bool:
        try:
            await self._catch_up()
            await self._journal.append(transition.record, sync=transition.needs_sync)
        except Exception as error:
            if not isinstance(error, OSError | AgentError):
                log_error("The store", error)
            # A deferred answer can be given again, so refusing it keeps the turn.
            is_answer = self.state.is_waiting and isinstance(transition.input, Outcome)
            if is_answer or not isinstance(transition.input, Outcome | Progress | Cancel):
                raise StorageError(_storage_message(error)) from error
            # What has happened cannot be refused. Keep its record for when the disk has room, and end the turn.
            encode_record(transition.record)  # Raises if the fault lies in the record and not in the store.
            self._unwritten.append(transition.record)
            self.storage_failure = Failed("storage", _storage_message(error))
            if not isinstance(transition.input, Cancel):
                self.post(Cancel("host", keep_inbox=True, error=self.storage_failure))
            return False
        return True

    async def _flush(self) -> None:
        try:
            await self._catch_up()
            await self._journal.sync()
        except Exception as error:
            raise StorageError(_storage_message(error)) from error

    async def _catch_up(self) -> None:
        while self._unwritten:
            await self._journal.append(self._unwritten[0], sync=False)
            self._unwritten.popleft()
        self.storage_failure = None

    def _start(self, effect: Effect, effects: trio.Nursery, is_durable: bool) -> None:
        match effect:
            case EmitReminder():
                self._observers.publish(Frame("reminder", effect.text))
            case Abort():
                aborted = [self._running[each] for each in effect.ids if each in self._running]
                for running in aborted:
                    running.scope.cancel()
                effects.start_soon(self._give_up_on, aborted)
            case RunToolBatch() | CallProvider() | Sleep() | Perform():
                for work in effect.calls if isinstance(effect, RunToolBatch) else (effect,):
                    self._running[work.id] = running = Running(work.id)
                    effects.start_soon(self._perform, work, running, is_durable)

    async def _perform(self, work: Work, running: Running, is_durable: bool) -> None:
        reply: Reply | None = None
        if self._cancels_waiting or running.scope.cancel_called or not is_durable:
            reply = Aborted(started=False)
        else:
            try:
                with running.scope:
                    reply = await self._handle(work, running)
            except Exception as error:
                log_error("A provider, plugin or approver", error)
                reply = Failed("internal", describe_exception(error))
            except BaseException as error:
                if escaping(error) is None:
                    raise
                self._escape(error)
                reply = Failed("internal", describe_exception(error))
        self._report(running, reply or running.if_aborted())

    async def _give_up_on(self, aborted: list[Running]) -> None:
        await trio.sleep(DRAIN_S)
        for running in aborted:
            if running.id in self._running:
                self._report(running, running.if_aborted())

    def _report(self, running: Running, reply: Reply) -> None:
        if self._running.pop(running.id, None):
            self._enqueue(_Ticket(outcome_for(running, reply, _now())))

    def _note_idleness(self) -> None:
        if self.is_idle:
            self._quiet.set()
            self._tell("waiting" if self.state.is_waiting else "idle")

    def _tell(self, status: Literal["running", "waiting", "idle"]) -> None:
        if status != self._told:
            self._told = status
            self._observers.publish(Status(status))


def log_error(who: str, error: BaseException) -> None:
    """The model and the turn's result get one line of it. Whoever wrote the code needs the traceback."""
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return  # Running out of descriptors can strike any line, even an import, and is not that line's fault.
    logging.getLogger("fc_agent").error("%s raised an exception.", who, exc_info=error)


def _now() -> float:
    return round(time.time(), 3)


def escaping(error: BaseException) -> BaseException | None:
    """The first thing in `error` that is neither an `Exception` nor a cancellation, out of any groups around it."""
    if isinstance(error, BaseExceptionGroup):
        return next((found for each in error.exceptions if (found := escaping(each)) is not None), None)
    return None if isinstance(error, Exception | trio.Cancelled) else error


def describe_exception(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}"


def _storage_message(error: Exception) -> str:
    if isinstance(error, AgentError):  # It says what to do.
        return f"The session's journal could not be written. {error}"
    why = error.strerror if isinstance(error, OSError) and error.strerror else describe_exception(error)
    return f"The session's journal could not be written: {why}. Free some space or mend the store, then try again."
