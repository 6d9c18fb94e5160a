"""What a scripted provider can answer, and how each dialect spells it."""

import json
from dataclasses import dataclass, field, replace

_PIECE = 16
_ANTHROPIC_STOPS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"}


@dataclass(frozen=True)
class Call:
    name: str
    id: str | None
    arguments: str


@dataclass(frozen=True)
class Say:
    text: str = ""
    calls: tuple = ()
    reasoning: str = ""
    finish: str | None = None
    usage: object = None
    ending: str = "whole"


@dataclass(frozen=True)
class Raw:
    body: bytes
    status: int = 200
    headers: dict = field(default_factory=dict)
    chunk: int | None = None
    ending: str = "whole"


def call(name, /, id=None, raw=None, **arguments):
    """A tool call. `raw` is the arguments' text, valid or not. Without `id` it gets a fresh one."""
    return Call(name, id, json.dumps(arguments) if raw is None else raw)


def say(text="", *calls, reasoning="", finish=None, usage=None):
    """A streamed answer.

    `finish` is stop, tool_calls, length, refusal or a dialect's own word. `usage` is `(input, output)`, or a dict or
    object with any of input (cache included), output, cache_read, cache_write and reasoning. The default is a token
    for every four bytes.
    """
    if isinstance(text, Call):
        text, calls = "", (text, *calls)
    return Say(text, calls, reasoning, finish, usage)


def raw(body, status=200, headers=None, chunk=None):
    """These very bytes, `chunk` at a time."""
    headers = {"content-type": "text/event-stream"} | {name.lower(): value for name, value in (headers or {}).items()}
    return Raw(body.encode() if isinstance(body, str) else body, status, headers, chunk)


def http_error(status, message="", headers=None, body=None):
    """An error in the shape that both dialects share, unless `body` (JSON, text or bytes) is given."""
    if body is None:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        body = {"type": "error", "error": {"type": kind, "message": message or f"scripted error {status}"}}
    body = body if isinstance(body, str | bytes) else json.dumps(body)
    return raw(body, status, {"content-type": "application/json"} | (headers or {}))


def cut(reply):
    """Send the start, then drop the connection."""
    return replace(as_reply(reply), ending="cut")


def no_stop(reply):
    """End the response cleanly, but without a stop reason."""
    return replace(as_reply(reply), ending="no_stop")


def stall(reply):
    """Send the start, then stay silent until the client leaves."""
    return replace(as_reply(reply), ending="stall")


def as_reply(reply):
    if isinstance(reply, str | Call):
        return say(reply)
    if not isinstance(reply, Say | Raw):
        raise TypeError(f"not a reply: {reply!r}")
    return reply


def render(reply, dialect, number=1, request_size=0):
    """The body in chunks. The start of a `say`, for `cut` and `stall`, is all of its content but no stop reason."""
    if isinstance(reply, Raw):
        body = reply.body if reply.ending == "whole" else reply.body[: len(reply.body) // 2]
        size = reply.chunk or len(body) or 1
        return [body[at : at + size] for at in range(0, len(body), size)]
    calls = [replace(c, id=f"call_{number}_{n}") if c.id is None else c for n, c in enumerate(reply.calls)]
    reply = replace(reply, calls=calls, finish=reply.finish or ("tool_calls" if calls else "stop"))
    content, ending = (_anthropic if dialect == "anthropic" else _chat)(reply, _usage(reply, request_size))
    return content + ending if reply.ending == "whole" else content


def sse(data, name=""):
    return ((f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n").encode()


def _usage(reply, request_size):
    counts = dict.fromkeys(("input", "output", "cache_read", "cache_write", "reasoning"), 0)
    given = reply.usage
    if given is None:
        size = len(reply.text) + len(reply.reasoning) + sum(len(each.arguments) for each in reply.calls)
        given = (request_size // 4, size // 4 + 1)
    if isinstance(given, tuple):
        given = dict(zip(counts, given, strict=False))
    return counts | (given if isinstance(given, dict) else {name: getattr(given, name) for name in counts})


def _pieces(text):
    size = max(_PIECE, len(text) // 200)
    return [text[at : at + size] for at in range(0, len(text), size)]


def _chat(reply, usage):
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
    return content, [chunk(finish), sse({"choices": [], "usage": counts}), b"data: [DONE]\n\n"]


def _anthropic(reply, usage):
    def event(kind, **fields):
        return sse({"type": kind, **fields}, kind)

    def deltas(kind, name, text):
        return [{"type": kind, name: piece} for piece in _pieces(text)]

    blocks = []
    if reply.reasoning:
        signature = {"type": "signature_delta", "signature": "c2lnbmVk"}
        thoughts = deltas("thinking_delta", "thinking", reply.reasoning)
        blocks.append(({"type": "thinking", "thinking": ""}, [*thoughts, signature]))
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, deltas("text_delta", "text", reply.text)))
    for each in reply.calls:
        opening = {"type": "tool_use", "id": each.id, "name": each.name, "input": {}}
        blocks.append((opening, deltas("input_json_delta", "partial_json", each.arguments)))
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
    return content, [event("message_delta", delta=stop, usage=output), event("message_stop")]
