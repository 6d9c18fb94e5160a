"""From the user's settings to a route and its fallbacks. Nothing here touches the network."""

from collections.abc import Collection, Mapping
from typing import Any

from attrs import evolve, fields_dict, frozen

from fc_agent.base.errors import MissingKey, SettingsError
from fc_agent.providers.addresses import base_url_of
from fc_agent.providers.catalogue import LOCAL, family_of
from fc_agent.providers.keys import checked_headers, headers_for, key_for, presets_of, stored_key
from fc_agent.settings.layers import Settings
from fc_agent.settings.presets import PRESETS, Preset, named_provider
from fc_agent.settings.schema import ModelSettings, Options
from fc_core.config import Route
from fc_core.serde import from_json

_NO_PROVIDER = """No model is set up. Do one of these:
  - Use a key: set ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY, DEEPSEEK_API_KEY, OPENROUTER_API_KEY,
    GROQ_API_KEY, MISTRAL_API_KEY or XAI_API_KEY. Or store one: fc-agent login
  - Use a local server: --provider llamacpp, ollama or vllm; or --base-url http://127.0.0.1:8080/v1 --model NAME
  - Use a cloud: --provider bedrock, vertex, azure or foundry
  - See it work without either: fc-agent demo"""
_CHAT, _RESPONSES = "openai-chat", "openai-responses"
_OLLAMA_URLS = ("http://127.0.0.1:11434/v1", "http://localhost:11434/v1")
_BEDROCK_MAKERS = {"claude": "anthropic", "gpt": "openai"}
_GUESSING = ("gateway", "openai", "xai", "azure")
"""At another address than its vendor's, each of these may turn out to speak only Chat."""


def resolve_route(options: Options, environ: Mapping[str, str], custom: Collection[str]) -> Route:
    """`custom` names the providers that the host brought."""
    provider, model = provider_and_model(options, environ, custom)
    if provider in custom:
        return _overridden(Route(provider, "custom", model or "default", vision=True), options)
    presets = presets_of(options)
    if provider not in presets:
        raise SettingsError(f"There is no provider {provider!r}. Use one of: {', '.join([*presets, *custom])}.")
    model = model or presets[provider].default_model
    preset = preset_for(options, provider, model)
    url = base_url_of(options.base_url, preset, environ)
    _require_key(provider, preset, url, options, environ)
    if not model:
        unheard = f"No server at {url} named a model. Start one, or say" if preset.local else "Say"
        raise SettingsError(f"{unheard} which of {provider}'s models to use, with --model NAME.")
    if provider == "bedrock" and preset.is_cloud and (maker := _BEDROCK_MAKERS.get(model.partition("-")[0])):
        model = f"{maker}.{model}"
    is_from_environment = not options.base_url and bool(preset.is_cloud or preset.moved_to(environ))
    route = evolve(_catalogued(provider, preset, model, url), url_from_environment=is_from_environment)
    return _overridden(route, options)


def preset_for(options: Options, provider: str, model: str | None) -> Preset:
    if (preset := presets_of(options).get(provider)) is None:
        raise SettingsError(f"The settings have no provider {provider!r}. Name another.")
    if preset.for_claude and family_of(model or preset.default_model or "").vendor == "anthropic":
        return evolve(preset.for_claude, default_model=preset.default_model)
    return preset


def chosen_url(options: Options, environ: Mapping[str, str]) -> str:
    """The base URL that the settings lead to."""
    return base_url_of(options.base_url, preset_for(options, *provider_and_model(options, environ, ())), environ)


