"""The `bash` tool."""

import os
import shutil
import signal
from pathlib import Path

import trio

from fc_agent.providers.keys import KeyFilter
from fc_agent.tools.base import Tool, ToolContext, ToolError
from fc_agent.workspace.processes import Exit, StartError, run_process
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone
from fc_core.policies.access import Access

_DEFAULT_TIMEOUT_MS = 120_000
_MAX_ARGUMENT_BYTES = 64_000
"""Linux refuses an argument above 128 KiB. A longer command goes in through stdin."""
_RUN_STDIN = 'eval "$(command -p cat)" </dev/null'


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    argv, stdin = _invocation(arguments["command"], context)
    timeout_ms = arguments.get("timeout") or _DEFAULT_TIMEOUT_MS
    sink = context._outputs.sink(context.call_id, context.max_chars)
    keys, printed = KeyFilter(context._keys), False

    def take(data: bytes) -> None:
        nonlocal printed
        printed = printed or not data.isspace()
        if text := sink.write(keys.passed(data)):
            context.show(text)

    ended: Exit | None = None
    try:
        ended = await run_process(
            argv, cwd=context.workspace, env=context.env, on_output=take, stdin=stdin, timeout_s=timeout_ms / 1000
        )
    except trio.Cancelled:
        pass  # The output so far is the result. The caller's scope stays cancelled.
    except StartError as error:
        raise ToolError(str(error)) from error
    finally:
        sink.write(keys.held)
        status = _status(ended, timeout_ms)
        done = sink.finish(f"[{status}]" if printed else f"[No output. {status}]", is_error=ended != Exit(0))
    return done


def _invocation(command: str, context: ToolContext) -> tuple[list[str], bytes | None]:
    if "\0" in command:
        raise ToolError(r"Nothing ran: a command cannot hold a NUL character. To produce one, use printf '\0'.")
    if not command.strip():
        raise ToolError("Nothing ran: the command is empty.")
    # A relative entry of PATH would let the project supply the shell.
    folders = [folder for folder in (*os.get_exec_path(context.env), "/bin", "/usr/bin") if os.path.isabs(folder)]
    shell = shutil.which("bash", path=os.pathsep.join(folders)) or "/bin/sh"
    script = command.encode()
    if len(script) > _MAX_ARGUMENT_BYTES:
        return [shell, "-c", _RUN_STDIN], script
    return [shell, "-c", "--", command], None


def _status(ended: Exit | None, timeout_ms: float) -> str:
    if ended is None:
        return "The command was aborted before it finished"
    if ended.timed_out:
        return f"Timed out after {timeout_ms} ms and was stopped. If it needs longer, raise timeout (in milliseconds)"
    if ended.code < 0:
        names = {each.value: f" ({each.name})" for each in signal.Signals}
        return f"Killed by signal {-ended.code}{names.get(-ended.code, '')}"
    return f"Exit code {ended.code}"


def _access(arguments: JsonObject, workspace: Path) -> Access:
    return Access(command=arguments["command"])


BASH = Tool(
    ToolSpec(
        "bash",
        "Run a bash command: tests, builds, git. Returns stdout, stderr and the exit code. Each call is a new shell "
        "in the workspace root, so cd and variables do not carry over; chain steps with &&. Nothing can be "
        "interactive, and background processes end with the call. Long output is cut and saved, so do not pipe to "
        "head or tail. To view, search or change files, prefer read, grep, glob and edit.",
        {
            "type": "object",
            "properties": {
                "command": {"type": "string"},
                "timeout": {"type": "integer", "minimum": 1, "description": "Milliseconds; default 120000"},
            },
            "required": ["command"],
        },
    ),
    _run,
    _access,
    timeout_s=None,
)
