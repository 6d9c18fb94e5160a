import json
import os
import pty
import shutil
import subprocess

import pytest
import trio
from attrs import frozen

import fc_agent
from compat.stored import FIXTURE
from fc_agent.hosts.atif import trajectory_of
from fc_core import Policy
from fc_core.backtest import differences
from fc_core.config import Change
from fc_core.events import Reminded
from fc_core.policies import Access, default_policies
from fc_core.testing import simulate
from fc_core.verdicts import Deny, Pass, Remind
from support.provider import Provider, call, say

SESSIONS = json.loads((FIXTURE / "sessions.json").read_text())
RELEASED = fc_agent.FileStore(FIXTURE / "home" / "sessions")


def tried(name, settings=None, *policies):
    report = fc_agent.backtest(SESSIONS[name], settings=settings, policies=policies, store=RELEASED)
    assert (report.sessions, report.skipped) == (1, {})
    return report


@frozen
class Ban(Policy[None]):
    name = "ban"
    tool: str = "bash"

    def before_tool(self, own, at):
        return Deny("Banned.") if at.call.name == self.tool else Pass()


@frozen
class Once(Policy[bool]):
    name = "once"

    def fold(self, own, event, state):
        return own or (isinstance(event, Reminded) and event.source == self.name)

    def before_request(self, own, at):
        return Pass() if own else Remind("Be brief.")


@frozen
class Broken(Policy[None]):
    name = "broken"

    def before_request(self, own, at):
        raise ValueError("oops")


def test_with_nothing_changed_nothing_differs_in_the_releases_sessions():
    report = fc_agent.backtest(store=RELEASED)
    assert (report.sessions > 20, report.differences, report.skipped) == (True, (), {})


def test_a_store_may_list_its_sessions_asynchronously():
    class Async(fc_agent.FileStore):
        async def sessions(self):
            return [each for each in RELEASED.sessions() if each.id == SESSIONS["denial"]]

    assert fc_agent.backtest(store=Async(RELEASED.root)).sessions == 1


def test_with_nothing_changed_nothing_differs_amid_cancels_crashes_and_steering():
    def check(records, state):
        assert list(differences(records, default_policies(), lambda config: Change(), lambda *_: Access())) == []

    simulate(seeds=int(os.environ.get("FC_AGENT_TEST_SEEDS", "25")), check=check)


@pytest.mark.parametrize(
    ("name", "settings", "policy", "kind"),
    [
        ("approvals", {"mode": "danger"}, "permissions", "approval_saved"),
        ("approvals", {"mode": "danger"}, "permissions", "allowed"),
        ("undo", {"mode": "build"}, "permissions", "approval_added"),
        ("undo", {"mode": "plan"}, "permissions", "denied"),
        ("plan_mode", {"mode": "danger"}, "permissions", "allowed"),
        ("stuck", {"health.enabled": False}, "health", "not_stopped"),
        ("stuck", {"health.repeat_stop": 2}, "health", "stopped"),
        ("stuck", {"health.repeat_warn": 1}, "health", "warned"),
        ("stuck", {"max_steps": 2}, "limits", "stopped"),
        ("stuck", {"max_turn_tokens": 1}, "limits", "stopped"),
        ("todo_gate", {"todo_gate.enabled": False}, "todo_gate", "other"),
        ("compaction_under_pressure", {"context_window": 900_000, "compact_at_tokens": 800_000}, "compaction", "other"),
        ("undo", {"tools": ["read"]}, "machine", "denied"),
    ],
)
def test_a_difference_has_its_policy_and_its_kind(name, settings, policy, kind):
    sums = tried(name, settings).by_policy
    assert kind in sums[policy], sums
    assert set(sums) <= {policy, "redirect"}, "only redirection follows from another policy's decision"


def test_a_turn_that_would_have_stopped_is_not_judged_further():
    found = tried("stuck", {"max_steps": 2}).differences
    assert [(each.step, each.kind) for each in found] == [(2, "warned"), (3, "stopped")]


def test_a_compaction_that_never_happened_is_reported_once():
    found = tried("stuck", {"compact_at_tokens": 500, "context_window": 1000}).differences
    assert [each.now.count("rewrote (compaction)") for each in found] == [1]


def test_a_users_policy_is_tried_and_remembers_what_it_did():
    assert [(each.policy, each.step, each.now) for each in tried("stuck", None, Once()).differences] == [
        ("once", 1, "reminded: Be brief.")
    ]
    banned = tried("approvals", None, Ban())
    assert list(banned.by_policy) == ["ban"], "a call that is denied saves no approval"
    assert all(each.call.startswith("bash ") and each.now == "denied: Banned." for each in banned.differences)
    assert "ValueError: oops" in tried("stuck", None, Broken()).differences[0].now


def test_an_edited_policy_is_compared_with_what_its_older_self_did(tmp_path):
    store = fc_agent.FileStore(tmp_path / "sessions")
    with Provider([call("glob", pattern="*"), "Done."]) as provider:
        settings, environ = {"model": "test", "base_url": provider.url}, {"HOME": str(tmp_path)}
        fc_agent.run("Go.", tmp_path, settings=settings, policies=[Ban("glob")], store=store, environ=environ)
    assert fc_agent.backtest(policies=[Ban("glob")], store=store).differences == ()
    assert fc_agent.backtest(policies=[Ban("read")], store=store).by_policy == {"ban": {"allowed": 1}}
    (why,) = fc_agent.backtest(store=store).skipped.values()
    assert "not given: ban" in why


