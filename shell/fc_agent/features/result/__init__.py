"""The tool through which the model gives a turn's typed result. It is offered only in turns that want one."""

from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.settings.schema import Options
from fc_core.config import Route
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import Done, ToolDone
from fc_core.policies.gates.result import OfferResultTool, result_tool, results_in, value_in


class TypedResults(Plugin):
    async def prepare_agent(self, context: PluginContext) -> None:
        self._context, self.request_handlers = context, {OfferResultTool: _offer}

    def arrange_tools(self, tools: dict[str, Tool], options: Options, route: Route) -> dict[str, Tool]:
        others = {name: tool for name, tool in tools.items() if not tool.spec.concludes}
        if (schema := results_in(self._context.state).schema) is None:
            return others
        spec = result_tool(schema)
        while spec.name in others:
            spec = result_tool(schema, f"{spec.name}_")
        return others | {spec.name: Tool(spec, _accept)}


async def _offer(request: OfferResultTool, context: PluginContext, effect: Running) -> Done:
    await context.agent.configure()  # This arranges the tools afresh.
    return Done()


async def _accept(arguments: JsonObject, context: ToolContext) -> ToolDone:
    from fc_agent.runtime.shapes import Misfit

    schema = results_in(context.session.state).schema
    assert schema is not None
    try:
        context.session.given.shape_for(schema).parse(value_in(arguments, schema))
    except Misfit as error:
        raise ToolError(f"The result is not valid. Correct it and call again. {error}") from None
    return ToolDone("Accepted.")
