"""OpenAI's Responses API, used without its server-side state.

A part's `opaque` is a JSON object: the whole item for reasoning, and the item's `id` and `phase` for the others.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from attrs import define

from fc_core import messages as m
from fc_core.config import Header, Route
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.usage import Usage
from fc_core.wire._dialect import Cursor, Dialect, Envelope, call_id, call_name, has_text, output_cap, result_text
from fc_core.wire._lenient_json import as_count, as_object, as_objects, as_text, dumps, open_array, read_object, spell
from fc_core.wire._quirks import Quirks
from fc_core.wire._reader import Call, Draft, Prose, Reader

_LEGAL_ID = "[A-Za-z0-9_-]{1,64}"
_MIN_OUTPUT_CAP = 16
_KINDS = ("message", "reasoning", "function_call")
"""The other kinds of item belong to a server's own tools."""
_DELTAS = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}
_ENDINGS = ("completed", "incomplete", "failed", "cancelled")


def _envelope(header: Header, quirks: Quirks, cache_key: str) -> Envelope:
    effort = header.call.effort
    summary = {"summary": "auto"} if quirks.reasoning_summary and effort != "none" else {}
    unasked = summary if quirks.reasons_unasked and header.tools else {}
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
        "reasoning": {"effort": effort, **summary} if effort else unasked or None,
        "include": ["reasoning.encrypted_content"] if quirks.encrypted_reasoning else None,
        "prompt_cache_key": clean_text(cache_key[:64]) if cache_key and quirks.prompt_cache_key else None,
        "tools": tools or None,
        "instructions": clean_text(header.system) if has_text(header.system) else None,
        **quirks.body,
    }
    return Envelope("/responses", {}, open_array(fields, "input"), b"]}")


def _append(cursor: Cursor, message: m.Message, route: Route, quirks: Quirks) -> tuple[bytes, Cursor]:
    items = _items(message, route, quirks)
    if not items:
        return b"", cursor
    data = (b"," if cursor.size else b"") + dumps(items)[1:-1]
    return data, Cursor(cursor.size + len(data))


def _items(message: m.Message, route: Route, quirks: Quirks) -> list[JsonObject]:
    match message:
        case m.UserMessage(text=text, images=images):
            if not images:
                return [_said("user", text)] if has_text(text) else []
            urls = [f"data:{image.media_type};base64,{image.data}" for image in images]
            parts = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]
            return [_said("user", [*parts, {"type": "input_text", "text": text}] if has_text(text) else parts)]
        case m.AssistantMessage():
            return _assistant(message, message.origin == route.key, quirks)
        case m.ToolResult():
            id_ = call_id(message.call_id, _LEGAL_ID, quirks)
            return [{"type": "function_call_output", "call_id": id_, "output": result_text(message)}]
        case m.SystemMessage(text=text):
            return [_said(quirks.system_role, text)]


def _assistant(message: m.AssistantMessage, is_own: bool, quirks: Quirks) -> list[JsonObject]:
    items: list[JsonObject] = []
    reasoned = False
    for part in message.parts:
        kept = read_object(part.opaque) if is_own else {}
        # An item's id ties it to the reasoning before it, and is refused when that is gone.
        identity = {"id": kept["id"]} if reasoned and "id" in kept else {}
        match part:
            case m.Reasoning():
                if kept.get("type") == "reasoning":
                    items.append(kept)
                    reasoned = True
            case m.Text(text=text):
                if has_text(text):
                    items.append(_answer(text, identity) | ({"phase": kept["phase"]} if "phase" in kept else {}))
            case m.ToolCall():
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


def _plain(item: JsonObject) -> JsonObject:
    """A call with free text, as GPT models send a patch, is a call whose one argument is `input`."""
    if item.get("type") != "custom_tool_call":
        return item
    # Its item id is of another kind, which would be refused when the call is sent back.
    return {**item, "type": "function_call", "id": "", "arguments": spell({"input": item.get("input")})}


@define(eq=False)
class _Item:
    draft: Draft
    done: JsonObject | None = None
    """The item in its final form."""


