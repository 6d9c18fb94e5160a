"""From the user's settings to a route and its fallbacks. Nothing here touches the network."""

from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

from attrs import evolve, fields_dict, frozen

from fc_agent.base.errors import SettingsError
from fc_agent.providers.catalogue import UNKNOWN, family_of
from fc_agent.providers.keys import key_for, presets_of
from fc_agent.settings.layers import Settings
from fc_agent.settings.presets import Preset, named_provider
from fc_agent.settings.schema import ModelSettings, Options
from fc_core.config import Route
from fc_core.serde import from_json

_NO_PROVIDER = """No model is set up. Do one of these:
  - Use a key: set ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY, DEEPSEEK_API_KEY, OPENROUTER_API_KEY,
    GROQ_API_KEY, MISTRAL_API_KEY or XAI_API_KEY.
  - Use a local server: --provider llamacpp, ollama or vllm; or --base-url http://127.0.0.1:8080/v1 --model NAME
  - See it work without either: fc-agent demo"""


def resolve_route(options: Options, environ: Mapping[str, str], custom: Collection[str]) -> Route:
    """`custom` names the providers that the host brought."""
    provider, model = provider_and_model(options, environ, custom)
    if provider in custom:
        return _overridden(Route(provider, "custom", model or "default", vision=True), options)
    presets = presets_of(options)
    if provider not in presets:
        raise SettingsError(f"There is no provider {provider!r}. Use one of: {', '.join([*presets, *custom])}.")
    preset = presets[provider]
    url = base_url_of(options, preset)
    needs_key = preset.key_variable and not preset.local and url == preset.base_url.rstrip("/")
    if not key_for(preset, environ) and needs_key:
        raise SettingsError(
            f"{provider} needs a key: set {' or '.join(preset.key_variables)}. For a local server, give --base-url. "
            "To see it work without either, run: fc-agent demo"
        )
    model = model or preset.default_model
    if not model:
        unheard = f"No server at {url} named a model. Start one, or say" if preset.local else "Say"
        raise SettingsError(f"{unheard} which of {provider}'s models to use, with --model NAME.")
    return _overridden(_catalogued(provider, preset, model, url), options)


def provider_and_model(options: Options, environ: Mapping[str, str], custom: Collection[str]) -> tuple[str, str | None]:
    if options.provider:
        return options.provider, options.model
    presets = presets_of(options)
    keyed = [name for name, preset in presets.items() if not preset.local and preset.variable_in(environ)]
    resellers = [name for name in keyed if presets[name].maker_in_ids != "never"]
    prefix, _, name = (options.model or "").partition("/")
    if name and prefix in custom:
        return prefix, name
    if name and prefix in presets:
        preset = presets[prefix]
        is_usable = prefix in keyed or preset.local or not preset.key_variable or options.base_url
        if resellers and not is_usable and "/" not in name and preset.maker_in_ids == "never":
            return resellers[0], options.model  # It is MAKER/NAME, as the one who has a key spells it.
        return prefix, options.model if preset.maker_in_ids == "always" and "/" not in name else name
    if len(custom) == 1:
        return next(iter(custom)), options.model
    if options.base_url:
        url = options.base_url.strip().rstrip("/")
        known = (name for name, preset in presets.items() if preset.base_url == url and not preset.local)
        return next(known, "openai-chat"), options.model
    if not keyed:
        raise SettingsError(_NO_PROVIDER)
    vendor = family_of(options.model or "").vendor
    if vendor in keyed and not name:
        return vendor, options.model
    if resellers and (name or vendor):
        return resellers[0], options.model
    own = [name for name in keyed if name in options.providers]
    return (own[0] if own else vendor or keyed[0]), options.model


def base_url_of(options: Options, preset: Preset) -> str:
    return _checked_url(options.base_url or preset.base_url)


def model_settings(options: Options, provider: str, model: str) -> list[ModelSettings]:
    """The entries of `models` that apply, the weaker first."""
    return [options.models[key] for key in (model, f"{provider}/{model}") if key in options.models]


def _catalogued(provider: str, preset: Preset, model: str, url: str) -> Route:
    # A local server's limits are those that it was started with, whatever the model is called.
    family = UNKNOWN if preset.local else family_of(model)
    of_vendor = preset.vendor_quirks if url == preset.base_url else {}
    return Route(
        provider,
        preset.dialect,
        model,
        url,
        window=family.window,
        max_output=family.max_output,
        system_in_history=preset.dialect in family.system_in_history,
        vision=family.vision,
        quirks={**family.quirks, **of_vendor, **preset.quirks, **family.quirks_at.get(provider, {})},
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


def _checked_url(url: str) -> str:
    example = "Write it as http://127.0.0.1:8080/v1."
    try:
        parts = urlsplit(url.strip())
        is_usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError as error:
        raise SettingsError(f"The base URL is not a URL: {error}. {example}") from None
    if "@" in parts.netloc or parts.query:
        raise SettingsError(
            "The base URL is journalled, so it cannot hold credentials. Set the key's variable instead."
        )
    if not is_usable or not url.strip().isprintable() or " " in url.strip():
        raise SettingsError(f"The base URL {url!r} is not an http or https URL. {example}")
    return url.strip().rstrip("/")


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
            base_url=fallback.base_url or (primary.base_url if is_same_provider else None),
            context_window=fallback.context_window,
            vision=None,
        )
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
