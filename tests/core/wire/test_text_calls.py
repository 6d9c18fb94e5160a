import json

import pytest

from fc_core.config import Route
from fc_core.messages import ToolCall
from fc_core.wire import DIALECTS, Decoder
from support.provider_replies import call, render, say

BLOCK = '[TOOL_CALLS]\na:{"x": 1}\n[/TOOL_CALLS]'


def answer(reply, dialect="openai-chat", **route):
    decoder = Decoder(Route("p", dialect, "m", **route), 200, {})
    decoder.feed(b"".join(render(reply, dialect)))
    return decoder.finish()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_block_is_calls_unless_switched_off_or_there_are_native_ones(dialect):
    found = answer(say(f"Looking.\n{BLOCK}"), dialect)
    assert (found.finish, found.message.text) == ("tool_calls", "Looking.")
    assert found.message.calls == (ToolCall("", "a", {"x": 1}),)
    off = answer(say(BLOCK), dialect, text_calls=False)
    assert (off.finish, off.message.text) == ("stop", BLOCK)
    assert [each.name for each in answer(say(BLOCK, call("b")), dialect).message.calls] == ["b"]


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ('So: [TOOL_CALLS]a:{"x":1}[/TOOL_CALLS] done', [{"x": 1}]),
        ('[TOOL_CALLS]\r\na: {}\r\n\r\nb:{\r\n "x": {}\r\n}\r\n[/TOOL_CALLS]', [{}, {"x": {}}]),
        (
            '[TOOL_CALLS]\na:{"x":"[TOOL_CALLS]```[/TOOL_CALLS]"}\n[/TOOL_CALLS]',
            [{"x": "[TOOL_CALLS]```[/TOOL_CALLS]"}],
        ),
        (f"```\n{BLOCK}\n```\n{BLOCK}\n{BLOCK}", [{"x": 1}] * 2),
    ],
)
def test_ways_to_write_a_block(text, arguments):
    assert [(each.arguments, each.fault) for each in answer(say(text)).message.calls] == [(a, "") for a in arguments]


@pytest.mark.parametrize(
    "text",
    [
        "[TOOL_CALLS]\na:{}",
        f"```text\n{BLOCK}\n```",
        f"~~~\n{BLOCK}",
        f"````\n```\n{BLOCK}\n```\n````",
        "Write `[TOOL_CALLS]a:{}[/TOOL_CALLS]` for that.",
        "Between [TOOL_CALLS] and [/TOOL_CALLS] go calls.",
    ],
)
def test_what_stays_text(text):
    message = answer(say(text)).message
    assert (message.text, message.calls) == (text, ())


def test_broken_arguments_are_a_fault():
    bad, good = answer(say('[TOOL_CALLS]\na:{"x":\nb:{}\n[/TOOL_CALLS]')).message.calls
    assert ("not valid JSON" in bad.fault, good.fault) == (True, "")


TAGGED = '<tool_call>\n{"name": "a", "arguments": {"x": "1"}}\n</tool_call>'
AS_XML = "<tool_call>\n<function=a>\n<parameter=x>\n1\n</parameter>\n</function>\n</tool_call>"


def test_a_reply_that_is_nothing_but_tagged_calls_runs():
    message = answer(say(f"<think>So.</think>\n{TAGGED}\n{AS_XML}\n")).message
    assert (message.text, message.calls) == ("", (ToolCall("", "a", {"x": "1"}),) * 2)


@pytest.mark.parametrize(
    "text", [f"```\n{TAGGED}\n```", f"Say {TAGGED}", f"{TAGGED} or {TAGGED}", AS_XML.replace("</parameter>", "")]
)
def test_tagged_calls_among_other_text_or_damaged_never_run(text):
    message = answer(say(text)).message
    assert (message.text, message.calls) == (text, ())


@pytest.mark.parametrize("dialect", ["openai-chat", "anthropic"])
def test_a_call_that_was_announced_and_never_came_is_no_ordinary_stop(dialect):
    assert answer(say("Let me look.", finish="tool_calls"), dialect).finish == "tool_calls"


@pytest.mark.parametrize("size", [1, 2, 5, 100])
@pytest.mark.parametrize(
    ("whole", "reasoning", "text"),
    [
        ("<think>a </b> <</think>\n\nUse <think>.", "a </b> <", "Use <think>."),
        ("<think>Never closed", "Never closed", ""),
        ("<thin> and <think>x</think>", "", "<thin> and <think>x</think>"),
    ],
)
def test_think_tags_at_the_start_are_reasoning_however_they_are_split(whole, reasoning, text, size):
    decoder, deltas = Decoder(Route("p", "openai-chat", "m"), 200, {}), []
    for start in range(0, len(whole), size):
        choice = {"delta": {"content": whole[start : start + size]}, "finish_reason": "stop"}
        deltas += decoder.feed(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
    message = decoder.finish().message
    streamed = ["".join(each.text for each in deltas if each.kind == kind) for kind in ("reasoning", "text")]
    assert [message.reasoning, message.text] == streamed == [reasoning, text]
