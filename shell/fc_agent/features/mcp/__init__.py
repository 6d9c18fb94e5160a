"""Offers what MCP servers have. The SDK takes a second to import, so that waits until there is a server."""

import os
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

import trio

from fc_agent.base.errors import missing_extra
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin, SlashCommand
from fc_agent.runtime.tool import Tool
from fc_agent.settings.schema import Options
from fc_agent.views.wording import counted
from fc_agent.workspace.instructions import project_folders
from fc_core.config import Route

if TYPE_CHECKING:
    from fc_agent.features.mcp.config import Server
    from fc_agent.features.mcp.tools import ServerTools


class McpServers(Plugin):
    on_demand: tuple[str, ...] = ()
    """The tools that the model has to find with `mcp_search`."""
    started: Sequence["ServerTools"] = ()
    _problems: Sequence[str] = ()

    async def prepare_agent(self, context: PluginContext) -> None:
        if context.is_subagent:  # It uses its parent's connections.
            main = context.main.plugin(McpServers)
            self.tools, self.started = main.tools, main.started
        elif context.is_set("mcp_servers") or any(
            os.path.exists(folder / ".mcp.json") for folder in project_folders(context.workspace)
        ):
            from fc_agent.features.mcp.config import Sources, configured_servers

            given = context.setup.settings.get("mcp_servers", {})
            sources = Sources(context.standing, context.workspace, context.environ, context.env, context.keys, given)
            servers, problems = configured_servers(sources)
            self.started = await _start(context, servers, problems) if servers else []
            self._problems = [*problems, *(problem for each in self.started for problem in each.left_out)]
            self.tools = [tool for each in self.started for tool in each.tools]
            context.warn(*self._problems)
            for each in self.started:
                if trouble := each.connection.trouble:
                    context.warn(f"The MCP server {each.server.name!r} {trouble}")

    def arrange_tools(self, tools: dict[str, Tool], options: Options, route: Route) -> dict[str, Tool]:
        if not self.started:
            return tools
        from fc_agent.features.mcp.on_demand import arranged

        now, self.instructions = arranged(tools, self.started, options)
        self.on_demand = tuple(name for name, tool in tools.items() if now[name] is not tool)
        return now

    def why_not_offered(self, tool: str) -> str | None:
        hint = f"There is no tool {tool!r}. Check that its MCP server is configured, trusted and able to start."
        return hint if tool.startswith("mcp__") else None

    def slash_commands(self, context: PluginContext) -> Iterator[SlashCommand]:
        yield SlashCommand("mcp", "Show the MCP servers and their tools", lambda _: self._describe())
        for each in self.started:
            from fc_agent.features.mcp.prompts import commands_of

            yield from commands_of(each)

    def _describe(self) -> str:
        """Each server with its state and tools, then whatever was left out. Partly written by the servers."""
        lines = [line for each in self.started for line in each.describe()]
        return "\n".join([*lines, *self._problems]) or "No MCP servers. Add one with `fc-agent mcp add`."


async def _start(context: PluginContext, servers: Sequence["Server"], problems: list[str]) -> list["ServerTools"]:
    context.waiting_for(f"Starting {counted(len(servers), 'MCP server')}: {', '.join(each.name for each in servers)}")
    try:
        await trio.to_thread.run_sync(import_module, "mcp.client.client", abandon_on_cancel=True)
        from fc_agent.features.mcp.tools import ServerTools
    except ImportError:
        problems.append(str(missing_extra("mcp", "Using MCP servers")))
        return []
    started = [ServerTools(server, context.start_task) for server in servers]

    async def close() -> None:
        for each in started:
            each.stop()
        for each in started:
            await each.connection.ended.wait()

    context.on_close(close)
    for each in started:
        await each.load()
    return started
