import pytest

from fc_core.config import Change, Route, ToolSpec
from fc_core.events import Continued, Reminded, RetryScheduled
from fc_core.inputs import Configure
from fc_core.messages import Reasoning, UserMessage
from fc_core.outcomes import Failed, FileTouch, ToolDone
from fc_core.policies.calendar import Calendar
from fc_core.policies.gates.answer import Delivered, RealAnswer
from fc_core.policies.gates.syntax import Syntax
from fc_core.policies.gates.todos import Todos
from fc_core.policies.gates.verify import Checked, Verify
from fc_core.policies.recovery import Recovery
from fc_core.testing import ScriptedHost, answer, call

TOOLS = tuple(ToolSpec(name, "", {"type": "object"}) for name in ("read", "write", "todowrite"))
REPORT = "The leak is in pool.py: release() is skipped when the query raises, so each failure costs a connection."
OPEN, DONE = (call("todowrite", todos=[{"content": "a", "status": each}]) for each in ("pending", "completed"))
STRICTLY_NO_ANSWERS = (
    "<thinking>I should read it.\nThen answer.</thinking>\n<thinking>Yes.</thinking><|im_end|>",
    '<thinking>Hm.</thinking>\n[read(path="a")]',
    'I will look.\n\n{\n  "name": "read",\n  "arguments": {"path": "a"}\n}',
    'Let me look: {"name": "read", "arguments": {"path": "a"}}',
    'Both:\n[\n  {"name": "read", "arguments": {}},\n  {"name": "read", "arguments": {}}\n]',
)


def played(*replies, policy=None):
    host = ScriptedHost([policy or RealAnswer(), Todos()], tools=TOOLS)
    host.play(replies)
    return host


@pytest.mark.parametrize(
    "reply",
    [
        answer(),
        answer(" \n"),
        answer(Reasoning("Hm.")),
        "\u200b<|im_end|>",
        "<read>\n<path>a</path>\n</read>",
        '[read(path="a")]',
        '<|channel|>commentary to=functions.read <|message|>{"path": "a"}<|call|>',
        answer("Let me look.", finish="tool_calls"),
        '<tool_call>{"name": "read", "arguments": {"path": </tool_call>',
        '<tool_call>\n{"name": "read", "arguments": {}}',
        '<function_calls>\n<invoke name="read">\n</invoke>\n</function_calls>',
        "<function=read><parameter=path>a</parameter></function>",
        '[TOOL_CALLS]read[ARGS]{"path": "a"}',
        '{"name": "read", "parameters": {"path": "a"}}',
        '[{"type": "function", "function": {"name": "read", "arguments": "{}"}}]',
        'I will look.\n<tool_call>{"name": "read", "arguments": {}}</tool_call>',
        *STRICTLY_NO_ANSWERS,
    ],
)
def test_a_reply_that_is_no_answer_is_asked_for_twice_more(reply):
    failed = played(reply, reply, reply)
    assert (failed.result.stop_reason, failed.result.error.kind) == ("error", "empty_response")
    mended = played(reply, reply, call("read"), reply, reply, "Here.")
    assert (mended.result.stop_reason, mended.result.text, mended.seen(Delivered)) == ("completed", "Here.", [])


@pytest.mark.parametrize(
    "text",
    [
        'Like so:\n```\n<tool_call>{"name": "read", "arguments": {}}</tool_call>\n```',
        'Qwen writes <tool_call>{"name": "read", "arguments": {}}</tool_call>',
        "<tool_call> is the tag that Qwen uses.",
        '{"name": "Ada", "arguments": 3}',
        '{"name": "read", "description": "Reads.", "parameters": {}}',
        "<p>Hello</p>",
        "<ul><li>Hello</li></ul>",
        "print(end='')",
        "[]",
        "<thinking>Hm.</thinking>It is 4.<thinking>Done.</thinking>",
        "<thinking> is a tag.",
        'Like so:\n```json\n{"name": "read", "arguments": {}}\n```',
        'It would send {"name": "read", "arguments": {}}',
        'The record:\n{"name": "Ada", "arguments": 3}',
    ],
)
def test_an_example_is_an_answer(text):
    assert played(text).result.stop_reason == "completed"