class _Reader(Reader):
    """An item may be told in deltas, when it is done, and at the end. Each telling adds only what is still missing."""

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[str, list[_Item]] = {kind: [] for kind in _KINDS}
        self._named: dict[tuple[str, int | str], _Item] = {}
        self._refused = False

    def read_event(self, event: JsonObject) -> None:
        name, fields = as_text(event.get("type")), _plain(as_object(event.get("item")))
        kind = as_text(fields.get("type"))
        if name in _DELTAS:
            self._refused |= name == "response.refusal.delta"
            self._extend(self._find(_DELTAS[name], event).draft, as_text(event.get("delta")))
        elif name == "response.output_item.added" and kind in _KINDS:
            self._identify(self._start(kind, event).draft, fields)
        elif name == "response.output_item.done" and kind in _KINDS:
            self._complete(self._find(kind, event), fields)
        elif name == "response.function_call_arguments.done":
            self._fill(self._find("function_call", event).draft, event)
        elif (ending := name.removeprefix("response.")) in (*_ENDINGS, "done"):
            response = as_object(event.get("response"))
            self.read_whole(response if response.get("status") in _ENDINGS else {**response, "status": ending})
            self.ended = True

    def read_whole(self, body: JsonObject) -> None:
        seen: Counter[str] = Counter()
        for fields in map(_plain, as_objects(body.get("output"))):
            if (kind := as_text(fields.get("type"))) in _KINDS:
                self._review(kind, seen[kind], fields)
                seen[kind] += 1
        self._read_usage(as_object(body.get("usage")))
        self._read_stop(body)

    def error_in(self, event: JsonObject) -> JsonObject | None:
        return super().error_in(event) or super().error_in(as_object(event.get("response")))

    def seal(self) -> None:
        reasoned = False
        for item in self._items["reasoning"]:
            if (fields := item.done or {}).get("encrypted_content") or fields.get("content"):  # Or it cannot go back.
                kept = {name: value for name, value in fields.items() if value and name != "status"}
                item.draft.opaque, reasoned = spell({"summary": [], **kept}), True
        for item in self._items["message"] + self._items["function_call"]:
            fields = item.done or {}
            wanted = ("id", "phase") if reasoned else ("phase",)
            kept = {name: fields[name] for name in wanted if as_text(fields.get(name))}
            if kept and (item.draft.pieces or isinstance(item.draft, Call)):
                item.draft.opaque = spell(kept)

    def _start(self, kind: str, event: JsonObject) -> _Item:
        draft = Call() if kind == "function_call" else Prose("text" if kind == "message" else "reasoning")
        item = _Item(self.begin(draft))
        self._items[kind].append(item)
        self._named.update({(kind, name): item for name in _names(event)})
        return item

    def _find(self, kind: str, event: JsonObject) -> _Item:
        """The unfinished item that an event is about, or a new one."""
        names = _names(event)
        item = next((self._named[kind, name] for name in names if (kind, name) in self._named), None)
        if item is None and self._items[kind] and not any(isinstance(name, int) for name in names):
            item = self._items[kind][-1]
        if item is None or _is_another(item, as_object(event.get("item"))):
            return self._start(kind, event)
        return item

    def _review(self, kind: str, place: int, fields: JsonObject) -> None:
        """Take an item of the final list. Ids may have changed since it streamed, but the order has not."""
        earlier = self._items[kind]
        item = self._named.get((kind, as_text(fields.get("call_id")))) if fields.get("call_id") else None
        item = item or (earlier[place] if place < len(earlier) else self._start(kind, {}))
        if item.done is None or (fields.get("encrypted_content") and not item.done.get("encrypted_content")):
            self._complete(item, fields)

    def _complete(self, item: _Item, fields: JsonObject) -> None:
        item.done = fields
        self._identify(item.draft, fields)
        self._fill(item.draft, fields)

    def _identify(self, draft: Draft, fields: JsonObject) -> None:
        if isinstance(draft, Call):
            draft.id = as_text(fields.get("call_id")) or draft.id
            self.name_call(draft, as_text(fields.get("name")))

    def _extend(self, draft: Draft, text: str) -> None:
        if isinstance(draft, Call):
            self.add_arguments(draft, text)
        else:
            self.add_prose(draft, text)

    def _fill(self, draft: Draft, fields: JsonObject) -> None:
        if isinstance(draft, Call):
            if given := fields.get("arguments"):
                draft.pieces, draft.size = [], 0
                self.add_arguments(draft, as_text(given) or spell(given))
            return
        parts = as_objects(fields.get("summary")) or as_objects(fields.get("content"))
        self._refused |= any(part.get("type") == "refusal" for part in parts)
        whole = "".join(as_text(part.get("text") or part.get("refusal")) for part in parts)
        if whole.startswith(streamed := "".join(draft.pieces)):
            self.add_prose(draft, whole[len(streamed) :])

    def _read_stop(self, response: JsonObject) -> None:
        match status := response.get("status"):
            case "completed" | "done":
                self.stop = "refusal" if self._refused else "stop"
            case "incomplete":
                is_filtered = as_object(response.get("incomplete_details")).get("reason") == "content_filter"
                self.stop = "refusal" if self._refused or is_filtered else "length"
            case "failed" | "cancelled":
                self.give_up(status)
            case _:
                pass

    def _read_usage(self, counts: JsonObject) -> None:
        if counts:
            inputs = as_object(counts.get("input_tokens_details"))
            self.usage = Usage(
                as_count(counts.get("input_tokens")),
                as_count(counts.get("output_tokens")),
                as_count(inputs.get("cached_tokens")),
                as_count(inputs.get("cache_write_tokens")),
                as_count(as_object(counts.get("output_tokens_details")).get("reasoning_tokens")),
            )


def _names(event: JsonObject) -> list[int | str]:
    """What may identify an event's item, best first. Copilot changes ids as it goes, and llama.cpp has no index."""
    fields, index = as_object(event.get("item")), event.get("output_index")
    call_id, *ids = map(as_text, (fields.get("call_id"), event.get("item_id"), fields.get("id")))
    return [name for name in (call_id, index if type(index) is int else "", *ids) if name != ""]


def _is_another(item: _Item, fields: JsonObject) -> bool:
    """Some servers never announce an item, and give them all the same index or none."""
    if isinstance(item.draft, Call) and item.draft.id and (call_id := as_text(fields.get("call_id"))):
        return item.done is not None and call_id != item.draft.id
    return item.done is not None and fields != item.done


DIALECT = Dialect(
    envelope=_envelope,
    append=_append,
    blocks=_blocks,
    reader=_Reader,
)
