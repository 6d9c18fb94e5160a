"""Asks a local server which models it has, and how large their windows are."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from attrs import evolve

from fc_agent.base.errors import AgentError
from fc_agent.providers.catalogue import LOCAL, UNKNOWN, family_of
from fc_agent.providers.connections import Connections
from fc_agent.providers.routes import model_settings, preset_for, provider_and_model
from fc_agent.settings.schema import Options
from fc_core.config import Route

if TYPE_CHECKING:
    from fc_agent.providers.listing import Endpoint

_PATIENCE_S = 2
_WORKABLE_WINDOW = 16_000


async def probe(options: Options, environ: Mapping[str, str], connections: Connections) -> Options:
    """`options` with the `model` and `context_window` that the user left open. Only local presets are asked.

    Ollama drops what does not fit without a word, so its window also replaces a larger one that the user gave.
    """
    # A wrong setting is for `resolve_route` to explain, and a server that is down for the first request.
    with suppress(AgentError):
        provider, model = provider_and_model(options, environ, ())
        kind = preset_for(options, provider, model).local
        if not kind or (kind != "ollama" and model and _given_window(options, provider, model)):
            return options
        from fc_agent.providers.listing import Endpoint, window_in

        endpoint = Endpoint.of(options, environ, connections)
        listed = {} if model and kind == "ollama" else await endpoint.entries(_PATIENCE_S)
        if not model and listed:
            model = next((name for name in listed if "embed" not in name), next(iter(listed)))
            options = evolve(options, provider=provider, model=model)
        if model:
            # llama.cpp with one model answers to any name.
            entry = listed.get(model) or (next(iter(listed.values())) if len(listed) == 1 else None)
            window = window_in(await _ollama_entry(endpoint, model) if kind == "ollama" else entry)
            given = _given_window(options, provider, model)
            if window and (not given or (kind == "ollama" and window < given)):
                options = evolve(options, context_window=window)
    return options


def window_warnings(route: Route, options: Options) -> list[str]:
    """Other servers refuse a request that is too long, and that is dealt with. Ollama's cut cannot be seen."""
    if route.provider != "ollama" or route.dialect == "custom" or "ollama" in options.providers:
        return []
    cure = "Restart it with more: OLLAMA_CONTEXT_LENGTH=32768 ollama serve"
    if route.window < _WORKABLE_WINDOW:
        return [f"{route.model} has a window of {route.window:,} tokens in Ollama: too small to work in. {cure}"]
    if route.window == UNKNOWN.window and not _given_window(options, route.provider, route.model):
        return [f"Ollama did not tell the window of {route.model}, and may cut prompts silently. Set context_window."]
    return []


def is_window_guessed(route: Route, options: Options) -> bool:
    """Whether the window comes from neither the user, the catalogue nor a local server."""
    if route.dialect == "custom" or _given_window(options, route.provider, route.model):
        return False
    if preset_for(options, route.provider, route.model).local:
        return route.window == LOCAL.window
    return family_of(route.model) is UNKNOWN and route.window == UNKNOWN.window


def _given_window(options: Options, provider: str, model: str) -> int | None:
    entries = [each.context_window for each in reversed(model_settings(options, provider, model))]
    return next(filter(None, (options.context_window, *entries)), None)


async def _ollama_entry(endpoint: "Endpoint", model: str) -> Any:
    """Ollama chooses a model's window as it loads it. What it was trained with says nothing of what is served."""
    from fc_agent.providers.listing import EndpointError, at, named_entries, window_in

    root = endpoint.route.base_url.removesuffix("/v1")

    async def loaded() -> Any:
        entries = {name.lower(): each for name, each in named_entries(await ask("ps")).items()}
        return entries.get(model.lower()) or entries.get(f"{model.lower()}:latest")

    async def ask(path: str, body: Any = None, patience_s: float = _PATIENCE_S) -> Any:
        try:
            return await endpoint.ask(f"{root}/api/{path}", body, patience_s)
        except EndpointError as error:
            if error.status is None:
                raise
            return None

    if (entry := await loaded()) is None:
        # Without a prompt this only loads the model, which the first request would have to wait for anyway.
        await ask("generate", {"model": model, "stream": False}, endpoint.options.header_timeout_s)
        entry = await loaded()
    if window_in(entry):
        return entry
    found = re.search(r"(?m)^num_ctx\s+(\d{1,9})\s*$", str(at(await ask("show", {"model": model}), "parameters")))
    return found and {"context_length": int(found[1])}
