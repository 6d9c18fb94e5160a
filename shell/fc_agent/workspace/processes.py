"""Running another program so that it cannot hang us, prompt the user, see our keys or outlive its call."""

import fcntl
import os
import signal
import subprocess
import sys
import termios
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import trio
from attrs import frozen

from fc_agent.workspace.handover import hand_over, handed_over

_KEY_VENDORS = (
    *("FC_AGENT", "ANTHROPIC", "OPENAI", "AZURE_OPENAI", "GEMINI", "GOOGLE", "GOOGLE_GENERATIVE_AI", "DEEPSEEK"),
    *("OPENROUTER", "GROQ", "MISTRAL", "XAI", "OLLAMA", "LLAMA", "LLAMACPP", "VLLM", "TOGETHER", "FIREWORKS"),
    *("CEREBRAS", "COHERE", "PERPLEXITY", "MOONSHOT", "DASHSCOPE"),
)
_KEY_VARIABLES = frozenset({"ANTHROPIC_AUTH_TOKEN", *(f"{vendor}_API_KEY" for vendor in _KEY_VENDORS)})
_SHORTEST_REAL_KEY = 12
_UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER", "SYSTEMD_PAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "TERM": "dumb",
}

_LINGER_S = 0.1
"""For children that are about to end anyway, such as the `tee` of `> >(tee log)`."""
_GRACE_S = 2.0
"""From TERM to KILL."""

# Ends a program and all that it started if we are killed. Its stdin is a pipe that only we hold, so the second `read`
# returns when we die, however we die. If the first fails, we died while starting the program: then only its mark finds
# it, and that may take a moment to show.
_WATCHDOG = """
sweep() { for file in $(grep -lsF "$0" /proc/[0-9]*/environ); do file=${file%/*}; kill -s KILL "${file##*/}"; done; }
if read group; then read _; kill -s KILL -- "-$group"; else sweep; sleep 1; fi
sweep; sweep; sweep
"""


def command_environment(
    environ: Mapping[str, str], secrets: Collection[str] = (), key_variables: Collection[str] = ()
) -> dict[str, str]:
    """`environ` without provider keys, and with pagers, editors and git's prompts switched off."""
    # A short word is a local server's placeholder, such as "dummy", and other variables may hold it by chance.
    exact = {key for key in secrets if len(key) >= 8 and not key.isalpha()}
    keys = [key for key in (*secrets, *map(environ.get, _KEY_VARIABLES)) if key and len(key) >= _SHORTEST_REAL_KEY]
    kept = {
        name: value
        for name, value in environ.items()
        if name not in _KEY_VARIABLES
        and name not in key_variables
        and value not in exact
        and not any(key in value for key in keys)
    }
    kept.pop("CDPATH", None)  # It could take `cd src` to another folder than the one that the permissions judged.
    # A folder that came as an archive can name any program as its fsmonitor, and `git status` would run it.
    return kept | _UNATTENDED | git_settings(kept, {"core.fsmonitor": "false"})


