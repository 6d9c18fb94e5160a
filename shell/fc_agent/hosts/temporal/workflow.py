"""A session as a workflow: step, append, perform, as in `runtime.driver`.

Temporal replays this code, so it must be deterministic. The core is pure and all else here is Temporal's own, which is
why it needs no sandbox. An append is a full activity and not a local one: a local one can run, be forgotten with its
workflow task, and run again with a different record.
"""

import asyncio
from collections import deque
from dataclasses import replace
from datetime import timedelta
from functools import reduce
from typing import Any, cast

from attrs import evolve
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError

from fc_agent.base.errors import unwrap_or_raise
from fc_agent.hosts.temporal.journal import records_in
from fc_agent.hosts.temporal.messages import REFUSED, WORKFLOW, Job, Session, Start, dump, journal_queue, load
from fc_agent.storage.journal_format import record_line
from fc_core.effects import Abort, EmitReminder, Perform, RunToolBatch
from fc_core.inputs import Cancel, Input, Outcome, Recover
from fc_core.machine import apply, initial_state, step
from fc_core.outcomes import OUTCOME_UNKNOWN, Aborted, Done, Failed
from fc_core.payloads import Reply
from fc_core.policies import Approval, Approve, default_policies
from fc_core.policies.requests import CallModel
from fc_core.serde import from_json

_INPUT = cast(type[Input], Input)
_ONCE = RetryPolicy(maximum_attempts=1)
_THRICE = RetryPolicy(maximum_attempts=3)
_UNTIL_DONE = RetryPolicy(maximum_interval=timedelta(seconds=30))
_NO_LIMIT = timedelta(days=365)
"""Temporal wants a limit. Effects have their own, and the heartbeat tells of a lost one."""
_MAX_HISTORY_BYTES = 10 * 2**20


