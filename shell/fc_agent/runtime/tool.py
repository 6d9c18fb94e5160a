"""What a tool is, what it is given and what it gives back."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from attrs import Factory, field, frozen

from fc_core.config import Mode, ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone
from fc_core.policies import Access

if TYPE_CHECKING:
    from typing_extensions import TypeVar as _Defaulted

    from fc_agent.runtime.context import PluginContext
    from fc_agent.runtime.driver import Running

    # Python 3.11 has no default for a type variable, and only a type checker needs one.
    Deps = _Defaulted("Deps", covariant=True, default=Any)
else:
    Deps = TypeVar("Deps", covariant=True)


class ToolError(Exception):
    """Raise this to give the model an error result with exactly this message."""


@frozen(kw_only=True)
class ToolContext(Generic[Deps]):
    """One call's view of its agent."""

    call_id: str
    session: "PluginContext" = field(repr=False)
    """The agent that made the call. It may be a subagent, which shares its parent's tools."""
    effect: "Running" = field(repr=False)
    max_chars: int = 30_000
    """How much of the result the model will see. The pipeline stores and cuts a longer one."""
    vision: bool = False
    """The model can see images."""
    mode: Mode = "build"
    """The one in which the call was permitted."""
    read_only: bool = False
    show: Callable[[str], None] = lambda text: None
    """Passes output to observers as it is produced."""
    deps: Deps = field(default=Factory(lambda self: self.session.deps, takes_self=True), repr=False)
    """What the host gave with this turn's prompt, or else with the session."""

    @property
    def session_id(self) -> str:
        return self.session.session_id

    @property
    def workspace(self) -> Path:
        return self.session.workspace

    @property
    def env(self) -> Mapping[str, str]:
        return self.session.env


def _touches_nothing(arguments: JsonObject, workspace: Path) -> Access:
    return Access()


@frozen
class Tool:
    """A tool declares what it is. Nothing is ever guessed from its name."""

    spec: ToolSpec
    run: Callable[[JsonObject, ToolContext], Awaitable[ToolDone]]
    """Gets validated arguments. When cancelled it may clean up for 3 s under a shield, and return what it has."""
    access: Callable[[JsonObject, Path], Access] = _touches_nothing
    timeout_s: float | None = 120
    """None for a tool that keeps its own time."""
    title: str | Callable[[JsonObject], str] = field(default="", kw_only=True)
    """What a call works on, for one line of a screen: an argument's name, or a function of unchecked arguments."""
    preview: Callable[[JsonObject, Path | None], str] | None = field(default=None, kw_only=True)
    """All that a call would do, for whoever approves it. It is given the workspace only before the call has run."""
    proposes: Callable[[JsonObject, Path], Mapping[Path, bytes | None]] | None = field(default=None, kw_only=True)
    """What each file would hold after a call, or None if it would be gone, for a host that draws its own diffs."""
    reports_changes: bool = field(default=False, kw_only=True)
    """Its results name every file that it changed, so the workspace need not be scanned."""
    sandboxed: bool = field(default=False, kw_only=True)
    """In `auto` mode it runs its command confined. Only then may that command go unasked."""
    delegates: bool = field(default=False, kw_only=True)
    """It changes nothing itself. The calls made on its behalf are judged, and report their own changes."""
    stands_for: Callable[[JsonObject], Iterable[tuple[str, JsonObject]]] | None = field(default=None, kw_only=True)
    """The calls of other tools, by name and arguments, that one of its own amounts to. Hooks are shown those."""
    is_inner: bool = field(default=False, kw_only=True)
    """No request offers it. Only another tool can call it."""
    in_thread: bool = field(default=False, kw_only=True)
    """Its body is a function that is not async, which it runs in a thread of trio's."""
