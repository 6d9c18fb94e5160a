"""OpenAI's Responses API, used without its server-side state.

A part's `opaque` is a JSON object: the whole item for reasoning, and the item's `id` and `phase` for the others.
"""

from collections.abc import Iterator
from typing import Any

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
    call_id,
    call_name,
    has_text,
    output_cap,
    result_text,
    system_as_user_text,
)
from fc_core.wire._json import dumps, open_array, read_object
from fc_core.wire._openai_responses_reader import ResponsesReader
from fc_core.wire._quirks import Quirks

_LEGAL_ID = "[A-Za-z0-9_-]{1,64}"
_MIN_OUTPUT_CAP = 16


def _envelope(header: Header, quirks: Quirks, cache_key: str) -> Envelope:
    effort = header.call.effort
    summary = {"summary": "auto"} if quirks.reasoning_summary and effort != "none" else {}
    tools = [
        {"type": "function", "name": t.name, "description": t.description, "parameters": t.parameters, "strict": False}
        for t in header.tools
    ]
    fields = {
        "model": header.route.model,
        "max_output_tokens": max(output_cap(header), _MIN_OUTPUT_CAP),
        "stream": quirks.stream,
        "store": False,
        "temperature": header.call.temperature,
        "reasoning": {"effort": effort, **summary} if effort else None,
        "include": ["reasoning.encrypted_content"] if quirks.encrypted_reasoning else None,
        "prompt_cache_key": clean_text(cache_key[:64]) if cache_key and quirks.prompt_cache_key else None,
        "tools": tools or None,
        "instructions": clean_text(header.system) if has_text(header.system) else None,
        **quirks.body,
    }
    return Envelope("/responses", {}, open_array(fields, "input"), b"]}")


def _append(cursor: Cursor, message: Message, route: Route, quirks: Quirks) -> tuple[bytes, Cursor]:
    items = _items(message, route, quirks)
    if not items:
        return b"", cursor
    data = (b"," if cursor.size else b"") + dumps(items)[1:-1]
    return data, Cursor(cursor.size + len(data))


def _items(message: Message, route: Route, quirks: Quirks) -> list[JsonObject]:
    match message:
        case UserMessage(text=text, images=images):
            if not images:
                return [_said("user", text)] if has_text(text) else []
            urls = [f"data:{image.media_type};base64,{image.data}" for image in images]
            parts = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]
            return [_said("user", [*parts, {"type": "input_text", "text": text}] if has_text(text) else parts)]
        case AssistantMessage():
            return _assistant(message, message.origin == route.key, quirks)
        case ToolResult():
            id_ = call_id(message.call_id, _LEGAL_ID, quirks)
            return [{"type": "function_call_output", "call_id": id_, "output": result_text(message)}]
        case SystemMessage(text=text):
            if not has_text(text):
                return []
            if route.system_in_history:
                return [_said(quirks.system_role, text)]
            return [_said("user", system_as_user_text(text))]


def _assistant(message: AssistantMessage, is_own: bool, quirks: Quirks) -> list[JsonObject]:
    items: list[JsonObject] = []
    reasoned = False
    for part in message.parts:
        kept = read_object(part.opaque) if is_own else {}
        # An item's id ties it to the reasoning before it, and is refused when that is gone.
        identity = {"id": kept["id"]} if reasoned and "id" in kept else {}
        match part:
            case Reasoning():
                if kept.get("type") == "reasoning":
                    items.append(kept)
                    reasoned = True
            case Text(text=text):
                if has_text(text):
                    items.append(_answer(text, identity) | ({"phase": kept["phase"]} if "phase" in kept else {}))
            case ToolCall():
                id_, arguments = call_id(part.id, _LEGAL_ID, quirks), dumps(part.arguments).decode()
                call = {"call_id": id_, "name": call_name(part.name), "arguments": arguments}
                items.append({"type": "function_call", **identity, **call})
    while items and items[-1]["type"] == "reasoning":  # It is refused without the item that it led to.
        items.pop()
    return items


def _answer(text: str, identity: JsonObject) -> dict[str, Any]:
    if not identity:
        return _said("assistant", text)
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {**_said("assistant", content), **identity, "status": "completed"}


def _said(role: str, content: Any) -> dict[str, Any]:
    return {"type": "message", "role": role, "content": content}


def _blocks(body: JsonObject) -> Iterator[Any]:
    yield from body.get("tools", [])
    if "instructions" in body:
        yield {"instructions": body["instructions"]}
    yield from body["input"]


DIALECT = Dialect(
    envelope=_envelope,
    append=_append,
    close=lambda head, cursor: (b"", b""),
    auth=lambda key: {"authorization": f"Bearer {key}"},
    blocks=_blocks,
    reader=ResponsesReader,
)
