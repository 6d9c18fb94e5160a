"""Reads a request as a strict provider does. It shares no code with the codecs that it checks."""

import json
import re
from dataclasses import dataclass

_UNSIGNED = "skip_thought_signature_validator"


class Refusal(Exception):
    """Why a real provider would answer 400."""


@dataclass
class Request:
    dialect: str
    path: str
    headers: dict
    raw: bytes
    json: dict
    system: str
    tools: list
    messages: list
    """Each has role and text. Assistants add calls (id, name, arguments) and reasoning; tools add id and is_error
    (None where the dialect cannot say); users add images (media_type, data). A user's text block is one message in
    the dialects that merge turns. A Gemini call without an id is named after its place."""

    @property
    def model(self):
        return self.path.split("/models/")[1].rpartition(":")[0] if self.dialect == "gemini" else self.json["model"]

    @property
    def stream(self):
        return ":stream" in self.path if self.dialect == "gemini" else bool(self.json.get("stream"))

    @property
    def signed(self):
        """Each signature that came back, after the text that it must cover."""
        if self.dialect == "gemini":
            parts = [part for turn in self.json["contents"] for part in turn["parts"]]
            pairs = [(p.get("functionCall", {}).get("name", ""), p.get("thoughtSignature")) for p in parts]
            return [pair for pair in pairs if pair[1] not in (None, _UNSIGNED)]
        if self.dialect == "openai-responses":
            items = [item for item in self.json["input"] if item.get("type") == "reasoning"]
            return [(_summary(item), item["encrypted_content"]) for item in items]
        blocks = [block for message in self.json["messages"] for block in _parts(message.get("content") or [])]
        return [(block["thinking"], block["signature"]) for block in blocks if "signature" in block]

    @property
    def results(self):
        return [message["text"] for message in self.messages if message["role"] == "tool"]

    @property
    def text(self):
        return "\n".join([self.system, *(message["text"] for message in self.messages)])

    @property
    def blocks(self):
        """What a prefix cache sees, in its order."""
        if self.dialect == "gemini":
            tools = [each for tool in self.json.get("tools", []) for each in tool["functionDeclarations"]]
            parts = [(turn["role"], json.dumps(part)) for turn in self.json["contents"] for part in turn["parts"]]
            return [*(("tool", json.dumps(tool)) for tool in tools), ("system", self.system), *parts]
        if self.dialect == "openai-responses":
            tools = [("tool", json.dumps(tool)) for tool in self.json.get("tools", [])]
            items = [(item.get("role") or item["type"], json.dumps(item)) for item in self.json["input"]]
            return [*tools, ("system", self.json.get("instructions") or ""), *items]
        system = _parts(self.json.get("system", []))
        found = [("tool", _unmarked(tool)) for tool in self.json.get("tools", [])]
        found += [("system", _unmarked(part)) for part in system]
        for message in self.json["messages"]:
            parts = _parts(message["content"]) if self.dialect == "anthropic" else [message]
            found += [(message["role"], _unmarked(part)) for part in parts]
        return found


def read_request(dialect, path, headers, raw):
    body = _load(raw, "the body")
    try:
        _need(dialect == "gemini" or body.get("model"), "model is required")
        system, tools, messages = _READERS[dialect](body, headers)
        _need(len(set(tools)) == len(tools), "repeated tool name")
        for name in tools:
            _need(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"invalid tool name {name!r}")
        _need(messages, "empty messages")
        if dialect != "gemini":  # Its reader has paired them, by order.
            _check_ids(messages)
        _need(messages[-1]["role"] != "assistant", "final assistant message")
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise Refusal(f"malformed request: {error!r}") from error
    return Request(dialect, path, headers, raw, body, system, tools, messages)


def _need(condition, reason):
    if not condition:
        raise Refusal(reason)


def _load(source, what):
    try:
        value = json.loads(source.decode() if isinstance(source, bytes) else source)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError as error:
        raise Refusal(f"lone surrogate in {what}") from error
    except ValueError as error:
        raise Refusal(f"invalid JSON in {what}: {error}") from error
    _need(isinstance(value, dict), f"invalid JSON in {what}: not an object")
    return value


def _parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(block):
    return json.dumps({name: value for name, value in block.items() if name != "cache_control"})


def _text(content):
    texts = [part["text"] for part in _parts(content) if part["type"] == "text"]
    _need(all(text.strip() for text in texts), "empty text block")
    return "".join(texts)


def _check_ids(messages):
    seen, waiting = set(), set()
    for message in messages:
        if message["role"] == "tool":
            _need(message["id"] in waiting, f"unpaired result {message['id']!r}")
            waiting.remove(message["id"])
            continue
        _need(not waiting, f"unpaired calls {sorted(waiting)}")
        for each in message.get("calls", ()):
            _need(each["id"] and each["name"], "empty call id or name")
            _need(each["id"] not in seen, f"repeated call id {each['id']!r}")
            seen.add(each["id"])
            waiting.add(each["id"])
    _need(not waiting, f"unpaired calls {sorted(waiting)}")