def _require_key(provider: str, preset: Preset, url: str, options: Options, environ: Mapping[str, str]) -> None:
    """A vendor's own server needs one. Any other may not."""
    key = key_for(preset, url, environ)
    headers = checked_headers({**preset.headers, **headers_for(url, options, environ)}, environ, "headers")
    if key.value or preset.local or options.api_key_command or preset.key_command or headers:
        return
    is_at_vendor = url == preset.base_url.rstrip("/")
    if key.kept_for and is_at_vendor:
        raise SettingsError(
            f"{key.source} is set for the server in {key.kept_for}, so it is not sent to {url}. "
            f"Give that server as --base-url, or unset {key.kept_for}."
        )
    if preset.is_cloud and not (options.base_url or preset.moved_to(environ)):
        example = "" if preset.key_variable else ', such as "gcloud auth print-access-token"'
        ways = " or ".join([*preset.key_variables, "the setting api_key_command"])
        raise MissingKey(f"{provider} needs a key: set {ways}{example}.")
    if preset.key_variable and is_at_vendor:
        raise MissingKey(
            f"{provider} needs a key: set {' or '.join(preset.key_variables)}. For a local server, give --base-url. "
            "To see it work without either, run: fc-agent demo"
        )


def provider_and_model(options: Options, environ: Mapping[str, str], custom: Collection[str]) -> tuple[str, str | None]:
    """The first of these decides: `provider`, a prefix of the model, `base_url`, the model's family, the keys."""
    if options.provider:
        return options.provider, options.model
    presets = presets_of(options)
    remote = {name: preset for name, preset in presets.items() if not preset.local}
    keyed = [name for name, preset in remote.items() if preset.key_command or stored_key(preset, environ).value]
    moved = [name for name, preset in remote.items() if preset.moved_to(environ) and not preset.is_cloud]
    gateways = [name for name in moved if name in keyed] or moved
    resellers = [name for name in keyed if presets[name].maker_in_ids != "never"]
    prefix, _, name = (options.model or "").partition("/")
    if name and prefix in custom:
        return prefix, name
    # Gateways have names such as azure/gpt-5 for their own models.
    is_gateways_name = prefix in presets and presets[prefix].is_cloud and prefix not in keyed
    if name and prefix in presets and not (is_gateways_name and (options.base_url or gateways)):
        preset = presets[prefix]
        is_usable = prefix in (*keyed, *moved) or preset.local or not preset.key_variable or options.base_url
        if resellers and not is_usable and "/" not in name and preset.maker_in_ids == "never":
            return resellers[0], options.model  # It is MAKER/NAME, as the one who has a key spells it.
        return prefix, options.model if preset.maker_in_ids == "always" and "/" not in name else name
    if len(custom) == 1:
        return next(iter(custom)), options.model
    if options.base_url:
        url = options.base_url.strip().rstrip("/")
        known = next((name for name, each in remote.items() if url in (each.base_url, each.moved_to(environ))), None)
        provider = known or ("ollama" if url in _OLLAMA_URLS else "openai")
    else:
        provider = _by_keys(options, keyed, resellers, gateways)
        url = presets[provider].moved_to(environ)
        if options.api_key_command and not url:  # Or a project's choice of model could send the key to any vendor.
            raise SettingsError("Say whose key api_key_command prints: set provider or base_url beside it.")
    if provider == "openai" and url and url != presets[provider].base_url:
        # The user named only an address, so the model's family decides how to speak to it.
        family = family_of(options.model or presets[provider].default_model or "")
        provider = _CHAT if family.dialect == _CHAT else "gateway"
    return provider, options.model


def _by_keys(options: Options, keyed: list[str], resellers: list[str], gateways: list[str]) -> str:
    vendor, has_maker = family_of(options.model or "").vendor, "/" in (options.model or "")
    if vendor in keyed and not has_maker:
        return vendor
    if resellers and (has_maker or vendor):
        return resellers[0]
    if own := [name for name in keyed if name in options.providers]:
        return own[0]
    if gateways and (options.model or not keyed):
        return vendor if vendor in gateways else gateways[0]
    if keyed and PRESETS[keyed[0]].is_cloud:
        return keyed[0]
    if keyed or options.api_key_command:
        return vendor or next(iter(keyed), "openai")
    raise MissingKey(_NO_PROVIDER)


