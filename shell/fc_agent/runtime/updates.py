"""What observers are told as it happens. No observer can slow an agent down or break its turn."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, Protocol, Self, TypeAlias

import trio
from attrs import frozen

from fc_agent.providers.base import DeltaKind
from fc_core.events import Event
from fc_core.usage import Usage

_MAX_WAITING_FRAMES = 2_000


@frozen
class Frame:
    """A live fragment. It is not journalled: the event that follows holds the whole."""

    kind: Literal["text", "reasoning", "tool", "output", "notice", "reminder"]
    """`tool` names a call that the model has begun to write; `output` is a running call's; `notice` is for people;
    `reminder` is a policy's word to the model.
    """
    text: str
    call_id: str = ""


@frozen
class Status:
    value: Literal["running", "waiting", "idle", "closed"]


@frozen
class Totals:
    """What an agent has spent since it was created or resumed. One follows each response."""

    usage: Usage
    cost_usd: float | None
    """None if any part is unknown."""


Live: TypeAlias = Frame | Status | Totals
"""The updates that are not events."""
Update: TypeAlias = Event | Live


class Observers:
    def __init__(self) -> None:
        self._callbacks: tuple[Callable[[Update], None], ...] = ()
        self._of_frames: tuple[Callable[[Update], None], ...] = ()
        self._next: deque[Update] = deque()
        self._is_publishing = False
        self.on_escape: Callable[[BaseException], None] | None = None
        """Takes what an observer raises that is no `Exception`, so that the others are still told."""

    def subscribe(self, callback: Callable[[Update], None], *, frames: bool = True) -> Callable[[], None]:
        """Frames far outnumber all else, so an observer may do without them. It still gets notices."""
        self._callbacks += (callback,)
        self._of_frames += (callback,) if frames else ()

        def unsubscribe() -> None:
            self._callbacks = tuple(each for each in self._callbacks if each is not callback)
            self._of_frames = tuple(each for each in self._of_frames if each is not callback)

        return unsubscribe

    def publish(self, update: Update) -> None:
        was_publishing, self._is_publishing = self._is_publishing, True
        try:
            for callback in self._of_frames if type(update) is Frame and update.kind != "notice" else self._callbacks:
                try:
                    callback(update)
                except Exception:
                    log_failure("An observer")
                except BaseException as error:
                    if self.on_escape is None:
                        raise
                    self.on_escape(error)
        finally:
            self._is_publishing = was_publishing
        while self._next and not was_publishing:
            self.publish(self._next.popleft())

    def show(self, kind: DeltaKind, text: str) -> None:
        """Publish a piece of the model's answer."""
        if self._of_frames:
            self.publish(Frame(kind, text))

    def publish_next(self, update: Update) -> None:
        """For an observer's own news, which the others should hear after the update that caused it."""
        if self._is_publishing:
            self._next.append(update)
        else:
            self.publish(update)


def log_failure(who: str) -> None:
    logging.getLogger("fc_agent").exception("%s raised an exception, which is ignored.", who)


class _Source(Protocol):
    def subscribe(self, observer: Callable[[Update], None], /) -> Callable[[], None]: ...


class UpdateStream:
    """Iterate it inside its `with` block. A reader that falls far behind misses frames, and never an event."""

    def __init__(
        self, source: _Source, closed: bool, missed: Callable[[], Awaitable[Sequence[Event]]] | None = None
    ) -> None:
        """`missed` reads the events that come before all that `source` will tell."""
        self._waiting: deque[Update] = deque()
        self._frames = 0
        self._closed, self._missed = closed, missed
        self._arrived = self._new_event()
        self._unsubscribe = source.subscribe(self._receive)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._unsubscribe()
        self._closed = True
        self._arrived.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Update:
        await self._checkpoint()
        if self._missed is not None:
            self._waiting.extendleft(reversed(await self._missed()))
            self._missed = None
        await self._await_news()
        if not self._waiting:
            raise StopAsyncIteration
        update = self._waiting.popleft()
        self._frames -= isinstance(update, Frame)
        return update

    def _new_event(self) -> Any:
        return trio.Event()

    async def _checkpoint(self) -> None:
        await trio.lowlevel.checkpoint()

    async def _await_news(self) -> None:
        while not (self._waiting or self._closed):
            self._arrived = self._new_event()
            await self._arrived.wait()

    def _receive(self, update: Update) -> None:
        if isinstance(update, Frame):
            if self._frames >= _MAX_WAITING_FRAMES:
                return
            self._frames += 1
        self._closed |= isinstance(update, Status) and update.value == "closed"
        self._waiting.append(update)
        self._arrived.set()
