"""The object on a hook's stdin, with the names and shapes that scripts written for Claude Code expect."""

import os
from pathlib import Path
from typing import Any

from fc_agent.runtime.context import PluginContext
from fc_core.config import Role
from fc_core.events import ToolFinished
from fc_core.jsonvalue import JsonObject
from fc_core.policies.hooks import SUBAGENT_TYPE, RunHooks
from fc_core.policies.roles import role_of

_PERMISSION_MODES = {"explore": "plan", "plan": "plan", "auto": "acceptEdits", "danger": "bypassPermissions"}


def hook_input(context: PluginContext, request: RunHooks) -> JsonObject:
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
        given["agent_id"], given["agent_type"] = context.session_id, SUBAGENT_TYPE
        given["agent_transcript_path"] = _journal(context)
    if request.event == "SessionStart" and state.route:
        given["model"] = state.route.model
    if request.event == "UserPromptSubmit":
        given["system_prompt"] = state.system
    if request.event in ("Stop", "SubagentStop", "TurnEnd"):
        given["last_assistant_message"] = state.turn.text
    if request.call_id:
        slot = state.turn.slot(request.call_id)
        arguments = _with_absolute_path(slot.call.arguments, cwd)
        given |= {"tool_name": request.names[0], "tool_input": arguments, "tool_use_id": request.call_id}
        if result := slot.result:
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
