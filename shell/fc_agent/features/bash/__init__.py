"""The `bash` tool."""

import shutil
import signal
from collections.abc import Callable
from pathlib import Path

import trio
from attrs import evolve

from fc_agent.features.jobs import Job, Jobs, noting_changes
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.runtime.updates import Frame, Update
from fc_agent.workspace.paths import resolve
from fc_agent.workspace.processes import Exit, StartError, program_path
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone
from fc_core.policies.permissions.access import Access

_DEFAULT_TIMEOUT_MS = 120_000
_MAX_ARGUMENT_BYTES = 64_000
"""Linux refuses an argument above 128 KiB. A longer command goes in through stdin."""
_RUN_STDIN = 'eval "$(command -p cat)" </dev/null'
_RUN_IN_FOLDER = 'cd -- "$0" && exec "$@"'


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    argv, stdin = _invocation(arguments["command"], context)
    if folder := _folder(arguments, context.workspace):
        argv = [argv[0], "-c", _RUN_IN_FOLDER, folder, *argv]
    timeout_ms = _in_milliseconds(arguments.get("timeout"))
    leaves_sandbox = bool(arguments.get("outside_sandbox")) and context.mode == "auto"
    if arguments.get("run_in_background"):

        async def body(job: Job) -> ToolDone:
            return await _execute(argv, stdin, timeout_ms, leaves_sandbox, context, job.write, is_job=True)

        jobs = context.session.plugin(Jobs)
        return jobs.start("bash", arguments["command"], noting_changes(context.session, body), context)
    sink = context.session.outputs.sink(context.call_id, context.max_chars)

    def write(text: str) -> None:
        context.show(sink.write(text.encode()))

    try:
        ending = await _execute(argv, stdin, timeout_ms or _DEFAULT_TIMEOUT_MS, leaves_sandbox, context, write)
    except BaseException:
        sink.finish()
        raise
    return evolve(sink.finish(f"[{ending.output}]", is_error=ending.is_error), details=ending.details)


async def _execute(
    argv: list[str],
    stdin: bytes | None,
    timeout_ms: int | None,
    leaves_sandbox: bool,
    context: ToolContext,
    write: Callable[[str], None],
    *,
    is_job: bool = False,
) -> ToolDone:
    """The output goes to `write`. The result only says how the command ended."""
    from fc_agent.features.bash.frames import LastFrames

    has_output, frames = False, LastFrames(holds_displays=not is_job)

    def take(text: str) -> None:
        nonlocal has_output
        has_output = has_output or not text.isspace()
        if settled := frames.passed(text):
            write(settled)

    ended: Exit | None = None
    try:
        timeout_s = timeout_ms / 1000 if timeout_ms else None
        ended = await context.session.run_process(
            argv,
            take,
            mode="danger" if leaves_sandbox else context.mode,
            stdin=stdin,
            timeout_s=timeout_s,
            call_id=context.call_id,
        )
    except trio.Cancelled:
        pass  # The output so far is the result. The caller's scope stays cancelled.
    except StartError as error:
        raise ToolError(str(error)) from error
    finally:
        if rest := frames.rest():
            write(rest)
    status = ("" if has_output else "No output. ") + _status(ended, timeout_ms)
    return ToolDone(status, is_error=ended != Exit(0), details={"exit_code": ended.code if ended else None})


def _folder(arguments: JsonObject, workspace: Path) -> str:
    """Where the command starts, with links resolved. Empty for the workspace."""
    if not (given := arguments.get("workdir")):
        return ""
    try:
        folder = resolve(workspace, given)
    except ValueError as error:
        raise ToolError(f"Nothing ran. {error}") from None
    if not folder.is_dir():
        raise ToolError(f"Nothing ran: the workdir {given!r} is not a folder. It is taken from the workspace root.")
    return "" if folder == workspace else str(folder)


