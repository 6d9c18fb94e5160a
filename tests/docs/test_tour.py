"""The tour's traces come from the machine. To refresh them: pytest tests/docs/test_tour.py --snapshot-update"""

import re
import textwrap
from pathlib import Path

import pytest

from fc_core import events as e
from fc_core import inputs as i
from fc_core.effects import Abort, CallProvider, EmitReminder, Perform, RunToolBatch
from fc_core.messages import AssistantMessage, ToolResult
from fc_core.outcomes import Answer, FileTouch, ToolDone
from fc_core.policies.context.pruning import Pruning
from fc_core.policies.gates.verify import Checked, Verify
from fc_core.testing import ScriptedHost, answer, call, check_journal

PAGE = Path(__file__).parents[2] / "docs" / "tour.md"
SOURCE = "print('Helo')\n" * 100


class TracingHost(ScriptedHost):
    def __init__(self, *policies):
        self.trace = []
        super().__init__(policies)

    def feed(self, given):
        before, transition = self.state.phase.value, super().feed(given)
        after = transition.state.phase.value
        self.trace += [
            f"{'input':<9}{said(given):<60}{before} -> {after}",
            row("events", ", ".join(map(named, transition.events))),
            row("effects", "; ".join(map(wanted, transition.effects)) or "none"),
            "",
        ]
        return transition

    def show_from_here(self):
        self.trace.clear()

    def told(self):
        messages = map(transcript_row, self.state.transcript.messages)
        return "\n".join([*self.trace, "The transcript is now:", *messages])


def row(label, text):
    return textwrap.fill(text, 100, initial_indent=f"{label:<9}", subsequent_indent=" " * 9, break_on_hyphens=False)


def quoted(text):
    return f"({len(text):,} characters)" if text == SOURCE else f'"{text}"'


def spelled(tool_call):
    return f"{tool_call.name}({', '.join(tool_call.arguments.values())})"


def spoken(message):
    return ", ".join(map(spelled, message.calls)) or quoted(message.text)


def said(given):
    match given:
        case i.Send():
            return f"Send {quoted(given.message.text)}"
        case i.Outcome(reply=reply):
            kind = type(reply).__name__
            match reply:
                case Answer():
                    kind += f" {spoken(reply.message)}"
                case ToolDone():
                    kind += f" {quoted(reply.output)}"
                case Checked():
                    kind += f" {reply.status}"
            return f"Outcome of #{given.id}: {kind}"
    return type(given).__name__


def named(event):
    match event:
        case e.TurnEnded():
            return f"{event.type} ({event.stop_reason})"
        case e.Invalidated():
            return f"{event.type} ({event.cause})"
    return event.type


def wanted(effect):
    match effect:
        case CallProvider():
            count = len(effect.request.messages)
            return f"#{effect.id} CallProvider with {count} message{'s' * (count > 1)}"
        case RunToolBatch():
            return ", ".join(f"#{each.id} RunToolBatch {spelled(each.call)}" for each in effect.calls)
        case Perform():
            return f"#{effect.id} Perform {type(effect.request).__name__} {quoted(effect.request.command)}"
        case Abort():
            return "Abort " + ", ".join(f"#{each}" for each in effect.ids)
        case EmitReminder():
            return f"EmitReminder from {effect.source}"


def transcript_row(message):
    match message:
        case AssistantMessage():
            return row("  model", spoken(message))
        case ToolResult():
            return row("  result", quoted(message.output))
    lines = message.text.splitlines()
    return row("  user", f"{lines[0]} {lines[1]} ..." if message.is_reminder else quoted(message.text))


def writing(*policies):
    """The turn up to the moment when its write is running."""
    host = TracingHost(*policies)
    host.show_from_here()
    host.send("Fix the typo in app.py.")
    host.respond(call("read", "a", path="app.py"))
    host.finish("a", SOURCE)
    host.respond(call("write", "b", path="app.py"))
    return host


def written(version):
    return ToolDone("Written.", files=(FileTouch("app.py", f"v{version - 1}", f"v{version}"),))


def turn():
    host = writing()
    host.finish("b", written(1))
    host.respond("Fixed.")
    return host


def cancel():
    host = writing()
    host.show_from_here()
    host.cancel()
    host.drain()
    return host


def crash():
    host = writing()
    host.show_from_here()
    host.crash()
    return host


def gate():
    host = writing(Verify(command="pytest"))
    host.finish("b", written(1))
    host.show_from_here()
    host.respond("Fixed.")
    host.reply(Checked("failed", "pytest", "exited with code 1", "1 failed"))
    host.respond(call("write", "c", path="app.py"))
    host.finish("c", written(2))
    host.respond("Fixed, and the tests pass.")
    host.reply(Checked("passed", "pytest"))
    return host


def prune(pause_s=600):
    host = writing(Pruning(budget_chars=500))
    host.show_from_here()
    host.now += pause_s
    host.finish("b", written(1))
    host.respond("Fixed.")
    return host


STORIES = (turn, cancel, crash, gate, prune)


@pytest.mark.parametrize("story", STORIES)
def test_trace(story, snapshot):
    host = story()
    check_journal(host.records)
    assert host.told() == snapshot


def test_the_page_shows_exactly_these_traces(request):
    traces = {story.__name__: story().told() for story in STORIES}
    block = re.compile(r"(?s)(<!-- trace: (\w+) -->\n```text\n)(.*?)(\n```)")
    if request.config.option.update_snapshots:
        fresh = block.sub(lambda found: found[1] + traces[found[2]] + found[4], PAGE.read_text(encoding="utf-8"))
        PAGE.write_text(fresh, encoding="utf-8")
    shown = {found[2]: found[3] for found in block.finditer(PAGE.read_text(encoding="utf-8"))}
    assert shown == traces, __doc__


def test_without_the_pause_nothing_is_pruned():
    assert prune(pause_s=0).state.transcript == turn().state.transcript


def code_on_the_page():
    return re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text(encoding="utf-8"))


def test_the_ten_line_loop_is_an_agent():
    code, names = code_on_the_page()[0], {}
    exec(code, names)

    def model(messages):
        done = messages[-1]["role"] == "tool"
        return (answer(f"It says {messages[-1]['content']}") if done else answer(call("read", path="a"))).message

    assert names["agent"]("Read a.", model, {"read": lambda path: path * 3}) == "It says aaa"
    assert len(code.splitlines()) == 10


def test_the_last_example_prints_what_it_says(capsys):
    code = code_on_the_page()[-1]
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code) != []
