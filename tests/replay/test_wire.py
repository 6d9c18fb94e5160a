"""Recordings of format 1, which hold what went over the wire, still replay."""

import json
import os
import pty
import re
import shutil
from pathlib import Path

import pytest

from fc_agent.testing.recording.confinement import can_confine

RECORDINGS = Path(__file__).parents[2] / "fixtures" / "recordings"
DIALECTS = ["openai-chat", "anthropic", "openai-responses", "gemini"]


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "tape"


@pytest.fixture
def sandbox(tmp_path):
    if not can_confine(tmp_path):
        pytest.skip("bubblewrap does not work here")


@pytest.fixture
def no_sandbox(cli, tmp_path):
    (bwrap := tmp_path / "bin" / "bwrap").parent.mkdir()
    bwrap.write_text("#!/bin/sh\nexit 1\n")
    bwrap.chmod(0o755)
    cli.env["PATH"] = f"{bwrap.parent}{os.pathsep}{cli.env['PATH']}"


def assert_replays(cli, tape, *flags):
    done = cli("replay", tape, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def altered(tape, source, name, change):
    shutil.copytree(RECORDINGS / source, tape)
    document = json.loads((tape / name).read_text())
    change(document)
    (tape / name).write_text(json.dumps(document))


@pytest.mark.parametrize("name", ["llama-cpp-anthropic", "llama-cpp-openai-chat", "scripted-repair"])
def test_a_fixture_tells_its_story(cli, snapshot, name):
    """The model's part of it, that is: the rest is worded by today's version."""
    done = assert_replays(cli, RECORDINGS / name, "--yes")
    calls = [line.split()[1] for line in done.stderr.splitlines() if line.startswith("> ")]
    assert (calls, re.sub(r"Note: .*\n", "", done.stdout)) == snapshot
    assert cli.sessions == []


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("broken-streams", "Whole."),
        ("cancelled-request", "aborted"),
        ("cancelled-command", "aborted"),
        ("approvals", "leave it"),
        ("skills-and-memories", "run.sh"),
    ],
)
def test_what_the_person_and_the_network_did_happens_again(cli, name, said):
    done = assert_replays(cli, RECORDINGS / name, "--yes")
    assert said in done.stdout + done.stderr


OTHER_WORDS = {
    "a software engineer": "an engineer",
    "Run a bash command": "Execute a command",
    '"old_string":{"type":"string"}': '"old_string":{"type":"string","minLength":0}',
    '"name":"grep","description"': '"name":"search","description"',
    "Background as of": "Facts from",
    "Mode: auto.": "You are in auto mode.",
    '"stream":true': '"stream":true,"seed":1',
    "does not exist.": "was not found.",
    "1 replacement": "one change",
    "What git ignores is skipped": "Ignored files are skipped",
    "[Exit code 3]": "[It ended with exit code 3.]",
}


def reword(exchanges):
    """As if a version with other words had made the recording."""
    bodies = []
    for exchange in exchanges:
        body = exchange["body"]
        base = bodies[body["base"]] if "base" in body else ""
        text = base[: body.get("head", 0)] + body.get("text", "") + base[len(base) - body.get("tail", 0) :]
        bodies.append(text)
        for old, new in OTHER_WORDS.items():
            text = text.replace(old, new)
        exchange["body"] = {"text": text}
    assert [old for old in OTHER_WORDS if old not in bodies[-1] and "stream" not in old] == []


@pytest.mark.parametrize("dialect", DIALECTS)
def test_other_wording_is_only_a_note(cli, tape, dialect):
    altered(tape, f"everyday-{dialect}", "exchanges.json", reword)
    assert "wording has changed in 8 of them" in assert_replays(cli, tape).stdout
    exact = cli("replay", tape, "--exact", "--yes")
    assert (exact.returncode, "Request 1 of 8 differs" in exact.stdout) == (1, True)


def with_file(name, text):
    return "workspace.json", lambda it: it["files"][f"my project/{name}"].update(text=text)