def test_the_command_sums_up_and_names_a_damaged_session(cli):
    cli.replays = False
    commands = [
        call("bash", command="true && touch a"),
        say(call("bash", command="rm -f b"), call("glob", pattern="*")),
    ]
    for mode in ("build", "danger", "danger"):
        with Provider([*commands, "Done."]) as provider:
            last = cli.run(provider, "--mode", mode, "Go.").result["session_id"]
    cli.journal(last).write_bytes(cli.journal(last).read_bytes().replace(b"touch", b"TOUCH", 1))

    done = cli("backtest", "--allow", "Bash(touch *)", "--deny", "Bash(rm *)", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["sessions"], list(report["skipped"]), last in done.stderr) == (0, 2, [last], True)
    assert report["by_policy"] == {"permissions": {"approval_saved": 1, "denied": 1, "other": 1}}
    assert {"session_id", "turn", "step", "policy", "recorded", "now"} <= set(report["differences"][0])

    terminal, its_end = pty.openpty()
    process = cli.start("backtest", "--all", "--set", "mode=auto", stderr=its_end, env={"TERM": "xterm"})
    text = process.communicate()[0]
    text = text if isinstance(text, str) else text.decode()
    assert b"Backtesting" in os.read(terminal, 65536)
    os.close(terminal), os.close(its_end)
    assert ("permissions: 2 approvals saved" in text, "taken as they were" in text) == (True, True), text
    for arguments in (["nope"], ["no/such.json"], ["--deny", "Bash("], ["--set", "stall_timeout_s=1"]):
        done = cli("backtest", *arguments)
        assert (done.returncode, "Traceback" in done.stderr) == (2, False), done


def foreign(name, arguments, times=1):
    step = {
        "source": "agent",
        "message": [{"type": "text", "text": "Again."}],
        "tool_calls": [{"tool_call_id": "0", "function_name": name, "arguments": arguments}],
        "observation": {"results": [{"source_call_id": "0", "content": "no"}]},
    }
    return {"agent": {"name": "other"}, "steps": [{"source": "user", "message": "Go."}, *[step] * times]}


@pytest.mark.parametrize(
    ("name", "arguments", "rule"),
    [
        ("Bash", {"command": "cd x && rm -r y"}, "Bash(rm *)"),
        ("bash_command", {"keystrokes": "rm -r y\n"}, "Bash(rm *)"),
        ("shell", {"command": ["bash", "-lc", "rm -r y"]}, "Bash(rm *)"),
        ("str_replace_editor", {"command": "create", "path": "/app/a.lock"}, "Edit(*.lock)"),
        ("read_file", {"absolute_path": "/app/a.lock"}, "Read(*.lock)"),
        ("deploy", {}, "deploy"),
    ],
)
def test_our_rules_reach_other_agents_tools(tmp_path, name, arguments, rule):
    path = tmp_path / "run.json"
    path.write_text(json.dumps(foreign(name, arguments)), encoding="utf-16")
    assert fc_agent.backtest(path).differences == ()
    assert fc_agent.backtest(path, settings={"permissions.deny": [rule]}).by_policy == {"permissions": {"denied": 1}}


def test_another_agents_loop_is_stopped_and_a_bad_file_hides_nothing(tmp_path):
    files = {"loop": {"trajectory": foreign("bash", {"command": "make"}, 12)}, "list": [], "empty": {}}
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    report = fc_agent.backtest([tmp_path / name for name in files])
    assert report.by_policy == {"health": {"warned": 1, "stopped": 1}}
    assert ["ATIF" in why for why in report.skipped.values()] == [True, True]


def test_an_exported_session_holds_its_conversation_and_reads_back(cli):
    cli.write("a.txt", "alpha\n")
    with Provider([say("Looking.", call("read", file_path="a.txt")), "Done."]) as provider:
        session = cli.run(provider, "Go.").result["session_id"]
    assert cli("sessions", "export", session, "--format", "atif", "-o", "run.json").returncode == 0
    steps = json.loads((cli.workspace / "run.json").read_text())["steps"]
    said = [(each["source"], each["message"]) for each in steps if each["source"] != "system"]
    assert (steps[0]["source"], said) == ("system", [("user", "Go."), ("agent", "Looking."), ("agent", "Done.")])
    assert "alpha" in steps[-2]["observation"]["results"][0]["content"]
    report = fc_agent.backtest(cli.workspace / "run.json", settings={"permissions.deny": ["Read(a.txt)"]})
    assert report.by_policy == {"permissions": {"denied": 1}}


@pytest.mark.skipif(
    not shutil.which(os.environ.get("HARBOR_PYTHON", "")), reason="set HARBOR_PYTHON to a Python with Harbor"
)
def test_harbors_validator_accepts_every_export(tmp_path):
    for info in RELEASED.sessions():
        (tmp_path / f"{info.id}.json").write_text(json.dumps(trajectory_of(*trio.run(RELEASED.read, info.id))))
    script = (
        "import sys; from harbor.utils.trajectory_validator import TrajectoryValidator as V; v = V()\n"
        "for path in sys.argv[1:]: assert v.validate(path), v.get_errors()"
    )
    files = list(tmp_path.glob("*.json"))
    subprocess.run([os.environ["HARBOR_PYTHON"], "-c", script, *files], check=True, env={"HOME": str(tmp_path)})
    assert fc_agent.backtest(files).sessions == len(files) > 20


def test_a_folder_of_harbors_is_searched_for_its_trajectories(cli):
    cli.write("job/result.json", "{}")
    cli.write("job/trial/agent/trajectory.json", json.dumps(foreign("bash", {"command": "make"})))
    report = json.loads(cli("backtest", "job", "--set", "mode=build", "--json").stdout)
    assert (report["skipped"], report["by_policy"]) == ({}, {"permissions": {"approval_added": 1}})
