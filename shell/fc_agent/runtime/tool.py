"""What a tool is, what it is given and what it gives back."""

import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import field, frozen

from fc_agent.storage.outputs import OutputStore
from fc_agent.workspace.ledger import FileLedger
from fc_core.config import Mode, ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone
from fc_core.policies.permissions.access import Access

if TYPE_CHECKING:
    from fc_agent.runtime.agent import Agent
    from fc_agent.runtime.driver import Running
    from fc_agent.runtime.session import Services


class ToolError(Exception):
    """Raise this to give the model an error result with exactly this message."""


@frozen(kw_only=True)
class ToolContext:
    """One call's view of its agent."""

    call_id: str
    workspace: Path
    """Absolute, with links resolved."""
    max_chars: int = 30_000
    """How much of the result the model will see. The pipeline stores and cuts a longer one."""
    vision: bool = False
    """The model can see images."""
    _outputs: OutputStore
    _ledger: FileLedger
    _services: "Services | None" = field(default=None, repr=False)
    _running: "Running | None" = field(default=None, repr=False)
    _read_only: bool = False
    _mode: Mode = "build"
    _keys: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(factory=dict, repr=False)
    """For child processes. It holds no provider key."""
    _may_read: Callable[[Path], bool] = lambda path: True
    """False for a file that a search must leave out: a secret, or one under a deny rule."""
    show: Callable[[str], None] = lambda text: None
    """Passes output to observers as it is produced."""


def agent_of(context: ToolContext) -> "Agent":
    """The one that made the call. It may be a subagent, which shares its parent's tools."""
    assert context._services is not None
    return context._services.agent


def may_read(context: ToolContext, path: Path) -> bool:
    """Neither the file nor what it links to is a secret, or under a deny rule."""
    return context._may_read(path) and context._may_read(Path(os.path.realpath(path)))


def _touches_nothing(arguments: JsonObject, workspace: Path) -> Access:
    return Access()


@frozen
class Tool:
    spec: ToolSpec
    run: Callable[[JsonObject, ToolContext], Awaitable[ToolDone]]
    """Gets validated arguments. When cancelled it may clean up for 3 s under a shield, and return what it has."""
    access: Callable[[JsonObject, Path], Access] = _touches_nothing
    timeout_s: float | None = 120
    """None for a tool that keeps its own time."""
    title: Callable[[JsonObject], str] | None = field(default=None, kw_only=True)
    """What a call works on, to follow the tool's name on one line. The arguments may be invalid."""
    preview: Callable[[JsonObject, Path | None], str] | None = field(default=None, kw_only=True)
    """All that a call would do, for whoever approves it. It is given the workspace only before the call has run."""
    reports_changes: bool = field(default=False, kw_only=True)
    """Its results name every file that it changed, so the workspace need not be scanned."""
    sandboxed: bool = field(default=False, kw_only=True)
    """In `auto` mode it runs its command confined. Only then may that command go unasked."""
    delegates: bool = field(default=False, kw_only=True)
    """It changes nothing itself. The calls made on its behalf are judged, and report their own changes."""
    in_thread: bool = field(default=False, kw_only=True)
    """Its body is a function that is not async, which it runs in a thread of trio's."""
