"""A worker's copies of sessions, under trio.

The shell's handlers need an agent to run on, but only the workflow may step a session. So a worker keeps a mirror: an
ordinary agent whose state follows the shared journal, and whose inputs are sent to the workflow.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeAlias, cast

import trio
from attrs import define, field

from fc_agent.base.errors import NoSuchSession, SessionError, SettingsError
from fc_agent.features.hooks import HookRunner
from fc_agent.features.jobs import Jobs
from fc_agent.harness.harness import Harness, lifecycle_of
from fc_agent.harness.lifecycle import Opened, first_input, workspace_of
from fc_agent.hosts.temporal.journal import Tail, append_at, read_page, records_in, shared_lock
from fc_agent.hosts.temporal.messages import Job, Session, dump, load
from fc_agent.runtime.accounting import Accounting
from fc_agent.runtime.agent import Agent
from fc_agent.runtime.approvals import DEFER, remember_approval
from fc_agent.runtime.driver import Driver, Running, Work, describe_exception, outcome_for
from fc_agent.runtime.handlers import handle
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.setup import Setup
from fc_agent.runtime.updates import Frame, Observers, Update, log_failure
from fc_agent.storage.base import SessionInfo, check_session_id
from fc_agent.storage.files import JOURNAL, FileStore
from fc_core.config import ModelRequest
from fc_core.effects import CallProvider, Dispatch, Perform
from fc_core.events import Answered, AttemptFailed, Event, UsageReported
from fc_core.inputs import Input
from fc_core.machine import Transition
from fc_core.outcomes import Aborted, Deferred, Failed
from fc_core.payloads import Reply
from fc_core.policies import Approval, Approve, default_policies
from fc_core.records import Record
from fc_core.state import State

Deliver: TypeAlias = Callable[[str, Input], Awaitable[None]]
"""Hands an input to a session's workflow, and returns once it is journalled."""
_KEPT_S = 300
_STORAGE_LAG_S = 60


@define
class UnwrittenJournal:
    """The journal as an agent here has it: only the workflow writes."""

    directory: Path

    async def append(self, record: Record, *, sync: bool) -> None:
        raise SessionError("Only the session's workflow writes its journal.")

    async def sync(self) -> None:
        """Each append was synced."""

    async def close(self) -> None:
        """Nothing is held open."""


class FollowingDriver(Driver):
    """Steps nothing. Its state is the journal's, and its inputs go to the workflow."""

    def __init__(self, tail: Tail, deliver: Deliver, session: LiveSession, state: State) -> None:
        super().__init__(state, session.journal, partial(handle, session), session.observers)
        self._tail, self._deliver, self.session = tail, partial(deliver, session.info.id), session

    def catch_up(self) -> tuple[Event, ...]:
        events = tuple(event for record in self._tail.read() for event in record.events)
        self.state = self.session.folded(self.state, events)
        return events

    def post(self, given: Input) -> None:
        async def deliver() -> None:
            try:
                await self._deliver(given)
            except Exception:  # Only progress is posted, and the effect's outcome tells it again.
                log_failure("Telling the workflow of progress")

        self.session.host.start_task(deliver)

    async def submit(self, given: Input) -> Transition:
        await self._deliver(given)
        return Transition(given, self.catch_up(), self.state, ())


@define
class _Mirror:
    lock: trio.Lock = field(factory=trio.Lock)
    attached: tuple[Agent, FollowingDriver] | None = None
    users: int = 0
    used_at: float = 0.0


