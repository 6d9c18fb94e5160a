"""OpenAI's Chat Completions, and the many servers that imitate it.

Reasoning goes back the way it came. Its `opaque` names the field that carried it, or is the JSON array of OpenRouter's
`reasoning_details`. A call's `opaque` is its `extra_content`, where Gemini keeps a signature.
"""

from collections.abc import Iterator
from typing import Any

from fc_core import messages as m
from fc_core.config import Header, Route
from fc_core.jsonvalue import JsonObject, clean_text, parse_json
from fc_core.usage import Usage
from fc_core.wire._dialect import (
    NO_REPLY,
    Cursor,
    Dialect,
    Envelope,
    call_id,
    call_name,
    has_text,
    output_cap,
    result_text,
)
from fc_core.wire._lenient_json import as_count, as_object, as_objects, as_text, dumps, open_array, spell
from fc_core.wire._quirks import Quirks
from fc_core.wire._reader import Call, Prose, Reader

_LEGAL_ID = "[A-Za-z0-9_.:-]{1,40}"
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_PLAIN_FIELDS = frozenset({"role", "content"})
_THINKING_PARTS = "content"


def _envelope(header: Header, quirks: Quirks, cache_key: str) -> Envelope:
    call = header.call
    functions = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in header.tools]
    control = {"type": "ephemeral"} | ({"ttl": "1h"} if call.cache_ttl == "1h" else {})
    fields = {
        "model": header.route.model,
        quirks.max_tokens_field: output_cap(header),
        "stream": quirks.stream,
        "stream_options": {"include_usage": True} if quirks.stream and quirks.stream_options else None,
        "temperature": call.temperature,
        "reasoning_effort": call.effort if quirks.effort_field == "reasoning_effort" else None,
        "reasoning": {"effort": call.effort} if call.effort and quirks.effort_field == "reasoning" else None,
        "prompt_cache_key": clean_text(cache_key[:64]) if cache_key and quirks.prompt_cache_key else None,
        "cache_control": control if quirks.cache_control else None,
        "tools": [{"type": "function", "function": function} for function in functions] or None,
        **quirks.body,
    }
    head = open_array(fields, "messages")
    if has_text(header.system):
        head += dumps({"role": quirks.system_role, "content": clean_text(header.system)})
    return Envelope("/chat/completions", {}, head, b"]}")


def _append(cursor: Cursor, message: m.Message, route: Route, quirks: Quirks) -> tuple[bytes, Cursor]:
    encoded = _message(message, route, quirks)
    if encoded is None:
        return b"", cursor
    data = dumps(encoded)
    if cursor.role == "tool" and encoded["role"] not in ("tool", "assistant") and not quirks.user_after_tool:
        data = dumps({"role": "assistant", "content": NO_REPLY}) + b"," + data
    if cursor.role:
        data = b"," + data
    return data, Cursor(cursor.size + len(data), encoded["role"])


def _close(head: bytes, cursor: Cursor) -> tuple[bytes, bytes]:
    has_system_prompt = head.endswith(b"}")
    return b"," if has_system_prompt and cursor.role else b"", b""


def _message(message: m.Message, route: Route, quirks: Quirks) -> JsonObject | None:
    match message:
        case m.UserMessage(text=text, images=images):
            if not images:
                return {"role": "user", "content": text} if has_text(text) else None
            urls = [f"data:{image.media_type};base64,{image.data}" for image in images]
            parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            return {"role": "user", "content": [*parts, {"type": "text", "text": text}] if has_text(text) else parts}
        case m.AssistantMessage():
            return _assistant(message, message.origin == route.key, quirks)
        case m.ToolResult():
            id_ = call_id(message.call_id, _LEGAL_ID, quirks)
            return {"role": "tool", "tool_call_id": id_, "content": result_text(message)}
        case m.SystemMessage(text=text):
            return {"role": quirks.system_role, "content": text}


