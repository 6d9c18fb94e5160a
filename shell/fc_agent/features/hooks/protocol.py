"""Runs one hook's command by Claude Code's protocol: the object on its stdin, and what its exit and output mean.

A hook runs unsandboxed, without provider keys, and bounded in time and output.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from fc_agent.runtime.context import PluginContext
from fc_agent.workspace.processes import StartError, program_path, run_process
from fc_core.config import Role
from fc_core.events import ToolFinished
from fc_core.jsonvalue import JsonObject, clean_text, parse_json
from fc_core.messages import ToolCall
from fc_core.policies.hooks import SUBAGENT_TYPE, HooksSaid, RunHooks
from fc_core.policies.roles import role_of

MAX_OUTPUT_BYTES = 4 * 2**20
_PERMISSION_MODES = {"explore": "plan", "plan": "plan", "auto": "acceptEdits", "danger": "bypassPermissions"}
MAX_TEXT_CHARS = 10_000

_PLAIN_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")
_CANNOT_BLOCK = ("SessionStart", "SubagentStart", "Notification", "PostCompact", "TurnEnd", "SessionEnd")
_UNSUPPORTED = ("updatedToolOutput", "updatedMCPToolOutput", "updatedPermissions")
_NO_REASON = "It gave no reason."
_STRICTEST_FIRST = ("block", "ask", "allow", None)
_DECISIONS: dict[str, Literal["allow", "ask", "block"]] = {
    "allow": "allow",
    "approve": "allow",
    "ask": "ask",
    "deny": "block",
    "block": "block",
}


async def run_command(
    event: str,
    hook: JsonObject,
    stdin: bytes,
    *,
    folder: Path,
    env: Mapping[str, str],
    timeout_s: float,
    if_too_slow: str,
    notify: Callable[[str], None],
) -> HooksSaid:
    """If the hook fails, the user is told through `notify`."""

    def tell(what: str) -> None:
        notify(f"The {event} hook {hook['command'][:80]!r} {what}")

    env = {**env, "CLAUDE_PROJECT_DIR": str(folder)}
    stdout, stderr = bytearray(), bytearray()
    try:
        ended = await run_process(
            _argv(hook, env),
            cwd=folder,
            env=env,
            on_output=partial(_keep, stdout),
            on_stderr=partial(_keep, stderr),
            stdin=stdin,
            timeout_s=timeout_s,
        )
    except StartError as error:
        tell(f"did not run. {error}")
        return HooksSaid()
    if ended.timed_out:
        tell(f"was stopped after {timeout_s:g} s. {if_too_slow}")
        return HooksSaid()
    if ended.code == 0 and len(stdout) > MAX_OUTPUT_BYTES:
        tell(f"printed more than {MAX_OUTPUT_BYTES // 2**20} MiB, so its output is ignored.")
        return HooksSaid()
    return understand(event, ended.code, _decoded(stdout), _decoded(stderr), tell)


def _argv(hook: JsonObject, env: Mapping[str, str]) -> list[str]:
    if "args" in hook:
        words = (hook["command"], *hook["args"])
        return [word.replace("${CLAUDE_PROJECT_DIR}", env["CLAUDE_PROJECT_DIR"]) for word in words]
    # A relative entry of PATH would let the project supply the shell.
    shell = shutil.which("bash", path=program_path(env)) or "/bin/sh"
    return [shell, "-c", "--", hook["command"]]


def _keep(kept: bytearray, data: bytes) -> None:
    if len(kept) <= MAX_OUTPUT_BYTES:
        kept += data


def _decoded(data: bytearray) -> str:
    return clean_text(data.decode("utf-8-sig", "replace"))


def hook_input(context: PluginContext, request: RunHooks, call: ToolCall | None) -> JsonObject:
    state, cwd, main = context.state, context.workspace, context.main
    given: dict[str, Any] = {
        "session_id": main.session_id,
        "transcript_path": _journal(main),
        "cwd": str(cwd),
        "permission_mode": _PERMISSION_MODES.get(state.config.mode, "default"),
        "hook_event_name": request.event,
        **request.details,
    }
    if context.is_subagent:
        given["agent_id"], given["agent_type"] = context.session_id, context.options.agent_type or SUBAGENT_TYPE
        given["agent_transcript_path"] = _journal(context)
    if request.event == "SessionStart" and state.route:
        given["model"] = state.route.model
    if request.event == "UserPromptSubmit":
        given["system_prompt"] = state.system
    if request.event in ("Stop", "SubagentStop", "TurnEnd"):
        given["last_assistant_message"] = state.turn.text
    if call:
        arguments = _with_absolute_path(call.arguments, cwd)
        given |= {"tool_name": request.names[0], "tool_input": arguments, "tool_use_id": request.call_id}
        if request.call is None and (result := state.turn.slot(call.id).result):
            given["tool_response"] = _response(result, role_of(state.config, result.name), arguments)
            given |= {"error": result.output, "is_interrupt": False} if result.is_error else {}
    return given


def _journal(context: PluginContext) -> str:
    return str(context.directory / "journal.jsonl") if context.directory else ""


def _with_absolute_path(arguments: JsonObject, cwd: Path) -> JsonObject:
    """Links are followed only where `..` makes that matter, so that the path still names the file the tool opens."""
    if not isinstance(given := arguments.get("file_path"), str) or not given or "\0" in given:
        return arguments
    path = cwd / os.path.expanduser(given)
    return {**arguments, "file_path": os.path.realpath(path) if ".." in path.parts else str(path)}


def _response(result: ToolFinished, role: Role, arguments: JsonObject) -> JsonObject:
    response: dict[str, Any] = {"success": not result.is_error, "output": result.output}
    if "file_path" in arguments:
        response["filePath"] = arguments["file_path"]
    if role == "read":
        response["file"] = {"filePath": arguments.get("file_path"), "content": result.output}
    if role == "command":
        # The last line of a command that ran says how it ended.
        stdout = result.output.rpartition("\n")[0] if "exit_code" in result.details else result.output
        response |= {"stdout": stdout, "stderr": "", "interrupted": False}
    return response


def understand(event: str, code: int, stdout: str, stderr: str, tell: Callable[[str], None]) -> HooksSaid:
    """`tell` gets what is for the user, worded to follow the hook's name."""
    stdout = stdout.strip()
    output = parse_json(stdout).value_or(None) if stdout.startswith("{") else None
    said = _from_json(event, output, tell) if isinstance(output, Mapping) else None
    if code == 2 and event not in _CANNOT_BLOCK:
        return HooksSaid(decision="block", reason=_text(stderr) or (said and _objections(said).reason) or _NO_REASON)
    if code != 0:
        ended = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
        tell(f"{ended}. {_text(stderr)}".strip())
        return _objections(said) if said else HooksSaid()
    if said:
        return said
    if event in _PLAIN_IS_CONTEXT:
        return HooksSaid(context=_text(stdout))
    if stdout.startswith("{"):
        tell("printed something that is not valid JSON, which is ignored.")
    return HooksSaid()


