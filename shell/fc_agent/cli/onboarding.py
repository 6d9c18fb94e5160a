"""Getting a first model: taking a key, or finding what a server of the user's own offers."""

import os
import sys
from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import Any

import click
import trio
from attrs import evolve

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.base.text import decode_text
from fc_agent.cli.session_choice import load_enabled_plugins
from fc_agent.cli.settings_in_force import settings_at
from fc_agent.cli.setup_questions import choose, has_person, tell
from fc_agent.harness.lifecycle import workspace_at
from fc_agent.providers.addresses import base_url_of, origin_of, url_for
from fc_agent.providers.connections import Connections
from fc_agent.providers.keys import key_for, presets_of
from fc_agent.providers.listing import Endpoint, EndpointError, ListedModel, list_models
from fc_agent.providers.logins import is_sendable, logins, save_login
from fc_agent.providers.routes import chosen_url, preset_for, provider_and_model, resolve_route
from fc_agent.settings.editing import save_settings
from fc_agent.settings.presets import PRESETS
from fc_agent.settings.schema import Options, ProviderSettings

_LONGEST_KEY = 2**14
_REFUSALS = (400, 401)
"""Gemini answers a bad key with 400. A 403 may be a good key that is not allowed to list models."""
_OWN_SERVER = "server"
"""The name of the preset for the user's own server. A plain `base_url` would get the key of any later provider."""


def login_command(provider: str | None, base_url: str | None, remove: bool) -> None:
    options = _options({}, ".")
    if provider is None and base_url:
        provider = _provider_of(evolve(options, provider=None, model=None, base_url=base_url))
    if provider is None:
        names = _vendors(options)
        if not has_person():
            raise SettingsError(f"Say whose key it is: fc-agent login PROVIDER. There are: {', '.join(names)}.")
        provider = names[choose("Whose key is it?", names)]
    if provider not in presets_of(options):
        raise SettingsError(f"There is no provider {provider!r}. Use one of: {', '.join(presets_of(options))}.")
    url = _url_of(provider, base_url, options)
    if remove:
        if url not in (stored := logins(os.environ)):
            others = f" There are keys for: {', '.join(stored)}. Name one with --base-url." if stored else ""
            raise SettingsError(f"No key is stored for {url}.{others}")
        _save(url, None)
        return tell(f"The key for {url} is removed.")
    _take_key(provider, url, options)
    if not (key := key_for(preset_for(options, provider, None), url, os.environ)).is_login:
        tell(f"{key.source} is set, and is used instead until you unset it.")
    with suppress(SettingsError):
        if origin_of(chosen_url(options, os.environ)) == origin_of(url):
            return None
    return tell(f"To use it: fc-agent --provider {provider}{f' --base-url {url}' if base_url else ''}")


def offer_a_model(error: SettingsError, given: Mapping[str, Any], cwd: str) -> dict[str, Any] | None:
    """Asks for a key or a server, and returns the settings to start with. None if that would not cure `error`."""
    options = _options(given, cwd)
    if options.api_key_command or not _is_from_routing(error, options):
        return None
    if provider := _provider_of(options):
        preset = presets_of(options).get(provider)
        if preset is None or preset.local or preset.is_cloud or options.base_url or preset.moved_to(os.environ):
            return None
        if (key := key_for(preset, preset.base_url, os.environ)).value or not key.source:
            return None
        tell(f"There is no key for {provider} yet.")
        _take_key(provider, _url_of(provider, None, options), options)
        return dict(given)
    vendors, local = _vendors(options), [name for name, preset in presets_of(options).items() if preset.local]
    labels = [*(f"A key for {name}" for name in vendors), *(f"A local server: {name}" for name in local)]
    title = "No model is set up yet. To look around first, run: fc-agent demo\nWhat would you like to use?"
    index = choose(title, [*labels, "Another server, by its address"])
    if index >= len(vendors):
        return {**given, **_take_server([*local, None][index - len(vendors)])}
    _take_key(vendors[index], _url_of(vendors[index], None, options), options)
    return {**given, "provider": vendors[index]}


def _options(given: Mapping[str, Any], cwd: str) -> Options:
    return settings_at(workspace_at(cwd), given)[1].options


def _is_from_routing(error: SettingsError, options: Options) -> bool:
    try:
        resolve_route(options, os.environ, ())
    except SettingsError as again:
        return again.args == error.args
    return False


def _provider_of(options: Options) -> str | None:
    with suppress(SettingsError):
        return provider_and_model(options, os.environ, ())[0]
    return None


def _vendors(options: Options) -> list[str]:
    """One name for each address that takes a key."""
    by_url: dict[str, str] = {}
    for name, preset in presets_of(options).items():
        if not (preset.local or preset.is_cloud or preset.key_command):
            by_url.setdefault(preset.base_url, name)
    return list(by_url.values())


