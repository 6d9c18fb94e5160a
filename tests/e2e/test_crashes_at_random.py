"""SIGKILL at seeded moments. For the long form: FC_AGENT_TEST_KILLS=500 pytest -s --timeout 0 THIS_FILE"""

import glob
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path

from support.command import wait_until
from support.provider import Provider, call, raw, say
from support.provider_replies import render

KILLS = int(os.environ.get("FC_AGENT_TEST_KILLS", "8"))
KILLS_A_SESSION = 10
STEPS_A_TURN = 2
RECORDS_A_TURN = 3 + 5 * STEPS_A_TURN


class Model:
    """Each edit and command writes its own call's id, so one that ran twice shows. Answers trickle in."""

    def __init__(self):
        self.numbers = count(1)

    def __call__(self, request):
        n = next(self.numbers)
        last_prompt = max(at for at, each in enumerate(request.messages) if each["text"].endswith("Work."))
        steps = sum(each["role"] == "assistant" for each in request.messages[last_prompt:])
        calls = [
            call("read", id=f"r{n}", file_path="notes"),
            call("edit", id=f"e{n}", file_path="notes", old_string="END", new_string=f"e{n}\nEND"),
            call("bash", id=f"a{n}", command=f"echo a{n} >> log; sleep 0.02"),
            call("bash", id=f"b{n}", command=f"sleep 0.01; echo b{n} >> log"),
        ]
        reply = say("Thinking it over. " * 40, *calls) if steps < STEPS_A_TURN else say("Done. " * 100)
        return raw(b"".join(render(reply, request.dialect, n)), chunk=9)


def lines_of(journal):
    return journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []


def phase_of(lock, lines):
    """Where a process was, going by the lines that it wrote."""
    if not lock.exists():
        return "starting"
    events = [event for line in lines for event in json.loads(line).get("events", ())]
    marks = [event for event in events if event["type"] in ("session/recovered", "request/sent", "tool/start")]
    if not marks or marks[-1]["type"] == "session/recovered":
        return "repaired" if marks else "loading"
    if events[-1]["type"] == "turn/end":
        return "ending"
    if marks[-1]["type"] == "request/sent":
        return "streaming"
    return {"r": "read", "e": "edit", "a": "command", "b": "command"}[marks[-1]["id"][0]]


def kill_somewhere(cli, arguments, journal, dice):
    """The phase that the kill met, or None if the turn was over first."""
    lock, before = journal.with_name("lock"), len(lines_of(journal))
    lock.unlink(missing_ok=True)  # Its return shows that the session is being opened.
    records = max(0, dice.randint(-2, RECORDS_A_TURN))
    delay_s = dice.uniform(0, dice.choice([0.002, 0.02]) if records else 0.05)
    process = cli.start(*arguments, stdout=subprocess.DEVNULL)
    deadline = time.monotonic() + 120
    while process.poll() is None and not (lock.exists() and len(lines_of(journal)) >= before + records):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    time.sleep(delay_s)
    process.kill()
    done = cli.finish(process)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    wait_until(lambda: not is_in_use(cli.workspace))  # A command takes a moment to end, and may write meanwhile.
    return phase_of(lock, lines_of(journal)[before:]) if done.returncode else None


def is_in_use(folder):
    for link in glob.glob("/proc/[0-9]*/cwd"):
        with suppress(OSError):
            if os.path.samefile(link, folder):
                return True
    return False


def files_of(cli):
    return {name: (cli.workspace / name).read_text() for name in ("notes", "log")}


def check_rewind(cli, session, before, phase):
    """The killed turn is undone, or the rewind says what it left. Taking that back gives what the kill left."""
    after = files_of(cli)
    done = cli("sessions", "rewind", session, "--json")
    assert done.returncode == 0, done.stderr
    outcomes = {each["path"]: each["outcome"] for each in json.loads(done.stdout)["files"]}
    for name, text in files_of(cli).items():
        may_be_left = (phase, name) == ("command", "log") and "kept" in (outcomes.get(name), outcomes.get("."))
        assert text == before[name] or may_be_left, (phase, name, outcomes)
    if "restored" in outcomes.values():
        assert cli("sessions", "rewind", session, "--undo").returncode == 0
    assert files_of(cli) == after


