"""Turns settings and parts into the configuration that the machine is given."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.harness.features import BARE_FEATURES, new_features
from fc_agent.harness.outside import Outside
from fc_agent.harness.profiles import CODING_POLICIES, idle_in_bare
from fc_agent.harness.prompt import system_prompt
from fc_agent.providers.prices import priced
from fc_agent.runtime.driver import describe_exception
from fc_agent.runtime.plugin import LISTENABLE, Plugin, overriding
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.setup import Assembly, Setup
from fc_agent.runtime.tool import Tool
from fc_agent.settings.layers import Layer, Settings, merge
from fc_agent.settings.presets import named_provider
from fc_agent.settings.schema import Options
from fc_agent.settings.sources import Standing, reading_rules
from fc_agent.workspace.instructions import load_instructions
from fc_core.config import READ_ONLY_MODES, CallOptions, Change, Config, Mode, Profile, Route, ToolSpec
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.policies import default_policies
from fc_core.policies.hooks import warnings_about
from fc_core.policies.listeners import Listeners
from fc_core.policy import Policy
from fc_core.serde import to_json

_ENTRY_POINTS = "fc_agent.plugins"
_FEATURES = new_features()
"""Only for their names and policies, which are the same for every agent."""


def policies_of(setup: Setup) -> tuple[Policy[Any], ...]:
    names = [plugin.name for plugin in setup.plugins]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SettingsError(f"Two plugins are named {repeated[0]!r}. Give each its own name.")
    plugins = [*_FEATURES, *setup.plugins]
    listening = {at: tuple(each.name for each in found) for at in LISTENABLE if (found := overriding(plugins, at))}
    from_plugins = [policy for plugin in plugins for policy in plugin.policies]
    return default_policies([Listeners(listening), *setup.policies, *from_plugins])


async def assemble(session: LiveSession, setup: Setup, outside: Outside) -> Assembly:
    """The session's model is kept, unless the settings name another."""
    standing, earlier, around = session.standing, session.driver.state.config, session.host.around
    policies, profile = policies_of(setup), session.settings.options.profile
    if setup.settings.get("profile", profile) != profile:
        raise SettingsError(f"This session's profile is {profile}, and cannot change. Create a new session.")
    is_bare = profile == "bare"
    layers = [*standing.layers, Layer("options", setup.settings)]
    is_first = not hasattr(session, "assembly")
    settings = session.settings if is_first else merge(layers, policies)  # A new session has just merged these.
    if earlier.route is not None:
        settings = merge([_carried_over(earlier, settings), *layers], policies)
    settings = evolve(settings, options=(options := evolve(settings.options, profile=profile)))
    if not is_first and settings.value_of("memory.scope") != session.settings.value_of("memory.scope"):
        raise SettingsError("memory.scope cannot change in a live agent. Give it to create or resume.")
    providers = {name: each for plugin in session.plugins for name, each in plugin.providers.items()} | setup.providers
    route, fallbacks, unusable = await outside.routes(settings, around, providers)
    tools = _tools_of(setup, session.plugins, options, route)
    if any(each.name == "limits" and each.settings().get("max_cost") for each in settings.policies):
        route, fallbacks = await priced(route, fallbacks, around.homes.cache)
    hosts = {each.name for each in (*setup.policies, *(own for plugin in setup.plugins for own in plugin.policies))}
    left_out = CODING_POLICIES - hosts if is_bare else ()
    fields = {policy.name: dict(policy.settings()) for policy in settings.policies if policy.name not in left_out}
    for values in (
        {"recovery": {"routes": to_json(fallbacks)}},
        *(each.policy_values(session.context) for each in session.plugins),
    ):
        for name in values.keys() & fields.keys():
            fields[name] |= values[name]
    from_plugins = [each.instructions for each in (*setup.plugins, *session.features)]
    if is_bare:
        warnings = list(idle_in_bare(settings, fields))
        system = system_prompt(options.system_prompt or "", from_plugins, route, setup.cwd)
        if not system and "system_prompt" not in settings.origins:
            system = earlier.system  # Whoever resumes it may not have the host's prompt.
    else:
        objection = reading_rules(standing, lambda: settings.policies, around.environ)
        instructions, warnings = load_instructions(setup.cwd, around.homes.config, around.environ, objection)
        warnings = [*warnings_about(settings.policies), *warnings]
        system = system_prompt(options.system_prompt, [instructions, *from_plugins], route, setup.cwd)
    change = Change(
        route=route,
        call=CallOptions(options.effort, options.max_output_tokens, options.temperature, options.cache_ttl),
        system=system,
        tools=tuple(_spec_in(options.mode, tool) for tool in tools.values() if not tool.is_inner),
        inner_tools=tuple(_spec_in(options.mode, tool) for tool in tools.values() if tool.is_inner),
        mode=options.mode,
        max_parallel=options.max_parallel_tool_calls,
        policies=fields,
        session_id=setup.session_id,
        workspace=clean_text(str(setup.cwd)),
        profile="bare" if is_bare else None,
    )
    assembly = Assembly(
        policies=policies,
        settings=settings,
        tools=tools,
        providers=providers,
        change=change,
        warnings=(*standing.warnings, *settings.warnings, *warnings, *unusable),
    )
    return outside.assembled(session, setup, assembly)


