"""The provider that speaks HTTP: the core's codecs on one side, httpx on the other."""

from collections.abc import Mapping

import httpx
import trio
from attrs import evolve

from fc_agent.providers.base import Attempt
from fc_agent.providers.connections import Connections
from fc_agent.providers.presets import PRESETS
from fc_agent.providers.routes import key_for
from fc_agent.settings.schema import Options
from fc_core.config import ModelRequest, Route
from fc_core.outcomes import Answer, Failed, Timing
from fc_core.wire import Codec, Decoder, auth_headers


class HttpProvider:
    """One for each agent, because its codec remembers the conversation's encoded messages."""

    def __init__(self, connections: Connections, environ: Mapping[str, str]) -> None:
        self._connections, self._environ = connections, environ
        self._codec = Codec()

    async def complete(self, request: ModelRequest, attempt: Attempt, options: Options) -> Answer | Failed:
        route = request.header.route
        key = key_for(route, self._environ)
        try:
            outcome = await self._exchange(request, key, attempt, options)
        except (httpx.RequestError, httpx.InvalidURL, OSError) as error:
            outcome = Failed("transport", f"The connection failed: {_root_cause(error)}.")
        if isinstance(outcome, Answer):
            return outcome
        message = outcome.message.replace(key, "[key]") if len(key) > 7 else outcome.message
        return evolve(outcome, message=f"{message} {_advice(outcome, route)}".strip())

    async def _exchange(self, request: ModelRequest, key: str, attempt: Attempt, options: Options) -> Answer | Failed:
        route, encoded = request.header.route, self._codec.encode(request)
        client = self._connections.client_for(route.base_url)
        headers = {**encoded.headers, **auth_headers(route, key)}
        sent = trio.current_time()
        waited_for = f"No response came within {options.header_timeout_s:g} s."
        with trio.move_on_after(options.header_timeout_s) as silence:
            url = route.base_url + encoded.path
            async with client.stream("POST", url, headers=headers, content=encoded.body) as response:
                first_byte = trio.current_time()
                waited_for = f"The response fell silent for {options.stall_timeout_s:g} s."
                silence.deadline = first_byte + options.stall_timeout_s
                decoder = Decoder(route, response.status_code, dict(response.headers))
                async for chunk in response.aiter_bytes():
                    silence.deadline = trio.current_time() + options.stall_timeout_s
                    for delta in decoder.feed(chunk):
                        attempt.stream(delta.text, delta.kind)
                    attempt.usage = decoder.usage
            outcome, attempt.usage = decoder.finish(), decoder.usage
            timing = Timing(round((first_byte - sent) * 1000), round((trio.current_time() - sent) * 1000))
            return evolve(outcome, timing=timing) if isinstance(outcome, Answer) else outcome
        return Failed("timeout", waited_for)


def _root_cause(error: BaseException) -> str:
    while deeper := (error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__):
        error = deeper
    return str(error).rstrip(".") or type(error).__name__


def _advice(failure: Failed, route: Route) -> str:
    match failure.kind:
        case "auth":
            return f"Check the key in {PRESETS[route.provider].key_variable}."
        case "not_found":
            return f"Check the model's name ({route.model}) and the base URL ({route.base_url})."
        case "transport" | "timeout":
            return f"Check that a server is running at {route.base_url}, or give another with --base-url."
        case _:
            return ""