@pytest.mark.parametrize(
    ("dialect", "name", "change", "said"),
    [
        ("gemini", "recording.json", lambda it: it.update(prompt="Change old"), "+The prompt: Change old"),
        ("anthropic", *with_file("AGENTS.md", "Be long.\n"), "AGENTS.md"),
        ("openai-chat", *with_file("b.txt", "[1, 3]\n"), "+[1, 3]"),
        ("anthropic", *with_file("status", "4\n"), "+(Exit code 4.)"),
        ("openai-responses", *with_file("c.txt", "sea\n"), "+1\tsea"),
        ("gemini", *with_file("c.txt", "nowhere\n"), "nowhere"),
        ("openai-chat", "recording.json", lambda it: it["settings"].update(mode="plan"), "+(It failed.)"),
    ],
)
def test_what_is_the_users_or_the_worlds_must_be_the_same(cli, tape, sandbox, dialect, name, change, said):
    altered(tape, f"everyday-{dialect}", name, change)
    done = cli("replay", tape)
    assert (done.returncode, said in done.stdout) == (1, True), done.stdout


def marks_left_by(cli, tmp_path, *flags):
    """The recording has a command and a hook that each make a file in $MARKS."""
    (marks := tmp_path / "marks").mkdir(exist_ok=True)
    cli.env["MARKS"] = str(marks)
    assert_replays(cli, RECORDINGS / "reaching-out", *flags)
    assert os.listdir(cli.env["HOME"]) == []
    return sorted(os.listdir(marks))


def test_only_with_consent_does_a_recording_reach_outside_the_sandbox(cli, tmp_path, sandbox):
    assert marks_left_by(cli, tmp_path) == []
    assert marks_left_by(cli, tmp_path, "--yes") == ["command", "hook"]


def test_without_consent_or_a_sandbox_results_come_from_the_recording(cli, tmp_path, no_sandbox):
    assert marks_left_by(cli, tmp_path) == []
    for name in ("everyday-openai-chat", "everyday-gemini"):
        assert "nothing runs" in assert_replays(cli, RECORDINGS / name).stderr


@pytest.mark.parametrize(("typed", "flags", "code"), [(b"\n", [], 2), (b"y\n", [], 0), (b"n\n", ["--yes"], 0)])
def test_a_person_is_asked_before_a_recording_runs(cli, typed, flags, code):
    ours, theirs = pty.openpty()
    os.write(ours, typed)
    done = cli.finish(cli.start("replay", RECORDINGS / "llama-cpp-openai-chat", *flags, stdin=theirs, stderr=theirs))
    os.write(theirs, b"THE END")
    shown = b""
    while b"THE END" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert (done.returncode, b"Run it?" in shown, b"> read" in shown) == (code, not flags, code == 0)


@pytest.mark.parametrize(
    ("name", "change", "code", "said"),
    [
        ("workspace.json", lambda it: it["files"]["notes/words.sh"].update(text="GREETING=Yo\n"), 1, "Yo, world"),
        ("exchanges.json", lambda it: it.append(it[-1]), 1, "not used up"),
        ("exchanges.json", lambda it: it.pop(), 1, "not in the recording"),
        ("recording.json", lambda it: it.update(format=99), 2, "Upgrade"),
        ("recording.json", lambda it: it.pop("prompt"), 2, "damaged"),
        ("workspace.json", lambda it: it["files"].update({"../out": {}}), 2, "not a path"),
    ],
)
def test_a_recording_that_does_not_fit_fails(cli, tape, name, change, code, said):
    altered(tape, "scripted-repair", name, change)
    done = cli("replay", tape)
    assert (done.returncode, said in done.stdout + done.stderr) == (code, True), done


def test_set_shows_how_the_request_changes(cli):
    done = cli("replay", RECORDINGS / "scripted-repair", "--set", "max_output_tokens=55")
    assert done.returncode == 1
    assert "Request 1 of 5 differs" in done.stdout
    assert '+"max_tokens": 55' in done.stdout
