import json
from itertools import pairwise

import orjson
import pytest
from attrs import asdict, evolve
from hypothesis import given
from hypothesis import strategies as st

from fc_core.config import Route
from fc_core.messages import Reasoning, Text, ToolCall
from fc_core.usage import Usage
from fc_core.wire import DIALECTS, Decoder, Delta
from fc_core.wire.sse import Event, Framer
from support.provider_replies import call, no_stop, render, say, sse

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
RICH = say("é\u2028😀 " * 9, call("a", id="1", x=[1]), call("b", id="2"), reasoning="hm", usage=(100, 20, 60, 10, 5))


def decode(dialect, chunks, status=200, headers=None):
    decoder = Decoder(Route("p", dialect, "m"), status, headers or {})
    deltas = [delta for chunk in chunks for delta in decoder.feed(chunk)]
    return decoder.finish(), deltas, decoder.usage


def outcome(dialect, reply):
    return decode(dialect, render(reply, dialect))[0]


def plain(parts):
    return tuple(evolve(part, opaque="") for part in parts)


def chat(*deltas, **ending):
    chunks = [sse({"choices": [{"delta": delta}]}) for delta in deltas]
    return decode("openai-chat", [*chunks, sse({"choices": [{"finish_reason": "stop", **ending}]})])


@each_dialect
def test_an_answer_has_its_parts_deltas_and_usage(dialect):
    answer, deltas, usage = decode(dialect, render(RICH, dialect))
    assert (answer.finish, answer.message.text, answer.message.reasoning) == ("tool_calls", RICH.text, "hm")
    assert plain(answer.message.calls) == (ToolCall("1", "a", {"x": [1]}), ToolCall("2", "b"))
    assert answer.message.parts[0].bound == (dialect == "anthropic")
    assert [deltas[0], *deltas[-2:]] == [Delta("reasoning", "hm"), Delta("tool", "a"), Delta("tool", "b")]
    assert usage == Usage(100, 20, 60, 0 if dialect == "gemini" else 10, 5)  # Gemini reports no cache writes.


@pytest.mark.parametrize("dialect", [each for each in DIALECTS if each != "gemini"])  # Its arguments are never text.
@pytest.mark.parametrize(
    ("arguments", "finish", "fault"),
    [
        ('{"file_path": "a.t', "length", "smaller parts"),
        ("", "length", "smaller parts"),
        ("{'a': 1}", None, "not valid JSON"),
        ('{"a": NaN}', None, "not valid JSON"),
        ("[1]", None, "one JSON object"),
    ],
)
def test_bad_arguments_are_a_fault_and_spare_the_other_calls(dialect, arguments, finish, fault):
    good, bad = outcome(dialect, say(call("a", raw=""), call("b", raw=arguments), finish=finish)).message.calls
    assert (good.fault, bad.arguments) == ("", {})
    assert fault in bad.fault


@each_dialect
def test_endings(dialect):
    assert outcome(dialect, say(call("a"), finish="stop")).finish == "tool_calls"
    assert outcome(dialect, say("no", finish="refusal")).finish == "refusal"
    assert outcome(dialect, say("")).message.parts == ()
    assert outcome(dialect, no_stop("half")).kind == "transport"
    assert decode(dialect, [b": hello\n\n"])[0].kind == "empty_response"
    assert decode(dialect, [b"<html><h1>Log in</h1></html>"])[0].message.endswith("It says: Log in")
    start, *rest = render(RICH, dialect)
    assert decode(dialect, [start, b'data: {"broken\n\n', *rest])[0].kind == "transport"
    error = {"type": "error", "error": {"type": "overloaded_error"}}
    assert decode(dialect, [start, *rest, sse(error)])[0].kind == "overloaded"
    assert decode(dialect, [start, json.dumps(error, indent=1).encode()])[0].kind == "overloaded"


@each_dialect
def test_a_cancelled_stream_keeps_prose_and_drops_calls(dialect):
    decoder = Decoder(Route("p", dialect, "m"), 200, {})
    decoder.feed(b"".join(render(no_stop(RICH), dialect)))
    partial = decoder.partial()
    assert partial.interrupted
    assert (partial.message.text, partial.message.reasoning, partial.message.calls) == (RICH.text, "hm", ())


