"""Applies the `--set` of replay and backtest to the configurations that a journal holds."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve, fields_dict

from fc_agent.base.errors import SettingsError
from fc_agent.harness.features import built_in_tools
from fc_agent.settings.layers import Layer, merge
from fc_agent.settings.presets import PRESETS
from fc_agent.settings.schema import Options
from fc_core.config import CallOptions, Change, Config, Route, ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.policy import Policy

_OF_ROUTE = {
    "provider": "provider",
    "model": "model",
    "base_url": "base_url",
    "context_window": "window",
    "vision": "vision",
}
_JOURNALLED = (*_OF_ROUTE, *fields_dict(CallOptions), "mode", "max_parallel_tool_calls", "system_prompt", "tools")


def check_overrides(overrides: JsonObject, known: Sequence[Policy[Any]]) -> None:
    """What a settings file would only warn of is an error here, since the outcome would answer another question."""
    if warnings := merge([Layer("--set", overrides)], known).warnings:
        raise SettingsError(warnings[0].replace(" and is ignored", ""))


def change_for(overrides: JsonObject, known: Sequence[Policy[Any]], config: Config) -> Change:
    """What the overrides make of one of a session's configurations."""
    recorded = config.policies or {}
    policies = [each.as_journalled(recorded[each.name]) if each.name in recorded else each for each in known]
    settings = merge([Layer("--set", overrides)], policies)
    given = {key: getattr(settings.options, key) for key in settings.origins if key in fields_dict(Options)}
    if unseen := [key for key in given if key not in _JOURNALLED]:
        raise SettingsError(
            f"--set: {unseen[0]} shapes what tools and providers return, which a journal holds as it was. "
            "To try it, replay a recording made with: fc-agent run --record DIR"
        )
    touched = {key.rpartition(".")[0] for key in settings.origins}
    changed = {policy.name: policy.settings() for policy in settings.policies if policy.name in touched}
    deciding = {policy.name: policy.settings() for policy in policies} if config.policies is None else recorded
    return Change(
        route=config.route and _route(config.route, given),
        call=evolve(config.call, **{key: value for key, value in given.items() if key in fields_dict(CallOptions)}),
        system=given.get("system_prompt"),
        tools=_tools(config, given.get("tools")),
        mode=given.get("mode"),
        max_parallel=given.get("max_parallel_tool_calls"),
        policies={**deciding, **changed} if changed else None,
    )


def _route(route: Route, given: JsonObject) -> Route:
    changed = evolve(route, **{name: given[key] for key, name in _OF_ROUTE.items() if given.get(key) not in (None, "")})
    if changed.provider == route.provider:
        return changed
    if changed.provider not in PRESETS:
        raise SettingsError(f"--set: there is no provider {changed.provider!r}. Use one of: {', '.join(PRESETS)}.")
    preset = PRESETS[changed.provider]
    return evolve(changed, dialect=preset.dialect, quirks=preset.quirks)


def _tools(config: Config, names: Sequence[str] | None) -> tuple[ToolSpec, ...] | None:
    if names is None:
        return None
    known = {spec.name: spec for spec in (*(tool.spec for tool in built_in_tools().values()), *config.tools)}
    if unknown := [name for name in names if name not in known]:
        raise SettingsError(f"--set: there is no tool {unknown[0]!r}. The tools are: {', '.join(sorted(known))}.")
    return tuple(known[name] for name in dict.fromkeys(names))
