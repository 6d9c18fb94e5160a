import json
import re
import shutil
import subprocess

import pytest

from fc_agent import FileStore, SessionError
from fc_core.messages import ToolCall
from support.command import wait_until
from support.embedding import Gate, Model, agent_for, harness_for
from support.provider import Provider, call, say, stall

DANGER = ("--mode", "danger")
OLD = b"\xef\xbb\xbfone\r\ncaf\xe9"


def edit(name, old, new):
    return call("edit", file_path=name, old_string=old, new_string=new)


def turn(cli, *calls, options=()):
    cli.settings(**{"verify.enabled": False, "verifier.enabled": False})
    with Provider([say(*calls), "Done."]) as provider:
        return cli.run(provider, *DANGER, *options, "go").result["session_id"]


def rewind(cli, *arguments, code=0):
    done = cli("sessions", "rewind", *arguments, "--json")
    assert done.returncode == code, done.stderr
    result = json.loads(done.stdout)
    return result["session_id"], {each["path"]: each["outcome"] for each in result["files"]}


@pytest.mark.parametrize("git", [False, True])
def test_only_the_agents_changes_are_undone(cli, git):
    a, b, both = cli.write("a", OLD), cli.write("b", "one"), cli.write("both", "one")
    a.chmod(0o751)
    if git:
        subprocess.run("git init -q && git add .", shell=True, cwd=cli.workspace, env=cli.env, check=True)
    new = [call("write", file_path=f"new/deep/{name}", content="x") for name in "cd"]
    source = turn(cli, edit("a", "one", "two"), edit("a", "two", "three"), edit("both", "one", "two"), *new)
    b.write_text("mine")
    both.write_text("mine")
    journal = cli.journal(source).read_bytes()
    expected = {"a": "restored", "both": "kept", "new/deep/c": "removed", "new/deep/d": "removed"}

    assert rewind(cli, source, "--dry-run") == (None, expected)
    assert b"three" in a.read_bytes() and cli.sessions == [source]
    fork, files = rewind(cli, source)
    assert files == expected and set(cli.sessions) == {source, fork}
    assert "kept     both (someone else" in cli("sessions", "rewind", source, "--only", "files").stdout

    assert (a.read_bytes(), a.stat().st_mode & 0o777) == (OLD, 0o751)
    assert b.read_text() == both.read_text() == "mine" and not (cli.workspace / "new").exists()
    assert cli.journal(source).read_bytes() == journal and len(cli.sessions) == 2
    assert all(path.stat().st_mode & 0o077 == 0 for path in (cli.home / "sessions").rglob("*"))


def test_a_resumed_model_is_told_once_of_each_rewind_of_its_files(cli):
    def told():
        with Provider(["Fine."]) as provider:
            cli.run(provider, *DANGER, "--resume", source, "go on")
        return re.findall(r"The user has [^:]*: [^.]*\.", provider.requests[0].raw.decode())

    cli.write("a", "one")
    source = turn(cli, edit("a", "one", "two"), call("bash", command="touch z"))
    rewind(cli, source, "--only", "files", "--dry-run")
    assert told() == []
    rewind(cli, source, "--only", "files", "--turn", 0)
    undone = "The user has undone your work on these files (rewind 1), whatever earlier messages say: a, z."
    assert told() == told() == [undone]
    rewind(cli, source, "--undo")
    assert told() == [
        undone,
        "The user has taken back rewind 1, so these files are again as they were before it: a, z.",
    ]


def test_a_fork_undoes_its_own_turns_and_those_it_shares(cli):
    a, b = cli.write("a", "one"), cli.write("b", "one")
    source = turn(cli, edit("a", "one", "two"))
    turn(cli, edit("b", "one", "two"), options=["--continue"])
    fork, files = rewind(cli, source, "--only", "conversation")
    assert files == {}
    turn(cli, edit("a", "two", "three"), options=["--resume", fork])
    assert rewind(cli, fork, "--turn", 0)[1] == {"a": "restored"}
    assert (a.read_text(), b.read_text()) == ("one", "two")


def test_a_session_in_use_is_refused_and_a_crashed_subagent_is_undone(cli):
    a = cli.write("a", "one")
    script = [call("agent", prompt="do it"), edit("a", "one", "two"), stall("Thinking")]
    with Provider(script) as provider, cli.start(*cli.run_arguments(provider), *DANGER, "go") as process:
        try:
            wait_until(lambda: len(provider.requests) == 3)
            source = json.loads(cli("sessions", "list", "--json").stdout)[0]["id"]
            refused = cli("sessions", "rewind", source)
        finally:
            process.kill()
    assert refused.returncode == 2 and "in use" in refused.stderr and a.read_text() == "two"
    assert rewind(cli, source)[1] == {"a": "restored"} and a.read_text() == "one"


def test_the_users_links_and_edits_and_damaged_copies_restore_nothing(cli):
    a, b, c, other = cli.write("a", "one a"), cli.write("b", "one"), cli.write("c", "one"), cli.write("other", "two")
    edits = [edit(name, "one", "two") for name in "abc"]
    source = turn(cli, *edits)
    subprocess.run("echo more >> c; ln -sf other b", shell=True, cwd=cli.workspace, check=True)
    next(path for path in cli.home.glob("sessions/*/undo/*") if path.read_bytes() == b"one a").write_text("rot")
    assert rewind(cli, source, code=1)[1] == {"a": "failed", "b": "kept", "c": "kept"}
    assert (a.read_text(), b.is_symlink(), c.read_text(), other.read_text()) == ("two a", True, "twomore\n", "two")


