from attrs import evolve

from fc_core.events import Answered, TurnEnded
from fc_core.outcomes import ToolDone
from fc_core.policies import Verify, default_policies
from fc_core.policies.gates.jobs import JobGate
from fc_core.policies.gates.syntax import Syntax
from fc_core.testing import _world, simulate


def run_tool(call, dice):
    done = _world.run_tool(call, dice)
    job = {"job": "j1", "running": dice.chance(0.8)}
    return evolve(done, details=job) if isinstance(done, ToolDone) and dice.chance(0.3) else done


def completes_only_on_an_answer(records, state):
    last = None
    for event in (event for record in records for event in record.events):
        last = event if isinstance(event, Answered) else last
        if isinstance(event, TurnEnded) and event.stop_reason == "completed":
            assert last.message.text.strip()


def test_the_ending_policies_keep_every_invariant():
    switched_on = [Syntax(suffixes=(".py",)), JobGate(headless=True), Verify(command="make", always=True)]
    report = simulate(
        default_policies(switched_on), seeds=80, moves=48, run_tool=run_tool, check=completes_only_on_an_answer
    )
    assert all(report.acted[name]["Continue"] for name in ("answer", "job_gate", "syntax", "verify")), report
    assert report.acted["syntax"]["Amend"]
    assert report.acted["receipt"]
