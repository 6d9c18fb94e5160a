"""Makes the application's own parts run on its loop.

`setup` is handed parts that are wrapped already, and may call them. So a wrapper that finds itself on the loop steps
aside, which also makes wrapping twice harmless.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import cast

from attrs import evolve

from fc_agent.aio._portal import Portal
from fc_agent.harness.lifecycle import SetupFunction
from fc_agent.providers.base import Attempt, Provider
from fc_agent.runtime.setup import Setup
from fc_agent.runtime.tool import Tool, ToolContext
from fc_core.config import ModelRequest
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import Answer, Failed, ToolDone


def tool_on_loop(portal: Portal, tool: Tool) -> Tool:
    async def run(arguments: JsonObject, context: ToolContext) -> ToolDone:
        if portal.is_in_trio:
            context = evolve(context, show=partial(portal.post_to_trio, context.show))
        return cast(ToolDone, await portal.on_loop(tool.run, arguments, context))

    # What is not a tool is left for the harness to refuse.
    return evolve(tool, run=run) if isinstance(tool, Tool) and not tool.in_thread else tool


def provider_on_loop(portal: Portal, provider: Provider) -> Provider:
    @wraps(provider, assigned=(), updated=())
    async def complete(request: ModelRequest, attempt: Attempt) -> Answer | Failed:
        if not portal.is_in_trio:
            return await provider(request, attempt)
        own = Attempt(lambda kind, text: portal.post_to_trio(attempt.stream, text, kind))
        try:
            return cast(Answer | Failed, await portal.on_loop(provider, request, own))
        finally:
            attempt.usage = own.usage

    return complete


def setup_on_loop(portal: Portal, setup: SetupFunction | None) -> SetupFunction | None:
    if setup is None:
        return None

    async def run(parts: Setup) -> Callable[[], object] | None:
        last_check: Callable[[], object] | None = await portal.on_loop(setup, parts)
        parts.tools = [tool_on_loop(portal, each) for each in parts.tools]
        parts.providers = {name: provider_on_loop(portal, each) for name, each in parts.providers.items()}
        parts.approve = partial(portal.on_loop, parts.approve) if parts.approve else None
        parts.ask = partial(portal.on_loop, parts.ask) if parts.ask else None
        return last_check

    return run
