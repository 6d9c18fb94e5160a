"""The parts of an agent that differ on a worker, where the machine runs elsewhere."""

from collections.abc import Awaitable, Callable
from functools import partial, reduce
from pathlib import Path
from typing import TypeAlias

from attrs import define

from fc_agent.base.errors import SessionError
from fc_agent.features.jobs import Body, Jobs
from fc_agent.harness.harness import lifecycle_of
from fc_agent.harness.lifecycle import Opened
from fc_agent.hosts.temporal.journal import Tail
from fc_agent.runtime.driver import Driver
from fc_agent.runtime.handlers import handle
from fc_agent.runtime.session import Services
from fc_agent.runtime.tool import ToolContext, ToolError
from fc_agent.runtime.updates import log_failure
from fc_core.events import Event
from fc_core.inputs import Input
from fc_core.machine import Transition, apply
from fc_core.outcomes import ToolDone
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

    def __init__(self, tail: Tail, deliver: Deliver, opened: Opened, state: State, services: Services) -> None:
        super().__init__(state, opened.journal, partial(handle, services), services.observers)
        self._tail, self._deliver, self.services = tail, partial(deliver, opened.info.id), services

    def catch_up(self) -> tuple[Event, ...]:
        events = tuple(event for record in self._tail.read() for event in record.events)
        self.state = reduce(apply, events, self.state)
        self.services.remember(events)
        return events

    def post(self, given: Input) -> None:
        async def deliver() -> None:
            try:
                await self._deliver(given)
            except Exception:  # Only progress is posted, and the effect's outcome tells it again.
                log_failure("Telling the workflow of progress")

        lifecycle_of(self.services.harness).start_task(deliver)

    async def submit(self, given: Input) -> Transition:
        await self._deliver(given)
        return Transition(given, self.catch_up(), self.state, ())


class NoJobs(Jobs):
    def start(self, kind: str, what: str, body: Body, context: ToolContext) -> ToolDone:
        raise ToolError("Nothing ran: this session moves between workers, so it has no background. Run it directly.")
