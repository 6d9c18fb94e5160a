"""Anthropic's Messages API.

The encoded history always ends inside the content of its last message, so that the next of the same role can join it.
A `Reasoning.opaque` is a thinking block's signature, or a redacted block's data after `_REDACTED`.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from fc_core import messages as m
from fc_core.config import Header, Route
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.outcomes import Failed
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
    system_as_user_text,
    thinking_budget,
)
from fc_core.wire._lenient_json import as_count, as_object, as_objects, as_text, dumps, open_array, spell
from fc_core.wire._quirks import Quirks
from fc_core.wire._reader import Call, Draft, Prose, Reader

_LEGAL_ID = "[A-Za-z0-9_-]{1,64}"
_REDACTED = "redacted:"
_MIN_BUDGET = 1024
_ADAPTIVE = {"type": "adaptive", "display": "summarized"}


def _envelope(header: Header, quirks: Quirks, cache_key: str) -> Envelope:
    control = {"type": "ephemeral"} | ({"ttl": "1h"} if header.call.cache_ttl == "1h" else {})
    eager = {"eager_input_streaming": True} if quirks.eager_tool_input and quirks.stream else {}
    tools: list[dict[str, Any]] = [
        {"name": t.name, "description": t.description, "input_schema": t.parameters, **eager} for t in header.tools
    ]
    system = [_text(clean_text(header.system))] if has_text(header.system) else []
    if quirks.cache_breakpoints:
        for block in tools[-1:] + system:
            block["cache_control"] = control
    thinking = _thinking(header, quirks)
    fields = {
        "model": None if quirks.model_in_path else header.route.model,
        "max_tokens": output_cap(header),
        "stream": quirks.stream,
        "temperature": None if thinking else header.call.temperature,
        **thinking,
        "tools": tools or None,
        "system": system or None,
        **quirks.body,
    }
    marker = b',"cache_control":' + dumps(control) if quirks.cache_breakpoints else b""
    method = "streamRawPredict" if quirks.stream else "rawPredict"
    path = (
        f"/models/{quote(clean_text(header.route.model), safe='@')}:{method}" if quirks.model_in_path else "/messages"
    )
    headers = {} if "anthropic_version" in fields else {"anthropic-version": "2023-06-01"}
    return Envelope(path, headers, open_array(fields, "messages"), b"]}", marker)


def _thinking(header: Header, quirks: Quirks) -> JsonObject:
    effort = header.call.effort
    if effort is None and quirks.reasons_unasked and quirks.thinking == "adaptive":
        # A temperature that the user set cannot go with thinking.
        return {"thinking": _ADAPTIVE} if header.tools and header.call.temperature is None else {}
    if effort is None or effort == "none" or quirks.thinking == "none":
        return {}
    if quirks.thinking == "adaptive":
        level = "low" if effort == "minimal" else effort
        return {"thinking": _ADAPTIVE, "output_config": {"effort": level}}
    budget = thinking_budget(header)
    return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= _MIN_BUDGET else {}


def _append(cursor: Cursor, message: m.Message, route: Route, quirks: Quirks) -> tuple[bytes, Cursor]:
    role, content = _content(message, cursor.role, route, quirks)
    if not content:
        return b"", cursor
    data = b""
    if cursor.role == "system" and role == "user":  # Only the assistant may follow a system message.
        data = _opening("system", "assistant") + dumps(_text(NO_REPLY))
    data += _opening("assistant" if data else cursor.role, role) + dumps(content)[1:-1]
    size = cursor.size + len(data)
    return data, Cursor(size, role, _breakpoints(cursor, role, size - 1))


def _breakpoints(cursor: Cursor, role: str, last_brace: int) -> tuple[int, ...]:
    """The newest user block, and the one that the assistant last answered.

    The second is where the previous request wrote the cache. A breakpoint looks back only 20 blocks for such a place.
    """
    if role != "user":
        return cursor.breakpoints[-1:]
    answered = cursor.breakpoints[:-1] if cursor.role == "user" else cursor.breakpoints
    return (*answered, last_brace)


def _opening(previous: str, role: str) -> bytes:
    if previous == role:
        return b","
    return (b"]}," if previous else b"") + b'{"role":"%b","content":[' % role.encode()


def _content(message: m.Message, previous: str, route: Route, quirks: Quirks) -> tuple[str, list[dict[str, Any]]]:
    match message:
        case m.UserMessage(text=text, images=images):
            sources = [{"type": "base64", "media_type": image.media_type, "data": image.data} for image in images]
            pictures = [{"type": "image", "source": source} for source in sources]
            return "user", [*pictures, _text(text)] if has_text(text) else pictures
        case m.AssistantMessage():
            return "assistant", _assistant(message, route, quirks)
        case m.ToolResult():
            id_ = call_id(message.call_id, _LEGAL_ID, quirks)
            result = {"type": "tool_result", "tool_use_id": id_, "content": result_text(message)}
            return "user", [{**result, "is_error": True} if message.is_error else result]
        case m.SystemMessage(text=text):
            if previous in ("user", "system"):  # It is refused anywhere else.
                return "system", [_text(text)]
            return "user", [_text(system_as_user_text(text))]


def _assistant(message: m.AssistantMessage, route: Route, quirks: Quirks) -> list[dict[str, Any]]:
    content: list[dict[str, Any]] = []
    for part in message.parts:
        match part:
            case m.Text(text=text):
                if has_text(text):
                    content.append(_text(text))
            case m.Reasoning(text=text, opaque=opaque):
                if opaque and message.origin == route.key:
                    content.append(_thought(text, opaque))
            case m.ToolCall():
                id_ = call_id(part.id, _LEGAL_ID, quirks)
                content.append({"type": "tool_use", "id": id_, "name": call_name(part.name), "input": part.arguments})
    while content and content[-1]["type"].endswith("thinking"):  # A message may not end in thinking.
        content.pop()
    return content


def _thought(text: str, opaque: str) -> dict[str, Any]:
    if opaque.startswith(_REDACTED):
        return {"type": "redacted_thinking", "data": opaque.removeprefix(_REDACTED)}
    return {"type": "thinking", "thinking": text, "signature": opaque}


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _blocks(body: JsonObject) -> Iterator[Any]:
    groups = [("tools", body.get("tools", [])), ("prompt", body.get("system", []))]
    for role, content in groups + [(message["role"], message["content"]) for message in body["messages"]]:
        for block in [_text(content)] if isinstance(content, str) else content:
            yield {role: {name: value for name, value in block.items() if name != "cache_control"}}


class _Reader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._open: dict[int, Draft | None] = {}
        self._given_inputs: list[tuple[Call, Any]] = []
        self._uncached = 0
        self._message_id = ""

    def read_event(self, event: JsonObject) -> None:
        index = as_count(event.get("index"))
        match event.get("type"):
            case "content_block_delta":
                self._extend(index, as_object(event.get("delta")))
            case "content_block_start":
                self._start(index, as_object(event.get("content_block")))
            case "message_start":
                self._start_message(as_object(event.get("message")))
            case "message_delta":
                self._read_usage(as_object(event.get("usage")))
                self._read_stop(as_object(event.get("delta")))
            case "message_stop":
                self.ended = True
            case _:
                pass

    def read_whole(self, body: JsonObject) -> None:
        for index, block in enumerate(as_objects(body.get("content"))):
            self._start(index, block)
        self._read_usage(as_object(body.get("usage")))
        self._read_stop(body)

    def seal(self) -> None:
        for call, given in self._given_inputs:
            if not call.pieces:
                call.pieces.append(spell(given))

    def _start_message(self, message: JsonObject) -> None:
        id_ = as_text(message.get("id"))
        if self.drafts and id_ != self._message_id:  # A gateway tried again. Joined, the two would run a call twice.
            self.failure = Failed("transport", "The stream began a second answer inside the first.")
        self._message_id = id_
        self.read_whole(message)

    def _start(self, index: int, block: JsonObject) -> None:
        match block.get("type"):
            case "text":
                self._open[index] = self.begin(Prose("text"))
            case "thinking":
                self._open[index] = self.begin(Prose("reasoning"))
            case "redacted_thinking":
                opaque = _REDACTED + clean_text(as_text(block.get("data")))
                self.begin(Prose("reasoning", opaque=opaque, bound=True))
                self._open[index] = None
            case "tool_use":
                call = self._open[index] = self.begin(Call(as_text(block.get("id"))))
                self.name_call(call, as_text(block.get("name")))
                if block.get("input"):
                    self._given_inputs.append((call, block["input"]))
            case _:  # A server's own tool, whose deltas are not for us.
                self._open[index] = None
        self._extend(index, block)

    def _extend(self, index: int, delta: JsonObject) -> None:
        if index not in self._open and delta.get("type") in ("text_delta", "thinking_delta"):
            self._open[index] = self.begin(Prose("text" if delta["type"] == "text_delta" else "reasoning"))
        match draft := self._open.get(index):
            case Call():
                self.add_arguments(draft, as_text(delta.get("partial_json")))
            case Prose():
                self.add_prose(draft, as_text(delta.get("text" if draft.kind == "text" else "thinking")))
                if draft.kind == "reasoning" and (signature := as_text(delta.get("signature"))):
                    draft.opaque += clean_text(signature)
                    draft.bound = True
            case None:
                pass

    def _read_stop(self, fields: JsonObject) -> None:
        reason = as_text(fields.get("stop_reason"))
        if reason == "pause_turn":  # Nothing of ours has run, so the same request can simply go again.
            self.failure = Failed("server", "The provider paused this answer (pause_turn).", should_retry=True)
        else:
            self.stop_for(reason)
        details = as_object(fields.get("stop_details")) if reason == "refusal" else {}
        if why := ": ".join(filter(None, (as_text(details.get(name)) for name in ("category", "explanation")))):
            gap = "\n\n" if any(isinstance(d, Prose) and d.kind == "text" and d.pieces for d in self.drafts) else ""
            self.add_prose(self.begin(Prose("text")), f"{gap}[The provider's reason for refusing: {why}]")

    def _read_usage(self, counts: JsonObject) -> None:
        old = self.usage
        self._uncached = as_count(counts.get("input_tokens"), self._uncached)
        read = as_count(counts.get("cache_read_input_tokens"), old.cache_read)
        written = as_count(counts.get("cache_creation_input_tokens"), old.cache_write)
        output = as_count(counts.get("output_tokens"), old.output)
        thinking = as_count(as_object(counts.get("output_tokens_details")).get("thinking_tokens"), old.reasoning)
        self.usage = Usage(self._uncached + read + written, output, read, written, thinking)


DIALECT = Dialect(
    envelope=_envelope,
    append=_append,
    close=lambda head, cursor: (b"", b"]}" if cursor.role else b""),
    key_header="x-api-key",
    blocks=_blocks,
    reader=_Reader,
)