class Mirrors:
    def __init__(self, harness: Harness, store: FileStore, deliver: Deliver, note: Callable[[str], None]) -> None:
        self._lifecycle, self._store, self._deliver, self._note = lifecycle_of(harness), store, deliver, note
        self._mirrors: dict[tuple[str, str], _Mirror] = {}

    async def open(self, session: Session) -> str:
        """Mend the journal as a resume does. Returns the first input."""
        try:
            journal, _, records = await self._store.open(session.id)
        except NoSuchSession:
            raise SessionError(
                f"The worker finds no session {session.id} in {self._store.root}. "
                "Give every worker and client the same FC_AGENT_HOME."
            ) from None
        try:
            await journal.sync()
        finally:
            await journal.close()
        async with self._using(session) as (agent, driver):
            _refuse_what_needs_one_process(driver.session)
            for warning in agent.warnings:
                self._note(f"{session.id}: warning: {warning}")
            return dump(await first_input(self._opened(session, records), driver.session))

    async def read(self, session_id: str, offset: int) -> bytes:
        return await trio.to_thread.run_sync(read_page, self._path(session_id), offset)

    async def append(self, session: Session, offset: int, lines: bytes) -> bool:
        path = self._path(session.id)
        async with shared_lock(path.parent):
            is_new = await trio.to_thread.run_sync(append_at, path, offset, lines)
        events = [event for record in records_in(lines, offset) for event in record.events]
        spending = [
            each for each in events if isinstance(each, Answered | AttemptFailed | UsageReported) and each.usage
        ]
        if is_new and spending:
            self._lifecycle.start_task(self._book, session, spending)
        return is_new

    async def perform(self, session: Session, job: Job, running: Running) -> str:
        async with shared_lock(self._path(session.id).parent), self._using(session) as (_, driver):
            with trio.move_on_after(_STORAGE_LAG_S):
                while driver.state.seq < job.seq:
                    await trio.sleep(0.1)
                    driver.catch_up()
            if driver.state.seq < job.seq:
                raise SessionError("Nothing ran: the worker does not see the end of the journal. Check its storage.")
            reply: Reply | None = None
            if running.scope.cancel_called or all(each.id != job.id for each in driver.state.pending):
                reply = Aborted(started=False)
            else:
                try:
                    with running.scope:
                        reply = await _handle(driver.session, job, running)
                except Exception as error:
                    reply = Failed("internal", describe_exception(error))
            return outcome_of(running, reply)

    async def close(self, session: Session) -> bool:
        async with self._using(session) as (_, driver):
            for feature in driver.session.features:
                if isinstance(feature, HookRunner):
                    await feature.end_session()
        await self._drop((session.id, session.opening))
        return True

    async def drop_the_unused(self) -> None:
        """Runs for ever. Only one worker is told that a session has ended, so the others must let it expire."""
        while True:
            await trio.sleep(_KEPT_S / 10)
            for key, mirror in list(self._mirrors.items()):
                if trio.current_time() - mirror.used_at > _KEPT_S:
                    await self._drop(key)

    async def _drop(self, key: tuple[str, str]) -> None:
        if (mirror := self._mirrors.get(key)) and not mirror.users:
            del self._mirrors[key]
            try:
                if mirror.attached:
                    await mirror.attached[0].aclose()
            except Exception:
                log_failure("Closing a session")

    async def _book(self, session: Session, spending: Iterable[Event]) -> None:
        """For `fc-agent usage`. Whoever wrote a record books it, so nothing counts twice."""
        try:
            async with self._using(session) as (agent, _):
                homes = self._lifecycle.around.homes
                books = Accounting(lambda: agent.state, Observers(), homes, has_store=True, is_subagent=False)
                for event in spending:
                    books.observe(event)
        except Exception:
            log_failure("Booking usage")

    @asynccontextmanager
    async def _using(self, session: Session) -> AsyncIterator[tuple[Agent, FollowingDriver]]:
        mirror = self._mirrors.setdefault((session.id, session.opening), _Mirror())
        mirror.users += 1
        try:
            async with mirror.lock:
                agent, driver = mirror.attached = mirror.attached or await self._attach(session)
            self._lifecycle.agents[session.id] = agent  # A subagent looks its parent up there.
            driver.catch_up()
            yield agent, driver
        finally:
            mirror.users -= 1
            mirror.used_at = trio.current_time()

    async def _attach(self, session: Session) -> tuple[Agent, FollowingDriver]:
        tail = Tail(self._path(session.id))
        opened = self._opened(session, await trio.to_thread.run_sync(tail.read))
        stand_in, setup = partial(FollowingDriver, tail, self._deliver), _defer if session.wait_for_approval else None
        live = await self._lifecycle.attach(opened, session.settings, stand_in, setup)
        for feature in live.features:
            if isinstance(feature, Jobs):
                feature.refusal = "this session moves between workers, so it has no background. Run it directly."
        agent, driver = live.agent, cast(FollowingDriver, live.driver)

        def tell(update: Update) -> None:
            if isinstance(update, Frame) and update.kind == "notice":
                self._note(f"{session.id}: {update.text}")

        agent.subscribe(tell)
        return agent, driver

    def _opened(self, session: Session, records: Sequence[Record] = ()) -> Opened:
        info, journal = SessionInfo(id=session.id, cwd=session.cwd), UnwrittenJournal(self._path(session.id).parent)
        return Opened(info=info, journal=journal, cwd=workspace_of(records, session.cwd), records=records)

    def _path(self, session_id: str) -> Path:
        return self._store.root / check_session_id(session_id) / JOURNAL


def outcome_of(running: Running, reply: Reply | None) -> str:
    """As it passes through Temporal. An effect with no reply was aborted."""
    return dump(outcome_for(running, reply or running.if_aborted()))


async def _handle(live: LiveSession, job: Job, running: Running) -> Reply:
    work = _work_of(job, live.driver.state)
    if job.approval is None:
        reply = await handle(live, work, running)
        is_approval = isinstance(work, Perform) and isinstance(work.request, Approve)
        return Approval("nobody") if is_approval and isinstance(reply, Deferred) else reply  # The workflow then waits.
    assert isinstance(work, Perform) and isinstance(work.request, Approve)
    return await remember_approval(live.context, load(job.approval, Approval), work.request.rules)


def _defer(setup: Setup) -> None:
    setup.approve = DEFER


def _work_of(job: Job, state: State) -> Work:
    if job.dispatch is not None:
        return load(job.dispatch, Dispatch)
    if job.perform is not None:
        return load(job.perform, Perform)
    assert state.header is not None
    return CallProvider(job.id, ModelRequest(state.header, state.transcript.messages, state.config.session_id))


def _refuse_what_needs_one_process(live: LiveSession) -> None:
    if live.settings.options.tool_presentation != "native":
        raise SettingsError('Code mode cannot run across workers. Set "tool_presentation" to "native".')
    if list(map(type, live.driver.state.roster.policies)) != list(map(type, default_policies())):
        raise SettingsError("A workflow runs the built-in policies only. Turn off the plugins that bring their own.")
