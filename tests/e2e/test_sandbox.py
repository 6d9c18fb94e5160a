import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from fc_agent.workspace.sandbox import why_unavailable
from support.command import wait_until
from support.provider import Provider, call, stall

WHY_NOT = trio.run(why_unavailable, shutil.which("bwrap"))
needs_sandbox = pytest.mark.skipif(bool(WHY_NOT), reason=WHY_NOT)
GIT = "git -c user.name=t -c user.email=t@example.com"


def run(cli, *commands, options=()):
    """Passed in variables, so that the permission rules see no path and only the sandbox stands in the way."""
    cli.env |= {f"STEP{number}": command for number, command in enumerate(commands)}
    calls = [call("bash", command=f"printenv STEP{number} | bash") for number in range(len(commands))]
    with Provider([*calls, "Done."]) as provider:
        finished = cli.run(provider, "--mode", "auto", *options, "Go.")
    return [each["output"] for each in finished.events("tool/result")]


def outside(folder, command):
    return subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True, text=True).stdout


def plant(path, text="planted-secret"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def connect():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]} && echo reached"


@needs_sandbox
def test_a_command_is_confined(cli, connect):
    home = Path(cli.env["HOME"])
    plant(home / ".ssh/id_ed25519")
    plant(home / ".netrc")
    plant(home / "notes", "ordinary")
    write, read, reach, _, kept = run(
        cli,
        "echo a > inside; echo a > ../outside; echo a > ~/outside",
        f"cat ~/notes ~/.ssh/* ~/.netrc '{cli.home}'/sessions/*/*; ls -A /run | wc -l",
        connect,
        "echo kept > /tmp/file",
        "cat $TMPDIR/file",
    )
    assert os.listdir(cli.workspace) == ["inside"] and not list(home.parent.rglob("outside"))
    assert "[Sandbox: only the workspace" in write
    assert "ordinary" in read and "planted-secret" not in read and '"seq"' not in read and "\n0\n" in read
    assert "reached" not in reach and "sandbox.network" in reach
    assert kept.startswith("kept")


@needs_sandbox
def test_settings_open_and_close_it(cli, connect):
    plant(cli.workspace / "deep/er/key")
    plant(cli.workspace / "home/.aws/credentials")
    (cli.workspace.parent / "cache").mkdir()
    cli.env["HOME"] = str(cli.workspace / "home")
    cli.settings(sandbox={"network": True, "writable": ["../cache"], "hidden": ["deep/er/key"]})
    reach, _, read = run(cli, connect, "touch ../cache/a; mv deep d; mv home h", "grep -rs planted .")
    assert "reached" in reach and "planted" not in read
    assert (cli.workspace.parent / "cache/a").exists()


@needs_sandbox
def test_options_open_it_and_caches_last_but_plan_mode_stays_closed(cli, connect):
    (extra := cli.workspace.parent / "extra").mkdir()
    options = ("--network", "--add-dir", str(extra))
    steps = (connect, f'touch "{extra}/a"; echo kept > "$XDG_CACHE_HOME/a"')
    assert "reached" in run(cli, *steps, options=options)[0] and (extra / "a").exists()
    assert run(cli, 'cat "$XDG_CACHE_HOME/a"')[0].startswith("kept")
    assert "no network" in run(cli, connect, options=(*options, "--mode", "plan"))[0]


@needs_sandbox
@pytest.mark.parametrize("is_worktree", [False, True])
def test_git_commits_but_nothing_that_runs_code_is_left(cli, is_worktree):
    main = cli.workspace.parent / "main" if is_worktree else cli.workspace
    outside(main.parent, f"git init -q '{main}' && cd '{main}' && {GIT} commit -q --allow-empty -m first")
    if is_worktree:
        outside(main, f"git worktree add -qb side '{cli.workspace}'")
    config = (main / ".git/config").read_text()
    _, tried = run(
        cli,
        f"echo a > a && git add -A && {GIT} commit -qm second",
        f"git config core.pager x; touch '{main}/.git/hooks/pre-commit' .mcp.json; mv .git moved; "
        f"mkdir -p .fc-agent; touch .fc-agent/settings.json '{main}/.git/config.worktree'",
    )
    assert outside(cli.workspace, "git show --name-only --format=%s").split() == ["second", "a"]
    assert (main / ".git/config").read_text() == config
    assert not any((main / ".git" / name).exists() for name in ("hooks/pre-commit", "config.worktree"))
    assert sorted(os.listdir(cli.workspace)) == [".git", ".mcp.json.blocked", "a"]
    assert "renamed to .mcp.json.blocked" in tried


@needs_sandbox
def test_a_nested_repository_is_guarded_unless_it_is_ignored(cli):
    outside(cli.workspace, "git init -q libs/inner; git init -q build/clone; echo build > .gitignore")
    config = (git := cli.workspace / "libs/inner/.git").joinpath("config").read_text()
    run(
        cli,
        f"rm -rf build; cd libs/inner; git config core.pager x; touch .git/hooks/pre-commit a; mv .git moved; "
        f"git add a; {GIT} commit -qm first",
    )
    assert outside(git.parent, "git log --format=%s") == "first\n"
    assert (git / "config").read_text() == config
    assert not (git / "hooks/pre-commit").exists() and not (cli.workspace / "build").exists()


@needs_sandbox
@pytest.mark.parametrize(("more", "kept"), [("", True), ("git config core.fsmonitor x; touch .git/hooks/a", False)])
def test_a_new_repository_stays_only_as_far_as_it_is_plain(cli, more, kept):
    run(cli, f"git init -q; {more}")
    assert [(cli.workspace / ".git" / name).exists() for name in ("HEAD", "config", "hooks")] == [True, kept, kept]


@needs_sandbox
def test_the_check_is_confined_too(cli):
    run(cli, "touch a", options=("--verify", "touch checked ../outside; true"))
    assert (cli.workspace / "checked").exists() and not (cli.workspace.parent / "outside").exists()


@pytest.mark.parametrize("is_broken", [False, True])
def test_without_a_sandbox_nothing_runs_unasked(cli, is_broken):
    cli.settings(sandbox={"enabled": is_broken})
    if is_broken:
        plant(fake := cli.workspace.parent / "bin/bwrap", "#!/bin/sh\nexit 1")
        fake.chmod(0o700)
        cli.env["PATH"] = f"{fake.parent}:{cli.env['PATH']}"
    assert len(run(cli, "touch ran")) == 1 and not (cli.workspace / "ran").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("mode", ["danger", pytest.param("auto", marks=needs_sandbox)])
def test_a_job_and_its_daemon_die_with_a_killed_agent(cli, mode):
    os.mkfifo(fifo := cli.workspace / "alive")
    command = "exec 3> alive; (setsid sh -c 'touch up; exec sleep 100' &); sleep 100"
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)

    def nobody_holds_it():
        try:
            return os.read(reader, 1) == b""
        except BlockingIOError:
            return False

    with Provider([call("bash", command=command, run_in_background=True), stall("Done.")]) as provider:
        arguments = (*cli.run_arguments(provider), "--mode", mode, "Go.")
        with cli.start(*arguments, env={"TMPDIR": str(cli.workspace.parent)}) as process:
            try:
                wait_until((cli.workspace / "up").exists, 20)
                assert not nobody_holds_it()
            finally:
                process.kill()
    wait_until(nobody_holds_it, 20)
    os.close(reader)
