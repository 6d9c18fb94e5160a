"""The object on a hook's stdin, with the names and shapes that scripts written for Claude Code expect."""

import os
from pathlib import Path
from typing import Any

from fc_agent.runtime.session import Services
from fc_core.events import ToolFinished
from fc_core.jsonvalue import JsonObject
from fc_core.policies.hooks import SUBAGENT_TYPE, RunHooks

_PERMISSION_MODES = {"explore": "plan", "plan": "plan", "auto": "acceptEdits", "danger": "bypassPermissions"}


def main_services(services: Services) -> Services:
    """Those of the agent that the user talks to, however deep this subagent is."""
    info = services.agent._info
    parent = services.harness._lifecycle.agents.get(info.parent or "") if info.depth else None
    return main_services(parent._services) if parent else services


def hook_input(services: Services, request: RunHooks) -> JsonObject:
    state, cwd, main = services.agent.state, services.setup.cwd, main_services(services)
    given: dict[str, Any] = {
        "session_id": main.agent.session_id,
        "transcript_path": _journal(main),
        "cwd": str(cwd),
        "permission_mode": _PERMISSION_MODES.get(state.config.mode, "default"),
        "hook_event_name": request.event,
        **request.details,
    }
    if services is not main:
        given["agent_id"], given["agent_type"] = services.agent.session_id, SUBAGENT_TYPE
        given["agent_transcript_path"] = _journal(services)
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
            given["tool_response"] = _response(result, arguments)
            given |= {"error": result.output, "is_interrupt": False} if result.is_error else {}
    return given


def _journal(services: Services) -> str:
    return str(services.directory / "journal.jsonl") if services.directory else ""


def _with_absolute_path(arguments: JsonObject, cwd: Path) -> JsonObject:
    """Links are followed only where `..` makes that matter, so that the path still names the file the tool opens."""
    if not isinstance(given := arguments.get("file_path"), str) or not given or "\0" in given:
        return arguments
    path = cwd / os.path.expanduser(given)
    return {**arguments, "file_path": os.path.realpath(path) if ".." in path.parts else str(path)}


def _response(result: ToolFinished, arguments: JsonObject) -> JsonObject:
    response: dict[str, Any] = {"success": not result.is_error, "output": result.output}
    if "file_path" in arguments:
        response["filePath"] = arguments["file_path"]
    if result.name == "read":
        response["file"] = {"filePath": arguments.get("file_path"), "content": result.output}
    if result.name == "bash":
        printed, _, status = result.output.rpartition("\n")
        stdout = printed if status.startswith("[") else result.output
        response |= {"stdout": stdout, "stderr": "", "interrupted": False}
    return response
