"""Keeps the event loop responsive when thousands of agents have work at the same moment.

trio runs every task that is ready before it looks at timers, sockets and signals again. So agents that go on in
lockstep would hold it for as long as all their steps take together.
"""

from collections.abc import Callable
from itertools import count

import trio

from fc_agent.runtime.garbage import COLLECTOR

_CROWD = 32
_AT_ONCE = 8
_ROUNDS_BETWEEN_COLLECTIONS = 32


class Pacer:
    """Lets a few through in each round of the loop, in the order of their arrival. It costs nothing without a crowd."""

    def __init__(self, count_agents: Callable[[], int] = lambda: 1) -> None:
        self._count_agents = count_agents
        self._waiting = trio.lowlevel.ParkingLot()
        self._is_admitting = False
        self._rounds = count(1)

    async def wait(self) -> None:
        """Not a point of cancellation: its callers are about to finish something, or to check for themselves."""
        if self._count_agents() <= _CROWD and not self._is_admitting:
            return
        if not self._is_admitting:
            self._is_admitting = True
            trio.lowlevel.spawn_system_task(self._admit)
        with trio.CancelScope(shield=True):
            await self._waiting.park()

    async def _admit(self) -> None:
        while self._waiting:
            self._waiting.unpark(count=_AT_ONCE)
            await trio.lowlevel.cancel_shielded_checkpoint()
            if next(self._rounds) % _ROUNDS_BETWEEN_COLLECTIONS == 0:
                COLLECTOR.tidy()
        self._is_admitting = False
