"""The provider that speaks HTTP: the core's codecs on one side, httpx on the other."""

import math
import re
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import aclosing
from functools import lru_cache

import httpx
import trio
from attrs import evolve

from fc_agent.base.errors import SettingsError
from fc_agent.providers.addresses import url_for
from fc_agent.providers.base import Attempt
from fc_agent.providers.connections import Connections
from fc_agent.providers.credentials import Credentials
from fc_agent.providers.keys import Key, presets_of, secret_values, without_keys
from fc_agent.providers.network import NETWORK_ERRORS, connection_failure, decompressed, reaching_advice
from fc_agent.settings.presets import COMMAND
from fc_agent.settings.schema import Options
from fc_core.config import ModelRequest, Route
from fc_core.outcomes import Answer, Failed, Timing
from fc_core.wire import Codec, Decoder, HttpRequest

_parsed = lru_cache(maxsize=32)(httpx.URL)
# Compression makes servers hold a stream back until a block is full.
HEADERS = {"user-agent": "fc-agent", "accept-encoding": "identity"}
_WIND_UP_S = 2.0
_REQUEST_IDS = ("request-id", "x-request-id", "x-amzn-requestid", "apim-request-id")
_QUOTABLE = re.compile(r"""[^"'\\\n]{24,}""")
_LATER = "Try again later with --continue, or name another model in recovery.fallbacks."
_ADVICE = {
    "quota": "Add credit or raise the limit with the provider, or use another with --provider.",
    "rate_limit": _LATER,
    "overloaded": _LATER,
    "server": _LATER,
    "empty_response": _LATER,
    "context_overflow": "Start a new session, or use a model with a larger window.",
    "invalid_request": "Check that the model takes the options given. `fc-agent doctor` checks the route.",
}


class HttpProvider:
    """One for each agent, because its codec remembers the conversation's encoded messages."""

    def __init__(self, connections: Connections, environ: Mapping[str, str]) -> None:
        self._connections, self._environ = connections, environ
        self._codec, self._credentials = Codec(), Credentials(connections.key_commands, environ)

    async def complete(self, request: ModelRequest, attempt: Attempt, options: Options) -> Answer | Failed:
        route = request.header.route
        if route.provider not in presets_of(options):
            return Failed("not_found", f"The settings no longer have a provider {route.provider!r}. Name another.")
        encoded = self._codec.encode(request)
        try:
            key, secret = await self._credentials.for_route(route, options)
            async with self._connections.slot_for(route.base_url):
                outcome = await self._exchange(route, encoded, secret, attempt, options)
                if key.source == COMMAND and isinstance(outcome, Failed) and outcome.status == 401:
                    key, secret = await self._credentials.for_route(route, options, refused=key.value)
                    outcome = await self._exchange(route, encoded, secret, attempt, options)
        except SettingsError as error:
            outcome, advice = Failed("auth", str(error)), ""
        except NETWORK_ERRORS as error:
            outcome, advice = connection_failure(error, route.base_url), ""
        else:
            if isinstance(outcome, Answer):
                return outcome
            advice = advice_for(outcome, route, key)
        keys = (*secret_values(options, self._environ), *self._connections.key_commands.printed)
        message = _without_echo(without_keys(outcome.message, keys), encoded.body)
        return evolve(outcome, message=f"{' '.join(message.split())}\n{advice}".strip())

    async def _exchange(
        self, route: Route, encoded: HttpRequest, secret: Mapping[str, str], attempt: Attempt, options: Options
    ) -> Answer | Failed:
        headers, url = {**HEADERS, **encoded.headers, **secret}, _parsed(url_for(route.base_url, encoded.path))
        request = httpx.Request("POST", url, headers=headers, content=encoded.body)
        sent, decoder = trio.current_time(), None
        with trio.move_on_after(options.header_timeout_s) as silence:
            # A client would add only cookies, redirects and logging, for a tenth of a step's time.
            response = await self._connections.transport_for(route.base_url).handle_async_request(request)
            first_byte = trio.current_time()
            async with aclosing(response):
                response.stream = raw = _Watched(response.stream, silence, options.stall_timeout_s)
                told = dict(response.headers.items())
                decoder = Decoder(route, response.status_code, told)
                body = decompressed(response) if "content-encoding" in told else raw
                await _read(body, decoder, attempt, raw.wind_up)
        if decoder is None:
            return Failed("timeout", f"No response came within {options.header_timeout_s:g} s (header_timeout_s).")
        if silence.cancelled_caught and not decoder.is_settled:
            return Failed("timeout", f"The response fell silent for {options.stall_timeout_s:g} s (stall_timeout_s).")
        outcome, attempt.usage = decoder.finish(), decoder.usage
        timing = Timing(round((first_byte - sent) * 1000), round((trio.current_time() - sent) * 1000))
        if isinstance(outcome, Answer):
            return evolve(outcome, timing=timing)
        # It is what a vendor's support asks for.
        request_id = next((told[name] for name in _REQUEST_IDS if re.fullmatch(r"[\w.:-]+", told.get(name, ""))), "")
        return evolve(outcome, message=f"{outcome.message} (request id {request_id[:100]})") if request_id else outcome


