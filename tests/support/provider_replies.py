"""What a scripted provider can answer."""

import json
from dataclasses import dataclass, field, replace

from support.provider_spelling import SPELLINGS, sse

__all__ = ["Raw", "as_reply", "call", "cut", "http_error", "no_stop", "raw", "render", "say", "sse", "stall"]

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
    """An answer, streamed if the request asks for that.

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
    """An error in a shape that all dialects share, unless `body` (JSON, text or bytes) is given."""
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


def render(reply, dialect, number=1, request=None):
    """The body in chunks. The start of a `say`, for `cut` and `stall`, is all of its content but no stop reason."""
    if isinstance(reply, Raw):
        body = reply.body if reply.ending == "whole" else reply.body[: len(reply.body) // 2]
        size = reply.chunk or len(body) or 1
        return [body[at : at + size] for at in range(0, len(body), size)]
    calls = reply.calls
    if dialect != "gemini":  # Which often gives no ids.
        calls = [replace(c, id=f"call_{number}_{n}") if c.id is None else c for n, c in enumerate(calls)]
    reply = replace(reply, calls=calls, finish=reply.finish or ("tool_calls" if calls else "stop"))
    content, ending, whole = SPELLINGS[dialect](reply, _usage(reply, len(request.raw) if request else 0), request)
    if request is None or request.stream:
        return content + ending if reply.ending == "whole" else content
    body = json.dumps(_without_stop(whole) if reply.ending == "no_stop" else whole).encode()
    return [body[: len(body) // 2] if reply.ending in ("cut", "stall") else body]


def _without_stop(value):
    if isinstance(value, list):
        return [_without_stop(each) for each in value]
    if not isinstance(value, dict):
        return value
    stops = ("stop_reason", "finish_reason", "finishReason", "status")
    return {name: _without_stop(each) for name, each in value.items() if name not in stops}


def _usage(reply, request_size):
    counts = dict.fromkeys(("input", "output", "cache_read", "cache_write", "reasoning"), 0)
    given = reply.usage
    if given is None:
        size = len(reply.text) + len(reply.reasoning) + sum(len(each.arguments) for each in reply.calls)
        given = (request_size // 4, size // 4 + 1)
    if isinstance(given, tuple):
        given = dict(zip(counts, given, strict=False))
    return counts | (given if isinstance(given, dict) else {name: getattr(given, name) for name in counts})
