"""Turns settings and parts into the configuration that the machine is given."""

import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from attrs import define, evolve, field, frozen

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.harness.builtin import BUILT_IN_TOOLS, why_not_offered
from fc_agent.harness.prompt import system_prompt
from fc_agent.providers.base import Provider
from fc_agent.providers.connections import Connections
from fc_agent.providers.prices import priced
from fc_agent.providers.probe import probe
from fc_agent.providers.routes import fallback_routes, resolve_route
from fc_agent.runtime.plugin import LISTENABLE, Plugin, overriding
from fc_agent.runtime.tool import Tool
from fc_agent.settings.layers import Layer, Settings, merge
from fc_agent.settings.presets import named_provider
from fc_agent.settings.schema import Options
from fc_agent.settings.sources import Standing
from fc_agent.settings.trust import Trust
from fc_agent.workspace.folders import memory_files, memory_folder
from fc_agent.workspace.instructions import load_instructions
from fc_core.config import READ_ONLY_MODES, CallOptions, Change, Config, Mode, ToolSpec
from fc_core.jsonvalue import clean_text
from fc_core.messages import ToolCall
from fc_core.policies import Approval, default_policies
from fc_core.policies.hooks import warnings_about
from fc_core.policies.listeners import Listeners
from fc_core.policy import Policy
from fc_core.serde import to_json

Approver: TypeAlias = Callable[[ToolCall, str], Awaitable[bool | Approval] | bool | Approval]
"""Gets a call and why it needs approval. May be async."""
Asker: TypeAlias = Callable[[str, tuple[str, ...]], Awaitable[str | None] | str | None]
"""Gets a question for the user and the answers on offer. May be async. None means that nobody answered."""


@frozen(kw_only=True)
class Surroundings:
    """What all the agents of a harness share."""

    environ: Mapping[str, str] = field(repr=False)
    homes: Homes
    connections: Connections = field(factory=Connections)
    progress: Callable[[str], None] | None = None


@define(kw_only=True)
class Setup:
    """What one agent is made of. `setup` may change the lists, the settings and `approve`; no other agent sees that."""

    session_id: str
    cwd: Path
    resumed: bool = False
    _is_subagent: bool = False
    settings: dict[str, Any] = field(factory=dict)
    tools: list[Tool] = field(factory=list)
    policies: list[Policy[Any]] = field(factory=list)
    plugins: list[Plugin] = field(factory=list)
    providers: dict[str, Provider] = field(factory=dict)
    approve: Approver | None = None
    ask: Asker | None = None


@frozen(kw_only=True)
class Assembly:
    standing: Standing
    settings: Settings
    tools: Mapping[str, Tool]
    providers: Mapping[str, Provider]
    change: Change
    warnings: tuple[str, ...]

    @property
    def trust(self) -> Trust:
        return self.standing.trust


def check_parts(setup: Setup) -> None:
    """A class for an instance, or a bare function for a tool, would otherwise fail far from its cause."""
    for plugin in setup.plugins:
        if not isinstance(plugin, Plugin):
            raise TypeError(f"{plugin!r} is not a plugin. Pass an instance of a subclass of fc_agent.Plugin.")
    owners: list[Setup | Plugin] = [setup, *setup.plugins]
    for owner in owners:
        for tool in owner.tools:
            if not isinstance(tool, Tool):
                raise TypeError(f"{tool!r} is not a tool. Decorate a function with @fc_agent.tool.")
        for policy in owner.policies:
            if not isinstance(policy, Policy) or not hasattr(policy, "name"):
                raise TypeError(f"{policy!r} is not a policy. Pass an instance of a Policy subclass that has a name.")


def policies_of(setup: Setup) -> tuple[Policy[Any], ...]:
    names = [plugin.name for plugin in setup.plugins]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SettingsError(f"Two plugins are named {repeated[0]!r}. Give each its own name.")
    listening = {
        at: tuple(each.name for each in found) for at in LISTENABLE if (found := overriding(setup.plugins, at))
    }
    from_plugins = [policy for plugin in setup.plugins for policy in plugin.policies]
    return default_policies([Listeners(listening), *setup.policies, *from_plugins])


