"""Async code that extends an agent."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from fc_agent.providers.base import Provider
from fc_agent.runtime.tool import Tool, ToolContext
from fc_core import checkpoints as at_
from fc_core.checkpoints import Checkpoint, Some
from fc_core.messages import ToolCall
from fc_core.outcomes import ToolDone
from fc_core.payloads import Reply, Request
from fc_core.policy import Policy
from fc_core.verdicts import Pass

if TYPE_CHECKING:
    from fc_agent.runtime.agent import Agent

Announcement: TypeAlias = Literal[
    "session/created", "agent/created", "session/start", "agent/disposed", "session/disposed"
]

LISTENABLE: dict[str, type[Checkpoint]] = {
    each.name: each
    for each in (
        at_.TurnStart,
        at_.BeforeRequest,
        at_.RequestFailed,
        at_.BeforeTool,
        at_.AfterTool,
        at_.Stopping,
        at_.TurnEnd,
    )
}


class Plugin:
    """Override what you need. A checkpoint's method returns what a policy's would, but for `Ask`: it can just await."""

    tools: Sequence[Tool] = ()
    policies: Sequence[Policy[Any]] = ()
    providers: Mapping[str, Provider] = {}
    instructions: str = ""
    """Added to the system prompt, so it must not vary from run to run without need."""

    @property
    def name(self) -> str:
        """In the journal, and unique among an agent's plugins."""
        return type(self).__name__

    async def announce(self, what: Announcement, agent: "Agent") -> None:
        """Raising at a creation or start rolls the creation back."""

    async def perform(self, request: Request, agent: "Agent") -> Reply | None:
        """Answer a policy's request, or leave it to others with None."""
        return None

    async def around_tool(
        self, call: ToolCall, context: ToolContext, run: Callable[[], Awaitable[ToolDone]]
    ) -> ToolDone:
        """Wraps the body of every permitted call."""
        return await run()

    async def turn_start(self, at: at_.TurnStart, agent: "Agent") -> Some[at_.TurnStartVerdict] | None:
        return Pass()

    async def before_request(self, at: at_.BeforeRequest, agent: "Agent") -> Some[at_.BeforeRequestVerdict] | None:
        return Pass()

    async def request_failed(self, at: at_.RequestFailed, agent: "Agent") -> Some[at_.RequestFailedVerdict] | None:
        return Pass()

    async def before_tool(self, at: at_.BeforeTool, agent: "Agent") -> Some[at_.BeforeToolVerdict] | None:
        return Pass()

    async def after_tool(self, at: at_.AfterTool, agent: "Agent") -> Some[at_.AfterToolVerdict] | None:
        return Pass()

    async def stopping(self, at: at_.Stopping, agent: "Agent") -> Some[at_.StoppingVerdict] | None:
        return Pass()

    async def turn_end(self, at: at_.TurnEnd, agent: "Agent") -> Some[at_.TurnEndVerdict] | None:
        return Pass()


def overriding(plugins: Sequence[Plugin], method: str) -> list[Plugin]:
    return [plugin for plugin in plugins if getattr(type(plugin), method) is not getattr(Plugin, method)]