def _assistant(message: m.AssistantMessage, is_own: bool, quirks: Quirks) -> JsonObject | None:
    text, calls = message.text, message.calls
    if not (has_text(text) or calls):
        return None
    encoded: dict[str, Any] = {"role": "assistant", "content": text if has_text(text) else None}
    if quirks.send_reasoning == "always":
        encoded["reasoning_content"] = ""
    if is_own and quirks.send_reasoning != "never":
        for part in message.parts:
            if isinstance(part, m.Reasoning) and part.opaque:
                encoded |= _reasoning(part, text)
    if calls:
        encoded["tool_calls"] = [_call(call, is_own, quirks) for call in calls]
    return encoded


def _reasoning(part: m.Reasoning, text: str) -> JsonObject:
    if part.opaque in _REASONING_FIELDS:
        return {part.opaque: part.text}
    if part.opaque == _THINKING_PARTS:
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": part.text}]}
        return {"content": [thinking, {"type": "text", "text": text}] if has_text(text) else [thinking]}
    details = parse_json(part.opaque).value_or(None)
    return {"reasoning_details": details} if details else {}


def _call(call: m.ToolCall, is_own: bool, quirks: Quirks) -> JsonObject:
    function = {"name": call_name(call.name), "arguments": dumps(call.arguments).decode()}
    encoded = {"id": call_id(call.id, _LEGAL_ID, quirks), "type": "function", "function": function}
    extra = parse_json(call.opaque).value_or(None) if is_own and call.opaque else None
    return {**encoded, "extra_content": extra} if extra else encoded


def _blocks(body: JsonObject) -> Iterator[Any]:
    yield from body.get("tools", [])
    yield from body["messages"]


