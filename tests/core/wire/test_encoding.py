import json

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from fc_core.config import CallOptions, Header, ModelRequest, Route, ToolSpec
from fc_core.messages import AssistantMessage, Image, Reasoning, SystemMessage, Text, ToolCall, ToolResult, UserMessage
from fc_core.wire import DIALECTS, Codec, Decoder, auth_headers, blocks
from support.provider_replies import call, render, say
from support.provider_requests import read_request

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
HI = UserMessage("hi")
PICTURE = Image("image/png", "AAAA")
TOOLS = (ToolSpec("read", "Reads.", {"type": "object"}),)


def header(dialect, options=None, **route):
    return Header(Route("p", dialect, "m", **{"vision": True} | route), options or CallOptions(), "Be brief.", TOOLS)


def sent(head, *messages):
    """The request as the strict provider reads it, which raises if it would be refused."""
    http = Codec().encode(ModelRequest(head, messages, "key"))
    return read_request(head.route.dialect, http.path, http.headers, http.body)


TEXTS = st.sampled_from(["", " ", "a", '"}]', "é\ud800"])
USERS = st.builds(UserMessage, TEXTS, st.sampled_from([(), (PICTURE,)])) | st.builds(SystemMessage, TEXTS)
PROSE = st.builds(Text, TEXTS) | st.builds(Reasoning, TEXTS, st.sampled_from(["", "reasoning"]))
HEADERS = st.builds(
    Header,
    st.builds(
        Route,
        st.just("p"),
        st.sampled_from(DIALECTS),
        st.just("m"),
        system_in_history=st.booleans(),
        vision=st.booleans(),
        quirks=st.sampled_from([{}, {"short_call_ids": True, "user_after_tool": False, "cache_breakpoints": False}]),
    ),
    st.sampled_from([CallOptions(), CallOptions(effort="low", cache_ttl="1h")]),
    TEXTS,
    st.sampled_from([(), TOOLS]),
)


@st.composite
def histories(draw):
    """Ever longer histories, each of which could be sent."""
    messages, found = (HI,), [(HI,)]
    for step in range(draw(st.integers(1, 5))):
        ids = [f"{draw(st.sampled_from(['c', 'a:b ', 'x' * 70]))}{step}{n}" for n in range(draw(st.integers(0, 2)))]
        parts = (*draw(st.lists(PROSE, max_size=3)), *(ToolCall(id_, draw(TEXTS), {"a": 1}) for id_ in ids))
        messages += (AssistantMessage(parts, f"{draw(st.sampled_from(DIALECTS))}:p/m"),)
        messages += tuple(ToolResult(id_, "read", draw(TEXTS)) for id_ in ids)
        messages += (*draw(st.lists(USERS, max_size=3)), *(() if ids else (HI,)))
        found.append(messages)
    return found


@given(HEADERS, histories())
def test_every_request_is_accepted_and_extends_the_last(head, growing):
    old = []
    for messages in growing:
        new = blocks(head.route.dialect, sent(head, *messages).raw)
        assert new[: len(old)] == old
        assert len(new) > len(old)
        old = new


@given(st.lists(HEADERS, min_size=1, max_size=2), histories(), st.data())
def test_a_warm_codec_equals_a_fresh_one(heads, growing, data):
    codec, held = Codec(), []
    for _ in range(6):
        messages = data.draw(st.sampled_from(growing))
        at = data.draw(st.integers(0, len(messages)))
        edited = (*messages[:at], *data.draw(st.lists(USERS, max_size=1)), *messages[at + 1 :])
        request = ModelRequest(data.draw(st.sampled_from(heads)), edited)
        assert codec.encode(request) == Codec().encode(request)
        if data.draw(st.booleans()):
            held.append((codec.encode(request), Codec().encode(request)))
    assert all(warm == fresh for warm, fresh in held)


@each_dialect
def test_old_messages_are_not_read_again_and_equal_ones_are_not_confused(dialect):
    codec, arguments = Codec(), {"a": 1}
    first = (HI, AssistantMessage((ToolCall("c", "read", arguments),)))
    codec.encode(ModelRequest(header(dialect), first))
    arguments["a"] = True
    assert b"true}" not in codec.encode(ModelRequest(header(dialect), (*first, HI))).body.partition(b'"hi"')[2]
    request = ModelRequest(header(dialect), (HI, evolve(first[1])))
    assert codec.encode(request) == Codec().encode(request)


@each_dialect
def test_an_answer_goes_back_with_reasoning_only_to_its_own_route(dialect):
    decoder = Decoder(header(dialect).route, 200, {})
    decoder.feed(b"".join(render(say("ok", call("read", id="c", a=1), reasoning="hm"), dialect)))
    history = (UserMessage("see", (PICTURE,)), decoder.finish().message, ToolResult("c", "read", ""))
    request = sent(header(dialect), *history)
    assert (request.system, request.tools, request.results) == ("Be brief.", ["read"], ["(no output)"])
    assert request.messages[0]["images"] == [{"media_type": "image/png", "data": "AAAA"}]
    calls = [{"id": "c", "name": "read", "arguments": {"a": 1}}]
    reasoning = "" if dialect == "gemini" else "hm"  # Gemini takes back a signature, not its summary.
    assert request.messages[1] == {"role": "assistant", "text": "ok", "reasoning": reasoning, "calls": calls}
    assert len(request.signed) == (dialect != "openai-chat")
    other = evolve(header(dialect), route=Route("p", dialect, "other"))
    assert sent(other, *history).messages[1]["reasoning"] == ""
    assert sent(other, *history).signed == []