def _read_chat(body, headers):
    messages = [_chat_message(message) for message in body["messages"]]
    system = messages.pop(0)["text"] if messages and messages[0]["role"] == "system" else ""
    _need(body.get("tools") != [], "empty tools")
    return system, [tool["function"]["name"] for tool in body.get("tools", [])], messages


def _chat_message(message):
    role = "system" if message["role"] == "developer" else message["role"]
    _need(role in ("system", "user", "assistant", "tool"), f"unknown role {role!r}")
    _need(message.get("tool_calls") != [], "empty tool_calls")
    _need(message.get("content") or message.get("tool_calls"), "empty message")
    content = _parts(message.get("content") or [])
    read = {"role": role, "text": _text(content)}
    urls = [part["image_url"]["url"] for part in content if part["type"] == "image_url"]
    _need(role == "user" or not urls, "image outside a user message")
    if role == "user":
        pairs = [url.removeprefix("data:").split(";base64,") for url in urls]
        read["images"] = [{"media_type": media_type, "data": data} for media_type, data in pairs]
    elif role == "tool":
        read |= {"id": message["tool_call_id"], "is_error": None}
    elif role == "assistant":
        read["reasoning"] = message.get("reasoning_content") or message.get("reasoning") or ""
        read["calls"] = [_chat_call(each) for each in message.get("tool_calls", [])]
    return read


def _chat_call(call):
    _need(len(call["id"]) <= 40, f"invalid call id {call['id']!r}")
    arguments = _load(call["function"]["arguments"], "a call's arguments")
    return {"id": call["id"], "name": call["function"]["name"], "arguments": arguments}


def _read_anthropic(body, headers):
    _need(headers.get("anthropic-version"), "anthropic-version is required")
    _need(body.get("max_tokens"), "max_tokens is required")
    system, tools, turns = _parts(body.get("system", [])), body.get("tools", []), []
    for message in body["messages"]:
        _need(message["content"], "empty message")
        if not turns or turns[-1][0] != message["role"]:
            turns.append((message["role"], []))
        turns[-1][1].extend(_parts(message["content"]))
    roles = [None, *(role for role, _ in turns), "assistant"]
    for before, role, after in zip(roles, roles[1:], roles[2:], strict=False):
        _need(role in ("system", "user", "assistant"), f"unknown role {role!r}")
        _need(role != "system" or (before, after) == ("user", "assistant"), "misplaced system message")
    blocks = [block for _, parts in turns for block in parts]
    marked = [block for block in [body, *tools, *system, *blocks] if "cache_control" in block]
    _need(len(marked) <= 4, "too many cache breakpoints")
    _need(not any("thinking" in block.get("type", "") for block in marked), "cache breakpoint on thinking")
    messages = [message for role, parts in turns for message in _anthropic_turn(role, parts)]
    return _text(system), [tool["name"] for tool in tools], messages


def _anthropic_turn(role, blocks):
    if role == "assistant":
        return [_anthropic_assistant(blocks)]
    messages, images = [], []
    for block in blocks:
        if block["type"] == "image":
            images.append({name: block["source"][name] for name in ("media_type", "data")})
        elif block["type"] == "tool_result":
            _need(not images, "unpaired calls: results must come first")
            _need(block.get("content"), "empty tool result")
            result = {"id": block["tool_use_id"], "is_error": block.get("is_error", False)}
            messages.append({"role": "tool", "text": _text(block["content"]), **result})
        else:
            messages.append({"role": role, "text": _text(block["text"]), "images": images})
            images = []
    return [*messages, {"role": role, "text": "", "images": images}] if images else messages


def _anthropic_assistant(blocks):
    thoughts = [block for block in blocks if block["type"] == "thinking"]
    _need(all(block.get("signature") for block in thoughts), "unsigned thinking")
    calls = [{"id": b["id"], "name": b["name"], "arguments": b["input"]} for b in blocks if b["type"] == "tool_use"]
    for each in calls:
        _need(re.fullmatch(r"[\w-]+", each["id"], re.ASCII), f"invalid call id {each['id']!r}")
        _need(isinstance(each["arguments"], dict), "invalid JSON in a call's arguments: not an object")
    reasoning = "".join(block["thinking"] for block in thoughts)
    return {"role": "assistant", "text": _text(blocks), "reasoning": reasoning, "calls": calls}


def _read_responses(body, headers):
    messages, items = [], body["input"]
    for item, after in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type", "message")
        if kind == "function_call_output":
            _need(item["output"], "empty tool result")
            text = _responses_text(item["output"], "input_text")
            messages.append({"role": "tool", "text": text, "id": item["call_id"], "is_error": None})
        elif kind == "message" and item["role"] != "assistant":
            messages.append(_responses_input(item))
        else:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "text": "", "reasoning": "", "calls": []})
            _add_output_item(messages[-1], kind, item, after)
    system = body.get("instructions") or ""
    if not system and messages and messages[0]["role"] == "system":
        system = messages.pop(0)["text"]
    return system, [tool["name"] for tool in body.get("tools", [])], messages


