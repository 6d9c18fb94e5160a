"""Embed fc-agent in a Python program. The names in `__all__` and the module `aio` are public; all else is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fc_agent.errors import AgentError, NoSuchSession, SessionError, SettingsError, StorageError
    from fc_agent.providers.base import Attempt
    from fc_agent.runtime.agent import Agent
    from fc_agent.runtime.assembly import Setup
    from fc_agent.runtime.harness import Harness, open_harness, run
    from fc_agent.runtime.plugins import Plugin
    from fc_agent.runtime.results import TurnResult
    from fc_agent.runtime.updates import Frame, Status, Totals
    from fc_agent.storage.base import Journal, SessionInfo, Store
    from fc_agent.storage.files import FileStore
    from fc_agent.tools.base import Tool, ToolContext, ToolError
    from fc_agent.tools.functions import tool

__all__ = [
    "Agent",
    "AgentError",
    "Attempt",
    "FileStore",
    "Frame",
    "Harness",
    "Journal",
    "NoSuchSession",
    "Plugin",
    "SessionError",
    "SessionInfo",
    "SettingsError",
    "Setup",
    "Status",
    "StorageError",
    "Store",
    "Tool",
    "ToolContext",
    "ToolError",
    "Totals",
    "TurnResult",
    "open_harness",
    "run",
    "tool",
]

# Searched in order on first use, so that `fc-agent --help` does not wait for trio.
_MODULES = (
    "errors",
    "storage.base",
    "storage.files",
    "tools.base",
    "providers.base",
    "runtime.updates",
    "runtime.harness",
    "tools.functions",
)


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if found := vars(import_module(f"fc_agent.{module}")).get(name):
            globals()[name] = found
            return found
    raise AttributeError(f"module 'fc_agent' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
