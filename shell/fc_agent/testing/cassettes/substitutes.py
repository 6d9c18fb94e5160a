"""Substitutes for the features that act outside any effect: they start servers, save memories and run hooks.

The player sees only effects, so it could not stop these. Their substitutes shape a request as they did, and do no more.
"""

from collections.abc import Collection, Iterable, Mapping
from types import MappingProxyType

from attrs import evolve

from fc_agent.features.hooks import HookRunner
from fc_agent.features.mcp import McpServers
from fc_agent.features.memory import Memories
from fc_agent.providers.base import Attempt
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.settings.schema import Options
from fc_agent.testing.cassettes.format import OWN, Opening
from fc_agent.testing.cassettes.redaction import Redaction
from fc_core.config import ModelRequest, Route
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import Failed, ToolDone


def with_substitutes(
    features: Iterable[Plugin],
    opening: Opening,
    redaction: Redaction,
    *,
    needed: Collection[str],
    runs_hooks: bool,
    has_application: bool,
) -> list[Plugin]:
    """`needed` names the features that stay real, because a tool of theirs is to run."""
    kept: list[Plugin] = [_RecordedTools(opening, redaction, has_application)]
    for each in features:
        if isinstance(each, McpServers) and each.name not in needed:
            kept.append(_RecordedServers(opening, redaction))
        elif isinstance(each, HookRunner) and not runs_hooks:
            kept.append(_NoHooks())
        elif not isinstance(each, Memories) or each.name in needed:
            kept.append(each)
    return kept


class _RecordedTools(Plugin):
    """Offers the tools that the recorded agent had. Any real tool of the same name comes later, and so wins."""

    def __init__(self, opening: Opening, redaction: Redaction, has_application: bool) -> None:
        self._values: Mapping[str, JsonObject] = redaction.played(opening.policy_values)
        specs = [each for each in opening.tools if not has_application or opening.sources.get(each.name) != OWN]
        self.tools = [Tool(spec, only_recorded) for spec in specs if spec.role != "program"]

    def policy_values(self, context: PluginContext) -> Mapping[str, JsonObject]:
        values = {
            policy: {name: value for name, value in fields.items() if not context.is_set(f"{policy}.{name}")}
            for policy, fields in self._values.items()
        }
        return values | {"memory": {}} if context.is_subagent else values  # Only the main agent recalls.


class _RecordedServers(Plugin):
    """Shapes the request as the MCP servers did."""

    def __init__(self, opening: Opening, redaction: Redaction) -> None:
        self.instructions, self._on_demand = redaction.played(opening.mcp_instructions), opening.on_demand

    def arrange_tools(self, tools: dict[str, Tool], options: Options, route: Route) -> dict[str, Tool]:
        return tools | {name: evolve(tools[name], is_inner=True) for name in self._on_demand if name in tools}


class _NoHooks(HookRunner):
    """Has no way to run a hook, also not on the way to an approval."""

    request_handlers = MappingProxyType({})

    async def end_session(self) -> None:
        """SessionEnd hooks are no effect of the machine's, so they are not recorded, and must not run."""


async def only_recorded(arguments: JsonObject, context: ToolContext) -> ToolDone:
    raise ToolError("Only a recording of this tool is here.")


async def no_model(request: ModelRequest, attempt: Attempt) -> Failed:
    """For a feature that asks outside any turn, as memory does."""
    return Failed("internal", "No model is called while a cassette plays.")