class _Reader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._thought = self.begin(Prose("reasoning"))
        self._text = self.begin(Prose("text"))
        self._reasoning_field = ""
        self._details: list[list[JsonObject]] = []
        self._calls: dict[int, Call] = {}
        self._announced_again: set[int] = set()
        self._refused = False

    def read_event(self, event: JsonObject) -> None:
        if choice := _choice_in(event):
            self._read_delta(as_object(choice.get("delta") or choice.get("message")))
            if choice.get("finish_reason"):
                self._read_stop(choice)
        if counts := event.get("usage") or ("x_groq" in event and as_object(event["x_groq"]).get("usage")):
            self._read_usage(as_object(counts))

    def read_whole(self, body: JsonObject) -> None:
        choice = _choice_in(body)  # Perplexity puts an empty delta beside the message.
        self.read_event({**body, "choices": [{**choice, "delta": None}]} if choice.get("message") else body)

    def error_in(self, event: JsonObject) -> JsonObject | None:
        choice = _choice_in(event)
        return super().error_in(event) or (choice if choice.get("error") else None)

    def seal(self) -> None:
        details = [_joined(fragments) for fragments in self._details]
        self._thought.opaque = spell(details) if details else self._reasoning_field
        self._thought.bound = any(as_text(detail.get("format")).startswith("anthropic") for detail in details)

    def _read_delta(self, delta: JsonObject) -> None:
        if delta.keys() <= _PLAIN_FIELDS and isinstance(text := delta.get("content"), str):
            self.add_prose(self._text, text)  # Most events are no more than this.
            return
        field = next((name for name in _REASONING_FIELDS if as_text(delta.get(name))), "")
        if field:
            self._think(field, delta[field])
        for detail in as_objects(delta.get("reasoning_details")):
            self._add_detail(detail)
            if not field:  # Otherwise this repeats its text.
                self.add_prose(self._thought, as_text(detail.get("text") or detail.get("summary")))
        self._read_content(delta.get("content"))
        if refusal := as_text(delta.get("refusal")):
            self._refused = True
            self.add_prose(self._text, refusal)
        for fragment in as_objects(delta.get("tool_calls")):
            self._read_call(fragment)

    def _read_content(self, content: Any) -> None:
        self.add_prose(self._text, as_text(content))
        for part in as_objects(content):
            self.add_prose(self._text, as_text(part.get("text")))
            thinking = part.get("thinking")
            pieces = (as_text(each.get("text")) for each in as_objects(thinking))
            if thought := as_text(thinking) or "".join(pieces):
                self._think(_THINKING_PARTS, thought)

    def _think(self, field: str, text: str) -> None:
        self._reasoning_field = field
        self.add_prose(self._thought, text)

    def _add_detail(self, detail: JsonObject) -> None:
        last = self._details[-1][-1] if self._details else {}
        is_prose = detail.get("type") in ("reasoning.text", "reasoning.summary")
        is_same = last.get("type") == detail.get("type") if is_prose else False
        if is_same and as_count(last.get("index")) == as_count(detail.get("index")) and not last.get("signature"):
            self._details[-1].append(detail)
        else:
            self._details.append([detail])

    def _read_call(self, fragment: JsonObject) -> None:
        function = as_object(fragment.get("function"))
        index, id_, name = as_count(fragment.get("index")), as_text(fragment.get("id")), as_text(function.get("name"))
        given = function.get("arguments")
        arguments = as_text(given) if given is None or isinstance(given, str) else spell(given)
        call = self._calls.get(index)
        if call is None or _is_another(call, id_, name):
            call = self._calls[index] = self.begin(Call())
        elif (name or index in self._announced_again) and _starts_over(call, arguments):
            id_, name = id_ or call.id, name or call.name
            call = self._calls[index] = self.begin(Call())
        if name and call.pieces and not arguments:
            self._announced_again.add(index)
        elif arguments:
            self._announced_again.discard(index)
        call.id = call.id or id_
        self.name_call(call, name)
        self.add_arguments(call, arguments)
        if extra := fragment.get("extra_content"):
            call.opaque = spell(extra)

    def _read_stop(self, choice: JsonObject) -> None:
        if self._refused:
            self.stop = "refusal"
        self.stop_for(as_text(choice.get("finish_reason")))
        # OpenRouter reports `tool_calls` for a call that the cap cut off; its upstream's word is the true one.
        self.stop_for(as_text(choice.get("native_finish_reason")))

    def _read_usage(self, counts: JsonObject) -> None:
        old = self.usage
        inputs = as_object(counts.get("prompt_tokens_details"))
        prompt = as_count(counts.get("prompt_tokens"), old.input)
        output = as_count(counts.get("completion_tokens"), old.output)
        reasoning = as_count(as_object(counts.get("completion_tokens_details")).get("reasoning_tokens"), old.reasoning)
        if prompt + output + reasoning == counts.get("total_tokens"):  # xAI counts reasoning apart.
            output += reasoning
        beside = counts.get("prompt_cache_hit_tokens") or counts.get("num_cached_tokens") or counts.get("cached_tokens")
        read = as_count(inputs.get("cached_tokens") or beside, old.cache_read)
        self.usage = Usage(prompt, output, read, as_count(inputs.get("cache_write_tokens"), old.cache_write), reasoning)


def _choice_in(event: JsonObject) -> JsonObject:
    """One is asked for, so only the first counts."""
    choices = event.get("choices")
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}


def _is_another(call: Call, id_: str, name: str) -> bool:
    """Some servers give every call the same index, or none. Then a new name or id tells them apart."""
    return bool(name and call.name) and (name != call.name or bool(id_ and call.id and id_ != call.id))


def _starts_over(call: Call, arguments: str) -> bool:
    """With name and id the same too, the only sign of a new call is a new object after a complete one."""
    if not (call.pieces and arguments.lstrip().startswith("{") and call.pieces[-1].rstrip().endswith("}")):
        return False
    return parse_json("".join(call.pieces)).value_or(None) is not None


def _joined(fragments: list[JsonObject]) -> JsonObject:
    detail = {name: value for fragment in fragments for name, value in fragment.items() if value is not None}
    for name in detail.keys() & {"text", "summary"}:
        detail[name] = "".join(as_text(fragment.get(name)) for fragment in fragments)
    return detail


DIALECT = Dialect(
    envelope=_envelope,
    append=_append,
    close=_close,
    blocks=_blocks,
    reader=_Reader,
)
