"""Spans in OpenTelemetry's form, with its GenAI conventions, and posting them to a collector over HTTP.

Each turn is a trace. OpenTelemetry's own variables set up the collector.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

import httpx
import orjson
import trio
from attrs import frozen
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2 as otel

from fc_agent.base.errors import SettingsError
from fc_agent.providers.network import NETWORK_ERRORS, new_client
from fc_agent.views.tracing.spans import Span

_OPERATIONS = {"turn": "invoke_agent", "request": "chat", "side_request": "chat", "tool": "execute_tool"}
_FACTS = {"provider": "gen_ai.provider.name", "model": "gen_ai.request.model", "call_id": "gen_ai.tool.call.id"}
_PROVIDERS = {
    "gemini": "gcp.gemini",
    "xai": "x_ai",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
    "openai-responses": "openai",
}


def converted(session: Span, *, with_content: bool) -> Iterator[otel.Span]:
    """Ids come from the session's id and the events' numbers, so a second export repeats them."""
    for turn in session.children:
        yield from _tree(turn, _id(16, session.session_id, turn), b"", with_content)


def _key_values(attributes: Mapping[str, Any]) -> list[KeyValue]:
    return [KeyValue(key=key, value=_value(value)) for key, value in attributes.items()]


def _value(value: str | float | list[str]) -> AnyValue:
    if isinstance(value, list):
        return AnyValue(array_value=ArrayValue(values=map(_value, value)))
    if isinstance(value, float):
        return AnyValue(double_value=value)
    return AnyValue(int_value=value) if isinstance(value, int) else AnyValue(string_value=value)


def _id(size: int, scope: str, span: Span) -> bytes:
    return sha256(f"{size} {scope} {span.session_id} {span.seq}".encode()).digest()[:size]


def _tree(span: Span, trace_id: bytes, parent_id: bytes, with_content: bool) -> Iterator[otel.Span]:
    span_id, operation = _id(8, trace_id.hex(), span), _OPERATIONS.get(span.kind)
    subject = {"chat": span.facts.get("model", ""), "invoke_agent": "fc-agent"}.get(operation or "", span.name)
    attributes = _attributes(span, operation) | (_content(span) if with_content else {})
    yield otel.Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_span_id=parent_id,
        name=f"{operation} {subject}" if operation else span.name,
        kind=otel.Span.SPAN_KIND_CLIENT if operation == "chat" else otel.Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=round(span.start * 1e6) * 1000,
        end_time_unix_nano=round(span.end * 1e6) * 1000,
        attributes=_key_values(attributes),
        status=otel.Status(code=otel.Status.STATUS_CODE_ERROR) if "error.type" in attributes else None,
    )
    for child in span.children:
        yield from _tree(child, trace_id, span_id, with_content)


def _attributes(span: Span, operation: str | None) -> dict[str, Any]:
    found: dict[str, Any] = {"gen_ai.conversation.id": span.session_id, "fc_agent.status": span.status}
    found |= {_FACTS.get(name, f"fc_agent.{name}"): value for name, value in span.facts.items()}
    if operation:
        found["gen_ai.operation.name"] = operation
    if span.kind == "turn":
        found["gen_ai.agent.name"] = "fc-agent"
    if span.kind == "tool":
        found["gen_ai.tool.name"] = span.name
    if provider := next((each.facts["provider"] for each in (span, *span.children) if "provider" in each.facts), ""):
        found["gen_ai.provider.name"] = _PROVIDERS.get(str(provider), provider)
    if "finish" in span.facts:
        found["gen_ai.response.finish_reasons"] = [found.pop("fc_agent.finish")]
    if span.status in ("error", "no_outcome"):
        found["error.type"] = found.pop("fc_agent.error", "tool_error" if span.status == "error" else span.status)
    if operation == "chat" and span.usage:  # Only here, so that a sum over spans counts each token once.
        found["gen_ai.usage.input_tokens"] = span.usage.input
        found["gen_ai.usage.output_tokens"] = span.usage.output
        found["gen_ai.usage.cache_read.input_tokens"] = span.usage.cache_read
        found["gen_ai.usage.cache_write.input_tokens"] = span.usage.cache_write
        found["gen_ai.usage.reasoning.output_tokens"] = span.usage.reasoning
        if span.cost_usd is not None:
            found["fc_agent.cost_usd"] = span.cost_usd
    return found


def _content(span: Span) -> dict[str, str]:
    found = {}
    for name, text in span.content.items():
        if span.kind == "tool":
            found["gen_ai.tool.call." + ("result" if name == "output" else name)] = text
        elif name == "prompt":
            found["gen_ai.input.messages"] = _messages(text, role="user")
        elif name == "output":
            finish = str(span.facts.get("finish", "stop"))
            found["gen_ai.output.messages"] = _messages(text, role="assistant", finish_reason=finish)
        else:
            found[f"fc_agent.{name}"] = text
    return found


def _messages(text: str, **fields: str) -> str:
    return orjson.dumps([{**fields, "parts": [{"type": "text", "content": text}]}]).decode()


_PREFIX = "OTEL_EXPORTER_OTLP_"
_BATCH_BYTES = 1_000_000


class ExportFailed(Exception):
    """The collector did not take every span."""


@frozen
class Collector:
    url: httpx.URL
    headers: dict[str, str]
    timeout_s: float
    resource: dict[str, str]

    @classmethod
    def find(cls, given: str, environ: Mapping[str, str]) -> "Collector":
        headers_from, timeout_from = (
            f"{_PREFIX}TRACES_{name}" if environ.get(f"{_PREFIX}TRACES_{name}") else _PREFIX + name
            for name in ("HEADERS", "TIMEOUT")
        )
        headers = {name.lower(): value for name, value in _pairs(environ, headers_from).items()}
        if not all(re.fullmatch(r"[!-9;-~]+:[ -~]*", f"{name}:{value}") for name, value in headers.items()):
            raise SettingsError(f"{headers_from} holds a character that a header cannot. Use printable ASCII.")
        timeout = environ.get(timeout_from, "").strip() or "10000"
        if not re.fullmatch(r"[0-9]{1,12}", timeout):
            raise SettingsError(f"{timeout_from} must be a whole number of milliseconds, such as 10000.")
        resource = {"service.name": "fc-agent"} | _pairs(environ, "OTEL_RESOURCE_ATTRIBUTES")
        resource["service.name"] = environ.get("OTEL_SERVICE_NAME") or resource["service.name"]
        return cls(_endpoint(given, environ), headers, int(timeout) / 1000 or float("inf"), resource)

    @property
    def address(self) -> str:
        """Without the parts of the URL that may hold a secret."""
        return str(self.url.copy_with(userinfo=b"", query=None))

    async def send(self, spans: list[otel.Span]) -> None:
        async with new_client(str(self.url)) as client:
            for batch in _batches(spans):
                request = service.ExportTraceServiceRequest()
                resource_spans = request.resource_spans.add()
                resource_spans.resource.attributes.extend(_key_values(self.resource))
                resource_spans.scope_spans.add(spans=batch).scope.name = "fc-agent"
                await self._post(client, request.SerializeToString())

    async def _post(self, client: httpx.AsyncClient, body: bytes) -> None:
        headers = self.headers | {"content-type": "application/x-protobuf"}
        try:
            with trio.fail_after(self.timeout_s):
                response = await client.post(self.url, content=body, headers=headers)
        except trio.TooSlowError:
            raise ExportFailed(f"No answer in {self.timeout_s:g} s. Raise {_PREFIX}TIMEOUT, or try again.") from None
        except NETWORK_ERRORS as error:
            said = str(error).rstrip(".") or type(error).__name__
            raise ExportFailed(f"{said}. Check that a collector takes OTLP over HTTP there.") from None
        if not response.is_success:
            raise ExportFailed(f"It answered {response.status_code}. Check the URL and {_PREFIX}HEADERS.")
        with suppress(DecodeError):
            partial = service.ExportTraceServiceResponse.FromString(response.content).partial_success
            if partial.rejected_spans:
                raise ExportFailed(f"It rejected {partial.rejected_spans} of the spans: {partial.error_message}")


def _endpoint(given: str, environ: Mapping[str, str]) -> httpx.URL:
    exact, base = (environ.get(_PREFIX + name, "").strip() for name in ("TRACES_ENDPOINT", "ENDPOINT"))
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(given or exact or base)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 65536:
            is_whole = url.path.rstrip("/").endswith("/v1/traces") if given else bool(exact)
            return url if is_whole else url.copy_with(path=url.path.rstrip("/") + "/v1/traces")
    raise SettingsError(f"--otlp needs a collector's URL, such as http://localhost:4318, or {_PREFIX}ENDPOINT.")


def _pairs(environ: Mapping[str, str], variable: str) -> dict[str, str]:
    pairs = [each.partition("=") for each in environ.get(variable, "").split(",") if each.strip()]
    if not all(name.strip() and sign for name, sign, _ in pairs):
        raise SettingsError(f"{variable} must be written as name=value,name=value.")  # Its value may be a secret.
    return {unquote(name).strip(): unquote(value).strip() for name, _, value in pairs}


def _batches(spans: list[otel.Span]) -> Iterator[list[otel.Span]]:
    batch: list[otel.Span] = []
    size = 0
    for span in spans:
        batch.append(span)
        if (size := size + span.ByteSize()) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
