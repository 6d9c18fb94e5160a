import re
from pathlib import Path

import pytest
from attrs import frozen

from fc_core.config import Change, Route, ToolSpec
from fc_core.outcomes import FileTouch, ToolDone
from fc_core.payloads import Reply, Request
from fc_core.policies import default_policies
from fc_core.policies.context.compaction import Compaction
from fc_core.policies.context.pruning import Pruning
from fc_core.policy import Policy
from fc_core.testing import Dice, Violation, simulate
from fc_core.verdicts import Ask, Continue, Pass


@frozen
class Lint(Request):
    pass


@frozen
class Linted(Reply):
    clean: bool


@frozen
class LintGate(Policy[None]):
    name = "lint"

    def stopping(self, own, at):
        if at.reply is None:
            return Ask(Lint())
        return Continue("Fix the lint.") if at.reply == Linted(clean=False) else Pass()


@pytest.mark.timeout(600)  # Half a minute of pure computing, which a crowded machine stretches past the usual guard.
def test_the_built_in_policies_hold_every_invariant_and_every_rare_branch_runs():
    def big_change(call, dice):
        touch = FileTouch(f"{dice.below(9)}.py", "old", f"new{dice.below(999)}")
        return ToolDone("a line\n" * dice.pick((1, 300, 900)), files=(touch,))

    # Compaction and the gates need longer and busier turns than most schedules have.
    cramped = Change(route=Route("simulated", "anthropic", "model", window=6_000), mode="danger")
    eager = default_policies([Pruning(budget_chars=500), Compaction(pruned_share=0.9)])
    report = simulate(seeds=450) + simulate(eager, 50, moves=100, chaos=False, run_tool=big_change, config=cramped)
    assert report.schedules == 500
    assert report.missed == []


def test_the_calendar_acts_and_a_partner_of_compaction_is_seen_to():
    def load_a_skill(call, dice):
        return ToolDone("a line\n" * 600, details={"restate": "skill a"})

    cramped = Change(route=Route("simulated", "anthropic", "model", window=6_000), mode="danger")
    report = simulate(seeds=range(1, 30, 3), moves=60, chaos=False, run_tool=load_a_skill, config=cramped)
    assert report.acted["calendar"]["Remind"] and report.acted["restating"]["restated"]


def test_a_seed_always_gives_the_same_schedule():
    assert simulate(seeds=[3]) + simulate(seeds=[4]) == simulate(seeds=[3, 4]) != simulate(seeds=[5, 6])


def test_the_dice_are_splitmix64():
    assert Dice(0).below(2**64) == 0xE220A8397B1DCDAF


def test_it_runs_a_users_policy_requests_and_tools():
    ran = []

    def run_tool(call, dice):
        ran.append(call.name)
        return ToolDone("deployed")

    report = simulate(
        default_policies([LintGate()]),
        seeds=20,
        config=Change(tools=(ToolSpec("deploy", "Deploys.", {"type": "object"}),)),
        replies={Lint: lambda request, dice: Linted(clean=not dice.fault(0.5))},
        run_tool=run_tool,
        chaos=False,
    )
    assert set(ran) == {"deploy"}
    assert report.branches["forced continuation"]


def test_an_unanswered_request_says_what_to_pass():
    with pytest.raises(Violation, match=r"Pass replies=\{Lint: function\}"):
        simulate([LintGate()], seeds=5)


def test_a_policy_that_never_lets_go_fails_with_its_seed_and_schedule():
    with pytest.raises(Violation, match=r"(?s)ends as stuck.*seeds=\[7\].*turn/continued") as caught:
        simulate([LintGate()], seeds=[7], replies={Lint: lambda request, dice: Linted(clean=False)})
    assert caught.value.invariant == "progress"


def test_a_policy_that_raises_fails():
    class Careless(Policy):
        name = "careless"

        def stopping(self, own, at):
            return Ask(Lint()) if at.reply is None else Pass() if at.reply.clean else Continue("Fix it.")

    with pytest.raises(Violation, match=r"'careless' failed: AttributeError"):
        simulate([Careless()], replies={Lint: lambda request, dice: Linted(clean=True)})


def test_an_impure_fold_fails():
    class Counting(Policy):
        name = "counting"
        calls = 0

        def fold(self, own, event, state):
            self.calls += 1
            return self.calls

    with pytest.raises(Violation, match="differ in own"):
        simulate([Counting()], seeds=1)


def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "properties.md").read_text()
    examples = re.findall(r"\n\n```python\n(.*?)```", page, re.DOTALL)  # The others are quoted from a file.
    assert len(examples) == 1
    for example in examples:
        exec(example, {"__name__": __name__})


def test_no_built_in_policy_cares_about_an_event_that_it_does_not_declare():
    policies, missed = default_policies(), set()

    class Auditor(Policy):
        name = "auditor"

        def fold(self, own, event, state):
            for policy, theirs in zip(state.roster.policies, state.own, strict=True):
                if policy.folds and not isinstance(event, policy.folds) and policy.fold(theirs, event, state) != theirs:
                    missed.add((policy.name, event.type))

    simulate([*policies, Auditor()], seeds=40)
    assert missed == set()
