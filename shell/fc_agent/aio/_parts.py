"""Makes the application's tools, providers and callbacks run on its loop.

`setup` is handed parts that are wrapped already, and may call them. So a wrapper that finds itself on the loop steps
aside, which also makes wrapping twice harmless.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, cast

from attrs import evolve, frozen

from fc_agent.aio._portal import Portal
from fc_agent.providers.base import Attempt, Provider
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.tool import Tool, ToolContext
from fc_core.config import ModelRequest
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import Answer, Failed, ToolDone


def tool_on_loop(portal: Portal, tool: Tool) -> Tool:
    async def run(arguments: JsonObject, context: ToolContext) -> ToolDone:
        if portal.is_in_trio:
            context = tool_context_on_loop(portal, context)
        return cast(ToolDone, await portal.on_loop(tool.run, arguments, context))

    # What is not a tool is left for the harness to refuse.
    return evolve(tool, run=run) if isinstance(tool, Tool) and not tool.in_thread else tool


def callback_on_loop(portal: Portal, callback: Any) -> Any:
    return partial(portal.on_loop, callback) if callable(callback) else callback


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

    return complete if callable(provider) else provider


def tool_context_on_loop(portal: Portal, context: ToolContext) -> ToolContext:
    show = partial(portal.post_to_trio, context.show)
    return evolve(context, show=show, session=context_on_loop(portal, context.session))


def context_on_loop(portal: Portal, context: PluginContext) -> PluginContext:
    return cast(PluginContext, _ContextOnLoop(portal, context))


@frozen
class _ContextOnLoop:
    """A `PluginContext` whose methods can be used from the loop, and whose callbacks run there."""

    _portal: Portal
    _inner: PluginContext

    def __getattr__(self, name: str) -> Any:
        portal, member = self._portal, getattr(self._inner, name)
        if name == "agent":
            return portal.faces.get(member, member)
        if name == "main":
            return context_on_loop(portal, member)
        if name in ("notify", "warn", "report"):
            return lambda *arguments, **named: portal.post_to_trio(partial(member, *arguments, **named))
        if inspect.iscoroutinefunction(member):
            return lambda *arguments, **named: portal.in_trio(partial(member, *arguments, **named))
        return member

    def start_task(self, function: Callable[..., object], *arguments: object) -> None:
        self._portal.post_to_trio(self._inner.start_task, self._portal.on_loop, function, *arguments)

    def on_close(self, function: Callable[[], object]) -> None:
        self._portal.post_to_trio(self._inner.on_close, partial(self._portal.on_loop, function))

    async def run_process(self, argv: list[str], on_output: Callable[[str], None], **options: Any) -> object:
        on_loop = partial(self._portal.post_to_loop, on_output)
        return await self._portal.in_trio(partial(self._inner.run_process, argv, on_loop, **options))