@each_dialect
def test_a_body_that_was_not_streamed(dialect):
    calls = [{"id": id_, "function": {"name": "a", "arguments": '{"x":1}'}} for id_ in "12"]
    uses = [{"type": "tool_use", "id": id_, "name": "a", "input": {"x": 1}} for id_ in "12"]
    items = [{"type": "function_call", "call_id": id_, "name": "a", "arguments": '{"x":1}'} for id_ in "12"]
    parts = [{"functionCall": {"id": id_, "name": "a", "args": {"x": 1}}} for id_ in "12"]
    said = {"type": "message", "content": [{"type": "output_text", "text": "hi"}]}
    body = {
        "openai-responses": {"output": [said, *items], "status": "completed", "error": None},
        "gemini": {"candidates": [{"content": {"parts": [{"text": "hi"}, *parts]}, "finishReason": "STOP"}]},
        "openai-chat": {"choices": [{"message": {"content": "hi", "tool_calls": calls}, "finish_reason": "stop"}]},
        "anthropic": {"content": [{"type": "text", "text": "hi"}, *uses], "stop_reason": "tool_use"},
    }[dialect]
    answer = decode(dialect, [json.dumps(body, indent=2).encode()])[0]
    assert plain(answer.message.parts) == (Text("hi"), ToolCall("1", "a", {"x": 1}), ToolCall("2", "a", {"x": 1}))


def test_a_split_pair_is_joined_and_other_damage_replaced():
    answer, deltas, _ = chat({"content": "a\ud83d"}, {"content": "\ude00\udc00"})
    assert answer.message.text == "".join(delta.text for delta in deltas) == "a😀\ufffd"
    body = b'data: {"choices":[{"delta":{"content":"\xe9"},"finish_reason":"stop"}]}'
    assert decode("openai-chat", [body])[0].message.text == "\ufffd"


@pytest.mark.parametrize("ids", [("1", "2"), ("", ""), ("x", "x")])
@pytest.mark.parametrize("name_again", ["", "a"])
def test_calls_that_are_all_numbered_zero_stay_apart(ids, name_again):
    steps = [step for id_ in ids for step in ((id_, "a", ""), ("", name_again, '{"x":'), ("", name_again, "{}}"))]
    fragments = [{"index": 0, "id": i, "function": {"name": n, "arguments": a}} for i, n, a in steps]
    answer = chat(*({"tool_calls": [fragment]} for fragment in fragments))[0]
    assert answer.message.calls == tuple(ToolCall(id_, "a", {"x": {}}) for id_ in ids)


def test_vendors_ways_in_chat():
    assert chat({"refusal": "no"})[0].finish == "refusal"
    assert chat(finish_reason="tool_calls", native_finish_reason="length")[0].finish == "length"
    assert chat(finish_reason="error")[0].kind == "server"
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    assert chat({"content": [thinking]})[0].message.reasoning == "hm"
    detail = {"type": "reasoning.text", "format": "anthropic-claude-v1"}
    pieces = [{"text": "h"}, {"text": "m"}, {"signature": "s"}]
    answer = chat(*({"reasoning": piece.get("text"), "reasoning_details": [detail | piece]} for piece in pieces))[0]
    assert answer.message.parts == (Reasoning("hm", json.dumps([detail | {"text": "hm", "signature": "s"}]), True),)
    counts = {"prompt_tokens": 5, "completion_tokens": 2, "completion_tokens_details": {"reasoning_tokens": 3}}
    assert decode("openai-chat", [sse({"usage": counts | {"total_tokens": 10}})])[2] == Usage(5, 5, reasoning=3)
    assert chat(native_finish_reason="MALFORMED_FUNCTION_CALL")[0].kind == "server"
    for name in ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens"):
        assert decode("openai-chat", [sse({"usage": {"prompt_tokens": 5, name: 4}})])[2] == Usage(5, 0, 4)
    both = {"message": {"content": "hi"}, "delta": {"content": ""}, "finish_reason": "stop"}
    assert decode("openai-chat", [json.dumps({"choices": [both]}).encode()])[0].message.text == "hi"


def test_a_servers_own_tool_is_not_a_call():
    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "server_tool_use", "name": "search"}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": "{}"}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "redacted_thinking", "data": "x"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ]
    assert decode("anthropic", map(sse, events))[0].message.parts == (Reasoning("", "redacted:x", True),)


@pytest.mark.parametrize("dialect", [each for each in DIALECTS if each != "openai-responses"])  # It has statuses.
@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("model_context_window_exceeded", "length"),
        ("MAX_TOKENS", "length"),
        ("sensitive", "refusal"),
        ("content_filter: PROHIBITED_CONTENT", "refusal"),
        ("network_error", "server"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "server"),
        ("eos", "stop"),
    ],
)
def test_a_gateway_may_pass_on_any_vendors_stop_reason(dialect, reason, expected):
    result = outcome(dialect, say("half", finish=reason))
    assert (result.kind if result.type == "failed" else result.finish) == expected


def test_two_answers_in_one_stream_are_not_joined():
    first, second = (sse({"type": "message_start", "message": {"id": id_}}) for id_ in "12")
    _, *begun = render(no_stop(call("a")), "anthropic")
    _, *whole = render(say(call("a")), "anthropic")
    assert decode("anthropic", [first, *begun, second, *whole])[0].kind == "transport"
    assert len(decode("anthropic", [first, second, *whole[:-2], second, *whole[-2:]])[0].message.calls) == 1


