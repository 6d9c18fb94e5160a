"""Embed fc-agent in a Python program. The names in `__all__` and the module `aio` are public; all else is private."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fc_agent.base.errors import AgentError, NoSuchSession, SessionError, SettingsError, StorageError
    from fc_agent.harness.blocking import answer, run
    from fc_agent.harness.harness import Harness, open_harness
    from fc_agent.harness.lifecycle import SetupFunction
    from fc_agent.hosts.backtesting import Backtest, backtest
    from fc_agent.providers.base import Attempt, Provider
    from fc_agent.runtime.agent import Agent
    from fc_agent.runtime.approvals import DEFER, Defer
    from fc_agent.runtime.context import PluginContext
    from fc_agent.runtime.driver import Running
    from fc_agent.runtime.function_tools import tool
    from fc_agent.runtime.plugin import Announcement, Plugin, SlashCommand
    from fc_agent.runtime.results import TurnResult
    from fc_agent.runtime.setup import Approver, Asker, Setup
    from fc_agent.runtime.streams import TurnStream
    from fc_agent.runtime.tool import Tool, ToolContext, ToolError
    from fc_agent.runtime.updates import Frame, Status, Totals, Update, UpdateStream
    from fc_agent.storage.base import DamagedJournal, Journal, SessionInfo, Store
    from fc_agent.storage.files import FileStore
    from fc_agent.storage.rewind import Rewound, RewoundFile
    from fc_agent.storage.sql import SqlStore
    from fc_agent.views.json_views import as_json
    from fc_agent.workspace.processes import Exit

__all__ = [
    "DEFER",
    "Agent",
    "AgentError",
    "Announcement",
    "Approver",
    "Asker",
    "Attempt",
    "Backtest",
    "DamagedJournal",
    "Defer",
    "Exit",
    "FileStore",
    "Frame",
    "Harness",
    "Journal",
    "NoSuchSession",
    "Plugin",
    "PluginContext",
    "Provider",
    "Rewound",
    "RewoundFile",
    "Running",
    "SessionError",
    "SessionInfo",
    "SettingsError",
    "Setup",
    "SetupFunction",
    "SlashCommand",
    "SqlStore",
    "Status",
    "StorageError",
    "Store",
    "Tool",
    "ToolContext",
    "ToolError",
    "Totals",
    "TurnResult",
    "TurnStream",
    "Update",
    "UpdateStream",
    "answer",
    "as_json",
    "backtest",
    "open_harness",
    "run",
    "tool",
]

# Searched in order on first use, so that `fc-agent --help` does not wait for trio.
_MODULES = (
    "base.errors",
    "storage.base",
    "storage.files",
    "storage.sql",
    "runtime.tool",
    "providers.base",
    "runtime.updates",
    "runtime.approvals",
    "runtime.streams",
    "runtime.plugin",
    "runtime.context",
    "harness.harness",
    "harness.blocking",
    "runtime.function_tools",
    "views.json_views",
    "storage.rewind",
    "hosts.backtesting",
)

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            if found := vars(import_module(f"fc_agent.{module}")).get(name):
                globals()[name] = found
                return found
        raise AttributeError(f"module 'fc_agent' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
