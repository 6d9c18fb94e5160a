"""Calls between an asyncio loop and a trio run in a thread of its own, with cancellation in both directions.

A thread, and not trio's guest mode: the application keeps its signal handlers, and no fsync stalls its loop.
Each direction is one FIFO queue, so what is posted before a result arrives before it.
"""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

import trio

from fc_agent.base.errors import SessionError

T = TypeVar("T")

_GRACE_S = 2.5
"""What a cancelled task gets for cleaning up: most of the time that an aborted call has."""


class Portal:
    def __init__(self) -> None:
        self.is_closed = False
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        self._stop = trio.Event()
        self._started: asyncio.Future[None] = self._loop.create_future()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._thread = threading.Thread(target=self._run, name="fc-agent", daemon=True)
        self._tasks: set[asyncio.Task[None]] = set()
        self.faces: dict[Any, Any] = {}
        """The asyncio face of each live agent that has one. Only trio's thread changes this."""

    async def __aenter__(self) -> Self:
        self._thread.start()
        try:
            await patiently(self._started)
        except asyncio.CancelledError:
            await self.__aexit__()
            raise
        self._started.result()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.post_to_trio(self._stop.set)
        self.is_closed = True
        await patiently(self._ended)
        self._thread.join()
        self._ended.result()

    @property
    def is_in_trio(self) -> bool:
        """Whether the caller runs in trio's thread."""
        return threading.current_thread() is self._thread

    def post_to_trio(self, function: Callable[..., object], *arguments: object) -> None:
        """`function` must not raise."""
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function, *arguments)

    def post_to_loop(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop was closed without leaving the harness.
            self._loop.call_soon_threadsafe(function, *arguments, context=self._context)

    def start_in_trio(self, function: Callable[[], Awaitable[T]]) -> tuple[asyncio.Future[T], trio.CancelScope]:
        if self.is_closed:
            raise SessionError("The harness is closed. Use it inside its `async with` block.")
        future: asyncio.Future[T] = self._loop.create_future()
        scope = trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    self.post_to_loop(future.set_result, await function())
            except trio.Cancelled:
                self.post_to_loop(future.set_exception, SessionError("The harness was closed."))
                raise
            except BaseException as error:
                self.post_to_loop(future.set_exception, error)
            if scope.cancelled_caught:
                self.post_to_loop(future.cancel)

        self.post_to_trio(self._nursery.start_soon, run)
        return future, scope

    async def in_trio(
        self, function: Callable[[], Awaitable[T]], undo: Callable[[T], Awaitable[object]] | None = None
    ) -> T:
        """A cancelled caller waits until `function` has unwound. `undo` gets a result that came too late for it."""
        future, scope = self.start_in_trio(function)
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            self.post_to_trio(scope.cancel)
            with suppress(asyncio.CancelledError):
                await patiently(future)
            if not future.cancelled() and future.exception() is None and undo and not self.is_closed:
                await undo(future.result())
            raise
        return future.result()

    async def on_loop(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call `function`, async or not, on the application's loop: from trio, in a task of its own."""
        if not self.is_in_trio:
            return await _awaited(function(*arguments))
        finished = trio.Event()
        tasks: list[asyncio.Task[None]] = []
        results: list[Any] = []
        errors: list[BaseException] = []

        async def call() -> None:
            try:
                results.append(await _awaited(function(*arguments)))
            except asyncio.CancelledError:
                raise
            except BaseException as error:
                errors.append(error)

        def start() -> None:
            tasks.append(task := self._loop.create_task(call()))
            self._tasks.add(task)  # The loop holds tasks only weakly.
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: self.post_to_trio(finished.set))

        await trio.lowlevel.checkpoint_if_cancelled()
        self.post_to_loop(start)
        try:
            await finished.wait()
        except trio.Cancelled:
            self.post_to_loop(lambda: tasks[0].cancel())
            with trio.CancelScope(deadline=trio.current_time() + _GRACE_S, shield=True):
                await finished.wait()
            if not results:
                raise
        if not results:
            raise errors[0] if errors else RuntimeError("the application cancelled its task")
        return results[0]

    def _run(self) -> None:
        try:
            trio.run(self._serve)
        except BaseException as error:
            self.post_to_loop(self._fail, error)
        else:
            self.post_to_loop(self._ended.set_result, None)

    def _fail(self, error: BaseException) -> None:
        (self._ended if self._started.done() else self._started).set_exception(error)

    async def _serve(self) -> None:
        async with trio.open_nursery() as self._nursery:
            self._token = trio.lowlevel.current_trio_token()
            self.post_to_loop(self._started.set_result, None)
            await self._stop.wait()
            self._nursery.cancel_scope.deadline = trio.current_time() + _GRACE_S


async def _awaited(returned: object) -> Any:
    return await returned if inspect.isawaitable(returned) else returned


async def patiently(future: asyncio.Future[Any]) -> None:
    """Wait until it is done, and only then pass on any cancellation that came in the meantime."""
    cancelled: asyncio.CancelledError | None = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        raise cancelled