@each_dialect
def test_too_many_calls_end_the_reading(dialect):
    decoder = Decoder(Route("p", dialect, "m", text_calls=False), 200, {})
    decoder.feed(b"".join(render(say("", *[call("a")] * 513), dialect)))
    assert decoder.is_full
    assert "512 tool calls" in decoder.finish().message


def test_a_paused_answer_is_retried():
    assert outcome("anthropic", say("half", finish="pause_turn")).should_retry is True


def test_floods_are_bounded():
    megabyte = "x" * 2**20
    arguments = sse({"choices": [{"delta": {"tool_calls": [{"function": {"arguments": megabyte}}]}}]})
    for chunks in ([b"data: ", *[megabyte.encode()] * 33], [arguments] * 33):
        failed = decode("openai-chat", chunks)[0]
        assert "32 MB" in failed.message
        assert failed.should_retry is False
    assert len(decode("anthropic", [megabyte.encode()], 502)[0].message) == 1000


DATES = {"retry-after": "Mon, 01 Jan 2024 00:01:30 GMT", "date": "Mon, 01 Jan 2024 00:00:00 GMT"}


@pytest.mark.parametrize(
    ("status", "message", "headers", "kind", "more"),
    [
        (400, "prompt is too long: 9000 tokens > 8000 maximum", {}, "context_overflow", {"window": 8000}),
        (400, "maximum context length is 128,000 tokens", {}, "context_overflow", {"window": 128_000}),
        (400, "exceeds the available context size (512 tokens)", {}, "context_overflow", {"window": 512}),
        (429, "Request too large (TPM): Limit 30000, Requested 40000", {}, "context_overflow", {"window": 30_000}),
        (413, "", {}, "context_overflow", {"window": None}),
        (400, "Your credit balance is too low", {}, "quota", {}),
        (200, "insufficient_quota", {}, "quota", {}),
        (429, "tokens per day", {}, "quota", {}),
        (403, "used all available credits", {}, "quota", {}),
        (402, "pay", {}, "quota", {}),
        (402, "pay", {"retry-after": "2"}, "rate_limit", {"retry_after_s": 2}),
        (429, "purchase credits to raise it", {"x-should-retry": "false"}, "rate_limit", {"should_retry": False}),
        (429, "slow", {"retry-after-ms": "0", "retry-after": "1"}, "rate_limit", {"retry_after_s": 1}),
        (429, "slow", {"retry-after-ms": "250", "retry-after": "1"}, "rate_limit", {"retry_after_s": 0.25}),
        (429, "slow", {"retry-after": "nan", "date": "x"}, "rate_limit", {"retry_after_s": None}),
        (503, "loading", DATES, "overloaded", {"retry_after_s": 90}),
        (400, "Incorrect API key provided", {}, "auth", {}),
        (401, "no", {}, "auth", {}),
        (400, "x is not a valid model ID", {}, "not_found", {}),
        (400, "bound to a different conversation", {}, "invalid_request", {"rejected": "reasoning"}),
        (400, "image exceeds 5 MB maximum", {}, "invalid_request", {"rejected": "images"}),
        (400, "bad\x1b[2J field", {}, "invalid_request", {"rejected": None, "message": "bad [2J field"}),
        (500, "tools param requires --jinja flag", {}, "invalid_request", {}),
        (500, "missing data required for image input", {}, "invalid_request", {"rejected": "images"}),
        (500, "error parsing tool call: raw='insufficient_quota'", {}, "server", {}),
        (400, "output_parse_failed", {}, "server", {}),
        (429, "usage_limit_reached", {}, "quota", {}),
        (429, "Insufficient balance", {}, "quota", {}),
        (403, "Key limit exceeded", {}, "quota", {}),
        (403, "Your input was flagged", {}, "invalid_request", {}),
        (200, "invalid_prompt", {}, "invalid_request", {}),
        (408, "late", {}, "timeout", {}),
        (409, "busy", {}, "server", {}),
        (200, "oops", {}, "server", {}),
    ],
)
def test_errors(status, message, headers, kind, more):
    failed = decode("openai-chat", [json.dumps({"error": {"message": message}}).encode()], status, headers)[0]
    assert asdict(failed).items() >= {"kind": kind, "status": status, **more}.items()


