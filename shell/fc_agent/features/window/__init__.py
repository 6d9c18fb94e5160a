"""`/context`: what fills the window, what was taken out of it, and why the cache last missed."""

from functools import partial

import trio

from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin, SlashCommand


async def _context(context: PluginContext, arguments: str) -> str:
    from fc_agent.features.window.report import report

    return await trio.to_thread.run_sync(report, await context.past(), context.tools, abandon_on_cancel=True)


class Window(Plugin):
    def slash_commands(self, context: PluginContext) -> list[SlashCommand]:
        about = "Show what fills the context window"
        return [SlashCommand("context", about, partial(_context, context), is_fallback=True)]
