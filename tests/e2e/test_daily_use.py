"""What a day's work in the terminal meets: waits, lists, narrow windows and resumed sessions."""

import re
from types import SimpleNamespace

import pytest
import trio
from rich.text import Text

from e2e.test_first_minute import started
from e2e.test_terminal import CTRL_C, CTRL_D, ENTER, options, said, terminal
from fc_agent import open_harness
from fc_agent.cli.terminal import blocks, narrator, slash
from fc_agent.cli.terminal.rendering import ansi_lines
from fc_agent.cli.terminal.screen import View
from fc_agent.harness.features import built_in_tools
from fc_agent.testing import ScriptedModel
from fc_core.events import StepStarted, ToolFinished
from fc_core.messages import ToolCall
from support.provider import Provider, call, http_error, stall

REMEMBERING = "Asking the model what to remember, for 600 s at most. Ctrl-C skips it."


def test_the_wait_for_memories_is_explained_and_can_be_skipped(cli):
    cli.settings(memory={"closing_wait_s": 600})
    script = ["One.", stall("["), "Two.", stall("[")]
    with Provider(script) as provider, terminal(cli, provider, "say one", FC_AGENT_DISABLE_MEMORY="") as term:
        term.see_idle("One.")
        term.type("/clear" + ENTER)
        term.wait(lambda: REMEMBERING in term.text and len(provider.requests) == 2)
        term.type(CTRL_C)
        term.see_idle("Cancelled.")
        term.type("say two" + ENTER)
        term.see_idle("Two.")
        term.type(CTRL_D)
        term.wait(lambda: term.text.count(REMEMBERING) == 2 and len(provider.requests) == 4)
        term.process.send_signal(2)  # The pty is not its controlling terminal, so Ctrl-C would send nothing.
        term.leave("")
        assert "Go on with: fc-agent --resume" in term.text


def test_lists_jobs_and_the_way_back_from_a_rewind(cli):
    script = [
        call("write", file_path="a.txt", content="a"),
        call("bash", command="false"),
        call("bash", command="true"),
        "Written.",
        call("bash", command="sleep 600", run_in_background=True),
        "Started.",
        "A mistake.",
    ]
    with Provider(script) as provider, terminal(cli, provider, "--mode", "danger", "write it") as term:
        term.see_idle("Written.\nAfter the last change:\n  `false` exit 1\n  `true` exit 0")
        term.type("/effort" + ENTER)
        term.see("─\nAnswer:")
        assert "default (in use)" in term.text
        term.type(re.search(r"(\d)\. high", term.text)[1])
        term.see_idle("The effort is now high")

        term.type("start it" + ENTER)
        term.see_idle("Started.")
        term.type("/jobs 1" + ENTER + "/diff" + ENTER)
        term.see_idle("What a running job changes may be missing")
        assert "There is no job 1." in term.text
        job = re.search(r"as job (j\d+)", term.text)[1]
        term.type("go on" + ENTER)
        term.see_idle("A mistake.")
        (source,) = cli.sessions
        term.type(f"/jobs kill {job}" + ENTER + "/rewind 2" + ENTER)
        term.see_idle(f"This is the end of turn 2. The rest is kept: /resume {source}")
        assert term.text.count(f"In the background, as job {job}") == 2 and "You will be told" not in term.text
        term.see_draft("go on")

        term.type(CTRL_C + "/clear" + ENTER + "/resume" + ENTER)
        term.see("2 turns   (fork) write it")
        term.see("3 turns   write it")


@pytest.mark.parametrize(("keys", "is_sent"), [("one\rtwo\r", True), ("one\rtwo", False)])
def test_an_enter_typed_before_the_screen_is_up_sends(cli, keys, is_sent):
    with Provider(["Got it."]) as provider, terminal(cli, provider) as term:
        term.type(keys)
        if not is_sent:
            term.see_draft("one\n  two")
            term.type(ENTER)
        term.see_idle("Got it.")
        term.leave()
    assert said(provider.requests[0])[-1] == "one\ntwo"


def test_an_adaptation_the_status_and_a_bare_export(cli):
    lines = "hi\n/status\n/export\nmore\n/export\n/model gpt-4o\n/status"
    with Provider([http_error(400, "Unknown parameter: stream_options"), "Hello.", "The second answer."]) as provider:
        shown = cli(*options(provider), stdin=lines, env={"FC_AGENT_DISABLE_MEMORY": "1"}).stdout
    (notice,) = [line for line in shown.split("\n") if line.startswith("! ") and "stream_options" in line]
    assert "Going on with" in notice and "Unknown parameter" in notice
    assert ["a guess" in line for line in shown.split("\n") if "with a window of" in line] == [True, False]
    (exported,) = cli.home.glob("exports/*.md")
    assert "The second answer." in exported.read_text() and str(exported) in shown
    assert not list(cli.workspace.iterdir())