def _carried_over(earlier: Config, settings: Settings) -> Layer:
    """The session's model and explicit call options. An address never follows a change of provider."""
    route, call, now = earlier.route, earlier.call, settings.options
    assert route is not None
    values: dict[str, Any] = {
        "effort": call.effort,
        "max_output_tokens": call.max_output_tokens,
        "temperature": call.temperature,
    }
    if (now.provider or named_provider(now.model) or route.provider) == route.provider:
        values |= {"base_url": None if route.url_from_environment else route.base_url or None, "model": route.model}
        values |= {} if named_provider(now.model) and not now.provider else {"provider": route.provider}
    return Layer("the session", {key: value for key, value in values.items() if value is not None}, is_remembered=True)


def _spec_in(mode: Mode, tool: Tool) -> ToolSpec:
    # Whatever a subagent or a program does is judged in its turn, so in a read-only mode they are read-only.
    read_only = tool.spec.read_only or (tool.delegates and mode in READ_ONLY_MODES)
    return evolve(tool.spec, read_only=read_only, role=tool.spec.role or "plain")


def _tools_of(setup: Setup, plugins: Sequence[Plugin], options: Options, route: Route) -> dict[str, Tool]:
    """A host's tool replaces the built-in of its name."""
    is_bare = options.profile == "bare"
    owners = [each for each in plugins if not (is_bare and type(each) in BARE_FEATURES)]
    known = {tool.spec.name: tool for tool in (*(tool for plugin in owners for tool in plugin.tools), *setup.tools)}
    if is_bare:  # There is no workspace to scan for changes.
        known = {name: evolve(tool, reports_changes=True) for name, tool in known.items()}
    tools = known if options.tools is None else {name: known[name] for name in options.tools if name in known}
    for plugin in plugins:
        tools = plugin.arrange_tools(tools, options, route)
    for name in options.tools or ():
        if name not in known and name not in tools:
            why = next(filter(None, (each.why_not_offered(name) for each in plugins)), f"There is no tool {name!r}.")
            raise SettingsError(f"{why} The tools are: {', '.join(sorted(known))}.")
    return tools


def settle_plugins(
    setup: Setup,
    homes: Homes,
    environ: Mapping[str, str],
    *,
    is_subagent: bool = False,
    outside: Outside | None = None,
    kept: Profile | None = None,
) -> tuple[Standing, Settings]:
    """Adds the enabled plugins to `setup`, and returns its settings, those of the plugins' policies among them.

    `kept` is the profile of a stored session, which no setting changes.
    """

    def read() -> tuple[Standing, Settings]:
        policies = policies_of(setup)
        standing = (outside or Outside()).standing(homes, environ, setup, policies)
        standing = evolve(standing, warnings=(*standing.warnings, *overruled))
        return standing, merge([*standing.layers, Layer("options", setup.settings)], policies)

    overruled = []
    if kept and (asked := setup.settings.get("profile", kept)) != kept:
        overruled.append(f"This session keeps its profile, {kept}. To get {asked!r}, start a new one.")
    if overruled or kept == "bare":
        setup.settings["profile"] = kept
    standing, settings = read()
    profile = kept or settings.options.profile
    if {setup.settings.get("profile", "coding"), settings.options.profile} != {profile}:
        # A file named a profile, and the profile decides which files count.
        setup.settings["profile"] = profile
        standing, settings = read()
    if not settings.options.plugins or is_subagent:  # A subagent is given its parent's.
        return standing, settings
    setup.plugins += [
        _load_plugin(name, settings.origins["plugins"]) for name in dict.fromkeys(settings.options.plugins)
    ]
    return read()


def setup_at(workspace: Path, given: JsonObject) -> Setup:
    """For a command that reads the settings and starts no agent."""
    return Setup(session_id="", cwd=workspace, settings=dict(given))


def _load_plugin(name: str, origin: str) -> Plugin:
    from importlib.metadata import entry_points

    installed = entry_points(group=_ENTRY_POINTS)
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
