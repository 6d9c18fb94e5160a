"""One merge rule: options, then environment, then the project's file, then the user's, then defaults."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import attrs
from attrs import frozen
from returns.result import Result

from fc_agent.base.errors import SettingsError, unwrap_or_raise
from fc_agent.settings.presets import PRESETS, named_provider
from fc_agent.settings.schema import ADDITIVE, ALIASES, SECTIONS, Options, unknown_in_table
from fc_core.jsonvalue import JsonObject, clean_json, parse_json
from fc_core.policies.permissions.rules import parsed
from fc_core.policy import Policy
from fc_core.serde import from_json, to_json

_TEXT_VARIABLES = ("provider", "model", "base_url", "mode", "effort", "cache_ttl", "store")
_NUMBER_VARIABLES = (
    *("context_window", "max_output_tokens", "max_parallel_tool_calls", "header_timeout_s", "stall_timeout_s"),
    *("tool_result_budget_chars", "compact_at_tokens", "max_steps", "max_turn_tokens", "max_cost"),
)
_MAX_HINTS = 50
"""Finding the nearest name is slow, and a file can hold a hundred thousand unknown keys."""
_SECRETS = ("api_key_command", "headers")
"""Each is meant for the server that its own layer, or a weaker one, names. For any other server it is dropped."""
_OFF_SWITCHES = {"FC_AGENT_DISABLE_REDIRECT": "redirect.enabled", "FC_AGENT_DISABLE_MEMORY": "memory.enabled"}
"""Each variable makes its setting false, whatever any other layer says."""
_OPTION_NAMES = (
    *(name for name in attrs.fields_dict(Options) if name not in SECTIONS),
    *(f"{section}.{name}" for section, kind in SECTIONS.items() for name in attrs.fields_dict(kind)),
)


@frozen
class Layer:
    origin: str
    """For messages: a file, a variable, or `options`."""
    values: JsonObject
    is_final: bool = False
    """It wins even over the layers that come after it."""
    is_remembered: bool = False
    """It holds what a resumed session ran with. Nobody wrote that, so it ties `headers` to no server."""


class LooseHeaders(dict[str, str]):
    """The setting `headers`, when neither its own layer nor a weaker one names a server."""


@frozen
class Settings:
    options: Options
    policies: tuple[Policy[Any], ...]
    origins: Mapping[str, str]
    """Where each key that is not at its default came from."""
    warnings: tuple[str, ...]

    def value_of(self, key: str) -> Any:
        """The value as JSON, or None if the key is of a policy that this agent does not have."""
        if key in _OPTION_NAMES:
            return to_json(attrgetter(key)(self.options))
        if "." not in key:
            raise KeyError(f"{key!r} is not a setting. `fc-agent config` lists them.")
        section, name = key.rsplit(".", 1)
        return next((each.settings().get(name) for each in self.policies if each.name == section), None)


def setting_keys(policies: Sequence[Policy[Any]]) -> list[str]:
    return [*_OPTION_NAMES, *(f"{policy.name}.{name}" for policy in policies for name in _settable(policy))]


def environment_layers(environ: Mapping[str, str]) -> Iterator[Layer]:
    for key in (*_TEXT_VARIABLES, *_NUMBER_VARIABLES):
        variable = f"FC_AGENT_{key.upper()}"
        if text := environ.get(variable, "").strip():
            yield Layer(variable, {key: text if key in _TEXT_VARIABLES else parse_json(text).value_or(text)})
    for variable, key in _OFF_SWITCHES.items():
        if environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off"):
            yield Layer(variable, {key: False}, is_final=True)


def overlaid(old: JsonObject, new: JsonObject) -> dict[str, Any]:
    """`new` on top of `old`, section by section. A new provider does not inherit the old one's address or model."""
    provider = new.get("provider") or named_provider(new.get("model"))
    if provider and provider != (old.get("provider") or named_provider(old.get("model"))):
        old = {key: value for key, value in old.items() if key not in ("provider", "base_url", "model", *_SECRETS)}
    elif provider and "provider" not in new:
        old = {key: value for key, value in old.items() if key != "provider"}
    return {**old, **{key: _on_top(key, old.get(key), value) for key, value in new.items()}}


def _on_top(key: str, old: Any, new: Any) -> Any:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return {**old, **{name: _on_top(f"{key}.{name}", old.get(name), value) for name, value in new.items()}}
    if key in ADDITIVE and isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return [*old, *new]
    return new