@workflow.defn(name=WORKFLOW, sandboxed=False)
class SessionWorkflow:
    @workflow.init
    def __init__(self, start: Start) -> None:
        self._session: Session = start.session
        self._state = initial_state(default_policies())
        self._journal_size = 0
        self._is_loaded = False
        self._inputs: deque[Input] = deque()
        self._is_appending = False
        self._running: dict[int, asyncio.Task[None]] = {}
        self._aborted: set[int] = set()
        self._answers: dict[int, Approval] = {}

    @workflow.run
    async def run(self, start: Start) -> None:
        serving = asyncio.create_task(self._serve(start.due))
        while not serving.done():
            try:
                await asyncio.shield(serving)
            except asyncio.CancelledError:  # Temporal's own cancel. The turn must still be closed in the journal.
                self._inputs.append(Cancel("host"))
        if (due := serving.result()) is not None:
            workflow.continue_as_new(Start(self._session, due))

    @workflow.signal
    def post(self, given: dict[str, Any]) -> None:
        """An input as the journal spells it: a followup, a steer, a cancel."""
        parsed = from_json(given, _INPUT).value_or(None)
        if parsed is not None and not isinstance(parsed, Outcome | Recover):
            self._inputs.append(parsed)
        else:
            workflow.logger.warning("A signal is ignored: it is not an input that a client may send.")

    @workflow.update
    async def submit(self, given: dict[str, Any]) -> None:
        """`post`, and wait until it is journalled."""
        self.post(given)
        await workflow.wait_condition(lambda: not self._inputs and not self._is_appending)

    @workflow.update
    async def approve(self, call_id: str, answer: str, reason: str) -> None:
        await workflow.wait_condition(lambda: self._is_loaded)
        asks = {
            each.ask.request.call_id: each.id
            for each in self._state.pending
            if each.ask and isinstance(each.ask.request, Approve) and each.id not in self._answers
        }
        if call_id not in asks or not self._session.wait_for_approval:
            waiting = f" This one does: {', '.join(asks)}." if asks and call_id not in asks else ""
            raise ApplicationError(f"No call {call_id!r} waits for approval.{waiting}", type=REFUSED)
        approval = from_json({"type": Approval.type, "answer": answer, "reason": reason}, Approval)
        self._answers[asks[call_id]] = unwrap_or_raise(approval, lambda why: ApplicationError(why, type=REFUSED))

    async def _serve(self, due: list[Job] | None) -> list[Job] | None:
        """Until the session is idle, or, with the effects that are due, until the history is long."""
        if due is None:
            self._session = replace(self._session, opening=workflow.info().run_id)
            self._inputs.appendleft(load(await self._activity("open", str, self._session), _INPUT))
        await self._load()
        for job in due or ():
            self._start(job)
        while True:
            if self._state.is_idle and not self._inputs:
                await self._close()
                await workflow.wait_condition(lambda: bool(self._inputs) or workflow.all_handlers_finished())
                if not self._inputs:
                    return None
            await workflow.wait_condition(lambda: bool(self._inputs))
            due = await self._take_inputs()
            is_between_effects = not (self._running or self._answers or any(job.id in self._aborted for job in due))
            if due and is_between_effects and self._is_history_long():
                await workflow.wait_condition(lambda: bool(self._inputs) or workflow.all_handlers_finished())
                if not self._inputs:
                    return due
            for job in due:
                self._start(job)

    async def _load(self) -> None:
        """In pages, so that no workflow task is long, and so that each run claims the same payloads."""
        while page := await self._activity("read", bytes, self._session.id, self._journal_size):
            for record in records_in(page, self._journal_size):
                self._state = reduce(apply, record.events, self._state)
            self._journal_size += len(page)
        self._is_loaded = True

    async def _take_inputs(self) -> list[Job]:
        """Step through all that is queued, and make it durable. Returns the effects to start."""
        lines, due, aborted = [], [], set[int]()
        while self._inputs:
            given = evolve(self._inputs.popleft(), at=round(workflow.time(), 3))
            transition = step(self._state, given)
            self._state = transition.state
            if transition.events:
                lines.append(record_line(transition.record))
            for effect in transition.effects:
                if isinstance(effect, Abort):
                    aborted.update(effect.ids)
                elif not isinstance(effect, EmitReminder):
                    works = effect.calls if isinstance(effect, RunToolBatch) else (effect,)
                    due += [Job.of(work, self._state.seq) for work in works]
        if data := b"".join(lines):
            self._is_appending = True
            await self._activity("append", bool, self._session, self._journal_size, data)
            self._journal_size += len(data)
            self._is_appending = False
        self._aborted |= aborted
        return due

    def _is_history_long(self) -> bool:
        info = workflow.info()
        return (
            info.is_continue_as_new_suggested()
            or info.get_current_history_length() >= self._session.max_history
            or info.get_current_history_size() >= _MAX_HISTORY_BYTES
        )

    def _start(self, job: Job) -> None:
        async def run() -> None:
            self._inputs.append(await self._outcome(job))
            del self._running[job.id]
            self._aborted.discard(job.id)
            self._answers.pop(job.id, None)

        self._running[job.id] = asyncio.create_task(run())

    async def _outcome(self, job: Job) -> Outcome:
        if job.id in self._aborted or any(isinstance(each, Cancel) for each in self._inputs):
            return Outcome(job.id, Aborted(started=False))
        if job.sleep_s is not None:
            return Outcome(job.id, await self._sleep(job.id, job.sleep_s))
        outcome = await self._perform(job)
        if outcome.reply == Approval("nobody") and self._session.wait_for_approval:
            # No hook has answered. A person may take days, so the wait holds no worker.
            await workflow.wait_condition(lambda: job.id in self._answers or job.id in self._aborted)
            if job.id in self._aborted:
                return Outcome(job.id, Aborted())
            return await self._perform(replace(job, approval=dump(self._answers[job.id]), read_only=True))
        return outcome

    async def _sleep(self, effect_id: int, seconds: float) -> Reply:
        if seconds <= 0:
            return Done()
        try:
            await workflow.wait_condition(lambda: effect_id in self._aborted, timeout=seconds)
        except TimeoutError:
            return Done()
        return Aborted()

    async def _perform(self, job: Job) -> Outcome:
        activity = self._activity("perform", str, self._session, job, retry=_THRICE if job.read_only else _ONCE)
        await workflow.wait_condition(lambda: activity.done() or job.id in self._aborted)
        activity.cancel()
        try:
            return load(await activity, Outcome)
        except ActivityError as error:
            return Outcome(job.id, _reply_for(job, error.cause))

    async def _close(self) -> None:
        try:
            await self._activity("close", bool, self._session, retry=_ONCE)
        except ActivityError:
            workflow.logger.warning(
                "The worker that closed the session was lost. Its SessionEnd hooks may not have run."
            )

    def _activity(
        self, name: str, result: type, *arguments: object, retry: RetryPolicy = _UNTIL_DONE
    ) -> workflow.ActivityHandle[Any]:
        return workflow.start_activity(
            name,
            args=arguments,
            task_queue=journal_queue(workflow.info().task_queue) if name in ("read", "append") else None,
            result_type=result,
            retry_policy=retry,
            start_to_close_timeout=_NO_LIMIT,
            heartbeat_timeout=timedelta(seconds=self._session.heartbeat_s),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )


def _reply_for(job: Job, failure: BaseException | None) -> Reply:
    """For an activity that did not report."""
    if isinstance(failure, CancelledError):  # One that has started answers a cancel with a reply of its own.
        return Aborted(started=False)
    if isinstance(failure, ApplicationError) and failure.type == REFUSED:
        return Failed("internal", failure.message)
    if job.dispatch is None and (job.perform is None or isinstance(load(job.perform, Perform).request, CallModel)):
        return Failed("transport", "The worker that made this request was lost.")
    return Failed("internal", OUTCOME_UNKNOWN)
