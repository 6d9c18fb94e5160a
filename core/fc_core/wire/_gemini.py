"""Google's Gemini API.

The encoded history always ends inside the parts of its last turn, so that the next message of its kind can join it.
A part's `opaque` is a JSON object with its `thoughtSignature`, and for a call the `id` that Gemini gave, if any.
Calls without such an id, those of other vendors too, pair with their results by order.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from fc_core.config import Header, Route
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.messages import (
    AssistantMessage,
    Message,
    Reasoning,
    SystemMessage,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from fc_core.wire._dialect import (
    Cursor,
    Dialect,
    Envelope,
    call_name,
    has_text,
    output_cap,
    result_text,
    system_as_user_text,
    thinking_budget,
)
from fc_core.wire._gemini_reader import SIGNATURE, GeminiReader
from fc_core.wire._json import as_text, dumps, open_array, read_object
from fc_core.wire._quirks import Quirks

_NO_SIGNATURE = "skip_thought_signature_validator"
_LEVELS = {"none": "minimal", "xhigh": "high", "max": "high"}
_MIN_BUDGET, _MAX_BUDGET = 512, 24_576
"""The range that every 2.5 model takes."""


def _envelope(header: Header, quirks: Quirks, cache_key: str) -> Envelope:
    functions = [
        {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters} for t in header.tools
    ]
    generation = {
        "maxOutputTokens": output_cap(header),
        "temperature": header.call.temperature,
        "thinkingConfig": _thinking(header, quirks),
    }
    fields = {
        "generationConfig": {name: value for name, value in generation.items() if value is not None},
        "tools": [{"functionDeclarations": functions}] if functions else None,
        "systemInstruction": {"parts": [{"text": clean_text(header.system)}]} if has_text(header.system) else None,
        **quirks.body,
    }
    model = quote(clean_text(header.route.model).removeprefix("models/"), safe="@")
    method = "streamGenerateContent?alt=sse" if quirks.stream else "generateContent"
    return Envelope(f"/models/{model}:{method}", {}, open_array(fields, "contents"), b"]}")


def _thinking(header: Header, quirks: Quirks) -> JsonObject | None:
    effort = header.call.effort
    if quirks.thinking_config == "none":
        return None
    if effort is None:
        return {"includeThoughts": True}
    if quirks.thinking_config == "level":
        return {"includeThoughts": True, "thinkingLevel": _LEVELS.get(effort, effort).upper()}
    if effort == "none":
        return {"thinkingBudget": 0}
    return {"includeThoughts": True, "thinkingBudget": min(max(thinking_budget(header), _MIN_BUDGET), _MAX_BUDGET)}


def _append(cursor: Cursor, message: Message, route: Route, quirks: Quirks) -> tuple[bytes, Cursor]:
    kind, parts = _parts(message, cursor, route, quirks)
    if not parts:
        return b"", cursor
    data, previous = b"", cursor.role
    if kind == "model" and not previous:  # The model may not speak first.
        data, previous = _opening("", "user") + dumps({"text": "(continue)"}), "user"
    data += _opening(previous, kind) + dumps(parts)[1:-1]
    calls = _names_by_id(message, parts) if isinstance(message, AssistantMessage) else cursor.calls
    return data, Cursor(cursor.size + len(data), kind, calls=calls)


def _opening(previous: str, kind: str) -> bytes:
    """Results are the user's too, but have a turn to themselves."""
    if previous == kind:
        return b","
    return (b"]}," if previous else b"") + b'{"role":"%b","parts":[' % (b"model" if kind == "model" else b"user")


def _parts(message: Message, cursor: Cursor, route: Route, quirks: Quirks) -> tuple[str, list[JsonObject]]:
    match message:
        case UserMessage(text=text, images=images):
            parts: list[JsonObject] = [{"inlineData": {"mimeType": i.media_type, "data": i.data}} for i in images]
            return "user", [*parts, {"text": text}] if has_text(text) else parts
        case AssistantMessage():
            return "model", _model(message, route, quirks)
        case ToolResult():
            response = {"error" if message.is_error else "output": result_text(message)}
            named = cursor.calls.get(message.call_id) or _named(message.name, "")
            return "results", [{"functionResponse": {**named, "response": response}}]
        case SystemMessage(text=text):  # There is no system role.
            return "user", [{"text": system_as_user_text(text)}] if has_text(text) else []


def _model(message: AssistantMessage, route: Route, quirks: Quirks) -> list[JsonObject]:
    if not (has_text(message.text) or message.calls):
        return []
    parts: list[JsonObject] = []
    needs_signature = quirks.signature_placeholder
    for part in message.parts:
        kept = read_object(part.opaque) if message.origin == route.key else {}
        signed = {SIGNATURE: kept[SIGNATURE]} if SIGNATURE in kept else {}
        match part:
            case Text(text=text):
                if signed or has_text(text):
                    parts.append({"text": text, **signed})
            case Reasoning(text=text):
                if signed:  # Otherwise it is only a summary, for people to read.
                    parts.append({"text": text, "thought": True, **signed})
            case ToolCall():
                call = {**_named(part.name, as_text(kept.get("id"))), "args": part.arguments}
                placeholder = {SIGNATURE: _NO_SIGNATURE} if needs_signature else {}
                parts.append({"functionCall": call, **(signed or placeholder)})
                needs_signature = False
    return parts


def _names_by_id(message: AssistantMessage, parts: list[JsonObject]) -> dict[str, JsonObject]:
    sent = (part["functionCall"] for part in parts if "functionCall" in part)
    return {call.id: _named(each["name"], each.get("id", "")) for call, each in zip(message.calls, sent, strict=True)}


def _named(name: str, id_: str) -> JsonObject:
    return {"id": id_, "name": call_name(name)} if id_ else {"name": call_name(name)}


def _blocks(body: JsonObject) -> Iterator[Any]:
    for tool in body.get("tools", []):
        yield from tool.get("functionDeclarations", [tool])
    for turn in [body.get("systemInstruction", {"parts": []}), *body["contents"]]:
        yield from ({turn.get("role", "system"): part} for part in turn["parts"])


DIALECT = Dialect(
    envelope=_envelope,
    append=_append,
    close=lambda head, cursor: (b"", b"]}" if cursor.role else b""),
    auth=lambda key: {"x-goog-api-key": key},
    blocks=_blocks,
    reader=GeminiReader,
)