def merge(layers: Sequence[Layer], policies: Sequence[Policy[Any]]) -> Settings:
    """Later layers win, and final ones over all. Every value is checked, also one that is overridden."""
    options: dict[str, Any] = {}
    by_name = {policy.name: policy for policy in policies}
    known = setting_keys(policies)
    origins: dict[str, str] = {}
    warnings: list[str] = []
    servers: dict[str, tuple[str, str]] = {}
    is_server_named = is_loose = False
    for layer in sorted(layers, key=lambda layer: layer.is_final):
        for given, value in flattened(layer, by_name):
            key = ALIASES.get(given, given)
            if key not in known:
                warnings.append(_unknown(given, layer.origin, [*known, *ALIASES] if len(warnings) < _MAX_HINTS else []))
                continue
            section, _, name = key.rpartition(".")
            if section in SECTIONS:
                _checked(from_json({name: value}, SECTIONS[section]), given, layer)
                values = options.setdefault(section, {})
                values[name] = [*values.get(name, ()), *value] if key in ADDITIVE else value
            elif key in _OPTION_NAMES:
                _checked(from_json({key: value}, Options), given, layer)
                if key == "model" and "provider" not in layer.values and _outranks_provider(value, options):
                    del options["provider"], origins["provider"]
                options[key] = [*options.get(key, ()), *value] if key in ADDITIVE else value
            else:
                by_name[section] = _checked(_with_setting(by_name[section], name, value), given, layer)
            warnings += _remarks(key, value, layer.origin)
            origins[key] = f"{origins[key]}, {layer.origin}" if key in ADDITIVE and key in origins else layer.origin
        servers |= {key: _server_in(options) for key in _SECRETS if layer.values.get(key)}
        is_server_named |= not layer.is_remembered and any(_server_in(layer.values))
        is_loose = not is_server_named if layer.values.get("headers") else is_loose
    for key, (host, provider) in servers.items():
        host_now, provider_now = _server_in(options)
        if options.get(key) and (host != host_now if host else provider and provider != provider_now):
            warnings.append(f"{origins.pop(key)}: {key} is for {host or provider}, so it is not used here.")
            del options[key]
    merged = from_json(options, Options).unwrap()
    if is_loose:
        merged = attrs.evolve(merged, headers=LooseHeaders(merged.headers))
    return Settings(merged, tuple(by_name[policy.name] for policy in policies), origins, tuple(warnings))


def _server_in(options: JsonObject) -> tuple[str, str]:
    """The host and the provider, as far as they are named."""
    host = (options.get("base_url") or "").strip().partition("://")[2].partition("/")[0].rpartition("@")[2]
    return host.lower(), options.get("provider") or named_provider(options.get("model")) or ""


def _outranks_provider(model: object, weaker: JsonObject) -> bool:
    """`--model PROVIDER/NAME` beats a provider set further down, unless that one's own model names hold a slash."""
    preset = PRESETS.get(weaker.get("provider") or "")
    has_plain_names = preset is not None and preset.maker_in_ids == "never" and not preset.local
    return has_plain_names and named_provider(model) is not None and not weaker.get("base_url")


def _settable(policy: Policy[Any]) -> list[str]:
    fields = getattr(policy, "__attrs_attrs__", ())
    hidden = {each.name for each in fields if each.metadata.get("set_by_host")}
    return [name for name in policy.settings() if name not in hidden]


def flattened(layer: Layer, sections: Collection[str]) -> Iterator[tuple[str, Any]]:
    try:
        values = clean_json(to_json(dict(layer.values)))
    except ValueError as error:
        raise SettingsError(f"{layer.origin}: {error}. Settings must be plain JSON values.") from None
    for key, value in values.items():
        if key not in sections and key not in SECTIONS:
            if key != "$schema":
                yield key, value
        elif isinstance(value, dict):
            yield from ((f"{key}.{name}", item) for name, item in value.items())
        else:
            raise SettingsError(f"{layer.origin}: {key} must be an object of settings, but it is {value!r:.60}.")


def _with_setting(policy: Policy[Any], name: str, value: Any) -> Result[Policy[Any], str]:
    """A list that every layer adds to is checked alone first, so that an error is about this layer's part."""
    alone = policy.with_settings({name: value})
    if f"{policy.name}.{name}" not in ADDITIVE:
        return alone
    return alone.bind(lambda _: policy.with_settings({name: [*policy.settings()[name], *value]}))


def _checked(parsed: Result[Any, str], key: str, layer: Layer) -> Any:
    wrong = f"{layer.origin}: the value of {key} is wrong"
    return unwrap_or_raise(parsed, lambda problem: SettingsError(f"{wrong}: {problem}. Correct it, or remove it."))


def _remarks(key: str, value: Any, origin: str) -> Iterator[str]:
    """Warnings about the parts of a well-formed value that have no effect."""
    yield from (_unknown(path, origin, near) for path, near in unknown_in_table(key, value))
    if key in ADDITIVE and key.startswith("permissions."):
        for rule in parsed(tuple(value)):
            if rule.is_idle:
                advice = "Agent and Skill take a name. Only Bash, Read, Edit and WebFetch take a pattern."
                yield f"{origin}: {rule.text!r} in {key} matches nothing. {advice}"


def _unknown(key: str, origin: str, known: list[str]) -> str:
    from difflib import get_close_matches

    # Within a section, its long name would make every key seem near.
    section = key[: key.rfind(".") + 1]
    if not (siblings := [each.removeprefix(section) for each in known if each.startswith(section)]):
        section, siblings = "", known
    near = get_close_matches(key.removeprefix(section), siblings, n=1)
    advice = f" Did you mean {section + near[0]!r}?" if near else ""
    return f"{origin}: {key!r} is not a setting and is ignored.{advice}"
