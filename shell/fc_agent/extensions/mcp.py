"""Offers the tools of MCP servers. The SDK takes a second to import, so that waits until there is a server."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

import trio

from fc_agent.errors import missing_extra
from fc_agent.extensions._mcp_config import Server, configured_servers
from fc_agent.runtime.plugins import Plugin

if TYPE_CHECKING:
    from fc_agent.extensions._mcp_connection import Connection
    from fc_agent.extensions.loading import Site
    from fc_agent.runtime.agent import Agent


class _Servers(Plugin):
    name = "mcp"

    def __init__(self, connections: Sequence["Connection"], problems: Sequence[str]) -> None:
        self.connections, self.problems = connections, problems
        self.tools = [tool for each in connections for tool in each.tools]


async def extend(site: "Site") -> Plugin | None:
    servers, problems = configured_servers(site)
    connections = await _connected(site, servers, problems) if servers else []
    problems += [problem for each in connections for problem in each.left_out]
    site.warnings.extend(problems)
    site.warnings.extend(f"The MCP server {each.server.name!r} {each.trouble}" for each in connections if each.trouble)
    return _Servers(connections, problems) if connections or problems else None


def describe(agent: "Agent") -> str:
    """Each server with its state and tools, then whatever was left out. Plain text, partly written by the servers."""
    lines = []
    for plugin in agent._services.setup.plugins:
        if isinstance(plugin, _Servers):
            for each in plugin.connections:
                state = each.trouble or f"is connected, with {len(each.tools)} tool{'s' * (len(each.tools) != 1)}"
                lines.append(f"{each.server.name} ({'http' if each.server.url else 'stdio'}) {state}")
                lines += [f"  {tool.spec.name}{' (read-only)' * tool.spec.read_only}" for tool in each.tools]
            lines += plugin.problems
    return "\n".join(lines) or "No MCP servers. Add them to .mcp.json, or to the setting mcp_servers."


async def _connected(site: "Site", servers: Sequence[Server], problems: list[str]) -> list["Connection"]:
    try:
        await trio.to_thread.run_sync(import_module, "mcp.client.client", abandon_on_cancel=True)
        from fc_agent.extensions._mcp_connection import Connection
    except ImportError:
        problems.append(str(missing_extra("mcp", "Using MCP servers")))
        return []
    connections = [Connection(server) for server in servers]

    async def close() -> None:
        for each in connections:
            each.stop()
        for each in connections:
            await each.ended.wait()

    for each in connections:
        site.start_task(each.serve)
    site.closing.push_async_callback(close)
    for each in connections:
        await each.settled.wait()
    return connections
