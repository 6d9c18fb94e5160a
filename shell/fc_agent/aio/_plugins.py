"""Makes a plugin that is asyncio code run on the application's loop, where it gets the asyncio face of its agent."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from fc_agent.aio._agent import face_of
from fc_agent.aio._parts import context_on_loop, provider_on_loop, tool_context_on_loop, tool_on_loop
from fc_agent.aio._portal import Portal
from fc_agent.aio._runs_on import is_for_trio
from fc_agent.runtime.agent import Agent
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import LISTENABLE, Announcement, Handler, Plugin, overriding
from fc_agent.runtime.tool import ToolContext
from fc_core.messages import ToolCall
from fc_core.outcomes import ToolDone
from fc_core.payloads import Request

_NOT_ASYNC = [
    name for name, each in inspect.getmembers(Plugin, inspect.isfunction) if not inspect.iscoroutinefunction(each)
]
"""These are called where the agent runs."""


def plugin_on_loop(portal: Portal, plugin: Plugin) -> Plugin:
    # What is not a plugin is left for the harness to refuse.
    if not isinstance(plugin, Plugin) or isinstance(plugin, _OnLoop):
        return plugin
    bodies = [getattr(each, "function", None) or getattr(each, "run", None) for each in plugin.tools]
    if is_for_trio(plugin, (*bodies, *plugin.request_handlers.values(), *plugin.providers.values())):
        return plugin
    # A plugin is consulted only at what its class overrides, so its stand-in must override just the same.
    methods: dict[str, Any] = {name: _told(name) for name in (*LISTENABLE, "perform")}
    methods |= {name: staticmethod(getattr(plugin, name)) for name in _NOT_ASYNC} | {"around_tool": _around_tool}
    overridden = {name: method for name, method in methods.items() if overriding([plugin], name)}
    return cast(Plugin, type(type(plugin).__name__, (_OnLoop,), overridden)(portal, plugin))


def original_of(plugin: Plugin) -> Plugin:
    return plugin.original if isinstance(plugin, _OnLoop) else plugin


class _OnLoop(Plugin):
    def __init__(self, portal: Portal, original: Plugin) -> None:
        self.portal, self.original = portal, original

    @property
    def name(self) -> str:
        return self.original.name

    async def prepare_agent(self, context: PluginContext) -> None:
        if overriding([self.original], "prepare_agent"):
            await self.portal.on_loop(self.original.prepare_agent, context_on_loop(self.portal, context))

    async def announce(self, what: Announcement, agent: Agent) -> None:
        face = face_of(self.portal, agent)  # Made here in any case, so that its context can give it later.
        if overriding([self.original], "announce"):
            await self.portal.on_loop(self.original.announce, what, face)

    def __getattribute__(self, name: str) -> Any:
        """Its parts are the original's as they are now: a plugin may change them before it configures its agent."""
        match name:
            case "policies" | "instructions" | "live_settings":
                return getattr(self.original, name)
            case "tools":
                return [tool_on_loop(self.portal, each) for each in self.original.tools]
            case "providers":
                return {key: provider_on_loop(self.portal, each) for key, each in self.original.providers.items()}
            case "request_handlers":
                return {kind: partial(self._handle, each) for kind, each in self.original.request_handlers.items()}
            case _:
                return super().__getattribute__(name)

    async def _handle(self, handler: Handler, request: Request, context: PluginContext, effect: Running) -> Any:
        return await self.portal.on_loop(handler, request, context_on_loop(self.portal, context), effect)


def _told(method: str) -> Callable[[_OnLoop, object, Agent], Awaitable[Any]]:
    async def tell(self: _OnLoop, what: object, agent: Agent) -> Any:
        return await self.portal.on_loop(getattr(self.original, method), what, face_of(self.portal, agent))

    return tell


async def _around_tool(
    self: _OnLoop, call: ToolCall, context: ToolContext, run: Callable[[], Awaitable[ToolDone]]
) -> Any:
    seen = tool_context_on_loop(self.portal, context)
    return await self.portal.on_loop(self.original.around_tool, call, seen, partial(self.portal.in_trio, run))