@pytest.mark.parametrize("git", [False, True])
def test_a_module_its_import_and_a_formatter_are_undone_shown_and_redone(cli, git):
    main, other, gone = cli.write("main.py", "x=1\n"), cli.write("other.py", "y=2"), cli.write("gone", "old\n")
    if git:
        subprocess.run("git init -q && git add .", shell=True, cwd=cli.workspace, env=cli.env, check=True)
    calls = [call("write", file_path="mod.py", content="z=3\n"), edit("main.py", "x=1", "import mod\nx=1")]
    source = turn(cli, *calls, call("bash", command="sed -i.bak 's/=/ = /' *.py; rm gone *.bak"))
    patch = cli("sessions", "diff", source, "--turn", 1).stdout
    assert "-x=1\n+import mod\n+x = 1\n" in patch and "deleted file mode 100644\n--- a/gone\n" in patch

    expected = {"main.py": "restored", "other.py": "restored", "gone": "restored", "mod.py": "removed"}
    assert rewind(cli, source)[1] == expected
    assert [path.read_text() for path in (main, other, gone)] == ["x=1\n", "y=2", "old\n"]
    assert cli("sessions", "diff", source).stdout == patch
    subprocess.run(["git", "apply", "--check"], input=patch, text=True, cwd=cli.workspace, env=cli.env, check=True)

    assert rewind(cli, source, "--undo")[1] == expected | {"gone": "removed", "mod.py": "restored"}
    assert (main.read_text(), (cli.workspace / "mod.py").read_text()) == ("import mod\nx = 1\n", "z = 3\n")
    assert "No rewind" in cli("sessions", "rewind", source, "--undo").stderr
    assert "no turn 2" in cli("sessions", "diff", source, "--turn", 2).stderr


def test_a_kill_in_the_middle_of_a_command_is_named_first(cli):
    a = cli.write("a", "one")
    script = [call("bash", command="echo two > a"), call("bash", command="touch b; sleep 2")]
    with Provider(script) as provider, cli.start(*cli.run_arguments(provider), *DANGER, "go") as process:
        try:
            wait_until((cli.workspace / "b").exists)
        finally:
            process.kill()
    assert list(rewind(cli, cli.sessions[0])[1].items()) == [(".", "kept"), ("a", "restored")]
    assert a.read_text() == "one"


def writing(text):
    return ToolCall(f"call-{text}", "write", {"file_path": "a", "content": text})


@pytest.mark.anyio
@pytest.mark.parametrize("stored", [False, True])
async def test_a_live_agent_rewinds_once_it_is_idle(tmp_path, stored):
    store, gate, a = FileStore(tmp_path / "s") if stored else None, Gate(), tmp_path / "a"
    model = Model(writing("one"), "Done.", writing("two"), gate)
    async with harness_for(tmp_path, model, {"mode": "danger"}, store=store) as harness:
        agent = await harness.create(tmp_path)
        await agent.run("first")
        await agent.followup("second")
        await gate.reached.wait()
        with pytest.raises(SessionError, match="in use"):
            await harness.rewind(agent.session_id)
        gate.opened.set()
        await agent.when_idle()
        with pytest.raises(SessionError, match="from 0 to 1"):
            await harness.rewind(agent.session_id, turn=2)

        fork = harness.agents[(await harness.rewind(agent.session_id)).session_id]
        assert a.read_text() == "one"
        await agent.aclose()
        await fork.run("again")
        assert model.prompts[-1] == ["first", "again"]
        await harness.rewind(fork.session_id, turn=0, conversation=False)
        assert not a.exists()
        await fork.run("now")
        news = [each.text for each in fork.state.transcript.messages if getattr(each, "source", "") == "rewind"]
        assert len(news) == 1 and news[0].endswith(": a.")


@pytest.mark.anyio
async def test_nothing_is_written_if_the_old_bytes_cannot_be_saved(tmp_path):
    model = Model(ToolCall("r", "read", {"file_path": "a"}), writing("new"))
    async with agent_for(tmp_path, model, {"mode": "danger"}, store=FileStore(tmp_path / "s")) as agent:
        (agent.cwd / "a").write_text("old")
        (tmp_path / "s" / agent.session_id / "undo").write_text("in the way")
        await agent.run("go")
    assert "could not be saved" in model.results[1] and (agent.cwd / "a").read_text() == "old"


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_a_sandboxed_command_and_a_hook_are_undone(cli):
    a = cli.write("a", "one")
    hooks = {"PostToolUse": [{"hooks": [{"type": "command", "command": "echo hooked >> hooked"}]}]}
    cli.settings(hooks=hooks, **{"verifier.enabled": False})
    with Provider([call("bash", command="sed -i s/one/two/ a"), "Done."]) as provider:
        source = cli.run(provider, "--mode", "auto", "go").result["session_id"]
    assert rewind(cli, source)[1] == {"a": "restored", "hooked": "removed"}
    assert list(cli.workspace.iterdir()) == [a] and a.read_text() == "one"
