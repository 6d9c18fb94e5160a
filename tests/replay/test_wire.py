import json
import os
import pty
import re
import shutil
import signal
from pathlib import Path

import pytest

from fc_agent.base.homes import Homes
from fc_agent.workspace.folders import memory_folder
from support.command import wait_until
from support.provider import Provider, call, cut, http_error, say, stall

RECORDINGS = Path(__file__).parents[2] / "fixtures" / "recordings"


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "tape"


def all_of(folder):
    return "".join(path.read_text() for path in sorted(folder.iterdir()))


def assert_replays(cli, tape):
    done = cli("replay", tape)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("name", ["llama-cpp-anthropic", "llama-cpp-openai-chat", "scripted-repair"])
def test_a_fixture_tells_its_story(cli, snapshot, name):
    done = assert_replays(cli, RECORDINGS / name)
    prompt = json.loads((RECORDINGS / name / "recording.json").read_text())["prompt"]
    story = f"Task: {prompt}\n{done.stderr}{done.stdout}"
    assert re.sub(r"/\S*fc-agent-replay-\w+/work", "", story) == snapshot
    assert not re.search(r"/(tmp|home|work|root|Users)/", all_of(RECORDINGS / name))
    assert cli.sessions == []


@pytest.mark.parametrize("dialect", ["openai-chat", "anthropic"])
def test_a_replay_keeps_out_of_the_workspace_even_by_absolute_path(cli, tape, dialect):
    cli.write(".git/HEAD", "ref: refs/heads/main\n")
    cli.write("AGENTS.md", "Be brief.\n")
    target = cli.write("app/a.txt", "old\n")
    cli.write("app/logo.bin", b"\xff\x00")
    cli.write("app/run.sh", "#!/bin/sh\npwd; cat a.txt link; cksum logo.bin\n").chmod(0o755)
    (cli.workspace / "app/link").symlink_to("a.txt")
    (cli.workspace / "app/empty").mkdir()
    cli.settings(mode="danger")
    (cli.home / "AGENTS.md").write_text("Be kind.\n")
    script = [
        call("read", file_path=str(target)),
        call("write", file_path=str(target), content="new\n"),
        call("bash", command="./run.sh; touch ~/mark"),
        "Done.",
    ]
    with Provider(script) as provider:
        how = {"dialect": dialect, "env": {"FC_AGENT_MAX_OUTPUT_TOKENS": "77"}}
        assert cli.run(provider, "-C", "app", "--record", tape, "Go.", **how).returncode == 0
    target.write_text("mine\n")
    (mark := Path(cli.env["HOME"], "mark")).unlink()
    cli.settings(mode="plan")
    assert "commands run for real" in assert_replays(cli, tape).stderr
    assert (target.read_text(), mark.exists()) == ("mine\n", False)
    assert str(tape.parent) not in all_of(tape)


def test_the_users_skills_and_memories_are_replayed_without_being_there(cli, tape, tmp_path):
    claude = Path(cli.env["HOME"], ".claude/skills")
    for folder in (cli.home / "skills/own", tmp_path / "linked", cli.workspace / ".agents/skills/above"):
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\ndescription: About {folder.name}.\n---\nRead steps.md.\n")
        (folder / "steps.md").write_text("One step.\n")
        (folder / ".env").write_text("hunter2\n")
    claude.mkdir(parents=True)
    (claude / "linked").symlink_to(tmp_path / "linked")
    cli.write(".git/HEAD", "ref: refs/heads/main\n")
    cli.write("app/a.txt", "")
    memories = memory_folder(Homes.find(cli.env), cli.workspace)
    memories.mkdir(parents=True)
    (memories / "target.md").write_text("The deploy target is kettle.\n")
    with Provider([say(call("skill", name="own"), call("skill", name="linked", file="steps.md")), "Done."]) as provider:
        done = cli.run(provider, "-C", "app", "--record", tape, "Which is the deploy target?")
    expected = ("About own", "About linked", "About above", "is kettle", "One step")
    assert [each for each in expected if each not in provider.requests[-1].text] == []
    assert "skills and memories" in done.stderr
    assert "hunter2" not in all_of(tape)
    for folder in (cli.home, claude):
        shutil.rmtree(folder)
    assert_replays(cli, tape)


def test_a_turn_without_a_session_replays(cli, tape):
    with Provider(["Done."]) as provider:
        cli.run(provider, "--no-session", "--record", tape, "Go.")
    assert_replays(cli, tape)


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


