"""Plugins from other packages. Installing one does nothing until the settings name it."""

from collections.abc import Mapping
from pathlib import Path

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.harness.assembly import policies_of
from fc_agent.runtime.driver import describe_exception
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.setup import Setup
from fc_agent.settings.layers import Layer, Settings, merge
from fc_agent.settings.sources import Standing, load_standing
from fc_core.jsonvalue import JsonObject

GROUP = "fc_agent.plugins"


def settle_plugins(
    setup: Setup, homes: Homes, environ: Mapping[str, str], *, is_subagent: bool = False
) -> tuple[Standing, Settings]:
    """Adds the enabled plugins to `setup`, and returns its settings, those of the plugins' policies among them."""

    def read() -> tuple[Standing, Settings]:
        policies = policies_of(setup)
        standing = load_standing(homes, environ, setup.cwd, setup.settings, policies)
        return standing, merge([*standing.layers, Layer("options", setup.settings)], policies)

    standing, settings = read()
    if not settings.options.plugins or is_subagent:  # A subagent is given its parent's.
        return standing, settings
    setup.plugins += [_load(name, settings.origins["plugins"]) for name in dict.fromkeys(settings.options.plugins)]
    return read()


def setup_at(workspace: Path, given: JsonObject) -> Setup:
    """For a command that reads the settings and starts no agent."""
    return Setup(session_id="", cwd=workspace, settings=dict(given))


def _load(name: str, origin: str) -> Plugin:
    from importlib.metadata import entry_points

    installed = entry_points(group=GROUP)
    if name not in installed.names:
        others = f"Installed are: {', '.join(sorted(installed.names))}." if installed else "None is installed."
        raise SettingsError(
            f"{origin}: there is no plugin {name!r}. {others} Install it beside fc-agent, or remove it."
        )
    try:
        plugin = installed[name].load()()
        if not isinstance(plugin, Plugin):
            raise TypeError(f"its entry point gave {type(plugin).__name__}, not a Plugin")
    except Exception as error:
        # Going on without it could drop a guard that the user counts on.
        raise SettingsError(
            f"The plugin {name!r} cannot be loaded: {describe_exception(error)}. Mend it, or remove it from {origin}."
        ) from error
    return plugin