def turns_in(journal):
    return sum(
        each["type"] == "turn/start" for line in lines_of(journal) for each in json.loads(line).get("events", ())
    )


def check_effects(cli, request):
    *edits, end = (cli.workspace / "notes").read_text().split()
    happened = Counter(edits + (cli.workspace / "log").read_text().split())
    results = {each["id"]: each["text"] for each in request.messages if each["role"] == "tool" and each["id"][0] != "r"}
    assert end == "END"
    assert set(happened.values()) == {1}
    assert set(happened) <= set(results)
    for call_id, text in results.items():
        if "TOOL_OUTCOME_UNKNOWN" not in text:
            assert happened[call_id] == ("TOOL_NOT_STARTED" not in text), (call_id, text)


def test_a_session_killed_at_any_moment_resumes_and_repeats_nothing(cli):
    dice, phases, rewinds = random.Random(3), Counter(), 0
    for number, first_kill in enumerate(range(0, KILLS, KILLS_A_SESSION)):
        session, dialect = f"s{number}", ("anthropic", "openai-chat")[number % 2]
        cli.settings(agents=[{"id": "worker", "session_id": session}])
        cli.write("notes", "END\n")
        cli.write("log", "")
        with Provider(Model()) as provider:
            common = (*cli.run_arguments(provider, dialect), "--mode", "danger", "Work.")
            while phases.total() < min(KILLS, first_kill + KILLS_A_SESSION):
                which = ("--resume", session) if cli.journal(session).exists() else ("--agent", "worker")
                before, turns = files_of(cli), turns_in(cli.journal(session))
                if phase := kill_somewhere(cli, (*common, *which), cli.journal(session), dice):
                    phases[phase] += 1
                    if phases.total() % 2 and turns_in(cli.journal(session)) == turns + 1:
                        check_rewind(cli, session, before, phase)
                        rewinds += 1
                assert provider.refused == []
            done = cli(*common, "--resume", session)
        assert (done.returncode, provider.refused) == (0, [])
        provider.assert_prefix_stable()
        check_effects(cli, provider.requests[-1])
        print(f"\n{phases.total()} kills, {rewinds} rewinds: {dict(phases.most_common())}", flush=True)
    assert len(phases) >= min(3, KILLS // 4)
    assert rewinds >= KILLS // 8


def test_a_parked_approval_outlives_any_kill_and_is_acted_on_once(cli):
    dice, log = random.Random(4), cli.write("log", "")
    desk = [sys.executable, Path(__file__).parents[1] / "support/refund_desk.py", cli.workspace]
    for kill in range(KILLS // 2):
        wanted, in_a_wait = len(lines_of(log)) + dice.randint(2, 7), kill % 2 == 0
        deadline = time.monotonic() + 120
        with subprocess.Popen([*desk, "100", *[str(wanted)] * in_a_wait], env=cli.env) as process:
            while process.poll() is None and time.monotonic() < deadline:
                if len(lines := lines_of(log)) >= wanted and (lines[-1].startswith(b"waits") or not in_a_wait):
                    break
                time.sleep(0.001)
            time.sleep(dice.uniform(0, 0.004))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    subprocess.run([*desk, "1"], env=cli.env, check=True)

    said = [tuple(line.decode().split()) for line in lines_of(log)]
    paid = Counter(line[1] for line in said if line[0] == "paid")
    assert set(paid.values()) <= {1}
    assert all(("approved", order) in said for order in paid)
    waits = [(last[1], found[1:]) for last, found in pairwise(said) if (last[0], found[0]) == ("waits", "opened")]
    assert len(waits) >= KILLS // 4
    assert all(pending == (order,) for order, pending in waits)
    events = [event for line in lines_of(cli.journal("s")) for event in json.loads(line).get("events", ())]
    assert [event["type"] for event in events].count("turn/end") == turns_in(cli.journal("s"))
    print(f"\n{KILLS // 2} kills, {len(waits)} of them during a wait; {len(paid)} refunds", flush=True)
