"""Offers the tools of MCP servers. The SDK takes a second to import, so that waits until there is a server."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

import trio

from fc_agent.base.errors import missing_extra
from fc_agent.features.mcp.config import Server, configured_servers
from fc_agent.runtime.agent import Agent, plugin_of
from fc_agent.runtime.plugin import Plugin
from fc_agent.views.wording import counted

if TYPE_CHECKING:
    from fc_agent.features.mcp.tools import ServerTools
    from fc_agent.harness.features import Site


class _Servers(Plugin):
    name = "mcp"

    def __init__(self, started: Sequence["ServerTools"], problems: Sequence[str]) -> None:
        self.started, self.problems = started, problems
        self.tools = [tool for each in started for tool in each.tools]


async def extend(site: "Site") -> Plugin | None:
    servers, problems = configured_servers(site)
    started = await _start(site, servers, problems) if servers else []
    problems += [problem for each in started for problem in each.left_out]
    site.warnings.extend(problems)
    for each in started:
        if trouble := each.connection.trouble:
            site.warnings.append(f"The MCP server {each.server.name!r} {trouble}")
    return _Servers(started, problems) if started or problems else None


def describe(agent: Agent) -> str:
    """Each server with its state and tools, then whatever was left out. Plain text, partly written by the servers."""
    if (plugin := plugin_of(agent, _Servers)) is None:
        return "No MCP servers. Add them to .mcp.json, or to the setting mcp_servers."
    lines = []
    for each in plugin.started:
        state = each.connection.trouble or f"is connected, with {counted(len(each.tools), 'tool')}"
        lines.append(f"{each.server.name} ({'http' if each.server.url else 'stdio'}) {state}")
        lines += [f"  {tool.spec.name}{' (read-only)' * tool.spec.read_only}" for tool in each.tools]
    return "\n".join([*lines, *plugin.problems])


async def _start(site: "Site", servers: Sequence[Server], problems: list[str]) -> list["ServerTools"]:
    if site.around.progress:
        names = ", ".join(each.name for each in servers)
        site.around.progress(f"Starting {counted(len(servers), 'MCP server')}: {names}")
    try:
        await trio.to_thread.run_sync(import_module, "mcp.client.client", abandon_on_cancel=True)
        from fc_agent.features.mcp.tools import ServerTools
    except ImportError:
        problems.append(str(missing_extra("mcp", "Using MCP servers")))
        return []
    started = [ServerTools(server, site.start_task) for server in servers]

    async def close() -> None:
        for each in started:
            each.stop()
        for each in started:
            await each.connection.ended.wait()

    site.closing.push_async_callback(close)
    for each in started:
        await each.load()
    return started