def model_settings(options: Options, provider: str, model: str) -> list[ModelSettings]:
    """The entries of `models` that apply, the weaker first."""
    names = (_CHAT, provider) if provider == "gateway" else (provider,)
    return [options.models[key] for key in (model, *(f"{each}/{model}" for each in names)) if key in options.models]


def _catalogued(provider: str, preset: Preset, model: str, url: str) -> Route:
    # A local server's limits are those that it was started with, whatever the model is called.
    family, is_at_vendor = LOCAL if preset.local else family_of(model), url == preset.base_url
    dialect = family.dialect if preset.by_family else preset.dialect
    if provider == _CHAT and is_at_vendor and family.needs_responses:
        dialect = _RESPONSES
    is_guess = dialect in (_RESPONSES, "anthropic") and not is_at_vendor and provider in _GUESSING
    quirks = {**family.quirks, **(preset.vendor_quirks if is_at_vendor else {}), **preset.quirks}
    return Route(
        provider,
        dialect,
        model,
        url,
        window=family.window,
        max_output=family.max_output,
        system_in_history=dialect in family.system_in_history and not (preset.by_family and dialect == "anthropic"),
        vision=family.vision,
        quirks=quirks | dict(family.quirks_at.get(provider, {})),
        other_dialect=_CHAT if is_guess else "",
        deep_output_cap=family.deep_output_cap,
    )


def _overridden(route: Route, options: Options) -> Route:
    general = ModelSettings(context_window=options.context_window, vision=options.vision)
    for each in (*model_settings(options, route.provider, route.model), general):
        given: dict[str, Any] = {
            "window": each.context_window,
            "max_output": each.max_output_tokens,
            "vision": each.vision,
            "text_calls": each.text_calls,
            "system_in_history": each.system_in_history,
            "price": each.price,
            "quirks": {**route.quirks, **each.quirks},
        }
        route = evolve(route, **{name: value for name, value in given.items() if value is not None})
    return route


@frozen(kw_only=True)
class _Fallback:
    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    context_window: int | None = None


def fallback_routes(
    settings: Settings, primary: Route, environ: Mapping[str, str], custom: Collection[str]
) -> tuple[list[Route], list[str]]:
    """The routes, and a warning for each fallback that cannot be used here, as when its key is not set."""
    named = next((each.settings().get("fallbacks", ()) for each in settings.policies if each.name == "recovery"), ())
    routes, warnings = [], []
    for number, entry in enumerate(named, 1):
        where = f"{settings.origins.get('recovery.fallbacks', 'settings')}: entry {number} of recovery.fallbacks"
        fallback = _read(entry, where)
        provider, model = fallback.provider, fallback.model
        prefix, _, name = (model or "").partition("/")
        if provider is None and name and (named_provider(model) or prefix in custom):
            provider, model = prefix, name
        is_same_provider = provider in (None, primary.provider)
        options = evolve(
            settings.options,
            provider=provider or primary.provider,
            model=model or (primary.model if is_same_provider else None),
            base_url=fallback.base_url
            or (primary.base_url if is_same_provider and not primary.url_from_environment else None),
            context_window=fallback.context_window,
            vision=None,
        )
        if not is_same_provider:
            options = evolve(options, api_key_command=None, headers={})
        try:
            routes.append(resolve_route(options, environ, custom))
        except SettingsError as error:
            warnings.append(f"{where} is skipped. {error}")
    return routes, warnings


def _read(entry: Any, where: str) -> _Fallback:
    given = {"model": entry} if isinstance(entry, str) else entry
    keys = fields_dict(_Fallback).keys()
    is_known = isinstance(given, dict) and given and given.keys() <= keys
    if is_known and (fallback := from_json(given, _Fallback).value_or(None)):
        return fallback
    raise SettingsError(f'{where} is wrong. Write "PROVIDER/MODEL", or an object of {", ".join(keys)}.')
