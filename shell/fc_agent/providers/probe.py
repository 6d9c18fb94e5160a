"""Asks a local server which models it has, and how large their windows are."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import trio
from attrs import evolve

from fc_agent.base.errors import SettingsError
from fc_agent.providers.connections import Connections
from fc_agent.providers.keys import key_for, presets_of
from fc_agent.providers.routes import base_url_of, model_settings, provider_and_model
from fc_agent.settings.schema import Options
from fc_core.jsonvalue import parse_json

_PATIENCE_S = 2
_SMALLEST_WINDOW = 256


async def probe(options: Options, environ: Mapping[str, str], connections: Connections) -> Options:
    """`options` with the `model` and `context_window` that the user left open. Only local presets are asked."""
    # A wrong setting is for `resolve_route` to explain.
    with suppress(SettingsError), trio.move_on_after(_PATIENCE_S):
        provider, model = provider_and_model(options, environ, ())
        preset = presets_of(options).get(provider)
        if preset is None or not preset.local or (model and _has_window(options, provider, model)):
            return options
        url = base_url_of(options, preset)
        ask = _asker(connections, url, key_for(preset, environ))
        listed = listed_models(await ask(f"{url}/models", None))
        if not model and listed:
            model = next((name for name in listed if "embed" not in name), next(iter(listed)))
            options = evolve(options, model=model)
        if model and not _has_window(options, provider, model):
            is_ollama = preset.local == "ollama"
            window = await _ollama_window(ask, url, model) if is_ollama else _listed_window(listed, model)
            if isinstance(window, int) and window >= _SMALLEST_WINDOW:
                options = evolve(options, context_window=window)
    return options


def listed_models(page: Any) -> dict[str, Any]:
    """The entries of a list of models by their names, in any dialect."""
    entries = _at(page, "data") or _at(page, "models")
    named = ((_at(each, "id") or _at(each, "name"), each) for each in (entries if isinstance(entries, list) else ()))
    return {name: each for name, each in named if isinstance(name, str) and name}


def _has_window(options: Options, provider: str, model: str) -> bool:
    return bool(options.context_window) or any(each.context_window for each in model_settings(options, provider, model))


_Ask = Callable[[str, Any], Awaitable[Any]]
"""From a URL and a body, if any, to the JSON answer or None."""


def _asker(connections: Connections, base_url: str, key: str) -> _Ask:
    from fc_agent.providers.network import NETWORK_ERRORS

    async def ask(url: str, body: Any) -> Any:
        client, headers = connections.client_for(base_url), {"authorization": f"Bearer {key}"} if key else {}
        with suppress(*NETWORK_ERRORS):
            response = await client.request("POST" if body else "GET", url, headers=headers, json=body)
            return parse_json(response.text).value_or(None) if response.is_success else None
        return None

    return ask


def _listed_window(listed: Mapping[str, Any], model: str) -> Any:
    # llama.cpp with one model answers to any name.
    entry = listed.get(model) or (next(iter(listed.values())) if len(listed) == 1 else None)
    return _at(entry, "meta", "n_ctx") or _at(entry, "max_model_len")


async def _ollama_window(ask: _Ask, url: str, model: str) -> Any:
    """That of the loaded model, or else of its Modelfile. What it was trained with says nothing of what is served."""
    root = url.removesuffix("/v1")
    loaded = listed_models(await ask(f"{root}/api/ps", None))
    if window := _at(loaded.get(model) or loaded.get(f"{model}:latest"), "context_length"):
        return window
    parameters = _at(await ask(f"{root}/api/show", {"model": model}), "parameters")
    found = re.search(r"^num_ctx\s+(\d{1,9})\s*$", str(parameters), re.MULTILINE)
    return found and int(found[1])


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
