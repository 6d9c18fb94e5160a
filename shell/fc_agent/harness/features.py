"""Finds the built-in plugins that apply to an agent. One that does not apply is not even imported."""

import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from importlib import import_module

from attrs import field, frozen

from fc_agent.harness.assembly import Setup, Surroundings
from fc_agent.runtime.plugin import Plugin
from fc_agent.settings.layers import Settings
from fc_agent.settings.sources import Standing
from fc_agent.workspace.folders import folders_of


@frozen(kw_only=True)
class Site:
    """What an extension is given."""

    setup: Setup
    settings: Settings
    standing: Standing
    around: Surroundings
    is_stored: bool
    """Without a store, an agent writes nothing to the user's folders."""
    start_task: Callable[..., None]
    """Runs an async function in the background, at most until the harness closes. It must not raise."""
    closing: AsyncExitStack
    """Unwound, under a shield, when the agent closes or its creation fails."""
    warnings: list[str] = field(factory=list)


_EXTENSIONS: dict[str, Callable[[Site], bool]] = {
    "skills": lambda site: bool(
        folders_of("skills", site.setup.cwd, site.around.homes, site.around.environ.get("HOME"))
    ),
    "question": lambda site: site.setup.ask is not None,
    "memory": lambda site: bool(site.settings.value_of("memory.enabled")),
    "mcp": lambda site: "mcp_servers" in site.settings.origins or os.path.exists(site.setup.cwd / ".mcp.json"),
}
"""Each module here has `async def extend(site) -> Plugin | None`. The function is a cheap test of whether to ask it."""


async def load_extensions(site: Site) -> None:
    """A subagent is given its parent's plugins, so it loads none."""
    for name, applies in _EXTENSIONS.items():
        if not site.setup._is_subagent and applies(site):
            extend: Callable[[Site], Awaitable[Plugin | None]] = import_module(f"fc_agent.features.{name}").extend
            if plugin := await extend(site):
                site.setup.plugins.append(plugin)