@pytest.mark.parametrize("text", STRICTLY_NO_ANSWERS)
def test_a_journal_from_before_strictness_keeps_its_answer(text):
    assert played(text, policy=RealAnswer().as_journalled({})).result.stop_reason == "completed"


@pytest.mark.parametrize(
    ("replies", "for_parent", "delivered"),
    [
        ([OPEN, REPORT, DONE, "See above."], False, REPORT),
        ([OPEN, REPORT, DONE, "Done."], False, REPORT),
        ([OPEN, "It is 42.", DONE, "All ticked off; see my previous message."], False, "It is 42."),
        ([OPEN, REPORT, "The rest needs you."], False, REPORT),
        ([answer(REPORT, DONE), "Done."], False, REPORT),
        ([answer(REPORT, call("read")), "Done."], True, REPORT),
        ([answer(REPORT, call("read")), "42"], False, None),
        ([OPEN, REPORT, DONE, f"Once more. {REPORT}"], False, None),
        ([OPEN, "Done.", DONE, REPORT], False, None),
    ],
)
def test_a_report_is_not_lost_to_a_later_remark(replies, for_parent, delivered):
    host = played(*replies, policy=RealAnswer(is_for_parent=for_parent))
    assert host.seen(Delivered) == ([Delivered(f"{delivered}\n\n{replies[-1]}")] if delivered else [])


@pytest.mark.parametrize("last", ["Corrected.", "See above."])
def test_a_report_from_before_a_failed_check_is_marked_as_such(last):
    host = ScriptedHost([RealAnswer(), Verify(command="c", always=True)], tools=TOOLS)
    checks, changed = [Checked("passed"), Checked("failed")], ToolDone("ok", files=(FileTouch("a", "", "new"),))
    host.play([REPORT, call("write"), last], lambda _: changed, lambda _: checks.pop())
    assert host.seen(Delivered) == [
        Delivered(f"[Written before a check failed:]\n{REPORT}\n\n[Written after:]\n{last}")
    ]


@pytest.mark.parametrize(("mode", "ending"), [("auto", "unverified"), ("plan", "completed")])
def test_a_required_check_runs_without_a_change_in_the_modes_that_edit(mode, ending):
    host = ScriptedHost([Verify(command="false", always=True)], mode=mode)
    host.play(["I cannot.", "Really not."], perform=lambda _: Checked("failed", "false", "exited with code 1"))
    assert host.result.stop_reason == ending


def test_a_required_check_runs_again_after_a_command_that_changed_no_file():
    host, checks = ScriptedHost([Verify(command="c", always=True)]), [Checked("passed"), Checked("failed")]
    installed = ToolDone("ok", details={"exit_code": 0})
    host.play(["Done.", call("write"), "Now."], lambda _: installed, lambda _: checks.pop())
    assert (host.result.stop_reason, checks) == ("completed", [])


def test_the_syntax_gate_does_not_pass_on_a_check_that_failed():
    host = ScriptedHost([Syntax(suffixes=(".py",))])
    host.play([call("write"), "Done."], lambda _: ToolDone("ok", files=(FileTouch("a.py", "", "new"),)))
    assert (host.result.stop_reason, host.seen(Continued)) == ("unverified", [])


def test_a_new_day_is_told_once_at_the_end_of_the_history():
    host = ScriptedHost([Calendar(utc_offset_s=3_600)])
    host.feed(Configure(Change(), (UserMessage("Time: 1970-01-01", source="snapshot"),)))
    for hours in (0, 22, 23.5, 30):
        host.now = hours * 3_600
        host.crash()
        host.send("Go.")
        host.respond("Done.")
    assert [each.text[:19] for each in host.seen(Reminded)] == ["Today is 1970-01-02"]
    assert "1970-01-02" in host.requests[2].messages[-2].text


@pytest.mark.parametrize(
    ("policy", "waits"),
    [
        (Recovery(attempts=0), True),
        (Recovery(), False),
        (Recovery(attempts=0, routes=(Route("other", "openai-chat", "m"),)), False),
        (Recovery().as_journalled({"attempts": 0}), False),
    ],
)
def test_endless_attempts_wait_out_a_long_retry_after(policy, waits):
    host = ScriptedHost([policy])
    host.play([Failed("rate_limit", "Slow down.", retry_after_s=120), "Done."])
    assert any(each.delay_s >= 120 for each in host.seen(RetryScheduled)) == waits
