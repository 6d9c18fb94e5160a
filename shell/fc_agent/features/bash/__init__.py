"""The `bash` tool."""

import codecs
import shutil
import signal
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from fc_agent.providers.keys import KeyFilter
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.workspace.processes import Exit, StartError, program_path, run_process
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone
from fc_core.policies.permissions.access import Access

if TYPE_CHECKING:
    from fc_agent.features.jobs import Job

_TAIL_CHARS = 4000
_DEFAULT_TIMEOUT_MS = 120_000
_MAX_ARGUMENT_BYTES = 64_000
"""Linux refuses an argument above 128 KiB. A longer command goes in through stdin."""
_RUN_STDIN = 'eval "$(command -p cat)" </dev/null'


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    argv, stdin = _invocation(arguments["command"], context)
    if arguments.get("run_in_background") and context._services is not None:
        from fc_agent.features.jobs import noting_changes

        async def body(job: "Job") -> ToolDone:
            return await _execute(argv, stdin, arguments.get("timeout"), context, job.write)

        services = context._services
        return services.jobs.start("bash", arguments["command"], noting_changes(services, body), context)
    sink = context._outputs.sink(context.call_id, context.max_chars)

    def write(text: str) -> None:
        context.show(sink.write(text.encode()))

    try:
        ending = await _execute(argv, stdin, arguments.get("timeout") or _DEFAULT_TIMEOUT_MS, context, write)
    except BaseException:
        sink.finish()
        raise
    return sink.finish(f"[{ending.output}]", is_error=ending.is_error)


async def _execute(
    argv: list[str], stdin: bytes | None, timeout_ms: int | None, context: ToolContext, write: Callable[[str], None]
) -> ToolDone:
    """The output goes to `write`. The result only says how the command ended."""
    keys, decoder = KeyFilter(context._keys), codecs.getincrementaldecoder("utf-8")("replace")
    services, tail, is_sandboxed = context._services, "", False
    notes: list[str] = []

    def take(text: str) -> None:
        nonlocal tail
        if text:
            tail = tail if text.isspace() else (tail + text)[-_TAIL_CHARS:]
            write(text)

    ended: Exit | None = None
    try:
        is_sandboxed = services is not None and context._mode == "auto" and await services.has_sandbox()
        with services.sandboxed(argv, notes) if services and is_sandboxed else nullcontext(argv) as line:
            ended = await run_process(
                line,
                cwd=context.workspace,
                env=context.env,
                on_output=lambda data: take(decoder.decode(keys.passed(data))),
                stdin=stdin,
                timeout_s=timeout_ms / 1000 if timeout_ms else None,
            )
    except trio.Cancelled:
        pass  # The output so far is the result. The caller's scope stays cancelled.
    except StartError as error:
        raise ToolError(str(error)) from error
    take(decoder.decode(keys.held, final=True))
    if services and is_sandboxed and ended and ended.code:
        from fc_agent.workspace.sandbox import hint_for

        notes.append(hint_for(tail, services.assembly.settings.options.sandbox))
    for note in filter(None, notes):
        take(f"{note}\n" if tail[-1:] in ("", "\n") else f"\n{note}\n")
    return ToolDone(("" if tail else "No output. ") + _status(ended, timeout_ms), is_error=ended != Exit(0))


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
                "run_in_background": {"type": "boolean", "description": "Start a job, with no default timeout"},
            },
            "required": ["command"],
        },
    ),
    _run,
    _access,
    timeout_s=None,
)
