"""From the user's settings to a route and its key."""

from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from fc_agent.errors import SettingsError
from fc_agent.providers.presets import PRESETS
from fc_agent.settings.schema import Options
from fc_core.config import Route

_NO_PROVIDER = """No model is set up. Do one of these:
  - Use a key: set ANTHROPIC_API_KEY or OPENAI_API_KEY.
  - Use a local server: --provider openai-chat --base-url http://127.0.0.1:8080/v1 --model NAME
  - See it work without either: fc-agent demo"""


def resolve_route(options: Options, environ: Mapping[str, str], custom: Collection[str]) -> Route:
    """`custom` names the providers that the host brought."""
    provider, model = _provider_and_model(options, environ, custom)
    window = options.context_window or 100_000
    if provider in custom:
        return Route(provider, "custom", model or "default", window=window)
    if provider not in PRESETS:
        raise SettingsError(f"There is no provider {provider!r}. Use one of: {', '.join([*PRESETS, *custom])}.")
    preset = PRESETS[provider]
    model = model or preset.default_model
    if not model:
        raise SettingsError(f"Say which of {provider}'s models to use, with --model NAME.")
    route = Route(provider, preset.dialect, model, _checked_url(options.base_url or preset.base_url), window)
    if not key_for(route, environ) and route.base_url == preset.base_url:
        raise SettingsError(f"{provider} needs a key: set {preset.key_variable}. For a local server, give --base-url.")
    return route


def key_for(route: Route, environ: Mapping[str, str]) -> str:
    variable = PRESETS[route.provider].key_variable
    key = environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise SettingsError(f"{variable} holds characters that no key has. Copy the key again.")
    return key


def _provider_and_model(
    options: Options, environ: Mapping[str, str], custom: Collection[str]
) -> tuple[str, str | None]:
    if options.provider:
        return options.provider, options.model
    prefix, _, name = (options.model or "").partition("/")
    if name and (prefix in PRESETS or prefix in custom):
        return prefix, name
    if len(custom) == 1:
        return next(iter(custom)), options.model
    if options.base_url:
        return "openai-chat", options.model
    for provider, preset in PRESETS.items():
        if environ.get(preset.key_variable, "").strip():
            return provider, options.model
    raise SettingsError(_NO_PROVIDER)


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
