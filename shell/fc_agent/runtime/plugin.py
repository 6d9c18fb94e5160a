"""The one seam through which an agent is extended. Every built-in feature is a `Plugin` too."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from fc_agent.providers.base import Provider
from fc_agent.runtime.tool import Tool, ToolContext
from fc_agent.settings.schema import Options
from fc_core import checkpoints as at_
from fc_core.checkpoints import Checkpoint, Some
from fc_core.config import Route
from fc_core.events import Event
from fc_core.jsonvalue import JsonObject
from fc_core.messages import ToolCall
from fc_core.outcomes import ToolDone
from fc_core.payloads import Reply, Request
from fc_core.policy import Policy
from fc_core.state import State
from fc_core.verdicts import Pass

if TYPE_CHECKING:
    from fc_agent.runtime.agent import Agent
    from fc_agent.runtime.context import PluginContext
    from fc_agent.runtime.driver import Running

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


Handler: TypeAlias = Callable[[Any, "PluginContext", "Running"], Awaitable[Reply]]
"""Performs one class of request. What it spends, it adds to the `usage` of its last argument."""


class SlashCommand(NamedTuple):
    name: str
    description: str
    run: Callable[[str], Awaitable[str] | str]
    """Gets what was typed after the name, and returns text to show."""
    is_prompt: bool = False
    """The text is sent to the model instead."""
    is_fallback: bool = False
    """It gives way to any other command of its name."""


class _ForFeatures:
    """What the built-in features also bring. It is not promised, and may change."""

    live_settings: Sequence[str] = ()
    """Settings of its policies, as `POLICY.FIELD`, that apply as soon as their file is saved."""

    def policy_values(self, context: "PluginContext") -> Mapping[str, JsonObject]:
        """By policy, the values of fields that the host sets and users cannot."""
        return {}

    def arrange_tools(self, tools: dict[str, Tool], options: Options, route: Route) -> dict[str, Tool]:
        """Gets all the tools that the agent would have, and returns those that it will."""
        return tools

    def why_not_offered(self, tool: str) -> str | None:
        """A sentence for a user whose `tools` setting names one of this plugin's that is missing."""
        return None


class Plugin(_ForFeatures):
    """Override what you need. A checkpoint's method returns what a policy's would, but for `Ask`: it can just await."""

    tools: Sequence[Tool] = ()
    policies: Sequence[Policy[Any]] = ()
    providers: Mapping[str, Provider] = {}
    instructions: str = ""
    """Added to the system prompt, so it must not vary from run to run without need."""
    request_handlers: Mapping[type[Request], Handler] = {}

    @property
    def name(self) -> str:
        """In the journal, and unique among an agent's plugins."""
        return type(self).__name__

    async def prepare_agent(self, context: "PluginContext") -> None:
        """Called once for each agent, before `tools` and `instructions` are read."""

    def fold_event(self, event: Event, state: State) -> None:
        """Gets every event, those from before a resume first, so that both leave the same knowledge."""

    def subagent_settings(self, context: "PluginContext") -> JsonObject:
        """Dotted settings that this agent's subagents get in place of its own."""
        return {}

    def slash_commands(self, context: "PluginContext") -> Iterable[SlashCommand]:
        return ()

    def notice_for(self, event: Event, state: State) -> str | None:
        """What to tell a person who is watching. A note words itself, so this is for other events."""
        return None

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