async def assemble(setup: Setup, standing: Standing, earlier: Config, around: Surroundings) -> Assembly:
    """`earlier` is the session's configuration so far, whose model is kept unless the settings name another."""
    policies = policies_of(setup)
    layers = [*standing.layers, Layer("options", setup.settings)]
    settings = merge(layers, policies)
    if earlier.route is not None:
        settings = merge([_carried_over(earlier, settings), *layers], policies)
    options = settings.options
    providers = {name: each for plugin in setup.plugins for name, each in plugin.providers.items()} | setup.providers
    probed = options if options.provider in providers else await probe(options, around.environ, around.connections)
    route = resolve_route(probed, around.environ, providers)
    tools = _offered_tools(setup, options)
    tools, offered, inner = _presented(tools, options)
    instructions, warnings = load_instructions(setup.cwd, around.homes.config)
    fallbacks, unusable = fallback_routes(settings, route, around.environ, providers)
    if any(each.name == "limits" and each.settings().get("max_cost") for each in settings.policies):
        route, fallbacks = await priced(route, fallbacks, around.homes.cache)
    home = os.path.realpath(around.environ.get("HOME") or os.path.expanduser("~"))
    has_memories = not setup._is_subagent and bool(memory_files(memory_folder(around.homes, standing.root)))
    from_host: dict[str, dict[str, Any]] = {
        "recovery": {"routes": to_json(fallbacks)},
        "hooks": {"in_subagent": setup._is_subagent},
        "memory": {"has_any": has_memories},
        "permissions": {"home": clean_text(home), "project_root": clean_text(str(standing.root))},
    }
    change = Change(
        route=route,
        call=CallOptions(options.effort, options.max_output_tokens, options.temperature, options.cache_ttl),
        system=system_prompt(
            options.system_prompt, [instructions, *(each.instructions for each in setup.plugins)], route, setup.cwd
        ),
        tools=offered,
        inner_tools=inner,
        mode=options.mode,
        max_parallel=options.max_parallel_tool_calls,
        policies={policy.name: {**policy.settings(), **from_host.get(policy.name, {})} for policy in settings.policies},
        session_id=setup.session_id,
        workspace=clean_text(str(setup.cwd)),
    )
    return Assembly(
        standing=standing,
        settings=settings,
        tools=tools,
        providers=providers,
        change=change,
        warnings=(*standing.warnings, *settings.warnings, *warnings_about(settings.policies), *warnings, *unusable),
    )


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
        values |= {"base_url": route.base_url or None, "model": route.model}
        values |= {} if named_provider(now.model) and not now.provider else {"provider": route.provider}
    return Layer("the session", {key: value for key, value in values.items() if value is not None})


def _presented(
    tools: dict[str, Tool], options: Options
) -> tuple[dict[str, Tool], tuple[ToolSpec, ...], tuple[ToolSpec, ...]]:
    """All the tools, those that requests offer, and those that only a program calls."""
    direct = tuple(_spec_in(options.mode, tool) for tool in tools.values())
    if options.tool_presentation == "native":
        return tools, direct, ()
    from fc_agent.features.code_mode import run_code_tool

    code_only = options.tool_presentation == "code"
    runner = run_code_tool(direct, with_descriptions=code_only)
    spec = _spec_in(options.mode, runner)
    return {**tools, spec.name: runner}, (spec,) if code_only else (*direct, spec), direct if code_only else ()


def _spec_in(mode: Mode, tool: Tool) -> ToolSpec:
    """Whatever a subagent or a program does is judged in its turn, so in a read-only mode they are read-only."""
    return evolve(tool.spec, read_only=True) if tool.delegates and mode in READ_ONLY_MODES else tool.spec


def _offered_tools(setup: Setup, options: Options) -> dict[str, Tool]:
    """A host's tool replaces the built-in of its name."""
    from_plugins = [tool for plugin in setup.plugins for tool in plugin.tools]
    tools = {tool.spec.name: tool for tool in (*BUILT_IN_TOOLS, *from_plugins, *setup.tools)}
    if options.tools is None:
        return tools
    wanted = [name for name in options.tools if name != "run_code" or options.tool_presentation == "native"]
    if unknown := [name for name in wanted if name not in tools]:
        raise SettingsError(why_not_offered(unknown[0], tools))
    return {name: tools[name] for name in wanted}