def _url_of(provider: str, given: str | None, options: Options) -> str:
    in_settings = options.base_url if _provider_of(options) == provider else None
    return base_url_of(given or in_settings, preset_for(options, provider, None), os.environ)


def _take_key(provider: str, url: str, options: Options) -> None:
    """A person may try again. A key that the server refuses is never stored."""
    if provider not in options.providers and not PRESETS[provider].key_variable:
        raise SettingsError(f"{provider} takes tokens that expire, and no key. Set api_key_command instead.")
    while True:
        if has_person():
            key = click.prompt(f"Paste the key for {url} (it is not shown)", hide_input=True, err=True)
        else:
            key = decode_text(sys.stdin.buffer.read(4 * _LONGEST_KEY) if sys.stdin else b"")
        key = key.replace("\x1b[200~", "").replace("\x1b[201~", "").strip()  # A terminal's marks around a paste.
        if not (0 < len(key) <= _LONGEST_KEY and is_sendable(key) and " " not in key):
            problem = "That is not a key: give one word of plain ASCII."
        elif (trouble := trio.run(_trouble_with, key, provider, url, options)) and trouble.status in _REFUSALS:
            problem = f"{url} refuses that key (HTTP {trouble.status}). Copy it again."
        else:
            break
        if not has_person():
            raise SettingsError(f"{problem} Nothing was stored.")
        tell(problem)
    _save(url, key)
    tell(f"The key is stored in {Homes.find(os.environ).logins}, and goes only to {origin_of(url)}.")
    if trouble:
        tell(f"warning: it could not be checked. {trouble}")


async def _trouble_with(key: str, provider: str, url: str, options: Options) -> EndpointError | None:
    """Tries the key with one free request. All other keys are hidden, so that none can be sent in its place."""
    own = {
        name: evolve(each, key_variable="KEY_TO_CHECK", api_key_command=None)
        for name, each in options.providers.items()
    }
    options = Options(provider=provider, base_url=url, providers=own)
    preset = preset_for(options, provider, None)
    others = ("FC_AGENT_HOME", "HOME", "XDG_DATA_HOME", preset.url_variable, *preset.key_variables)
    environ = {name: value for name, value in os.environ.items() if name not in others} | {preset.key_variable: key}
    async with aclosing(Connections()) as connections:
        try:
            await Endpoint.of(options, environ, connections).ask(url_for(url, preset.check_path))
        except EndpointError as error:
            return error
    return None


def _save(url: str, key: str | None) -> None:
    homes = Homes.find(os.environ)
    try:
        save_login(homes, url, key)
    except OSError as error:
        raise SettingsError(f"{homes.logins} cannot be written: {error.strerror}. Nothing was changed.") from None


def _take_server(kind: str | None) -> dict[str, Any]:
    """Saves the choice in the user's settings, and returns it."""
    usual = PRESETS[kind].base_url if kind else None
    while True:
        typed = click.prompt("Its base URL", default=usual, err=True).strip()
        try:
            url = base_url_of(typed if "://" in typed else f"http://{typed}", PRESETS["llamacpp"], os.environ)
            provider = kind if kind and url == usual else _OWN_SERVER
            there = Options(provider=provider, providers={_OWN_SERVER: ProviderSettings(base_url=url)})
            models = _models_at(provider, url, there)
            break
        except (EndpointError, SettingsError) as error:
            tell(str(error))
    names = [each.name for each in models] or [click.prompt("It lists no models. Which one does it serve", err=True)]
    index = choose("Which model?", names) if len(names) > 1 else 0
    chosen: dict[str, Any] = {"provider": provider, "model": names[index]}
    saved = dict(chosen)
    if provider == _OWN_SERVER:
        saved = {"provider": provider, f"providers.{provider}": {"base_url": url, "default_model": names[index]}}
        if models and (window := models[index].window):
            saved[f"models.{provider}/{names[index]}.context_window"] = window
    save_settings(path := Homes.find(os.environ).settings, saved, load_enabled_plugins())
    tell(f"Saved in {path}.")
    return chosen


def _models_at(provider: str, url: str, options: Options) -> list[ListedModel]:
    async def listed() -> list[ListedModel]:
        async with aclosing(Connections()) as connections:
            return await list_models(options, os.environ, connections)

    try:
        return trio.run(listed)
    except EndpointError as error:
        if error.status == 404 and url.endswith("/v1"):
            return []
        if error.status not in (401, 403):
            raise
    tell("It needs a key.")
    _take_key(provider, url, options)
    return trio.run(listed)
