"""Google's Gemini API.

The encoded history always ends inside the parts of its last turn, so that the next message of its kind can join it.
A part's `opaque` is a JSON object with its `thoughtSignature`, and for a call the `id` that Gemini gave, if any.
Calls without such an id, those of other vendors too, pair with their results by order.
"""

from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import quote

from fc_core import messages as m
from fc_core.config import Header, Route
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.outcomes import Failed
from fc_core.usage import Usage
from fc_core.wire._dialect import (
    GO_ON,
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
from fc_core.wire._lenient_json import as_count, as_object, as_objects, as_text, dumps, open_array, read_object, spell
from fc_core.wire._quirks import Quirks
from fc_core.wire._reader import Call, Prose, Reader

_SIGNATURE = "thoughtSignature"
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
        is_top_level = effort == "xhigh" and "max" not in quirks.efforts  # Only a model listed so has XHIGH.
        level = effort if is_top_level else _LEVELS.get(effort, effort)
        return {"includeThoughts": True, "thinkingLevel": level.upper()}
    if effort == "none":
        return {"thinkingBudget": 0}
    return {"includeThoughts": True, "thinkingBudget": min(max(thinking_budget(header), _MIN_BUDGET), _MAX_BUDGET)}


def _append(cursor: Cursor, message: m.Message, route: Route, quirks: Quirks) -> tuple[bytes, Cursor]:
    kind, parts = _parts(message, cursor, route, quirks)
    if not parts:
        return b"", cursor
    data, previous = b"", cursor.role
    if kind == "model" and not previous:  # The model may not speak first.
        data, previous = _opening("", "user") + dumps({"text": GO_ON}), "user"
    data += _opening(previous, kind) + dumps(parts)[1:-1]
    calls = _names_by_id(message, parts) if isinstance(message, m.AssistantMessage) else cursor.calls
    return data, Cursor(cursor.size + len(data), kind, calls=calls)


def _opening(previous: str, kind: str) -> bytes:
    """Results are the user's too, but have a turn to themselves."""
    if previous == kind:
        return b","
    return (b"]}," if previous else b"") + b'{"role":"%b","parts":[' % (b"model" if kind == "model" else b"user")


def _parts(message: m.Message, cursor: Cursor, route: Route, quirks: Quirks) -> tuple[str, list[JsonObject]]:
    match message:
        case m.UserMessage(text=text, images=images):
            parts: list[JsonObject] = [{"inlineData": {"mimeType": i.media_type, "data": i.data}} for i in images]
            return "user", [*parts, {"text": text}] if has_text(text) else parts
        case m.AssistantMessage():
            return "model", _model(message, route, quirks)
        case m.ToolResult():
            response = {"error" if message.is_error else "output": result_text(message)}
            named = cursor.calls.get(message.call_id) or _named(message.name, "")
            return "results", [{"functionResponse": {**named, "response": response}}]
        case m.SystemMessage(text=text):  # There is no system role.
            return "user", [{"text": system_as_user_text(text)}]


def _model(message: m.AssistantMessage, route: Route, quirks: Quirks) -> list[JsonObject]:
    if not (has_text(message.text) or message.calls):
        return []
    parts: list[JsonObject] = []
    needs_signature = quirks.signature_placeholder
    for part in message.parts:
        kept = read_object(part.opaque) if message.origin == route.key else {}
        signed = {_SIGNATURE: kept[_SIGNATURE]} if _SIGNATURE in kept else {}
        match part:
            case m.Text(text=text):
                if signed or has_text(text):
                    parts.append({"text": text, **signed})
            case m.Reasoning(text=text):
                if signed:  # Otherwise it is only a summary, for people to read.
                    parts.append({"text": text, "thought": True, **signed})
            case m.ToolCall():
                call = {**_named(part.name, as_text(kept.get("id"))), "args": part.arguments}
                placeholder = {_SIGNATURE: _NO_SIGNATURE} if needs_signature else {}
                parts.append({"functionCall": call, **(signed or placeholder)})
                needs_signature = False
    return parts


def _names_by_id(message: m.AssistantMessage, parts: list[JsonObject]) -> dict[str, JsonObject]:
    sent = (part["functionCall"] for part in parts if "functionCall" in part)
    return {call.id: _named(each["name"], each.get("id", "")) for call, each in zip(message.calls, sent, strict=True)}


def _named(name: str, id_: str) -> JsonObject:
    return {"id": id_, "name": call_name(name)} if id_ else {"name": call_name(name)}


def _blocks(body: JsonObject) -> Iterator[Any]:
    for tool in body.get("tools", []):
        yield from tool.get("functionDeclarations", [tool])
    for turn in [body.get("systemInstruction", {"parts": []}), *body["contents"]]:
        yield from ({turn.get("role", "system"): part} for part in turn["parts"])


class _Reader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, int] = {}

    def read_event(self, event: JsonObject) -> None:
        for candidate in as_objects(event.get("candidates"))[:1]:
            for part in as_objects(as_object(candidate.get("content")).get("parts")):
                self._read_part(part)
            self._read_stop(candidate)
        if as_object(event.get("promptFeedback")).get("blockReason"):
            self.stop = "refusal"
        self._read_usage(as_object(event.get("usageMetadata")))

    def _read_part(self, part: JsonObject) -> None:
        signature = as_text(part.get(_SIGNATURE))
        if isinstance(function := part.get("functionCall"), dict):
            self._read_call(function, signature)
        elif (text := as_text(part.get("text"))) or (signature and part.keys() <= {"text", "thought", _SIGNATURE}):
            self.add_prose(self._prose("reasoning" if part.get("thought") else "text", signature), text)

    def _prose(self, kind: Literal["text", "reasoning"], signature: str) -> Prose:
        """A signed part must go back as it came, so only unsigned ones are joined."""
        last = self.drafts[-1] if self.drafts else None
        if isinstance(last, Prose) and last.kind == kind and not (signature or last.opaque):
            return last
        return self.begin(Prose(kind, opaque=_kept({_SIGNATURE: signature})))

    def _read_call(self, function: JsonObject, signature: str) -> None:
        if function.get("partialArgs") or function.get("willContinue"):  # Vertex does this only when asked to.
            reason = "The provider sent a call's arguments in pieces. Turn streamFunctionCallArguments off."
            self.failure = Failed("invalid_request", reason)
        elif function:
            id_ = as_text(function.get("id"))
            call = self.begin(Call(id_, opaque=_kept({"id": id_, _SIGNATURE: signature})))
            self.name_call(call, as_text(function.get("name")))
            self.add_arguments(call, "{}" if function.get("args") is None else spell(function["args"]))

    def _read_stop(self, candidate: JsonObject) -> None:
        reason = as_text(candidate.get("finishReason"))
        if reason in ("", "FINISH_REASON_UNSPECIFIED"):
            return
        detail = as_text(candidate.get("finishMessage"))
        if reason == "MISSING_THOUGHT_SIGNATURE":
            self.failure = Failed("invalid_request", "A thought signature is missing.", rejected="reasoning")
        elif reason == "OTHER":  # Here an internal error, though a gateway may call any stop that.
            self.give_up(reason, detail)
        else:
            self.stop_for(reason, detail)

    def _read_usage(self, counts: JsonObject) -> None:
        def latest(name: str) -> int:
            self._counts[name] = as_count(counts.get(f"{name}TokenCount"), self._counts.get(name, 0))
            return self._counts[name]

        if counts:
            prompt, thoughts = latest("prompt") + latest("toolUsePrompt"), latest("thoughts")
            self.usage = Usage(prompt, latest("candidates") + thoughts, latest("cachedContent"), 0, thoughts)


def _kept(fields: dict[str, str]) -> str:
    present = {name: value for name, value in fields.items() if value}
    return spell(present) if present else ""


DIALECT = Dialect(
    envelope=_envelope,
    append=_append,
    close=lambda head, cursor: (b"", b"]}" if cursor.role else b""),
    key_header="x-goog-api-key",
    blocks=_blocks,
    reader=_Reader,
)