def _responses_text(content, kind):
    if isinstance(content, str):
        return _text(content)
    _need(content, "empty message")
    _need(all(part["type"] in (kind, "input_image", "refusal") for part in content), f"text here must be {kind}")
    return "".join(_text(part["text"]) for part in content if part["type"] == kind)


def _responses_input(item):
    role = "system" if item["role"] == "developer" else item["role"]
    _need(role in ("system", "user"), f"unknown role {role!r}")
    urls = [part["image_url"] for part in _parts(item["content"]) if part["type"] == "input_image"]
    pairs = [url.removeprefix("data:").split(";base64,") for url in urls]
    images = [{"media_type": media_type, "data": data} for media_type, data in pairs]
    return {"role": role, "text": _responses_text(item["content"], "input_text"), "images": images}


def _add_output_item(message, kind, item, after):
    if kind == "message":
        _need(item.get("id", "msg").startswith("msg"), "invalid item id")
        message["text"] += _responses_text(item["content"], "output_text")
    elif kind == "function_call":
        _need(len(item["call_id"]) <= 64, f"invalid call id {item['call_id']!r}")
        _need(item.get("id", "fc").startswith("fc"), "invalid item id")
        arguments = _load(item["arguments"], "a call's arguments")
        message["calls"].append({"id": item["call_id"], "name": item["name"], "arguments": arguments})
    else:
        _need(kind == "reasoning", f"unknown item type {kind!r}")
        _need(item.get("encrypted_content"), "unsigned reasoning: items are not persisted")
        followed = after.get("role") == "assistant" or after.get("type") in ("function_call", "reasoning")
        _need(followed, "reasoning without its following item")
        message["reasoning"] += _summary(item)


def _summary(item):
    return "".join(part["text"] for part in item["summary"])


def _read_gemini(body, headers):
    _need(not {"model", "stream", "messages"} & set(body), "unknown field")
    messages, calls, previous, unsigned = [], [], None, False
    for number, turn in enumerate(body["contents"]):
        role, parts = turn["role"], turn["parts"]
        _need(role in ("user", "model"), f"unknown role {role!r}")
        _need(parts, "empty message")
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        _need(len(results) == len(calls) and not (calls and role == "model"), "unpaired calls or results")
        messages += [_gemini_result(*pair) for pair in zip(calls, results, strict=True)]
        calls = []
        if role == "user":
            _need(all("functionResponse" in part for part in parts[: len(results)]), "results must come first")
            messages += _gemini_user(parts[len(results) :])
            unsigned = unsigned and bool(results)  # Only the current turn's signatures are required.
        else:
            messages.append(_gemini_model(parts, number))
            calls = messages[-1]["calls"]
            _need(not calls or previous == "user", "a call turn must follow a user turn")
            first = next((part for part in parts if "functionCall" in part), None)
            unsigned = unsigned or (first is not None and not first.get("thoughtSignature"))
        previous = role
    _need(not calls, "unpaired calls")
    _need(not unsigned, "a call of the current turn lacks its thought signature")
    system = "".join(_text(part["text"]) for part in body.get("systemInstruction", {}).get("parts", []))
    return system, [each["name"] for tool in body.get("tools", []) for each in tool["functionDeclarations"]], messages


def _gemini_result(call, result):
    same_id = result["id"] == call["id"] if "id" in result else call["id"].startswith("#")
    _need(same_id and result["name"] == call["name"], f"unpaired result of {result['name']!r}")
    is_error = "error" in result["response"]
    text = _text(result["response"]["error" if is_error else "output"])
    return {"role": "tool", "text": text, "id": call["id"], "is_error": is_error}


def _gemini_user(parts):
    def block(part):
        if "inlineData" not in part:
            return {"type": "text", "text": part["text"]}
        image = part["inlineData"]
        return {"type": "image", "source": {"media_type": image["mimeType"], "data": image["data"]}}

    return _anthropic_turn("user", map(block, parts))


def _gemini_model(parts, number):
    read = {"role": "assistant", "text": "", "reasoning": "", "calls": []}
    for place, part in enumerate(parts):
        if "functionCall" in part:
            call = part["functionCall"]
            _need(isinstance(call.get("args", {}), dict), "invalid JSON in a call's arguments: not an object")
            id_ = call.get("id", f"#{number}.{place}")
            read["calls"].append({"id": id_, "name": call["name"], "arguments": call.get("args", {})})
        else:
            _need(part["text"] or part.get("thoughtSignature"), "empty text block")
            read["reasoning" if part.get("thought") else "text"] += part["text"]
    return read


_READERS = {
    "anthropic": _read_anthropic,
    "openai-chat": _read_chat,
    "openai-responses": _read_responses,
    "gemini": _read_gemini,
}
