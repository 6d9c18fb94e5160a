"""The provider that speaks HTTP: the core's codecs on one side, httpx on the other."""

import math
import re
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import aclosing
from functools import lru_cache

import httpx
import trio
from attrs import evolve

from fc_agent.providers.base import Attempt
from fc_agent.providers.connections import Connections
from fc_agent.providers.keys import key_for, presets_of, secret_values, without_keys
from fc_agent.providers.network import NETWORK_ERRORS, connection_failure, reaching_advice
from fc_agent.settings.schema import Options
from fc_core.config import ModelRequest, Route
from fc_core.outcomes import Answer, Failed, Timing
from fc_core.wire import Codec, Decoder, HttpRequest, auth_headers

_parsed = lru_cache(maxsize=32)(httpx.URL)
# Compression makes servers hold a stream back until a block is full.
_HEADERS = {"user-agent": "fc-agent", "accept-encoding": "identity"}
_WIND_UP_S = 2.0
_QUOTABLE = re.compile(r"""[^"'\\\n]{24,}""")
_LATER = "Try again later with --continue, or name another model in recovery.fallbacks."
_ADVICE = {
    "quota": "Add credit or raise the limit with the provider, or use another with --provider.",
    "rate_limit": _LATER,
    "overloaded": _LATER,
    "server": _LATER,
    "empty_response": _LATER,
    "context_overflow": "Start a new session, or use a model with a larger window.",
    "invalid_request": "Check that the model takes the options given, and the route with: fc-agent doctor",
}


class HttpProvider:
    """One for each agent, because its codec remembers the conversation's encoded messages."""

    def __init__(self, connections: Connections, environ: Mapping[str, str]) -> None:
        self._connections, self._environ = connections, environ
        self._codec = Codec()

    async def complete(self, request: ModelRequest, attempt: Attempt, options: Options) -> Answer | Failed:
        route = request.header.route
        if (preset := presets_of(options).get(route.provider)) is None:
            return Failed("not_found", f"The settings no longer have a provider {route.provider!r}. Name another.")
        encoded = self._codec.encode(request)
        try:
            async with self._connections.slot_for(route.base_url):
                outcome = await self._exchange(route, encoded, key_for(preset, self._environ), attempt, options)
        except NETWORK_ERRORS as error:
            outcome, advice = connection_failure(error, route.base_url), ""
        else:
            if isinstance(outcome, Answer):
                return outcome
            advice = advice_for(outcome, route, preset.variable_in(self._environ) or preset.key_variable)
        message = _without_echo(without_keys(outcome.message, secret_values(options, self._environ)), encoded.body)
        return evolve(outcome, message=f"{' '.join(message.split())}\n{advice}".strip())

    async def _exchange(
        self, route: Route, encoded: HttpRequest, key: str, attempt: Attempt, options: Options
    ) -> Answer | Failed:
        headers = {**_HEADERS, **encoded.headers, **auth_headers(route, key)}
        request = httpx.Request("POST", _parsed(route.base_url + encoded.path), headers=headers, content=encoded.body)
        sent, decoder = trio.current_time(), None
        with trio.move_on_after(options.header_timeout_s) as silence:
            # A client would add only cookies, redirects and logging, for a tenth of a step's time.
            response = await self._connections.transport_for(route.base_url).handle_async_request(request)
            first_byte = trio.current_time()
            async with aclosing(response):
                response.stream = raw = _Watched(response.stream, silence, options.stall_timeout_s)
                told = dict(response.headers.items())
                decoder = Decoder(route, response.status_code, told)
                body = response.aiter_bytes() if "content-encoding" in told else raw
                await _read(body, decoder, attempt, raw.wind_up)
        if decoder is None:
            return Failed("timeout", f"No response came within {options.header_timeout_s:g} s (header_timeout_s).")
        if silence.cancelled_caught and not decoder.is_settled:
            return Failed("timeout", f"The response fell silent for {options.stall_timeout_s:g} s (stall_timeout_s).")
        outcome, attempt.usage = decoder.finish(), decoder.usage
        timing = Timing(round((first_byte - sent) * 1000), round((trio.current_time() - sent) * 1000))
        return evolve(outcome, timing=timing) if isinstance(outcome, Answer) else outcome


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


def advice_for(failure: Failed, route: Route, key_variable: str) -> str:
    if failure.status == 407:
        return reaching_advice(route.base_url)
    if failure.status and 300 <= failure.status < 400:
        return "A redirect is not followed, since the key would go with it. Give the final address as --base-url."
    match failure.kind:
        case "auth" if key_variable:
            return f"Check the key in {key_variable}."
        case "auth":
            return f"Name its key's variable in the settings, as key_variable of the provider {route.provider}."
        case "not_found":
            return f"Check the model's name ({route.model}) and the base URL ({route.base_url})."
        case "transport" | "timeout":
            return reaching_advice(route.base_url)
        case kind:
            return _ADVICE.get(kind, "")
