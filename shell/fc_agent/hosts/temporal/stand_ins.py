"""The parts of an agent that differ on a worker, where the machine runs elsewhere."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TypeAlias

from attrs import define

from fc_agent.base.errors import SessionError
from fc_agent.hosts.temporal.journal import Tail
from fc_agent.runtime.driver import Driver
from fc_agent.runtime.handlers import handle
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.updates import log_failure
from fc_core.events import Event
from fc_core.inputs import Input
from fc_core.machine import Transition
from fc_core.records import Record
from fc_core.state import State

Deliver: TypeAlias = Callable[[str, Input], Awaitable[None]]
"""Hands an input to a session's workflow, and returns once it is journalled."""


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
