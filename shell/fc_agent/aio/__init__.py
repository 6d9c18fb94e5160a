"""The full agent for asyncio applications. The names in `__all__` are public."""

from fc_agent.aio._agent import Agent
from fc_agent.aio._harness import Harness, open_harness

__all__ = ["Agent", "Harness", "open_harness"]
