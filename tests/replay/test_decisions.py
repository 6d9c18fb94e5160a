import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio
from attrs import evolve, field, frozen

import fc_agent
from compat.stored import FIXTURE, copy_to
from fc_agent.storage.files import FileStore
from fc_agent.storage.journal_format import record_line
from fc_core import Divergence, Policy, replay
from fc_core import events as e
from fc_core._decisions import decides_the_same
from fc_core.config import Change
from fc_core.events import TurnEnded
from fc_core.inputs import Cancel
from fc_core.messages import UserMessage
from fc_core.payloads import ADDED, Note
from fc_core.policies import RunCheck, default_policies
from fc_core.replay import departures
from fc_core.transcript import Edit
from fc_core.verdicts import Deny, Pass
from support.command import wait_until
from support.provider import Provider, call, say


@frozen
class Ban(Policy[None]):
    name = "ban"
    tool: str = "read"

    def before_tool(self, own, at):
        return Deny("Banned.") if at.call.name == self.tool else Pass()


def records_of(cli):
    return trio.run(FileStore(cli.home / "sessions").read, cli.sessions[0])[1]


def embedded(cli, provider, **parts):
    settings = {"model": "test", "base_url": provider.url}
    return fc_agent.open_harness(settings, store=FileStore(cli.home / "sessions"), environ=cli.env, **parts)


@pytest.fixture
def session(cli):
    """Two reads side by side, then a write."""
    cli.write("a.txt", "a\n")
    reads = say(call("read", file_path="a.txt"), call("glob", pattern="*"))
    with Provider([reads, call("write", file_path="b.txt", content="b"), "Done."]) as provider:
        return cli.run(provider, "--mode", "auto", "Go.").result["session_id"]


def test_a_session_is_found_by_a_part_of_its_id_or_by_path(cli, session, tmp_path):
    copy = shutil.copy(cli.journal(session), tmp_path / "bug report.jsonl")
    (cli.workspace / "b.txt").unlink()
    for target in (session[:12], cli.journal(session).parent, copy):
        done = cli("replay", target)
        assert (done.returncode, done.stdout[:9]) == (0, "Identical")
    trio.run(FileStore(cli.home / "sessions").archive, session)
    assert cli("replay", cli.journal(session).parent).returncode == 0
    assert not (cli.workspace / "b.txt").exists()


def test_set_reports_the_first_decision_that_differs(cli, session):
    plan = cli("replay", session, "--set", "mode=plan")
    assert plan.returncode == 1
    assert all(each in plan.stdout for each in ("turn 1, step 2", "write b.txt", "Nothing may be changed in plan mode"))
    serial = cli("replay", session, "--set", "max_parallel_tool_calls=1")
    assert (serial.returncode, "turn 1, step 1" in serial.stdout) == (1, True)
    harmless = ("mode=auto", "context_window=50000", "model=7", "temperature=0.5", "recovery.attempts=2")
    assert cli("replay", session, *(f"--set={each}" for each in harmless)).returncode == 0


def test_bad_usage_says_what_to_do(cli, session):
    for arguments, said in [
        (["nope"], "sessions list"),
        (["a.txt"], "not a journal"),
        ([session, "--set", "mode"], "KEY=VALUE"),
        ([session, "--set", "mdoe=plan"], "Did you mean 'mode'"),
        ([session, "--set", "max_parallel_tool_calls=0"], "is wrong"),
        ([session, "--set", "stall_timeout_s=1"], "--record"),
    ]:
        done = cli("replay", *arguments)
        assert (done.returncode, said in done.stderr) == (2, True), done


def test_an_altered_journal_diverges_and_the_fixture_would_notice(cli, session):
    cli.replays = False
    *before, last = records_of(cli)
    assert replay([*before, evolve(last, effects=("sleep 1",))], default_policies()).recorded == "sleep 1"
    assert replay([*before, last], default_policies([Ban()])) is None, "a policy that it never had has no say"

    events = tuple(evolve(each, text="Other.") if isinstance(each, TurnEnded) else each for each in last.events)
    lines = cli.journal(session).read_bytes().splitlines(keepends=True)
    cli.journal(session).write_bytes(b"".join(lines[:-1]) + record_line(evolve(last, events=events)))
    done = cli("replay", session)
    assert done.returncode == 1
    assert all(each in done.stdout for each in (f"step 3, record {len(before) + 1}", '"Other."', '"Done."'))
    with pytest.raises(AssertionError, match="does not replay"):
        cli.assert_sessions_replay()


