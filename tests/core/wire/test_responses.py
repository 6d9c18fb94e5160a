import json

import pytest
from attrs import evolve

from fc_core.config import CallOptions, Header, ModelRequest, Route
from fc_core.messages import Reasoning, Text, ToolCall, ToolResult, UserMessage
from fc_core.usage import Usage
from fc_core.wire import Codec, Decoder
from support.provider_replies import sse

ROUTE = Route("p", "openai-responses", "m")
SUMMARY = [{"type": "summary_text", "text": "hm"}]
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": SUMMARY, "encrypted_content": "secret"}
SAID = {"type": "message", "id": "msg_1", "phase": "commentary", "content": [{"type": "output_text", "text": "ok"}]}
CALLS = [
    {"type": "function_call", "id": f"fc_{n}", "call_id": f"c{n}", "name": "a", "arguments": f'{{"x":{n}}}'}
    for n in (1, 2)
]
ITEMS = [THOUGHT, {"type": "web_search_call", "id": "ws_1"}, SAID, *CALLS]
DELTAS = {"reasoning": "reasoning_summary_text", "message": "output_text", "function_call": "function_call_arguments"}


def event(name, **fields):
    return {"type": f"response.{name}", **fields}


def ending(status="completed", **fields):
    return event(status, response={"status": status, "error": None, **fields})


def read(*events):
    decoder = Decoder(ROUTE, 200, {})
    deltas = decoder.feed(b"".join(map(sse, events)))
    return decoder.finish(), deltas, decoder.usage


def told(index, item):
    """The events of one item: added, two deltas, done."""
    text = item.get("arguments") or {"reasoning": "hm", "message": "ok"}.get(item["type"], "")
    bare = {name: item[name] for name in item.keys() & {"type", "id", "call_id", "name"}}
    yield event("output_item.added", output_index=index, item=bare | {"encrypted_content": "unfinished"})
    for piece in (text[:1], text[1:]):
        yield event(f"{DELTAS.get(item['type'])}.delta", output_index=index, item_id=item["id"], delta=piece)
    yield event("output_item.done", output_index=index, item=item)


STREAM = [each for index, item in enumerate(ITEMS) for each in told(index, item)]
UNNUMBERED = [{name: value for name, value in each.items() if name != "output_index"} for each in STREAM]


def is_done(each):
    return each["type"].endswith("done")


def sent_back(message, route=ROUTE):
    messages = (UserMessage("hi"), message, *(ToolResult(call.id, "a", "r") for call in message.calls))
    return json.loads(Codec().encode(ModelRequest(Header(route, CallOptions(), "", ()), messages)).body)["input"][1:]


@pytest.mark.parametrize(
    "events",
    [
        pytest.param([*STREAM, ending(output=ITEMS)], id="told three times"),
        pytest.param([*STREAM, ending(output=[])], id="empty final output"),
        pytest.param([*filter(is_done, STREAM), ending()], id="only done items"),
        pytest.param([*filter(is_done, UNNUMBERED), ending()], id="only done items, unnumbered"),
        pytest.param([ending(output=ITEMS)], id="only final output"),
        pytest.param([*(e for e in STREAM if not is_done(e)), ending(output=ITEMS)], id="no done items"),
        pytest.param([*(e for e in STREAM if "added" not in e["type"]), ending()], id="unannounced"),
        pytest.param([*(e | {"item_id": str(n)} for n, e in enumerate(STREAM)), ending()], id="rotating ids"),
        pytest.param([*(e | {"output_index": 0} for e in STREAM), ending(output=ITEMS)], id="one index for all"),
        pytest.param([*sorted(UNNUMBERED, key=is_done), ending(output=ITEMS)], id="no index, all done at the end"),
        pytest.param(
            [*STREAM[:12], *(STREAM[n] for n in (12, 16, 13, 17, 14, 18, 15, 19)), ending()], id="interleaved"
        ),
    ],
)
def test_every_way_of_telling_gives_the_same_answer_and_goes_back_whole(events):
    answer, deltas, _ = read(*events)
    assert (answer.message.reasoning, answer.message.text, answer.finish) == ("hm", "ok", "tool_calls")
    assert "".join(delta.text for delta in deltas) == "hmokaa"
    thought, said, *rest = sent_back(answer.message)
    assert (thought, said["id"], said["phase"], rest[:2]) == (THOUGHT, "msg_1", "commentary", CALLS)
    assert [result["call_id"] for result in rest[2:]] == ["c1", "c2"]


def test_item_ids_leave_with_their_reasoning():
    message = read(*STREAM, ending())[0].message
    foreign, stripped = (
        sent_back(message, evolve(ROUTE, model="n")),
        sent_back(evolve(message, parts=message.parts[1:])),
    )
    assert foreign[0] == {"type": "message", "role": "assistant", "content": "ok"}
    assert stripped[0] == foreign[0] | {"phase": "commentary"}
    assert not any("id" in item for item in foreign + stripped)


def test_reasoning_that_would_be_refused_stays_behind():
    assert sent_back(read(ending(output=[THOUGHT]))[0].message) == []
    message = read(ending(output=[THOUGHT | {"encrypted_content": None}, SAID]))[0].message
    assert message.parts[0] == Reasoning("hm")
    assert [item["type"] for item in sent_back(message)] == ["message"]


def test_a_cut_off_call_never_runs_even_if_called_complete():
    for last in (ending("incomplete", incomplete_details={"reason": "max_output_tokens"}), ending()):
        (call,) = read(*STREAM[12:14], last)[0].message.calls
        assert evolve(call, fault="") == ToolCall("c1", "a")
        assert "smaller parts" in call.fault


def test_endings():
    refusal = read(event("refusal.delta", delta="no"), ending())[0]
    assert (refusal.finish, refusal.message.parts) == ("refusal", (Text("no"),))
    assert read(ending("incomplete", incomplete_details={"reason": "content_filter"}))[0].finish == "refusal"
    assert read(ending("failed"))[0].kind == "server"
    assert read(ending("failed", error={"code": "context_length_exceeded"}))[0].kind == "context_overflow"
    assert read({"type": "error", "code": "rate_limit_exceeded", "message": "slow"})[0].kind == "rate_limit"
    assert read({"type": "error", "error": {"type": "insufficient_quota"}}, ending("failed"))[0].kind == "quota"
    counts = {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 3}}
    assert read(ending(usage=counts))[2] == Usage(9, 0, 4, 3)


@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_call_with_free_text_is_not_skipped(is_streamed):
    item = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c1", "name": "apply_patch", "input": "*** Begin"}
    stream = [
        event("output_item.added", output_index=0, item=item | {"input": ""}),
        event("custom_tool_call_input.delta", output_index=0, delta="*** Begin"),
        event("output_item.done", output_index=0, item=item),
    ]
    answer, _, _ = read(*stream * is_streamed, ending(output=[item]))
    call = {"type": "function_call", "call_id": "c1", "name": "apply_patch", "arguments": '{"input":"*** Begin"}'}
    assert [each for each in sent_back(answer.message) if each["type"] == "function_call"] == [call]
