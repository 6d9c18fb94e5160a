import json

import pytest
from attrs import evolve

from fc_core.config import CallOptions, Header, ModelRequest, Route
from fc_core.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from fc_core.usage import Usage
from fc_core.wire import Codec, Decoder
from support.provider_replies import sse

ROUTE = Route("p", "gemini", "m")
HI = UserMessage("hi")


def chunk(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}]}


STOP = chunk(finishReason="STOP")


def read(*events):
    decoder = Decoder(ROUTE, 200, {})
    for each in events:
        decoder.feed(each if isinstance(each, bytes) else sse(each))
    return decoder.finish(), decoder.usage


def encode(*messages, route=ROUTE):
    return Codec().encode(ModelRequest(Header(route, CallOptions(), "", ()), messages))


def turns(*messages, route=ROUTE):
    return [turn["parts"] for turn in json.loads(encode(*messages, route=route).body)["contents"]]


def test_a_signature_goes_back_on_the_part_that_carried_it():
    signed = [{"text": "t", "thought": True, "thoughtSignature": "s1"}, {"text": "", "thoughtSignature": "s2"}]
    parts = [{"text": "hm", "thought": True}, signed[0], {"text": "o"}, {"text": "k"}, signed[1]]
    message = read(*map(chunk, parts), STOP)[0].message
    assert (message.reasoning, message.text) == ("hmt", "ok")
    assert turns(HI, message, HI)[1] == [signed[0], {"text": "ok"}, signed[1]]
    assert turns(HI, message, HI, route=evolve(ROUTE, model="n"))[1] == [{"text": "ok"}]


def test_results_share_one_turn_and_repeat_only_the_ids_that_gemini_gave():
    calls = [
        {"functionCall": {"id": "given", "name": "a", "args": {"x": 1}}, "thoughtSignature": "s"},
        {"functionCall": {"name": "b", "args": {}}},
    ]
    answer = read(chunk(*calls), STOP)[0]
    assert answer.finish == "tool_calls"
    renamed = evolve(answer.message, parts=tuple(evolve(call, id=call.name) for call in answer.message.calls))
    _, asked, answered, after = turns(HI, renamed, ToolResult("a", "a", "r"), ToolResult("b", "b", "no", True), HI)
    assert (asked, after) == (calls, [{"text": "hi"}])
    assert [part["functionResponse"] for part in answered] == [
        {"id": "given", "name": "a", "response": {"output": "r"}},
        {"name": "b", "response": {"error": "no"}},
    ]


def test_foreign_calls_get_the_placeholder_and_never_open_the_conversation():
    foreign = AssistantMessage((ToolCall("1", "a", opaque='{"thoughtSignature":"s"}'), ToolCall("2", "a")), "other")
    _, asked = turns(foreign)
    assert [part.get("thoughtSignature") for part in asked] == ["skip_thought_signature_validator", None]
    assert b"thoughtSignature" not in encode(foreign, route=evolve(ROUTE, quirks={"signature_placeholder": False})).body


def test_the_model_is_part_of_the_path():
    assert encode(HI, route=evolve(ROUTE, model="models/a?b")).path == "/models/a%3Fb:streamGenerateContent?alt=sse"


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (chunk(finishReason="MAX_TOKENS"), "length"),
        (chunk(finishReason="RECITATION"), "refusal"),
        ({"promptFeedback": {"blockReason": "OTHER"}}, "refusal"),
        (chunk(finishReason="FINISH_REASON_UNSPECIFIED"), "transport"),
        (chunk(finishReason="MALFORMED_FUNCTION_CALL"), "server"),
        (chunk(finishReason="OTHER"), "server"),
        (chunk(finishReason="MISSING_THOUGHT_SIGNATURE"), "invalid_request"),
        (chunk({"functionCall": {"name": "a", "willContinue": True}}, finishReason="STOP"), "invalid_request"),
        (sse(STOP) + b'{\n"error": {"code": 499, "status": "CANCELLED"}\n}', "server"),
        (b'{"error": {"code": 429, "details": [{"quotaId": "RequestsPerDay"}]}}', "quota"),
    ],
)
def test_endings(last, expected):
    outcome = read(chunk({"text": "a"}), last)[0]
    assert (outcome.kind if outcome.type == "failed" else outcome.finish) == expected


def test_a_stream_sent_as_one_array():
    assert (
        read(json.dumps([chunk({"text": "a"}), chunk({"text": "b"}), STOP], indent=1).encode())[0].message.text == "ab"
    )


def test_usage_keeps_the_latest_of_each_count():
    first = {"promptTokenCount": 10, "cachedContentTokenCount": 8, "thoughtsTokenCount": 3, "candidatesTokenCount": 1}
    last = {"toolUsePromptTokenCount": 2, "candidatesTokenCount": 4}
    assert read({"usageMetadata": first}, {"usageMetadata": last})[1] == Usage(12, 7, 8, 0, 3)
