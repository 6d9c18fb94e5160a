import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import trio

from fc_agent.features.bash import BASH
from fc_agent.features.bash.frames import LastFrames
from fc_agent.runtime.tool import ToolError
from fc_agent.storage.outputs import OutputStore
from fc_agent.workspace.processes import Exit, StartError, command_environment, run_process
from support.tool_context import tool_context

pytestmark = pytest.mark.anyio

IN_A_CHILD = """
import os, pathlib, re, sys, trio
from fc_agent.storage.outputs import OutputStore
from fc_agent.features.bash import BASH
from fc_agent.features.output import OUTPUT
sys.path.insert(0, TESTS)
from support.tool_context import tool_context

here = pathlib.Path.cwd()
context = tool_context(here, outputs=OutputStore(here))
peak_kb = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
start = peak_kb()
print(trio.run(BASH.run, {"command": sys.argv[1]}, context).output)
print(trio.run(OUTPUT.run, {"id": "c", "offset": 3}, context).output)
print(peak_kb() - start)
""".replace("TESTS", repr(str(Path(__file__).parents[1])))
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def bash(tmp_path):
    async def run(command, show=lambda text: None, **arguments):
        context = tool_context(tmp_path, outputs=OutputStore(tmp_path / "out"), show=show)
        return await BASH.run({"command": command, **arguments}, context)

    return run


def dies(pid):
    for _ in range(500):
        try:
            if Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False


@pytest.mark.parametrize(
    ("command", "output", "is_error"),
    [
        ("echo a; echo b >&2; printf c", "a\nb\nc\n[Exit code 0]", False),
        ("exit 3", "[No output. Exit code 3]", True),
        ("cat", "[No output. Exit code 0]", False),
        ("kill -KILL 0", "[No output. Killed by signal 9 (SIGKILL)]", True),
        (r"printf 'a\xff\xe2\x82'", "a\ufffd\ufffd\n[Exit code 0]", False),
        # The shell inherits no job of ours. `jobs` comes first, since bash may still list one that it has waited for.
        ("jobs; true & wait; echo waited", "waited\n[Exit code 0]", False),
        ("(: </dev/tty) 2>/dev/null || echo none", "none\n[Exit code 0]", False),
        ("yes | head -1", "y\n[Exit code 0]", False),
        pytest.param(f"cat; x={'a' * 300_000}; echo ${{#x}}; exit 4", "300000\n[Exit code 4]", True, id="long"),
    ],
)
async def test_reports_output_and_status(bash, command, output, is_error):
    done = await bash(command)
    assert (done.output, done.is_error) == (output, is_error)


@needs_proc
@pytest.mark.parametrize("child", ["sleep 600", "set -m; sleep 600"])
async def test_a_background_child_is_ended_not_awaited(bash, child):
    done = await bash(f"{child} & sleep 0.2; echo $!", timeout=60_000)
    assert not done.is_error
    assert dies(done.output.split()[0])


@needs_proc
async def test_a_child_that_left_the_session_ends_with_the_call(bash):
    done = await bash("setsid sleep 600 & sleep 0.2; echo $!")
    stat = Path("/proc", done.output.split()[0], "stat")
    assert not stat.exists() or ") Z " in stat.read_text()
    assert not done.is_error


async def test_git_commit_opens_no_editor(bash, monkeypatch):
    monkeypatch.setenv("GIT_EDITOR", "sleep 600;")
    done = await bash("git init -q && git -c user.name=t -c user.email=t@example.com commit --allow-empty")
    assert "empty commit message" in done.output


@needs_proc
async def test_a_timeout_keeps_the_output_and_kills_what_ignores_term(bash):
    done = await bash("trap '' TERM; sleep 600 & echo $!; wait", timeout=500)
    assert done.is_error and "Timed out after 500 ms" in done.output
    assert dies(done.output.split()[0])


async def test_cancelling_returns_the_output_so_far(bash):
    with trio.CancelScope() as scope:
        command = "trap 'echo tidied; exit' TERM; echo started; while :; do sleep 0.05 & wait; done"
        done = await bash(command, show=lambda text: scope.cancel())
    assert done.is_error
    assert done.output == "started\ntidied\n[The command was aborted before it finished]"


async def test_a_nul_runs_nothing(bash, tmp_path):
    with pytest.raises(ToolError, match="NUL"):
        await bash("touch x\0")
    assert not (tmp_path / "x").exists()


@needs_proc
def test_500_mb_take_flat_memory(tmp_path):
    command = "echo first; head -c 500000000 /dev/zero; echo; echo last"
    text = subprocess.check_output([sys.executable, "-c", IN_A_CHILD, command], cwd=tmp_path, text=True)
    (stored,) = tmp_path.iterdir()
    size = stored.stat().st_size
    stored.unlink()
    assert text.startswith("first\n") and "\nlast\n[Exit code 0]\n3\t[Only the first 64,000,000 bytes" in text
    assert 64_000_000 < size < 64_000_100
    assert int(text.split()[-1]) < 20_000


@needs_proc
def test_the_command_dies_with_us(tmp_path):
    command = "sleep 600 & sleep 0.3; echo $! > new; mv new pid; wait"
    with subprocess.Popen([sys.executable, "-c", IN_A_CHILD, command], cwd=tmp_path) as agent:
        while not (tmp_path / "pid").exists() and agent.poll() is None:
            time.sleep(0.01)
        agent.kill()
    assert dies((tmp_path / "pid").read_text())