@pytest.mark.parametrize("line", ["word " * 30 + "end", "漢字" * 40, "\tx" * 20])
def test_a_long_line_of_a_diff_wraps_beside_the_numbers(line):
    block = blocks.patch(f"@@ -1 +1,2 @@\n+{line}\n short")
    first, *wrapped, last = [Text.from_ansi(row) for row in ansi_lines(block, 40)][:-2]
    assert first.plain.startswith("   1 +") and last.plain == "   2  short"
    assert wrapped and all(row.plain.startswith(" " * 6) and row.cell_len <= 40 for row in wrapped)
    assert "".join(row.plain[6:] for row in (first, *wrapped)).replace(" ", "") == "".join(line.split())


@pytest.mark.parametrize(
    ("line", "end"),
    [
        ("tests/test_size.py::test_size[1.0 MiB] PASSED".ljust(74) + "[100%]", "PASSED" + " " * 27 + "[100%]"),
        (" 72 passed in 0.72s ".center(80, "="), "72 passed in 0.72s " + "=" * 30),
        (" " * 70 + "^" * 10, " " * 70 + "^" * 7 + "…"),
        ("word " * 16 + "end", "wo…"),
    ],
)
def test_a_padded_line_keeps_its_end_at_80_columns(line, end):
    result = ToolFinished("1", "bash", line, False)
    shown = blocks.finished_call(built_in_tools(), ToolCall("1", "bash"), result, was_previewed=False, width=80)
    row = shown.plain.split("\n")[1]
    assert len(row) == 80 and row.endswith(end)


@pytest.mark.parametrize(("seconds", "expected"), [(9.9, []), (10, ["It has finished"])])
def test_only_a_long_turn_calls_back(tmp_path, monkeypatch, seconds, expected):
    clock, called = SimpleNamespace(monotonic=lambda: 0.0), []
    monkeypatch.setattr(narrator, "time", clock)
    screen = SimpleNamespace(
        view=View(), has_editor=True, shows_typing=False, width=80, show=lambda block: None, call_back=called.append
    )

    def pass_time(update):
        if isinstance(update, StepStarted):
            clock.monotonic = lambda: seconds

    environ = {"HOME": str(tmp_path), "FC_AGENT_HOME": str(tmp_path / "home")}

    async def two_turns():
        async with open_harness(providers={"m": ScriptedModel(["Done.", "At once."])}, environ=environ) as harness:
            agent = await harness.create(tmp_path)
            agent.subscribe(narrator.Narrator(agent, screen).observe)
            agent.subscribe(pass_time)
            await agent.run("Take your time.")
            assert called == expected
            await agent.run("Be quick.")
            assert called == expected, "each turn is timed from its own start"

    trio.run(two_turns)


def test_the_first_question_fits_80_columns(cli):
    with started(cli) as term:
        term.see("Number:")
        assert "fc-agent demo" in term.text and max(map(len, term.text.split("\n"))) <= 80


def test_a_narrow_status_line_still_says_how_to_cancel(cli):
    arguments = "--model", "m" * 60, "go on"
    with Provider([stall("Thinking")]) as provider, terminal(cli, provider, *arguments) as term:
        term.see("Thinking")
        term.type("and this" + ENTER)
        term.see("Up edits · Esc cancels")


def test_a_rewind_lists_its_changes_first_and_each_reason_once():
    rows = [("kept", "a/cache", "it is ignored"), ("restored", "b.py", ""), ("kept", "c/cache", "it is ignored")]
    files = [SimpleNamespace(outcome=outcome, path=path, reason=reason) for outcome, path, reason in rows]
    listed = slash._files(SimpleNamespace(files=files))
    assert listed == "  restored b.py\n  kept     a/cache\n  kept     c/cache\n    (it is ignored)"


def test_a_call_that_never_ran_is_shown_without_its_code():
    result = ToolFinished("1", "bash", "ABORTED_BEFORE_DISPATCH: It did nothing.", is_error=True)
    shown = blocks.finished_call(built_in_tools(), ToolCall("1", "bash"), result, was_previewed=False, width=80)
    assert shown.plain.splitlines()[1:] == ["  It did nothing."]
