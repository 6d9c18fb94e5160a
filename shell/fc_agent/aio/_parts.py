"""Makes the application's tools and providers run on its own loop."""

from functools import partial
from typing import cast

from attrs import evolve

from fc_agent.aio._portal import Portal
from fc_agent.providers.base import Attempt, Provider
from fc_agent.tools.base import Tool, ToolContext
from fc_core.config import ModelRequest
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import Answer, Failed, ToolDone


def tool_on_loop(portal: Portal, tool: Tool) -> Tool:
    async def run(arguments: JsonObject, context: ToolContext) -> ToolDone:
        context = evolve(context, show=partial(portal.post_to_trio, context.show))
        return cast(ToolDone, await portal.on_loop(tool.run, arguments, context))

    return tool if tool._in_thread else evolve(tool, run=run)


def provider_on_loop(portal: Portal, provider: Provider) -> Provider:
    async def complete(request: ModelRequest, attempt: Attempt) -> Answer | Failed:
        own = Attempt(lambda kind, text: portal.post_to_trio(attempt.stream, text, kind))
        try:
            return cast(Answer | Failed, await portal.on_loop(provider, request, own))
        finally:
            attempt.usage = own.usage

    return complete