def _objections(said: HooksSaid) -> HooksSaid:
    """A hook that has failed can still refuse, but it can no longer allow, rewrite or add anything."""
    if said.decision in ("block", "ask"):
        return HooksSaid(decision=said.decision, reason=said.reason, halt=said.halt)
    return HooksSaid(halt=said.halt)


def together(all_said: Sequence[HooksSaid]) -> HooksSaid:
    """The strictest decision wins, and of two rewrites the later one."""
    decision = min((said.decision for said in all_said), key=_STRICTEST_FIRST.index, default=None)
    halts = [said.halt for said in all_said if said.halt is not None]
    return HooksSaid(
        decision=decision,
        reason=_joined(said.reason for said in all_said if said.decision == decision),
        halt=_joined(halts) if halts else None,
        context=_joined(said.context for said in all_said),
        arguments=next((said.arguments for said in reversed(all_said) if said.arguments is not None), None),
        system=next((said.system for said in reversed(all_said) if said.system is not None), None),
    )


def _from_json(event: str, output: JsonObject, tell: Callable[[str], None]) -> HooksSaid:
    def take(source: JsonObject, key: str, kind: type) -> Any:
        if (value := source.get(key)) is None or isinstance(value, kind):
            return value
        tell(f"gave {value!r:.60} as {key}, which is of the wrong type and ignored.")
        return None

    specific = take(output, "hookSpecificOutput", dict) or {}
    answer = (take(specific, "decision", dict) or {}) if event == "PermissionRequest" else {}
    word = take(answer, "behavior", str) or take(specific, "permissionDecision", str) or take(output, "decision", str)
    reason = take(answer, "message", str) or take(specific, "permissionDecisionReason", str)
    reason = _text(reason or take(output, "reason", str))
    decision = None if event in _CANNOT_BLOCK else _DECISIONS.get(word)
    if word and word not in _DECISIONS:
        tell(f"gave the unknown decision {word!r:.60}, which is ignored.")
    for key in _UNSUPPORTED:
        if key in specific or key in answer:
            tell(f"gave {key}, which is not supported and is ignored.")
    if message := take(output, "systemMessage", str):
        tell(f"says: {_text(message)}")
    halts = take(output, "continue", bool) is False or (decision == "block" and take(answer, "interrupt", bool))
    system = take(specific if "systemPrompt" in specific else output, "systemPrompt", str)
    return HooksSaid(
        decision=decision,
        reason=reason or (_NO_REASON if decision == "block" else ""),
        halt=_text(take(output, "stopReason", str)) if halts else None,
        context=_text(take(specific, "additionalContext", str)),
        arguments=take(answer or specific, "updatedInput", dict),
        system=system if event == "UserPromptSubmit" else None,
    )


def _text(given: str | None) -> str:
    text = (given or "").strip()
    if len(text) <= MAX_TEXT_CHARS:
        return text
    return f"{text[:MAX_TEXT_CHARS]}\n[The hook's text is cut at {MAX_TEXT_CHARS:,} characters.]"


def _joined(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))