DIE_AS_IT_STARTS = """
import os, trio
open_process = trio.lowlevel.open_process

async def open_and_die(argv, **options):
    process = await open_process(argv, **options)
    if "sleep 600" in str(argv):
        print(process.pid, flush=True)
        os.kill(os.getpid(), 9)
    return process

trio.lowlevel.open_process = open_and_die
"""


@needs_proc
def test_the_command_dies_with_us_before_we_have_told_anyone_its_id(tmp_path):
    argv = [sys.executable, "-c", DIE_AS_IT_STARTS + IN_A_CHILD, "sleep 600"]
    assert dies(subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stdout)


async def test_the_runner_feeds_stdin_and_keeps_stderr_apart(tmp_path):
    out, err, data = bytearray(), bytearray(), b"0123456789" * 100_000
    argv = ["sh", "-c", "cat; echo oh >&2"]
    ended = await run_process(
        argv, cwd=tmp_path, env=os.environ, stdin=data, on_output=out.extend, on_stderr=err.extend
    )
    assert (ended, out, err) == (Exit(0), data, b"oh\n")
    assert await run_process(["true"], cwd=tmp_path, env=os.environ, stdin=data, on_output=print) == Exit(0)


@pytest.mark.parametrize("argv", [["./missing"], ["true", "\0"], ["true", "x" * 3_000_000]], ids=["gone", "nul", "big"])
async def test_a_program_that_cannot_start_says_so(tmp_path, argv):
    with pytest.raises(StartError, match="Could not start"):
        await run_process(argv, cwd=tmp_path, env=os.environ, on_output=print)


def test_the_environment_holds_no_key():
    key, other = "sk-0123456789abcdef", "tok-0123456789abcdef"
    environ = {"OPENAI_API_KEY": key, "COPY": key, "FC_AGENT_API_KEY": "x", "AUTH": f"Bearer {other}", "MINE": "local"}
    env = command_environment({**environ, "PATH": "/usr/local/bin", "PAGER": "less"}, [other, "local", ""], ["MINE"])
    assert not env.keys() & environ.keys()
    assert (env["PATH"], env["PAGER"]) == ("/usr/local/bin", "cat")


async def test_cd_leads_only_where_the_permissions_expect(tmp_path):
    for folder in ("work/src", "elsewhere/src"):
        (tmp_path / folder).mkdir(parents=True)
    context = tool_context(tmp_path / "work", env={**os.environ, "CDPATH": str(tmp_path / "elsewhere")})
    done = await BASH.run({"command": "cd src && pwd"}, context)
    assert done.output == f"{tmp_path / 'work/src'}\n[Exit code 0]"


def test_the_spec_is_brief_and_access_names_the_command(tmp_path):
    assert len(json.dumps([BASH.spec.description, BASH.spec.parameters])) < 900
    assert BASH.access({"command": "ls"}, tmp_path).command == "ls"


async def test_workdir_is_where_the_command_runs_and_is_never_dropped(bash, tmp_path):
    for folder in ("dist", "app/dist"):
        (tmp_path / folder).mkdir(parents=True)
    with pytest.raises(ToolError, match="Nothing ran"):
        await bash("rm -r dist", workdir="ap")
    assert not (await bash("rm -r dist", workdir="app")).is_error
    assert (tmp_path / "dist").exists() and not (tmp_path / "app/dist").exists()


async def test_a_timeout_that_can_only_be_seconds_is_taken_so(bash):
    assert (await bash("sleep 0.2; echo done", timeout=120)).output.startswith("done")


async def test_a_progress_bar_leaves_its_last_frame(bash):
    done = await bash(r"for n in $(seq 600); do printf '\r\033[32m%s/600\033[0m' $n; done; printf '\na\r\nb'")
    assert done.output == "600/600 [the last of 600 frames]\na\r\nb\n[Exit code 0]"


async def test_a_display_of_several_lines_leaves_the_last_frame_of_each(bash):
    done = await bash(r"echo start; for n in $(seq 300); do printf 'a %s\nb %s\n\033[2A' $n $n; done; printf '\n\nend'")
    last = "a 300 [the last of 299 frames]\nb 300 [the last of 299 frames]"
    assert done.output == f"start\na 1\nb 1\n{last}\nend\n[Exit code 0]"


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_a_display_is_let_go_when_plain_lines_follow_however_the_output_is_split(size):
    log = "".join(f"line {n}\n" for n in range(60))
    text = "".join(f"\x1b[2A\x1b[2K\rlayer {n}\x1b[2B" for n in range(9)) + "\n" + log
    frames = LastFrames(holds_displays=True)
    passed = "".join(frames.passed(text[at : at + size]) for at in range(0, len(text), size))
    assert (passed, frames.rest()) == (f"layer 8 [the last of 9 frames]\n\n{log}", "")


def test_a_jobs_lines_are_never_held_back():
    assert LastFrames(holds_displays=False).passed("\x1b[1Aready\n").endswith("ready\n")


def test_a_placeholder_key_takes_no_other_variable_with_it():
    env = command_environment({"OPENAI_API_KEY": "dummy", "MODE": "dummy"}, ["dummy"])
    assert env["MODE"] == "dummy" and "OPENAI_API_KEY" not in env
