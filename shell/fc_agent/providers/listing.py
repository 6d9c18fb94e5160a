"""Small requests to a provider beside the conversation, above all for the list of its models."""

from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import quote

import orjson
import trio
from attrs import evolve, frozen

from fc_agent.base.errors import AgentError
from fc_agent.providers.addresses import url_for
from fc_agent.providers.catalogue import UNKNOWN, family_of
from fc_agent.providers.connections import Connections
from fc_agent.providers.credentials import Credentials
from fc_agent.providers.keys import secret_values, without_keys
from fc_agent.providers.routes import model_settings, preset_for, provider_and_model, resolve_route
from fc_agent.settings.schema import Options
from fc_core.config import CallOptions, Header, ModelRequest, Route
from fc_core.jsonvalue import clean_text, parse_json
from fc_core.messages import UserMessage
from fc_core.outcomes import Failed
from fc_core.usage import Price

_MAX_BYTES = 16 * 2**20
_MAX_PAGES = 50
_WINDOWS = (
    ("max_input_tokens",),  # Anthropic
    ("inputTokenLimit",),  # Gemini
    ("context_length",),  # OpenRouter
    ("context_window",),  # Groq
    ("max_context_length",),  # Mistral
    ("max_model_len",),  # vLLM
    ("meta", "n_ctx"),  # llama.cpp
)


class EndpointError(AgentError):
    """The message says what to do."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@frozen
class ListedModel:
    name: str
    """What `--model` takes, beside this provider."""
    window: int | None
    price: Price | None
    """Only one that the endpoint or the settings give. `prices.price_of` knows more, slowly."""


@frozen
class Endpoint:
    """A route's server, for small requests beside the conversation."""

    route: Route
    options: Options
    environ: Mapping[str, str]
    connections: Connections

    @classmethod
    def of(cls, options: Options, environ: Mapping[str, str], connections: Connections) -> "Endpoint":
        """The endpoint that the settings choose. They need not name a model yet."""
        provider, model = provider_and_model(options, environ, ())
        model = model or preset_for(options, provider, None).default_model or "unnamed"
        route = resolve_route(evolve(options, provider=provider, model=model), environ, ())
        return cls(route, options, environ, connections)

    async def ask(self, url: str, body: Any = None, patience_s: float = 10) -> Any:
        """The JSON at `url`, with a POST if there is a body. Raises EndpointError or SettingsError."""
        import httpx

        from fc_agent.providers.network import NETWORK_ERRORS, connection_failure, decompressed, reaching_advice
        from fc_agent.providers.transport import HEADERS, advice_for
        from fc_core.wire import Codec, Decoder

        route, commands, content = self.route, self.connections.key_commands, bytearray()
        key, secret = await Credentials(commands, self.environ).for_route(route, self.options)
        # A real request's headers, which name the version of the API.
        sample = Codec().encode(ModelRequest(Header(route, CallOptions(), "", ()), (UserMessage("hello"),)))
        headers = {**HEADERS, **sample.headers, "accept": "application/json", **secret}
        try:
            with trio.fail_after(patience_s):
                method, sent = ("POST", orjson.dumps(body)) if body else ("GET", None)
                request = httpx.Request(method, url, headers=headers, content=sent)
                response = await self.connections.transport_for(route.base_url).handle_async_request(request)
                async with aclosing(response):
                    async for chunk in decompressed(response):
                        content += chunk
                        if len(content) > _MAX_BYTES:
                            raise EndpointError(f"{url} sent more than {_MAX_BYTES >> 20} MB. Check the base URL.")
        except trio.TooSlowError:
            raise EndpointError(f"No response came within {patience_s} s. {reaching_advice(route.base_url)}") from None
        except NETWORK_ERRORS as error:
            raise EndpointError(connection_failure(error, route.base_url).message) from None
        if response.status_code in (404, 405):
            raise EndpointError(f"A server answers, but has no {url}.", 404)
        if not response.is_success:
            decoder = Decoder(route, response.status_code, dict(response.headers))
            decoder.feed(bytes(content))
            failure = decoder.finish()
            assert isinstance(failure, Failed)
            said = without_keys(failure.message, (*secret_values(self.options, self.environ), *commands.printed))
            raise EndpointError(f"{said} {advice_for(failure, route, key)}", response.status_code)
        if (page := parse_json(content.decode("utf-8-sig", "replace")).value_or(None)) is None:
            raise EndpointError(f"{url} answers, but not with JSON. Check the base URL, which usually ends in /v1.")
        return page

    async def entries(self, patience_s: float = 10) -> dict[str, Any]:
        """What it says of each of its models, from every page."""
        found: dict[str, Any] = {}
        query = ""
        for _ in range(_MAX_PAGES):
            page = await self.ask(url_for(self.route.base_url, f"/models{query}"), None, patience_s)
            entries = named_entries(page)
            is_news, found = entries.keys() - found.keys(), found | entries
            if is_news and (token := at(page, "nextPageToken")):
                query = f"?pageSize=1000&pageToken={quote(clean_text(str(token)), safe='')}"
            elif is_news and at(page, "has_more"):
                query = f"?limit=1000&after_id={quote([*entries][-1], safe='')}"
            else:
                break
        return found


async def list_models(options: Options, environ: Mapping[str, str], connections: Connections) -> list[ListedModel]:
    """The models at the endpoint that `options` choose, in its order. Raises an AgentError that says what to do."""
    endpoint = Endpoint.of(options, environ, connections)
    route, models = endpoint.route, []
    is_local = preset_for(options, route.provider, route.model).local
    for name, entry in (await endpoint.entries()).items():
        methods = at(entry, "supportedGenerationMethods")
        if at(entry, "lifecycle") == "retired" or (isinstance(methods, list) and "generateContent" not in methods):
            continue
        family = UNKNOWN if is_local else family_of(name)
        window, price = window_in(entry) or (None if family is UNKNOWN else family.window), _price_in(entry)
        for each in model_settings(options, route.provider, name):
            window, price = each.context_window or window, each.price or price
        models.append(ListedModel(name, window, price))
    return models


def named_entries(page: Any) -> dict[str, Any]:
    """The entries of a list of models by their names, in any dialect."""
    entries = page if isinstance(page, list) else at(page, "data") or at(page, "models")
    named = ((at(each, "id") or at(each, "name"), each) for each in (entries if isinstance(entries, list) else ()))
    return {clean_text(name).removeprefix("models/"): each for name, each in named if isinstance(name, str) and name}


def window_in(entry: Any) -> int | None:
    return next((size for path in _WINDOWS if isinstance(size := at(entry, *path), int) and size >= 256), None)


def _price_in(entry: Any) -> Price | None:
    """OpenRouter's, in dollars a token. It is negative where it varies."""
    with suppress(TypeError, ValueError):
        input_, output = (round(float(at(entry, "pricing", name)) * 1e6, 6) for name in ("prompt", "completion"))
        return Price(input_, output) if input_ >= 0 and output >= 0 else None
    return None


def at(value: Any, *keys: str) -> Any:
    """What lies under these keys in JSON of any shape, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