async def _read(body: AsyncIterable[bytes], decoder: Decoder, attempt: Attempt, on_settled: Callable[[], None]) -> None:
    try:
        async for chunk in body:
            for delta in decoder.feed(chunk):
                attempt.stream(delta.text, delta.kind)
            attempt.usage = decoder.usage
            if decoder.is_full:
                break
            if decoder.is_settled:
                on_settled()
    except httpx.TransportError:
        if not decoder.is_settled:  # A server often hangs up rudely after an error, and a proxy after the last event.
            raise


class _Watched(httpx.AsyncByteStream):
    """Puts the deadline off at every raw byte, also one that decompresses or decodes to nothing yet."""

    def __init__(self, stream: object, silence: trio.CancelScope, patience_s: float) -> None:
        assert isinstance(stream, httpx.AsyncByteStream)
        self._stream, self._silence, self._patience_s = stream, silence, patience_s
        self._serves_until = -math.inf

    async def __aiter__(self) -> AsyncIterator[bytes]:
        now = trio.lowlevel.current_clock().current_time
        self._put_off(now())
        async for chunk in self._stream:
            if now() > self._serves_until:
                self._put_off(now())
            yield chunk

    def _put_off(self, now: float) -> None:
        """Moving a deadline is costly, so it is set a little late and serves a whole burst of chunks."""
        self._serves_until = now + self._patience_s / 100
        self._silence.deadline = self._serves_until + self._patience_s

    def wind_up(self) -> None:
        """The outcome is known. The rest is worth a short wait, since reading it keeps the connection."""
        self._serves_until = math.inf
        self._silence.deadline = min(self._silence.deadline, trio.current_time() + _WIND_UP_S)

    async def aclose(self) -> None:
        await self._stream.aclose()


def _without_echo(message: str, body: bytes) -> str:
    """Some servers quote the request that they refuse. The error is no place for a user's conversation."""
    # Python-style quotes and JSON escapes differ from the body's, so the pieces between them are looked up.
    return _QUOTABLE.sub(lambda found: "[from the request]" if found[0].encode() in body else found[0], message)


def advice_for(failure: Failed, route: Route, key: Key) -> str:
    if "anthropic-workspace-id" in failure.message:
        return "Set ANTHROPIC_WORKSPACE_ID to the id of a workspace, from the settings of the Claude Console."
    if failure.status == 407:
        return reaching_advice(route.base_url)
    if failure.status and 300 <= failure.status < 400:
        return "A redirect is not followed, since the key would go with it. Give the final address as --base-url."
    if failure.kind == "invalid_request" and route.dialect == "openai-chat" and "v1/responses" in failure.message:
        return "The server must offer /responses for this model. Or try --effort none, or another model."
    match failure.kind:
        case "auth" if key.is_login:
            return "Check the stored key: fc-agent login replaces it."
        case "auth" if key.kept_for:
            return f"{key.source} was not sent: it is set for the server in {key.kept_for}. Change or unset that."
        case "auth" if key.source == COMMAND:
            return f"Check the key that {COMMAND} prints."
        case "auth" if route.provider == "gateway" and route.dialect == "anthropic" and not key.value:
            return f"Set the gateway's key as {key.source}. To send ANTHROPIC_API_KEY, add --provider anthropic."
        case "auth" if key.value and failure.status == 403:
            return f"Check the key in {key.source}. If a gateway wants a header too, put it in the setting headers."
        case "auth" if key.source:
            return f"Check the key in {key.source}."
        case "auth" if route.provider == "vertex":
            return f'Set {COMMAND}, for example to "gcloud auth print-access-token".'
        case "auth":
            return f"Name its key's variable in the settings, as key_variable of the provider {route.provider}."
        case "not_found":
            hint = "" if re.search(r"/v\d|api-version=", route.base_url) else " Most base URLs end in /v1."
            return f"Check the model's name ({route.model}) and the base URL ({route.base_url}).{hint}"
        case "transport" | "timeout":
            return reaching_advice(route.base_url)
        case kind:
            return _ADVICE.get(kind, "")