@each_dialect
@pytest.mark.parametrize(("allowed", "role"), [(True, "system"), (False, "user")])
def test_a_later_system_prompt(dialect, allowed, role):
    last = sent(header(dialect, system_in_history=allowed), HI, SystemMessage("New.")).messages[-1]
    assert (last["role"], "New." in last["text"]) == ("user" if dialect == "gemini" else role, True)


@each_dialect
def test_text_stands_in_for_an_image_that_the_model_cannot_see(dialect):
    (message,) = sent(header(dialect, vision=False), UserMessage("", (PICTURE, PICTURE))).messages
    assert (message["images"], message["text"].count("cannot see images")) == ([], 2)


@each_dialect
def test_a_whole_body_can_be_asked_for(dialect):
    whole = sent(header(dialect, quirks={"stream": False}), HI)
    assert (sent(header(dialect), HI).stream, whole.stream, "stream_options" in whole.json) == (True, False, False)


@pytest.mark.parametrize(
    ("effort", "taken", "expected"),
    [("minimal", ["none", "low"], "low"), ("max", ["low", "high"], "high"), ("new", ["low"], "new"), ("low", [], None)],
)
def test_an_effort_becomes_the_nearest_that_is_taken(effort, taken, expected):
    request = sent(header("openai-chat", CallOptions(effort), quirks={"efforts": taken}), HI)
    assert request.json.get("reasoning_effort") == expected


@pytest.mark.parametrize(
    ("style", "effort", "expected"),
    [
        ("level", "max", {"includeThoughts": True, "thinkingLevel": "HIGH"}),
        ("level", None, {"includeThoughts": True}),
        ("budget", "low", {"includeThoughts": True, "thinkingBudget": 2048}),
        ("budget", "none", {"thinkingBudget": 0}),
        ("none", "low", None),
    ],
)
def test_how_gemini_is_asked_to_think(style, effort, expected):
    request = sent(header("gemini", CallOptions(effort), quirks={"thinking_config": style}), HI)
    assert request.json["generationConfig"].get("thinkingConfig") == expected


def test_breakpoints_mark_the_head_the_previous_end_and_the_newest_block():
    answer = AssistantMessage((Text("ok"),))
    messages = (HI, answer, HI, UserMessage("previous"), answer, *[HI] * 30, UserMessage("newest"))
    body = sent(header("anthropic", CallOptions(cache_ttl="1h")), *messages).json
    every = [*body["tools"], *body["system"], *(block for each in body["messages"] for block in each["content"])]
    marked = {block.get("text", "tool"): block["cache_control"] for block in every if "cache_control" in block}
    assert marked == {name: {"type": "ephemeral", "ttl": "1h"} for name in ("tool", "Be brief.", "previous", "newest")}


@pytest.mark.parametrize(
    ("dialect", "quirks", "expected"),
    [
        ("openai-chat", {}, {"max_tokens": 4000, "reasoning_effort": "high", "temperature": 0}),
        ("openai-chat", {"max_tokens_field": "max_completion_tokens"}, {"max_completion_tokens": 4000}),
        ("openai-chat", {"effort_field": "reasoning"}, {"reasoning": {"effort": "high"}, "reasoning_effort": None}),
        ("openai-chat", {"prompt_cache_key": True}, {"prompt_cache_key": "key"}),
        ("openai-chat", {"body": {"seed": 1, "stream_options": None}}, {"seed": 1, "stream_options": None}),
        ("openai-chat", {"temperature_with_effort": False}, {"temperature": None}),
        ("openai-responses", {}, {"store": False, "include": ["reasoning.encrypted_content"], "temperature": 0}),
        ("openai-responses", {}, {"reasoning": {"effort": "high", "summary": "auto"}, "max_output_tokens": 4000}),
        ("openai-responses", {"reasoning_summary": False}, {"reasoning": {"effort": "high"}}),
        ("openai-responses", {"encrypted_reasoning": False, "efforts": []}, {"include": None, "reasoning": None}),
        ("openai-responses", {"prompt_cache_key": True}, {"prompt_cache_key": "key"}),
        ("anthropic", {}, {"output_config": {"effort": "high"}, "temperature": None}),
        ("anthropic", {"thinking": "budget"}, {"thinking": {"type": "enabled", "budget_tokens": 3000}}),
    ],
)
def test_quirks(dialect, quirks, expected):
    request = sent(header(dialect, CallOptions("high", 4000, 0), quirks=quirks), HI)
    assert {name: json.loads(request.raw).get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (header("morse"), "unknown dialect 'morse'"),
        (header("anthropic", quirks={"thinkng": 1}), "unknown quirk 'thinkng'"),
        (header("anthropic", quirks={"thinking": 1}), "must be one of adaptive"),
        (header("anthropic", quirks={"headers": {"a": 1}}), "table of strings"),
        (header("anthropic", quirks={"headers": {"a": "é"}}), "printable ASCII"),
        (header("gemini", quirks={"efforts": "low"}), "a list of any of none"),
    ],
)
def test_a_bad_route_says_what_is_wrong(head, words):
    with pytest.raises(ValueError, match=words):
        sent(head, HI)


def test_auth_headers():
    assert auth_headers(header("anthropic").route, "k") == {"x-api-key": "k"}
    assert auth_headers(header("openai-chat").route, "k") == {"authorization": "Bearer k"}
    assert auth_headers(header("openai-chat", quirks={"auth": "api-key"}).route, "k") == {"api-key": "k"}
    assert auth_headers(header("gemini").route, "k") == {"x-goog-api-key": "k"}
    assert auth_headers(header("openai-chat").route, "") == {}
