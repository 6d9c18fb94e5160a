"""Spans in OpenTelemetry's form, with its GenAI conventions. Each turn is a trace."""

from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

import orjson
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2 as otel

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


def key_values(attributes: Mapping[str, Any]) -> list[KeyValue]:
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
        attributes=key_values(attributes),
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