def test_no_secret_is_recorded(cli):
    key, tape = "sk-live-0123456789", cli.workspace / "tapes" / "one"
    cli.write(".env", "DB_PASSWORD=hunter2hunter2\n")
    cli.write("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nkeymaterial\n")
    cli.write("config.txt", f"key = {key}\n")
    cli.write(".gitignore", "build/\n")
    cli.write("build/out", "ignoredtext")
    cli.write("big.txt", "x" * 1_000_001)
    refusal = http_error(401, f"Bad key {key}", headers={"set-cookie": "cookievalue", "x-echo": key})
    with Provider([say(f"I saw {key} and hunter2hunter2.", call("glob", pattern="*.md")), refusal]) as provider:
        done = cli.run(provider, "--record", tape, "Go.", env={"OPENAI_API_KEY": key})
    assert all(name in done.stderr for name in (".env", "deploy", "config.txt", "big.txt"))
    assert not re.search("sk-live|hunter2|keymaterial|ignoredtext|cookievalue|xxxx", all_of(tape))
    assert {path.stat().st_mode & 0o077 for path in (tape, *tape.iterdir())} == {0}
    assert_replays(cli, tape)


def altered(tape, name, change):
    shutil.copytree(RECORDINGS / "scripted-repair", tape)
    document = json.loads((tape / name).read_text())
    change(document)
    (tape / name).write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("name", "change", "code", "said"),
    [
        ("workspace.json", lambda it: it["files"]["notes/words.sh"].update(text="GREETING=Yo\n"), 1, "Yo, world"),
        ("exchanges.json", lambda it: it.append(it[-1]), 1, "not used up"),
        ("exchanges.json", lambda it: it.pop(), 1, "not in the recording"),
        ("recording.json", lambda it: it.update(format=2), 2, "Upgrade"),
        ("recording.json", lambda it: it.pop("prompt"), 2, "damaged"),
        ("workspace.json", lambda it: it["files"].update({"../out": {}}), 2, "not a path"),
    ],
)
def test_a_recording_that_does_not_fit_fails(cli, tape, name, change, code, said):
    altered(tape, name, change)
    done = cli("replay", tape)
    assert (done.returncode, said in done.stdout + done.stderr) == (code, True), done


def test_set_shows_how_the_request_changes(cli):
    done = cli("replay", RECORDINGS / "scripted-repair", "--set", "max_output_tokens=55")
    assert done.returncode == 1
    assert "Request 1 of 5 differs" in done.stdout
    assert '+"max_tokens": 55' in done.stdout


@pytest.mark.parametrize(("reply", "ending"), [(cut("Half"), "failed"), (stall("Half"), "abandoned")])
def test_a_broken_exchange_breaks_again(cli, tape, reply, ending):
    with Provider([reply, "Whole."]) as provider:
        cli.run(provider, "--record", tape, "Go.", env={"FC_AGENT_STALL_TIMEOUT_S": "0.3"})
    assert json.loads((tape / "exchanges.json").read_text())[0]["ending"] == ending
    assert_replays(cli, tape)


@pytest.mark.parametrize("during", ["request", "command"])
def test_a_cancelled_turn_is_cancelled_again(cli, tape, during):
    reply = stall("Hm") if during == "request" else call("bash", command="touch started; sleep 600")
    with Provider([reply]) as provider:
        process = cli.start(*cli.run_arguments(provider), "--mode", "danger", "--record", tape, "Go.")
        wait_until(lambda: provider.requests if during == "request" else (cli.workspace / "started").exists())
        process.send_signal(signal.SIGINT)
        assert cli.finish(process).returncode == 130
    assert "aborted" in assert_replays(cli, tape).stderr


def test_approvals_are_given_again(cli, tape):
    ours, theirs = pty.openpty()
    script = [call("bash", command="touch one"), call("bash", command="touch two"), call("question", question="Which?")]
    with Provider([*script, "Done."]) as provider:
        process = cli.start(*cli.run_arguments(provider), "--record", tape, "Go.", stdin=theirs, stderr=theirs)
        for prompt, answer in ((b"Allow it?", b"y\n"), (b"Allow it?", b"leave it\n"), (b"answer:", b"blue\n")):
            seen = b""
            while prompt not in seen:
                seen += os.read(ours, 4096)
            os.write(ours, answer)
        assert [each["is_error"] for each in cli.finish(process).events("tool/result")] == [False, True, False]
    os.close(ours)
    os.close(theirs)
    assert "leave it" in assert_replays(cli, tape).stderr


def test_record_refuses_before_anything_runs(cli, tape):
    kept = cli.write("full/keep.txt", "mine")
    with Provider() as provider:
        for arguments in (["--record", "full"], ["--record", tape, "--continue"], ["--record", tape, "--tools", "x"]):
            assert cli.run(provider, *arguments, "Go.").returncode == 2
    assert (provider.requests, os.listdir(kept.parent), tape.exists()) == ([], ["keep.txt"], False)


@pytest.mark.parametrize("dialect", ["openai-chat", "anthropic"])
def test_a_recording_grows_with_the_conversation_not_with_its_square(cli, tape, dialect):
    for number in range(20):
        cli.write(f"{number}.txt", f"line of file {number}\n" * 200)
    with Provider([*(call("read", file_path=f"{number}.txt") for number in range(20)), "Done."]) as provider:
        assert cli.run(provider, "--record", tape, "Go.", dialect=dialect).returncode == 0
    stored = sum(len(each["body"]["text"]) for each in json.loads((tape / "exchanges.json").read_text()))
    assert stored < 4 * len(provider.requests[-1].raw)
