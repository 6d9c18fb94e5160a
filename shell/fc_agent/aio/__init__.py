"""The full agent for asyncio applications. The names in `__all__` are public.

The agents still run under trio, in one thread. `_portal` carries calls between that thread and the application's loop.
`_harness` and `_agent` are the faces that the application calls, with the signatures of the trio classes, to which a
test holds them. `_parts`, `_plugins` and `_stores` go the other way: they wrap the application's code, so that the
agents can call it on its own loop. `_runs_on` tells which code needs that.
"""

from fc_agent.aio._agent import Agent
from fc_agent.aio._harness import Harness, open_harness

__all__ = ["Agent", "Harness", "open_harness"]
