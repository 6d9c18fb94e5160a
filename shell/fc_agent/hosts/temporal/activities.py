"""A worker. Temporal needs asyncio and the handlers need trio, so each activity is handed to one trio thread."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from datetime import timedelta
from functools import partial
from typing import TypeVar

import trio
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from fc_agent.base.errors import AgentError, StorageError
from fc_agent.harness.harness import open_harness
from fc_agent.hosts.temporal.messages import REFUSED, Job, Session, journal_queue
from fc_agent.hosts.temporal.mirror import Mirrors, outcome_of
from fc_agent.hosts.temporal.workflow import SessionWorkflow
from fc_agent.runtime.driver import DRAIN_S, Running
from fc_agent.runtime.setup import Surroundings
from fc_agent.storage.files import FileStore
from fc_core.inputs import Input
from fc_core.serde import to_json

T = TypeVar("T")

_BEAT = timedelta(seconds=0.5)
"""A cancel reaches an activity only in the answer to a heartbeat."""
_GRACE = timedelta(seconds=20)


class _Activities:
    def __init__(self, mirrors: Mirrors, nursery: trio.Nursery) -> None:
        self._mirrors, self._nursery, self._token = mirrors, nursery, trio.lowlevel.current_trio_token()

    @activity.defn
    async def open(self, session: Session) -> str:
        return await _beating(self._in_trio(partial(self._mirrors.open, session)))

    @activity.defn
    async def read(self, session_id: str, offset: int) -> bytes:
        return await _beating(self._in_trio(partial(self._mirrors.read, session_id, offset)))

    @activity.defn
    async def append(self, session: Session, offset: int, lines: bytes) -> bool:
        return await _beating(self._in_trio(partial(self._mirrors.append, session, offset, lines)))

    @activity.defn
    async def close(self, session: Session) -> bool:
        return await _beating(self._in_trio(partial(self._mirrors.close, session)))

    @activity.defn
    async def perform(self, session: Session, job: Job) -> str:
        running = Running(job.id)
        outcome = self._in_trio(partial(self._mirrors.perform, session, job, running))
        try:
            return await _beating(outcome)
        except asyncio.CancelledError:
            self._token.run_sync_soon(running.scope.cancel)
            await _beat_until(outcome, time.monotonic() + DRAIN_S)
            why = activity.cancellation_details()
            if why is None or not why.cancel_requested:  # It is not the turn that ends: to the session, this is a loss.
                raise ApplicationError("The worker gave this effect up.") from None
            return outcome.result() if outcome.done() else outcome_of(running, None)

    def stop(self) -> None:
        self._token.run_sync_soon(self._nursery.cancel_scope.cancel)

    def _in_trio(self, function: Callable[[], Awaitable[T]]) -> asyncio.Future[T]:
        result: Future[T] = Future()

        async def run() -> None:
            try:
                result.set_result(await function())
            except Exception as error:
                is_final = isinstance(error, AgentError) and not isinstance(error, StorageError)
                result.set_exception(
                    ApplicationError(str(error), type=REFUSED, non_retryable=True) if is_final else error
                )

        self._token.run_sync_soon(self._nursery.start_soon, run)
        return asyncio.wrap_future(result)


async def _beating(result: asyncio.Future[T]) -> T:
    await _beat_until(result, float("inf"))
    return result.result()


async def _beat_until(result: asyncio.Future[T], deadline: float) -> None:
    while not (await asyncio.wait([result], timeout=_BEAT.total_seconds()))[0] and time.monotonic() < deadline:
        activity.heartbeat()


async def serve(client: Client, queue: str, slots: int, around: Surroundings, note: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    started: asyncio.Future[_Activities] = loop.create_future()

    async def deliver(session_id: str, given: Input) -> None:
        update = client.get_workflow_handle(session_id).execute_update("submit", to_json(given))
        # No thread waits for it: the update is answered by an append, which needs one.
        token, answered = trio.lowlevel.current_trio_token(), trio.Event()
        (result := asyncio.run_coroutine_threadsafe(update, loop)).add_done_callback(
            lambda _: token.run_sync_soon(answered.set)
        )
        await answered.wait()
        result.result()

    async def host() -> None:
        store = FileStore(around.homes.sessions)
        opening = open_harness(store=store, environ=around.environ, declared=False)
        async with opening as harness, trio.open_nursery() as tasks:
            mirrors = Mirrors(harness, store, deliver, note)
            loop.call_soon_threadsafe(started.set_result, _Activities(mirrors, tasks))
            await mirrors.drop_the_unused()

    thread = asyncio.ensure_future(asyncio.to_thread(trio.run, host))
    thread.add_done_callback(lambda _: stopping.set())
    offered = await started
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopping.set)
    worker = partial(
        Worker,
        client,
        max_concurrent_activities=slots,
        max_heartbeat_throttle_interval=_BEAT,
        graceful_shutdown_timeout=_GRACE,
    )
    try:
        async with (
            worker(task_queue=journal_queue(queue), activities=[offered.read, offered.append]),
            worker(
                task_queue=queue,
                workflows=[SessionWorkflow],
                activities=[offered.open, offered.read, offered.append, offered.perform, offered.close],
                max_concurrent_workflow_tasks=8,  # They share one interpreter lock, so more would only slow each.
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
            ),
        ):
            note(f"Serving the queue {queue}. Sessions are in {around.homes.sessions}.")
            await stopping.wait()
    finally:
        if not thread.done():
            offered.stop()
        await thread
