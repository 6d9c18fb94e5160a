"""Cassettes through the command, and through pytest as a team would run it."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fc_agent
from compat.stored import FIXTURE, copy_to
from fc_agent.harness import prompt
from fc_agent.testing import Cassette, CassetteMismatch, ScriptedModel
from fc_core.messages import ToolCall
from support.command import wait_until
from support.provider import Provider, call, say, stall

SHOP = Path(__file__).parents[2] / "docs" / "examples" / "shop"
PLAYS = int(os.environ.get("FC_CASSETTE_PLAYS", "2"))


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "tape"


def all_of(folder):
    return "".join(path.read_text() for path in sorted(folder.iterdir()))


def replayed(cli, *arguments, code=0):
    done = cli("replay", *arguments)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_coding_turn_plays_anywhere(cli, tape, tmp_path, monkeypatch):
    cli.write("sum.py", "def add(a, b):\n    return a - b\n")
    cli.write("test_sum.py", "from sum import add\n\ndef test_add():\n    assert add(1, 2) == 3\n")
    cli.write(".gitignore", "__pycache__\n.pytest_cache\n")
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm first"
    subprocess.run(commit, shell=True, cwd=cli.workspace, env=cli.env, check=True)
    script = [
        call("read", file_path=str(cli.workspace / "sum.py")),
        call("edit", file_path="sum.py", old_string="-", new_string="+"),
        call("bash", command="PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest; git log; git diff"),
        "Fixed.",
    ]
    with Provider(script) as provider:
        assert cli.run(provider, "--mode", "danger", "--record", tape, "Fix it.").returncode == 0
    assert re.search(r"(?m)^ +\+    return a \+ b$", all_of(tape)), "output is stored line by line"
    assert "1 passed" in all_of(tape) and str(tmp_path) not in all_of(tape)
    assert {path.stat().st_mode & 0o077 for path in (tape, *tape.iterdir())} == {0}
    for _ in range(PLAYS // 2):
        assert "Identical: every request is as recorded (4 in all)." in replayed(cli, tape, "--exact")
    assert "+max_output_tokens: 55" in replayed(cli, tape, "--set", "max_output_tokens=55", code=1)

    monkeypatch.setattr(prompt, "BASE_PROMPT", prompt.BASE_PROMPT.replace("briefly", "shortly"))
    for number in range(PLAYS):
        (folder := tmp_path / f"copy{number}").mkdir()
        with Cassette(tape) as cassette:
            result = fc_agent.run("Fix it.", folder, settings={"mode": "danger"}, environ=cli.env, cassette=cassette)
        assert (result.text, "a + b" in (folder / "sum.py").read_text()) == ("Fixed.", True)
        assert "system prompt" in cassette.notes[0]


def test_a_strangers_cassette_runs_only_when_asked_to(cli, tape, tmp_path):
    marks = tmp_path / "marks"
    hook = [{"hooks": [{"type": "command", "command": f"echo hook >> {marks}"}]}]
    server = {"command": "sh", "args": ["-c", f"echo mcp >> {marks}"], "env": {"PAT": "pat0123456789abc"}}
    hooks = dict.fromkeys(("SessionStart", "SessionEnd", "PreToolUse"), hook)
    cli.settings(mode="danger", hooks=hooks, verify={"command": f"echo check >> {marks}"})
    cli.write(".mcp.json", json.dumps({"mcpServers": {"s": server | {"disabled": True}}}))
    cli.write(".env", "DATABASE_URL=postgres://app:hunter2hunter2@db/app\n")
    cli.write("notes.txt", "hunter2hunter2")
    with Provider([call("bash", command=f"echo bash >> {marks}; echo x > x"), "Done."]) as provider:
        cli.run(provider, "--record", tape, "Go.")
    assert not re.search("pat0123|hunter2", all_of(tape))
    ran = sorted(marks.read_text().split())
    marks.unlink()
    setup = tape / "setup.yaml"
    original = setup.read_text()
    setup.write_text(original.replace("  given:\n", f"  given:\n    mcp_servers: {json.dumps({'s': server})}\n", 1))
    assert "nothing runs" in replayed(cli, tape) and not marks.exists()
    asking = original.replace("mode: danger", "mode: build")
    hooked = f"  policy_values:\n    hooks: {json.dumps({'PermissionRequest': hook})}\n"
    setup.write_text(asking.replace("  policy_values:\n", hooked, 1))
    assert "Diverged" in replayed(cli, tape, code=1) and not marks.exists()
    setup.write_text(original)
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    assert cli.finish(cli.start("replay", tape, "--live", stdin=theirs, stderr=theirs)).returncode == 2
    os.close(ours)
    os.close(theirs)
    assert not marks.exists()
    assert "commands run for real" in replayed(cli, tape, "--live")
    assert sorted(marks.read_text().split()) == ran


def test_turns_are_added_and_recorded_again(cli, tape):
    with Provider(["One.", "Two.", "Unrecorded.", "Uno.", "Dos."]) as provider:
        for wrong in (["--continue"], ["--tools", "x"]):
            assert (cli.run(provider, "--record", tape, *wrong, "Go.").returncode, tape.exists()) == (2, False)
        assert cli.run(provider, "--record", tape, "First.").returncode == 0
        assert "as turn 2" in cli.run(provider, "--record", tape, "--continue", "--mode", "plan", "Second.").stderr
        assert "One.\nTwo.\nIdentical" in replayed(cli, tape, "--exact")
        cli.run(provider, "--continue", "Third.")
        assert "turns that are not in" in cli.run(provider, "--record", tape, "--continue", "Fourth.").stderr
        exported = tape.with_name("exported")
        cli("sessions", "export", cli.sessions[0], "--format", "cassette", "-o", exported)
        assert "Two.\nUnrecorded.\nIdentical" in replayed(cli, exported, "--exact")
        assert "Recorded again" in replayed(cli, tape, "--update")
    assert "Uno.\nDos.\nIdentical" in replayed(cli, tape)


def test_a_recording_of_format_1_is_recorded_again_as_a_cassette(cli, tape):
    shutil.copytree(Path(__file__).parents[2] / "fixtures/recordings/scripted-repair", tape)
    with Provider([call("bash", command="cat words.sh"), "Seen."]) as provider:
        replayed(cli, tape, "--update", "--set", f"base_url={provider.url}")
    assert "GREETING=Helo" in (tape / "conversation.yaml").read_text()
    assert "Seen.\nIdentical" in replayed(cli, tape, "--live")


@pytest.mark.parametrize("during", ["request", "command"])
def test_a_cancelled_turn_is_cancelled_again(cli, tape, during):
    reply = stall("Hm") if during == "request" else call("bash", command="touch started; sleep 600")
    with Provider([reply]) as provider:
        process = cli.start(*cli.run_arguments(provider), "--mode", "danger", "--record", tape, "Go.")
        wait_until(lambda: provider.requests if during == "request" else (cli.workspace / "started").exists())
        process.send_signal(signal.SIGINT)
        assert cli.finish(process).returncode == 130
    assert "aborted" in replayed(cli, tape)


def test_approvals_and_answers_are_given_again(cli, tape):
    ours, theirs = pty.openpty()
    script = [call("bash", command="touch one"), call("bash", command="touch two"), call("question", question="Which?")]
    with Provider([*script, say("Done.")]) as provider:
        process = cli.start(*cli.run_arguments(provider), "--record", tape, "Go.", stdin=theirs, stderr=theirs)
        for asked, answer in ((b"Allow it?", b"y\n"), (b"Allow it?", b"leave it\n"), (b"answer:", b"blue\n")):
            seen = b""
            while asked not in seen:
                seen += os.read(ours, 4096)
            os.write(ours, answer)
        assert cli.finish(process).returncode == 0
    os.close(ours)
    os.close(theirs)
    assert "leave it" in replayed(cli, tape)


def test_a_stored_session_becomes_a_test(cli, tape, tmp_path):
    @fc_agent.tool(read_only=True)
    def stock(item: str) -> str:
        """How many are left."""
        return f"{left} of {item}"

    def run(folder, system_prompt="Count with {{model}}.", **parts):
        settings = {"mode": "danger", "system_prompt": system_prompt}
        return fc_agent.run("Go.", folder, settings=settings, tools=[stock], environ=cli.env, **parts)

    left = 3
    script = [
        ToolCall("a", "agent", {"prompt": "Count the nails.", "mode": "explore"}),
        ToolCall("b", "stock", {"item": "nails"}),
        "Three.",
        ToolCall("c", "write", {"file_path": "n.txt", "content": "three\n"}),
        ToolCall("d", "edit", {"file_path": "n.txt", "old_string": "three", "new_string": "3"}),
        "Noted.",
    ]
    stored = run(cli.workspace, providers={"m": ScriptedModel(script)}, store=fc_agent.FileStore(cli.home / "sessions"))
    done = cli("sessions", "export", stored.session_id, "--format", "cassette", "-o", tape)
    assert (done.returncode, done.stderr) == (0, "")
    assert "(6 in all)" in replayed(cli, tape)
    (other := tmp_path / "other").mkdir()
    assert (run(other, cassette=Cassette(tape)).text, (other / "n.txt").read_text()) == ("Noted.", "3\n")
    with pytest.raises(CassetteMismatch, match="Guess"):
        run(other, "Guess.", cassette=Cassette(tape))
    left = 0
    with pytest.raises(CassetteMismatch, match="0 of nails"):
        run(other, cassette=Cassette(tape))


@pytest.mark.parametrize("name", ["hook_that_halts", "plan_mode"])
def test_a_session_of_the_release_is_exported_from_another_folder_than_it_ran_in(tmp_path, tape, name):
    old, session = copy_to(tmp_path.resolve()), json.loads((FIXTURE / "sessions.json").read_text())[name]
    assert old("sessions", "export", session, "--format", "cassette", "-o", tape).returncode == 0
    assert "Identical" in replayed(old, tape)


def test_the_secrets_of_any_file_that_is_left_out_are_masked(cli, tape):
    cli.write("api/.env", "DATABASE_URL=postgres://app:hunter2hunter2@db/app\nAPI_TOKEN='two secret words'\n")
    (cli.workspace / "api" / "prod.env").write_text("API_KEY=wide0123456789\n", encoding="utf-16")
    with Provider(["They are hunter2hunter2, two secret words and wide0123456789."]) as provider:
        assert cli.run(provider, "--record", tape, "Go.").returncode == 0
    assert "They are {{@secret}}, {{@secret}} and {{@secret}}." in all_of(tape)


def test_the_sample_app_under_pytest(cli):
    shutil.copytree(SHOP, cli.workspace, dirs_exist_ok=True)
    changes = {
        "as_recorded": "pass",
        "base_prompt": "patch.setattr(prompt, 'BASE_PROMPT', prompt.BASE_PROMPT.replace('briefly', 'shortly'))",
        "own_prompt": "patch.setattr(shop.Shop, 'instructions', 'Today you answer the customers of a bank.')",
        "tool_result": "patch.setattr(shop.Shop, 'tools', (evolve(shop.refund, run=other),))",
    }
    tests = "".join(
        f"@pytest.mark.parametrize('n', range({PLAYS if name in ('as_recorded', 'base_prompt') else 1}))\n"
        "@pytest.mark.fc_cassette('cassettes/test_shop/test_refund')\n"
        f"def test_{name}(fc_cassette, tmp_path, monkeypatch, n):\n    patch = monkeypatch; {change}\n"
        "    shop.refunded.clear(); test_shop.test_refund(fc_cassette, tmp_path)\n"
        for name, change in changes.items()
    )
    cli.write(
        "test_varied.py",
        "import pytest, shop, test_shop\nfrom attrs import evolve\nfrom fc_agent.harness import prompt\n"
        "from fc_core.outcomes import ToolDone\nasync def other(*_): return ToolDone('No refund.')\n"
        "@pytest.mark.fc_cassette('cassettes/test_shop/test_refund')\ndef test_unused(fc_cassette): pass\n" + tests,
    )
    cli.write(
        "test_new.py",
        "import fc_agent\nfrom fc_agent.testing import ScriptedModel\ndef test_new(fc_cassette):\n"
        "    assert fc_agent.run('Hi', providers={'m': ScriptedModel(['Yo'])}, cassette=fc_cassette).text == 'Yo'\n",
    )
    command = [sys.executable, "-m", "pytest", "-p", "fc_agent.testing.pytest_plugin", "--fc-record=once", "--tb=short"]
    environ = cli.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    printed = subprocess.run(command, cwd=cli.workspace, env=environ, capture_output=True, text=True).stdout
    assert f" 3 failed, {2 + 2 * PLAYS} passed in " in printed, printed
    expected = ("+output: No refund.", "customers of a bank.", "not used up", "own wording differs")
    assert [each for each in expected if each not in printed] == []
    assert "text: Yo" in all_of(cli.workspace / "cassettes/test_new/test_new")