def test_a_cancelled_and_resumed_session_replays(cli):
    batch = say(call("bash", command="touch started; sleep 60"), call("bash", command="echo never"))
    with Provider([batch, "Stopped."]) as provider:
        process = cli.start(*cli.run_arguments(provider), "--mode", "danger", "Go.")
        wait_until((cli.workspace / "started").exists)
        process.send_signal(signal.SIGINT)
        assert cli.finish(process).returncode == 130
        assert cli.run(provider, "--continue", "--mode", "plan", "And?").returncode == 0
    assert cli("replay", cli.sessions[0]).returncode == 0
    assert cli("replay", cli.sessions[0], "--set", "mode=danger").returncode == 0


def test_a_users_own_policy_replays_through_the_library(cli):
    cli.replays = False

    async def converse(provider):
        async with embedded(cli, provider, policies=[Ban("glob")]) as harness:
            await (await harness.create(cli.workspace)).run("Go.")

    with Provider([call("glob", pattern="*"), "Done."]) as provider:
        trio.run(converse, provider)
    done = cli("replay", cli.sessions[0])
    assert (done.returncode, "ban" in done.stderr, "fc_core.replay" in done.stderr) == (2, True, True)

    records, policies = records_of(cli), default_policies([Ban()])
    assert replay(records, policies) is None, "the journal's setting holds, not the default"
    found = replay(records, policies, vary=lambda config: Change(policies={**config.policies, "ban": {"tool": "x"}}))
    assert (found.turn, found.step, "Banned." in found.recorded.output) == (1, 1, True)


def test_pinning_a_setting_that_changed_midway_shifts_ids_but_no_decision(cli):
    async def converse(provider):
        async with embedded(cli, provider) as harness:
            agent = await harness.create(cli.workspace)
            await agent.run("One.")
            await agent.configure({"mode": "plan", "temperature": 1.0})
            await agent.run("Two.")

    with Provider(["Done.", call("glob", pattern="*"), "Done."]) as provider:
        trio.run(converse, provider)
    done = cli("replay", cli.sessions[0], "--set", "mode=build", "--set", "temperature=0")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("style", ["longer", "shorter"])
def test_the_releases_sessions_stay_identical_when_every_sentence_is_reworded(tmp_path, style):
    old = copy_to(tmp_path.resolve())
    command = [sys.executable, Path(__file__).with_name("reworded.py"), style]
    done = subprocess.run(command, env=old.env, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert (len(found["codes"]) > 20, set(found["codes"].values())) == (True, {0}), done.stdout
    assert "Note: this version differs only in wording" in done.stdout
    kinds = {"reminder", "tool/result", "policy/asked", "history/invalidated", "health/warning", "turn/closing"}
    assert kinds <= set(found["reworded"])


def released(name):
    session = json.loads((FIXTURE / "sessions.json").read_text())[name]
    return trio.run(FileStore(FIXTURE / "home" / "sessions").read, session)[1]


def altered(records, kind, change):
    return [
        evolve(record, events=tuple(change(each) if isinstance(each, kind) else each for each in record.events))
        for record in records
    ]


@pytest.mark.parametrize(
    ("name", "kind", "change"),
    [
        ("denial", e.ToolFinished, lambda event: evolve(event, denial=None)),
        ("undo", e.ToolFinished, lambda event: evolve(event, output="Not what the tool said.")),
        ("undo", e.Inserted, lambda event: evolve(event, item=evolve(event.item, message=UserMessage("Not sent.")))),
        ("stuck", e.Closing, lambda event: e.Closing(evolve(event.ending, stop_reason="blocked"))),
        ("todo_gate", e.Reminded, lambda event: evolve(event, source="another")),
        ("pruning", e.Invalidated, lambda event: evolve(event, edit=Edit(outputs={"another": "[Pruned]"}))),
        ("verify_gate", e.Asked, lambda event: evolve(event, request=RunCheck("make other", 120.0, 4000))),
    ],
)
def test_a_changed_decision_is_not_taken_for_wording(name, kind, change):
    assert isinstance(replay(altered(released(name), kind, change), default_policies()).recorded, kind)


def test_replay_goes_on_from_the_recorded_events_after_a_divergence():
    records = released("undo")
    changed = altered(records, TurnEnded, lambda event: evolve(event, steps=99))
    ends = [at for at, record in enumerate(records, 1) if any(isinstance(each, TurnEnded) for each in record.events)]
    found = [each.record for each in departures(changed, default_policies()) if isinstance(each, Divergence)]
    assert (found, len(ends) > 1) == (ends, True)


@frozen
class Counted(Note):
    calls: int = field(default=0, metadata=ADDED)


def test_an_added_field_is_compared_only_where_the_journal_has_it():
    assert decides_the_same(Counted(), Counted(2), Cancel())
    assert not decides_the_same(Counted(1), Counted(2), Cancel())
