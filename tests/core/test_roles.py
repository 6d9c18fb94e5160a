"""Policies go by the role that a tool declares, whatever its name."""

import pytest

from fc_core.config import ToolSpec
from fc_core.events import Continued, Invalidated
from fc_core.messages import ToolResult
from fc_core.outcomes import ToolDone
from fc_core.policies import Access, Approval, Approve
from fc_core.policies.context.pruning import Pruning
from fc_core.policies.context.read_dedup import ReadDedup
from fc_core.policies.gates.todos import Todos
from fc_core.policies.hooks import Hooks
from fc_core.policies.loops.health import Health
from fc_core.policies.permissions import Permissions
from fc_core.testing import ScriptedHost, call


def cases(role, usual_name):
    """A tool's name and role, and whether it plays the part. Journals of the first release declare no role."""
    rows = [("mine", role, True), (usual_name, "plain", False), (usual_name, None, True)]
    return pytest.mark.parametrize(("name", "role", "plays"), rows)


def started(policies, name, role, needs_approval=False, **config):
    tool = ToolSpec(name, "Does.", {"type": "object"}, role=role, needs_approval=needs_approval)
    host = ScriptedHost(policies, tools=(tool,), **config)
    host.send("Go.")
    return host


def outputs(host):
    return [each.output for each in host.state.transcript.messages if isinstance(each, ToolResult)]


@cases("read", "read")
def test_a_re_read(name, role, plays):
    host = started([ReadDedup()], name, role)
    host.play([call(name, file_path="a")] * 2, lambda _: "line\n" * 100)
    assert outputs(host)[1].startswith("[Unchanged") == plays


@cases("todos", "todowrite")
def test_the_todo_list(name, role, plays):
    host = started([Todos()], name, role)
    host.play([call(name, todos=[{"content": "a", "status": "pending"}]), "Done."])
    assert bool(host.seen(Continued)) == plays
    assert (f"record it with {name}." in host.state.transcript.messages[-1].text) == plays


@cases("output", "output")
def test_the_marker_of_a_pruned_result(name, role, plays):
    host = started([Pruning(budget_chars=500)], name, role)
    host.play([call(name)], lambda _: "x" * 900)
    host.now += 300
    host.play([call(name)])
    assert host.seen(Invalidated)
    assert (f"Read it with the {name} tool" in outputs(host)[0]) == plays


@cases("job", "job")
def test_a_job_tool_in_plan_mode(name, role, plays):
    host = started([Permissions()], name, role, mode="plan")
    host.play([call(name), "Done."], perform=lambda _: Access())
    assert [each.split(". ")[0] for each in outputs(host)] == ["ok" if plays else "Nothing may be changed in plan mode"]


@cases("job", "job")
def test_waiting_for_a_job(name, role, plays):
    host = started([Health()], name, role)
    waited = ToolDone("Busy.", details={"running": True}) if role else "[Job j1 is still running]"
    host.play([*[call(name, action="output", wait=5)] * 12, "Done."], lambda _: waited)
    assert host.result.stop_reason == ("completed" if plays else "stuck")


@cases("command", "bash")
def test_failing_tests_that_differ_in_their_times(name, role, plays):
    host, times = started([Health()], name, role), iter(range(99))
    host.play([*[call(name, command="pytest")] * 12, "Done."], lambda _: f"= 1 failed in 0.{next(times)}s =")
    assert host.result.stop_reason == ("stuck" if plays else "completed")


@pytest.mark.parametrize(
    ("role", "ends_turn", "ending"),
    [("plain", True, "blocked"), ("plain", False, "completed"), (None, False, "blocked")],
)
def test_only_an_old_journal_ends_a_turn_by_the_words_of_a_refusal(role, ends_turn, ending):
    hooks = Hooks(PermissionRequest=({"hooks": [{"type": "command", "command": "true"}]},))
    host = started([hooks, Permissions()], "mine", role, needs_approval=True)
    refusal = Approval("no", "A PermissionRequest hook ended the turn. Enough.", ends_turn)
    host.play([call("mine"), "Done."], perform=lambda asked: refusal if isinstance(asked, Approve) else Access())
    assert (host.result.stop_reason, host.result.detail) == (ending, refusal.reason if ending == "blocked" else "")