def _in_milliseconds(timeout: int | None) -> int | None:
    """Many models count in seconds. So that is how a number under 100 is taken, or one such as 120, 300 or 600."""
    is_seconds = timeout is not None and (timeout < 100 or (timeout < 1000 and timeout % 60 == 0))
    return timeout * 1000 if timeout and is_seconds else timeout


def _invocation(command: str, context: ToolContext) -> tuple[list[str], bytes | None]:
    if "\0" in command:
        raise ToolError(r"Nothing ran: a command cannot hold a NUL character. To produce one, use printf '\0'.")
    if not command.strip():
        raise ToolError("Nothing ran: the command is empty.")
    shell = shutil.which("bash", path=program_path(context.env, "/bin", "/usr/bin")) or "/bin/sh"
    script = command.encode()
    if len(script) > _MAX_ARGUMENT_BYTES:
        return [shell, "-c", _RUN_STDIN], script
    return [shell, "-c", "--", command], None


def _status(ended: Exit | None, timeout_ms: int | None) -> str:
    if ended is None:
        return "The command was aborted before it finished"
    if ended.timed_out:
        return f"Timed out after {timeout_ms} ms and was stopped. If it needs longer, raise timeout (in milliseconds)"
    if ended.code < 0:
        names = {each.value: f" ({each.name})" for each in signal.Signals}
        return f"Killed by signal {-ended.code}{names.get(-ended.code, '')}"
    return f"Exit code {ended.code}"


def _access(arguments: JsonObject, workspace: Path) -> Access:
    return Access(
        command=arguments["command"],
        folder=_folder(arguments, workspace),
        leaves_sandbox=bool(arguments.get("outside_sandbox")),
    )


def _with_folder(arguments: JsonObject) -> str:
    where = f"(in {arguments['workdir']}) " if arguments.get("workdir") else ""
    where += "(outside the sandbox) " if arguments.get("outside_sandbox") else ""
    return f"{where}{arguments.get('command', '')}"


BASH = Tool(
    ToolSpec(
        "bash",
        "Run a bash command: tests, builds, git. Returns stdout, stderr and the exit code. Each call is a new shell "
        "in workdir, so cd and variables do not carry over; chain steps with &&. Nothing can be "
        "interactive, and background processes end with the call. Long output is cut and saved, so do not pipe to "
        "head or tail. To view, search or change files, prefer read, grep, glob and edit.",
        {
            "type": "object",
            "properties": {
                "command": {"type": "string"},
                "workdir": {"type": "string", "description": "Default the workspace root"},
                "timeout": {"type": "integer", "minimum": 1, "description": "Milliseconds; default 120000"},
                "run_in_background": {"type": "boolean", "description": "Start a job, with no default timeout"},
                "outside_sandbox": {"type": "boolean", "description": "Ask the user to let this one command out"},
            },
            "required": ["command"],
            "additionalProperties": False,
        },
        role="command",
        may_be_read_only=True,
        other_names=("shell", "shell_command", "exec_command", "execute_bash", "run_command", "run_shell_command"),
        other_arguments={
            **dict.fromkeys(("cwd", "dir", "dir_path", "directory", "working_dir", "working_directory"), "workdir"),
            **dict.fromkeys(("background", "is_background"), "run_in_background"),
            **dict.fromkeys(("description", "explanation", "justification"), ""),
            "cmd": "command",
            "timeout_ms": "timeout",
        },
    ),
    _run,
    _access,
    timeout_s=None,
    title=_with_folder,
    preview=lambda arguments, workspace: f"$ {_with_folder(arguments)}",
    sandboxed=True,
)


class Bash(Plugin):
    tools = (BASH,)

    async def prepare_agent(self, context: PluginContext) -> None:
        """In a large workspace the first command waits for much work. So that starts as the model begins the call."""

        def observe(update: Update) -> None:
            if type(update) is Frame and update.kind == "tool" and update.text == BASH.spec.name:
                unsubscribe()
                context.start_task(context.prepare_for_commands)

        if context.options.profile != "bare":
            unsubscribe = context.watch(observe, frames=True)
