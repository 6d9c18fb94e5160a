"""What `simulate`, `stories` and `ScriptedHost` offer someone who tests a policy of their own."""

import runpy
import subprocess
import sys
import traceback
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Literal
from uuid import UUID

import pytest
from hypothesis import Phase, given, settings
from pydantic import BaseModel

from fc_agent import tool
from fc_core import Edit, Policy, outcomes, testing
from fc_core.config import Change
from fc_core.events import ToolCalled, ToolStarted
from fc_core.policies import Compaction, Pruning, default_policies
from fc_core.testing import ScriptedHost, Violation, call, simulate
from fc_core.testing.strategies import stories
from fc_core.usage import Usage
from fc_core.verdicts import Pass, Remind, Rewrite

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/test_lint_gate.py"))
LintGate, RunLinter, Linted = EXAMPLE["LintGate"], EXAMPLE["RunLinter"], EXAMPLE["Linted"]


def policy(**methods):
    return type("Mine", (Policy,), {"name": "mine", **methods})()


def in_stories(policies, **options):
    @settings(phases=[Phase.generate], report_multiple_bugs=False)
    @given(stories(policies, **options))
    def draw(story):
        assert story.state.is_idle

    draw()


@pytest.mark.parametrize("name", [name for name in EXAMPLE if name.startswith("test_")])
def test_the_manuals_example(name):
    EXAMPLE[name]()


@pytest.mark.parametrize("run", [simulate, in_stories])
@pytest.mark.parametrize("method", ["fold", "stopping"])
def test_a_policys_exception_keeps_its_traceback(run, method):
    def careless(self, *arguments):
        return {}["missing"]

    with pytest.raises(Violation, match="'mine' failed: KeyError") as caught:
        run([policy(**{method: careless})])
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "careless"


@pytest.mark.parametrize("run", [simulate, in_stories])
def test_a_policy_that_differs_only_in_wording_is_impure_and_is_named(run):
    clock = count()
    with pytest.raises(Violation, match=r"(?s)purity: at turn_start .* 'mine' said Remind.*again, Remind"):
        run([policy(turn_start=lambda self, own, at: Remind(f"It is {next(clock)}."))])


def test_a_policy_that_passes_only_the_second_time_is_named_and_not_the_one_after_it():
    class Steady(Policy):
        name = "steady"

        def turn_start(self, own, at):
            return Remind("Always.")

    clock = count()
    once = policy(turn_start=lambda self, own, at: Pass() if next(clock) else Remind("Once."))
    with pytest.raises(Violation, match=r"'mine' said Remind.*again, Pass"):
        simulate([once, Steady()], chaos=False)


@pytest.mark.parametrize("run", [simulate, in_stories])
@pytest.mark.parametrize(
    ("replies", "advice"),
    [({}, "Pass replies="), ({RunLinter: Linted(True)}, "a function or a list"), ({RunLinter: [True]}, "not a Reply")],
)
def test_bad_replies_say_what_to_do(run, replies, advice):
    with pytest.raises(Exception, match=advice):
        run([LintGate()], replies=replies)


def test_a_check_gets_each_seed_and_names_the_one_that_fails():
    seen = []

    def check(records, state):
        assert records[-1].seq + len(records[-1].events) - 1 == state.seq
        seen.append(state.config.session_id)
        assert len(seen) < 3, "mine"

    with pytest.raises(Violation, match=r"(?s)check: AssertionError: mine.*seeds=\[2\]") as caught:
        simulate([], check=check)
    assert seen == ["seed-0", "seed-1", "seed-2"]
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "check"
    with pytest.raises(Violation, match="returned False"):
        simulate([], check=lambda records, state: False)
    with pytest.raises(pytest.fail.Exception, match=r"seeds=\[4\]"):
        simulate([], [4], check=lambda records, state: pytest.fail("no"))


def test_the_report_counts_only_verdicts_that_did_something():
    idle = policy(before_request=lambda self, own, at: (Pass(), Rewrite("prune", Edit())))
    reminded = []

    def count_reminders(records, state):
        reminded.extend(event for record in records for event in record.events if event.type == "reminder")

    talker = policy(name="talker", turn_start=lambda self, own, at: Remind("Hello."))
    report = simulate([idle, talker], 4, check=count_reminders)
    assert report.acted == {"mine": {}, "talker": {"Remind": len(reminded)}}
    assert (report + report).acted["talker"]["Remind"] == 2 * len(reminded) > 0
    assert "mine: never acted" in str(report)


def test_the_first_configuration_can_hold_settings():
    def check(records, state):
        assert state.policy(Pruning).budget_chars == 600

    simulate(seeds=2, config=Change(policies={"pruning": {"budget_chars": 600}}), check=check)


@settings(max_examples=25)
@given(stories([LintGate()], replies={RunLinter: lambda request, dice: Linted(clean=not dice.fault(0.5))}))
def test_a_story_prints_as_code_that_plays_it_again(story):
    host = ScriptedHost([LintGate()], tools=story.state.config.tools, mode="danger")
    exec(repr(story), {**vars(outcomes), **vars(testing), "Usage": Usage, "Linted": Linted, "host": host})
    assert host.records == story.records


def test_only_the_strategies_need_hypothesis():
    code = """
import sys
sys.modules["hypothesis"] = None
from fc_core.testing import simulate
print(simulate(seeds=1).schedules)
import fc_core.testing.strategies
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "1\n"
    assert "needs Hypothesis. Install the extra `testing`" in done.stderr


def test_configuring_one_policy_changes_only_what_is_named():
    host = ScriptedHost(default_policies())
    host.configure(policies={"pruning": {"budget_chars": 500}})
    host.configure(policies={"compaction": {"pruned_share": 0.9}})
    expected = default_policies([Pruning(budget_chars=500), Compaction(pruned_share=0.9)])
    assert [(each.name, each.settings()) for each in host.state.policies] == [(e.name, e.settings()) for e in expected]
    host.configure(policies={"pruning": None})
    assert {each.name for each in expected} - {each.name for each in host.state.policies} == {"pruning"}
    assert host.reloaded() == host.state


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"prune": {}}, "No policy is named 'prune'. This host has: pruning"),
        ({"pruning": {"budget": 500}}, "no setting 'budget'. It has: budget_chars"),
        ({"pruning": {"budget_chars": 1}}, "do not fit"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(change, advice):
    with pytest.raises(ValueError, match=advice):
        ScriptedHost([Pruning()]).configure(policies=change)


@pytest.mark.parametrize("prompts", [[], ["Read it."]])
def test_play_runs_tools_under_the_default_policies(prompts):
    host = ScriptedHost(default_policies())
    for prompt in prompts:
        host.send(prompt)
    host.play([call("read", "a"), "done"])
    assert [event.id for event in host.seen(ToolStarted)] == ["a"]
    assert (host.result.turn, host.result.stop_reason, host.result.denials) == (1, "completed", ())


def test_calls_fit_a_schema_that_nests():
    class Slot(BaseModel):
        room: Literal["oak", "elm"]
        start: datetime
        guests: list[UUID]
        otherwise: "Slot | None" = None

    @tool
    def hold(slot: Slot) -> str:
        """Hold a room."""
        return slot.room

    slots = []

    @settings(max_examples=25)
    @given(stories([], config=Change(tools=(hold.spec,))))
    def collect(story):
        slots.extend(each.arguments["slot"] for each in story.seen(ToolCalled) if "slot" in each.arguments)

    collect()
    valid = [Slot.model_validate(each) for each in slots]
    assert {each.room for each in valid} == {"oak", "elm"}
    assert any(each.guests for each in valid)