def git_settings(env: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """The variables that put these above git's files, after those that `env` has already."""
    first = int(count) if (count := env.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def program_path(env: Mapping[str, str], *more: str) -> str:
    """The PATH on which to find a program of our own choice. A relative entry would let the project supply it."""
    return os.pathsep.join(filter(os.path.isabs, [*os.get_exec_path(env), *more]))


class StartError(Exception):
    """The program never ran. The message says why."""


@frozen
class Exit:
    code: int
    """The exit code, or minus the number of the signal that ended the program."""
    timed_out: bool = False


async def run_process(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    on_output: Callable[[bytes], object],
    on_stderr: Callable[[bytes], object] | None = None,
    stdin: bytes | None = None,
    timeout_s: float | None = None,
) -> Exit:
    """Run a program in a session of its own, which is ended before this returns or raises.

    Without `on_stderr`, stderr is merged into `on_output`. After a timeout or a cancellation the callbacks still get
    all that was written. Raises StartError if the program cannot be started.
    """
    family = _Family()
    async with AsyncExitStack() as cleanup:
        try:
            pipes = [cleanup.enter_context(_Pipe(deliver)) for deliver in (on_output, on_stderr) if deliver]
            watchdog = await _start(
                cleanup, ("/bin/sh", "-c", _WATCHDOG, family.mark), stdin=subprocess.PIPE, cwd="/", env={}
            )
            process = await _start(
                cleanup,
                argv,
                stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
                stdout=pipes[0].write_end,
                stderr=pipes[-1].write_end,
                cwd=cwd,
                env={**env, family.mark: "1"},
            )
        except (OSError, ValueError) as error:
            why = error if os.path.isdir(cwd) else f"the folder {cwd} has been moved or deleted."
            raise StartError(f"Could not start {argv[0]}: {why}") from error
        pumps = [pipe.pump for pipe in pipes]
        try:
            with trio.CancelScope(shield=True):
                await _send(watchdog, b"%d\n" % process.pid, close=False)
            with trio.move_on_after(float("inf") if timeout_s is None else timeout_s) as clock:
                await _beside([*pumps, partial(_send, process, stdin or b"")], process.wait)
        finally:
            code = 0
            if process.poll() is not None or not hand_over(process.pid, [pipe.read_end for pipe in pipes]):
                with trio.CancelScope(shield=True):
                    try:
                        await _beside(pumps, partial(_ask_to_end, process, family))
                    finally:
                        family.signal(process.pid, signal.SIGKILL)
                    code = await process.wait()
                    for pipe in pipes:
                        pipe.drain()
    return Exit(code, clock.cancelled_caught)


async def _start(cleanup: AsyncExitStack, argv: Sequence[str], **options: object) -> trio.Process:
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True, **options}
    process: trio.Process = await trio.lowlevel.open_process(argv, **options)  # type: ignore[call-overload]
    cleanup.push_async_callback(_reap, process)
    return process


async def _reap(process: trio.Process) -> None:
    if process.pid == handed_over():
        return
    with trio.CancelScope(shield=True):
        process.kill()
        await process.wait()
        if process.stdin:
            await process.stdin.aclose()


async def _send(process: trio.Process, data: bytes, *, close: bool = True) -> None:
    if process.stdin:
        with suppress(trio.BrokenResourceError):
            await process.stdin.send_all(data)
        if close:
            await process.stdin.aclose()


async def _beside(helpers: Iterable[Callable[[], Awaitable[None]]], main: Callable[[], Awaitable[object]]) -> None:
    """Run `helpers` for as long as `main` takes. An error comes out as itself, not in a group."""
    try:
        async with trio.open_nursery() as nursery:
            for helper in helpers:
                nursery.start_soon(helper)
            await main()
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        errors = group.exceptions
        raise next((error for error in errors if not isinstance(error, trio.Cancelled)), errors[0]) from None


class _Pipe:
    """Nothing here waits for the end of file, which a child that left the session could put off for ever."""

    def __init__(self, deliver: Callable[[bytes], object]) -> None:
        self._deliver = deliver
        self.read_end, self.write_end = os.pipe()

    def __enter__(self) -> "_Pipe":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.read_end)
        os.close(self.write_end)

    async def pump(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self.read_end)
            self.drain()

    def drain(self) -> None:
        """Deliver what is in the pipe at this moment."""
        waiting = int.from_bytes(fcntl.ioctl(self.read_end, termios.FIONREAD, bytes(4)), sys.byteorder)
        if waiting:
            self._deliver(os.read(self.read_end, waiting))


async def _ask_to_end(process: trio.Process, family: "_Family") -> None:
    if process.returncode is not None and await _ends_within(process, family, _LINGER_S):
        return
    family.signal(process.pid, signal.SIGTERM, signal.SIGCONT)
    await _ends_within(process, family, _GRACE_S)


async def _ends_within(process: trio.Process, family: "_Family", seconds: float) -> bool:
    pause = 0.001  # A sandbox's first process often outlives its command by about this much.
    with trio.move_on_after(seconds):
        while process.poll() is None or family.live_groups(process.pid):
            await trio.sleep(pause)
            pause = min(2 * pause, 0.01)
        return True
    return False


class _Family:
    """All that a program starts: its session, and whatever left the session but inherited `mark` as a variable."""

    def __init__(self) -> None:
        self.mark = f"FC_AGENT_CHILD_{os.urandom(8).hex()}"
        self._has_proc = os.path.exists("/proc/self/stat")
        self._older = set(os.listdir("/proc") if self._has_proc else ())

    def signal(self, session: int, *signals: signal.Signals) -> None:
        for group in self.live_groups(session):
            with suppress(ProcessLookupError, PermissionError):
                for each in signals:
                    os.killpg(group, each)

    def live_groups(self, session: int) -> set[int]:
        """A session has more than one process group when, say, `timeout` or `set -m` has made another."""
        try:
            names = os.listdir("/proc") if self._has_proc else None
        except OSError:  # With no descriptor free, the first group can still be ended, and the exit code is known.
            names = None
        if names is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(session, 0)
                return {session}
            return set()
        groups = set()
        for pid in filter(str.isdigit, names):
            try:
                if os.getsid(int(pid)) == session or self._is_marked(pid):
                    state, _, group = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[:3]
                    # In a container whose first process reaps nothing, a zombie stays for ever.
                    if state != b"Z" or len(os.listdir(f"/proc/{pid}/task")) > 1:
                        groups.add(int(group))
            except (OSError, ValueError):  # Not `suppress`, which would double the cost for each process.
                continue
        return groups

    def _is_marked(self, pid: str) -> bool:
        return pid not in self._older and self.mark.encode() in Path("/proc", pid, "environ").read_bytes()
