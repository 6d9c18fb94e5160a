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
