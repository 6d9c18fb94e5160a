"""Reads a request as a strict provider does. It shares no code with the codecs that it checks."""

import json
import re
from dataclasses import dataclass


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
    (None where the dialect cannot say); users add images (media_type, data). An Anthropic text block is one message."""

    @property
    def results(self):
        return [message["text"] for message in self.messages if message["role"] == "tool"]

    @property
    def text(self):
        return "\n".join([self.system, *(message["text"] for message in self.messages)])

    @property
    def blocks(self):
        """What a prefix cache sees, in its order."""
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
        _need(body.get("model"), "model is required")
        system, tools, messages = _read_anthropic(body, headers) if dialect == "anthropic" else _read_chat(body)
        _need(len(set(tools)) == len(tools), "repeated tool name")
        for name in tools:
            _need(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"invalid tool name {name!r}")
        _check_history(messages)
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


def _check_history(messages):
    _need(messages, "empty messages")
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
    _need(messages[-1]["role"] != "assistant", "final assistant message")


def _read_chat(body):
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
