"""SIGTERM and Esc work although the project and the model bring patterns on which `re` would backtrack for ever."""

import json
import shutil
import subprocess

import pytest

from e2e.test_terminal import ENTER, ESC, terminal
from support.command import wait_until
from support.provider import Provider, call

GREP = call("grep", pattern="(a+)+$")


@pytest.fixture
def project(cli, tmp_path):
    """Its PATH has git and no `rg`, whose own engine does not backtrack."""
    (programs := tmp_path / "bin").mkdir()
    for name in ("git", "sh", "bash"):
        (programs / name).symlink_to(shutil.which(name))
    cli.env["PATH"] = str(programs)
    subprocess.run(["git", "init", "-q"], cwd=cli.workspace, env=cli.env, check=True)
    glob = "*a" * 20 + "b"
    hook = {"matcher": "(((((.*)*)*)*)*)*" * 9 + "!", "hooks": [{"type": "command", "command": "exit 2"}]}
    cli.write(".gitignore", glob)
    cli.write("a" * 200, "a" * 200 + "!\n")
    settings = {"permissions": {"deny": [f"Read({glob})"]}, "hooks": {"PreToolUse": [hook]}}
    cli.write(".fc-agent/settings.json", json.dumps(settings))
    return cli


def searches_of(process):
    listed = subprocess.run(["ps", "-Aww", "-o", "ppid=,pid=,args="], capture_output=True, text=True, check=True)
    rows = (line.split(maxsplit=2) for line in listed.stdout.splitlines())
    return [int(pid) for parent, pid, argv in rows if int(parent) == process.pid and "grep_worker" in argv]


def test_sigterm_ends_a_run(project):
    with Provider([GREP]) as provider, project.start(*project.run_arguments(provider), "--trust", "find it") as process:
        try:
            wait_until(lambda: searches_of(process))
        finally:
            process.terminate()
            finished = project.finish(process)
    assert (finished.returncode, finished.result["stop_reason"]) == (143, "aborted")
    assert "Stopped unfinished" not in finished.stdout, "the signal ended the search, and not its own time limit"


def test_esc_cancels_a_turn(project):
    with Provider([GREP, "Still here."]) as provider, terminal(project, provider, "--trust", "find it") as term:
        term.wait(lambda: searches_of(term.process))
        term.type(ESC)
        term.see_idle("Cancelled.")
        assert not searches_of(term.process)
        term.type("and now?" + ENTER)
        term.see_idle("Still here.")
        term.leave()
    assert "Stopped unfinished" not in provider.requests[1].text