@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("the prompt is longer than the context length currently available", None),
        ("However, the model's context length is only 4096 tokens. Reduce the length of the input prompt.", 4096),
        ("The decoder prompt (length 5000) is longer than the maximum model length of 4096.", 4096),
        ("max_tokens=25000 cannot be greater than max_model_len=4096.", 4096),
        ("The input (5000 tokens) is longer than the model's context length (4096 tokens).", 4096),
        ("Input length (5000 tokens) exceeds the maximum allowed length (4096 tokens).", 4096),
        ("the model is loaded with context length of only 4096 tokens", 4096),
        ("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000", 4096),
        ("Your request exceeded model token limit: 4096 (requested: 5000)", 4096),
        ("model_max_prompt_tokens_exceeded: prompt token count of 5000 exceeds the limit of 4096", 4096),
        ("Input is too long for requested model.", None),
        ("ContextWindowExceededError", None),
        ("context window exceeds limit", None),
        ("Prompt exceeds max length", None),
    ],
)
def test_overflow_in_the_words_of_compatible_servers(message, window):
    failed = decode("openai-chat", [json.dumps({"error": message}).encode()], 400)[0]
    assert (failed.kind, failed.window) == ("context_overflow", window)


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (200, b'error: {"code":400,"type":"exceed_context_size_error"}\n\ndata: [DONE]\n\n', "context_overflow"),
        (200, sse({"error": {"message": "no", "code": "429"}}), "rate_limit"),
        (200, sse({"error": {"message": "no", "http_status_code": 422}}), "invalid_request"),
        (422, b'{"message":{"detail":[{"msg":"no","input":"my prompt is too long"}]}}', "invalid_request"),
    ],
)
def test_errors_of_other_shapes(status, body, kind):
    assert decode("openai-chat", [body], status)[0].kind == kind


def split(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


CUTS = st.lists(st.integers(0, 10_000), max_size=40)
NOISE = st.lists(st.sampled_from([b"data:", b"event: e", b"\r", b"\n", b"{", b"}", b":"]) | st.binary(max_size=3))


def test_framing():
    framer = Framer()
    events = framer.feed(b"\xef\xbb\xbfdata: a\r\ndata:b\r\nevent: e\r\n\r\n: note\rid: 1\rdata: c") + framer.finish()
    assert (events, framer.stray) == ([Event(b"e", b"a\nb"), Event(b"", b"c")], b"")


WHOLE_EVENTS = st.lists(st.sampled_from([b"data: a\n\n", b"event: e\r\ndata:  \r\n\r\n", b"data: \n\n"]), max_size=2)


@given(NOISE, WHOLE_EVENTS, NOISE, st.integers(1, 60))
def test_framing_ignores_chunking_even_at_its_limit(before, events, after, limit):
    def frame(chunks):
        framer = Framer(limit)
        return [e for chunk in chunks for e in framer.feed(chunk)] + framer.finish(), framer.stray, framer.overflowed

    chunks = [*before, *events, *after]
    data = b"".join(chunks)
    assert frame(split(data, range(len(data)))) == frame([data]) == frame(chunks)


@each_dialect
@given(CUTS, NOISE, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.sampled_from([200, 200, 400]))
def test_rechunking_changes_nothing(dialect, cuts, noise, newline, status):
    data = b"".join(render(RICH, dialect)).replace(b"\n", newline) + b"".join(noise)
    assert decode(dialect, split(data, cuts), status) == decode(dialect, [data], status)


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "x", "\ud800", "error", "text"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "error"]), inner),
    max_leaves=4,
)
ODD_EVENTS = [
    {"error": {"message": "m", "code": 1, "detail": [{"msg": "m"}], "metadata": {"raw": "r"}}},
    {"choices": [{"delta": {"content": [{"thinking": [{"text": "t"}]}], "reasoning_details": [{"type": "t"}] * 2}}]},
]


def corruptions(value, junk):
    """`value` with each of its nodes in turn replaced."""
    yield junk
    if isinstance(value, dict):
        yield from (value | {name: each} for name in value for each in corruptions(value[name], junk))
    elif isinstance(value, list):
        yield from ([each, *value[1:]] for item in value[:1] for each in corruptions(item, junk))


@each_dialect
@given(JUNK)
def test_no_shape_of_json_raises_or_gives_what_the_journal_cannot_hold(dialect, junk):
    chunks = render(say("t", call("a", x=1), reasoning="r"), dialect)
    events = [json.loads(chunk.partition(b"data: ")[2]) for chunk in chunks if b"{" in chunk]
    for at, event in [*enumerate(events), *enumerate(ODD_EVENTS)]:
        for corrupt in corruptions(event, junk):
            result = decode(dialect, [*chunks[:at], sse(corrupt), *chunks[at + 1 :]])[0]
            assert orjson.dumps(asdict(result))


@each_dialect
@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("depth", [300, 1000, 100_000])
def test_deep_nesting_is_a_failure(dialect, status, depth):
    body = b'{"error":{"x":' + b"[" * depth + b"]" * depth + b"}}"
    assert decode(dialect, [body], status)[0].type == "failed"
