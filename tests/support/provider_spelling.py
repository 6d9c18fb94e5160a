"""How each dialect spells an answer: the stream's content, the stream's ending, and the same as one whole body."""

import base64
import hashlib
import json
import re

_PIECE = 16
_ANTHROPIC_STOPS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_GEMINI_STOPS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
_RESPONSES_STOPS = {"stop": None, "tool_calls": None, "length": "max_output_tokens", "refusal": "content_filter"}


def sign(dialect, model, text):
    """Needs no memory, so that a session can move from one provider to another of the same kind."""
    covered = json.dumps([dialect, model, re.sub("[\ud800-\udfff]", "\ufffd", text)])
    return base64.b64encode(hashlib.sha256(covered.encode()).digest()).decode()


def sse(data, name=""):
    return ((f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n").encode()


def _pieces(text):
    size = max(_PIECE, len(text) // 200)
    return [text[at : at + size] for at in range(0, len(text), size)]


def _chat(reply, usage, request):
    def chunk(finish=None, **delta):
        return sse({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    content = [chunk(role="assistant", content="")]
    content += [chunk(reasoning_content=piece) for piece in _pieces(reply.reasoning)]
    content += [chunk(content=piece) for piece in _pieces(reply.text)]
    for index, each in enumerate(reply.calls):
        opening = {"index": index, "id": each.id, "type": "function", "function": {"name": each.name, "arguments": ""}}
        content.append(chunk(tool_calls=[opening]))
        content += [chunk(tool_calls=[{"index": index, "function": {"arguments": p}}]) for p in _pieces(each.arguments)]
    counts = {
        "prompt_tokens": usage["input"],
        "completion_tokens": usage["output"],
        "total_tokens": usage["input"] + usage["output"],
        "prompt_tokens_details": {"cached_tokens": usage["cache_read"], "cache_write_tokens": usage["cache_write"]},
        "completion_tokens_details": {"reasoning_tokens": usage["reasoning"]},
    }
    finish = "content_filter" if reply.finish == "refusal" else reply.finish
    message = {"role": "assistant", "content": reply.text or None}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [
            {"id": each.id, "type": "function", "function": {"name": each.name, "arguments": each.arguments}}
            for each in reply.calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": finish}
    ending = [chunk(finish), sse({"choices": [], "usage": counts}), b"data: [DONE]\n\n"]
    return content, ending, {"object": "chat.completion", "choices": [choice], "usage": counts}


def _anthropic(reply, usage, request):
    def event(kind, **fields):
        return sse({"type": kind, **fields}, kind)

    def deltas(kind, name, text):
        return [{"type": kind, name: piece} for piece in _pieces(text)]

    blocks, whole = [], []
    if reply.reasoning:
        signed = sign("anthropic", request.model if request else "", reply.reasoning)
        whole.append({"type": "thinking", "thinking": reply.reasoning, "signature": signed})
        signature = {"type": "signature_delta", "signature": signed}
        thoughts = deltas("thinking_delta", "thinking", reply.reasoning)
        blocks.append(({"type": "thinking", "thinking": ""}, [*thoughts, signature]))
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, deltas("text_delta", "text", reply.text)))
        whole.append({"type": "text", "text": reply.text})
    for each in reply.calls:
        opening = {"type": "tool_use", "id": each.id, "name": each.name, "input": {}}
        blocks.append((opening, deltas("input_json_delta", "partial_json", each.arguments)))
        whole.append(opening | {"input": _arguments(each) or {}})
    counts = {
        "input_tokens": usage["input"] - usage["cache_read"] - usage["cache_write"],
        "cache_read_input_tokens": usage["cache_read"],
        "cache_creation_input_tokens": usage["cache_write"],
    }
    content = [event("message_start", message={"role": "assistant", "content": [], "usage": counts})]
    for index, (opening, changes) in enumerate(blocks):
        content.append(event("content_block_start", index=index, content_block=opening))
        content += [event("content_block_delta", index=index, delta=change) for change in changes]
        content.append(event("content_block_stop", index=index))
    output = {"output_tokens": usage["output"], "output_tokens_details": {"thinking_tokens": usage["reasoning"]}}
    stop = {"stop_reason": _ANTHROPIC_STOPS.get(reply.finish, reply.finish)}
    body = {"type": "message", "role": "assistant", "content": whole, "usage": counts | output, **stop}
    return content, [event("message_delta", delta=stop, usage=output), event("message_stop")], body


def _arguments(call):
    """None if they are not an object, which some formats have no way to send."""
    try:
        value = json.loads(call.arguments or "{}")
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _responses(reply, usage, request):
    def event(kind, **fields):
        return sse({"type": f"response.{kind}", **fields}, f"response.{kind}")

    content, output = [event("created", response={"status": "in_progress", "output": []})], []
    for index, (item, blank, kind, text) in enumerate(_output_items(reply, request)):
        content.append(event("output_item.added", output_index=index, item=item | blank))
        content += [event(f"{kind}.delta", output_index=index, item_id=item["id"], delta=p) for p in _pieces(text)]
        content.append(event("output_item.done", output_index=index, item=item))
        output.append(item)
    counts = {
        "input_tokens": usage["input"],
        "output_tokens": usage["output"],
        "total_tokens": usage["input"] + usage["output"],
        "input_tokens_details": {"cached_tokens": usage["cache_read"], "cache_write_tokens": usage["cache_write"]},
        "output_tokens_details": {"reasoning_tokens": usage["reasoning"]},
    }
    reason = _RESPONSES_STOPS.get(reply.finish, reply.finish)
    body = {"object": "response", "status": "incomplete" if reason else "completed", "output": output, "usage": counts}
    body |= {"error": None, "incomplete_details": {"reason": reason} if reason else None}
    return content, [event(body["status"], response=body)], body


def _output_items(reply, request):
    """Each item, what differs while it is open, and the kind and text of its deltas."""
    turn = len(request.messages) if request else 0
    if reply.reasoning:
        item = {"type": "reasoning", "id": f"rs_{turn}", "summary": [{"type": "summary_text", "text": reply.reasoning}]}
        if request is None or "reasoning.encrypted_content" in request.json.get("include", []):
            item["encrypted_content"] = sign("openai-responses", request.model if request else "", reply.reasoning)
        yield item, {"summary": [], "encrypted_content": "incomplete"}, "reasoning_summary_text", reply.reasoning
    if reply.text:
        item = {"type": "message", "id": f"msg_{turn}", "role": "assistant", "status": "completed"}
        item["phase"] = "commentary" if reply.calls else "final_answer"
        item["content"] = [{"type": "output_text", "text": reply.text, "annotations": []}]
        yield item, {"content": [], "status": "in_progress"}, "output_text", reply.text
    for place, each in enumerate(reply.calls):
        item = {"type": "function_call", "id": f"fc_{turn}_{place}", "call_id": each.id, "name": each.name}
        item |= {"arguments": each.arguments, "status": "completed"}
        yield item, {"arguments": "", "status": "in_progress"}, "function_call_arguments", each.arguments


def _gemini(reply, usage, request):
    def body(parts, **fields):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **fields}]}

    model, finish = request.model if request else "", _GEMINI_STOPS.get(reply.finish, reply.finish)
    calls = []
    for each in reply.calls:
        if (arguments := _arguments(each)) is not None:
            calls.append(
                {"functionCall": {"name": each.name, "args": arguments} | ({"id": each.id} if each.id else {})}
            )
        elif finish == "STOP":
            finish = "MALFORMED_FUNCTION_CALL"
    last = {"text": ""}
    if calls:
        calls[0]["thoughtSignature"] = sign("gemini", model, calls[0]["functionCall"]["name"])
    elif reply.reasoning:
        last["thoughtSignature"] = sign("gemini", model, "")
    counts = {
        "promptTokenCount": usage["input"],
        "candidatesTokenCount": usage["output"] - usage["reasoning"],
        "thoughtsTokenCount": usage["reasoning"],
        "cachedContentTokenCount": usage["cache_read"],
        "totalTokenCount": usage["input"] + usage["output"],
    }
    pieces = [{"text": piece, "thought": True} for piece in _pieces(reply.reasoning)]
    pieces += [{"text": piece} for piece in _pieces(reply.text)]
    parts = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
    parts += [last | {"text": reply.text}] if reply.text or not calls else []
    ending = sse(body([last], finishReason=finish) | {"usageMetadata": counts})
    whole = body(parts + calls, finishReason=finish) | {"usageMetadata": counts}
    return [sse(body([part])) for part in pieces + calls or [{"text": ""}]], [ending], whole


SPELLINGS = {"anthropic": _anthropic, "openai-chat": _chat, "openai-responses": _responses, "gemini": _gemini}
