"""What `replay --set KEY=VALUE` means."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve, fields_dict

from fc_agent.base.errors import SettingsError
from fc_agent.settings.layers import Layer, merge
from fc_agent.settings.presets import PRESETS
from fc_agent.settings.schema import Options
from fc_core.config import CallOptions, Change, Config, Route, ToolSpec
from fc_core.jsonvalue import JsonObject, parse_json
from fc_core.policies import default_policies

_OF_ROUTE = {
    "provider": "provider",
    "model": "model",
    "base_url": "base_url",
    "context_window": "window",
    "vision": "vision",
}
_JOURNALLED = (*_OF_ROUTE, *fields_dict(CallOptions), "mode", "max_parallel_tool_calls", "system_prompt", "tools")


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise SettingsError(f"--set takes KEY=VALUE, as in --set mode=plan, but it got {assignment!r}.")
        overrides[key.strip()] = _value(key.strip(), text)
    return overrides


def _value(key: str, text: str) -> Any:
    """The first reading that the setting accepts: JSON, plain text, or names between commas."""
    refusals = []
    for value in (parse_json(text).value_or(text), text, [name.strip() for name in text.split(",") if name.strip()]):
        try:
            warnings = merge([Layer("--set", {key: value})], default_policies()).warnings
        except SettingsError as error:
            refusals.append(error)
            continue
        if warnings:
            raise SettingsError(warnings[0].replace(" and is ignored", ""))
        return value
    raise refusals[0]


def change_for(overrides: JsonObject, config: Config) -> Change:
    """What the overrides make of one of a session's configurations."""
    recorded = config.policies or {}
    policies = [each.with_settings(recorded.get(each.name, {})).value_or(each) for each in default_policies()]
    settings = merge([Layer("--set", overrides)], policies)
    given = {key: getattr(settings.options, key) for key in settings.origins if key in fields_dict(Options)}
    if unseen := [key for key in given if key not in _JOURNALLED]:
        raise SettingsError(
            f"--set: {unseen[0]} shapes what tools and providers return, which a journal holds as it was. "
            "To try it, replay a recording made with: fc-agent run --record DIR"
        )
    touched = {key.rpartition(".")[0] for key in settings.origins}
    changed = {policy.name: policy.settings() for policy in settings.policies if policy.name in touched}
    deciding = {policy.name: {} for policy in policies} if config.policies is None else recorded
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
    from fc_agent.harness.builtin import BUILT_IN_TOOLS

    known = {spec.name: spec for spec in (*(tool.spec for tool in BUILT_IN_TOOLS), *config.tools)}
    if unknown := [name for name in names if name not in known]:
        raise SettingsError(f"--set: there is no tool {unknown[0]!r}. The tools are: {', '.join(sorted(known))}.")
    return tuple(known[name] for name in dict.fromkeys(names))
