"""Makes Python's full garbage collections rare while a process holds a crowd of agents.

A full collection stops the process while it visits every object, which takes seconds with ten thousand agents. Python
starts one whenever the heap has grown by a quarter, although growth that new agents explain is no sign of garbage. So
in a crowd we wait until the heap is twice what it should be.

The collector belongs to the whole process, and therefore so does the count of agents.
"""

import gc
import sys
import threading

_CROWD = 256
_BLOCKS_EACH = 1_000
"""About what an agent holds after its first turn, in the unit of `sys.getallocatedblocks`."""
_NEVER = 2**30
_LOOK_EVERY = 16
"""Middle collections. Counting the blocks of a large heap takes a millisecond or two."""


class _Collector:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._agents = 0
        self._most_agents = 0
        self._usual_threshold: int | None = None
        """The host's own, while there is a crowd."""
        self._expected_blocks = 0

    def count_agents(self, change: int) -> None:
        """With 1 when an agent starts, and with -1 when it is gone."""
        with self._lock:
            self._agents += change
            if self._agents > self._most_agents:
                self._most_agents = self._agents
                self._expected_blocks += _BLOCKS_EACH
            # Without Python's own allocator there is no count of blocks, and so no telling when to collect.
            if self._usual_threshold is None and self._agents > _CROWD and sys.getallocatedblocks():
                self._usual_threshold = gc.get_threshold()[2]
                self._put_off()
                gc.callbacks.append(self._on_collection)
            elif self._usual_threshold is not None and self._agents <= _CROWD // 2:
                gc.callbacks.remove(self._on_collection)
                _set_threshold(self._usual_threshold)
                self._usual_threshold = None

    def tidy(self) -> None:
        """Call it now and then while agents are busy.

        Python collects only once allocations outnumber frees, and busy agents free as much as they allocate. So
        young objects would pile up for one long collection.
        """
        if self._usual_threshold is not None and gc.isenabled():
            gc.collect(1 if gc.get_threshold()[2] == _NEVER else 2)

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase != "stop" or not info["generation"] or self._usual_threshold is None:
            return
        if info["generation"] == 2:
            self._put_off()
        elif gc.get_count()[2] % _LOOK_EVERY == 0 and sys.getallocatedblocks() > 2 * self._expected_blocks:
            _set_threshold(self._usual_threshold)

    def _put_off(self) -> None:
        self._most_agents, self._expected_blocks = self._agents, sys.getallocatedblocks()
        _set_threshold(_NEVER)


def _set_threshold(of_full_collections: int) -> None:
    gc.set_threshold(*gc.get_threshold()[:2], of_full_collections)


COLLECTOR = _Collector()
