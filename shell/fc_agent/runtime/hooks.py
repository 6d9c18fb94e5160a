"""Runs the user's hook commands: side by side, unsandboxed, without provider keys, bounded in time and output."""

import json
import os
import shutil
from functools import partial
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from fc_agent.workspace.processes import StartError, run_process
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.messages import ToolCall
from fc_core.policies import Approval
from fc_core.policies._hook_entries import tool_names
from fc_core.policies.hooks import HALTED_AT_APPROVAL, HooksSaid, RunHooks, commands_for, has_started
from fc_core.serde import storable

if TYPE_CHECKING:
    from fc_agent.runtime.services import Services

DEFAULT_TIMEOUT_S = 60
GRACE_S = 3
"""All that a hook gets once the user has asked to stop."""
MAX_OUTPUT_BYTES = 4 * 2**20


async def run_hooks(services: "Services", request: RunHooks, _running: object = None) -> HooksSaid:
    if not (hooks := commands_for(request, services.agent.state)):
        return HooksSaid()
    from fc_agent.runtime.hook_input import hook_input
    from fc_agent.runtime.hook_output import together

    stdin = clean_text(json.dumps(hook_input(services, request), ensure_ascii=False)).encode() + b"\n"
    all_said = [HooksSaid()] * len(hooks)

    async def run(index: int) -> None:
        all_said[index] = await _run_one(services, request, hooks[index], stdin)

    async with trio.open_nursery() as nursery:
        for index in range(len(hooks)):
            nursery.start_soon(run, index)
    return storable(together(all_said))


async def before_approval(services: "Services", call: ToolCall, reason: str) -> Approval | None:
    """A PermissionRequest hook's answer. Without one, Notification fires and the question is a person's."""
    names = tool_names(call.name)
    said = await run_hooks(services, RunHooks("PermissionRequest", names, call.id, {"reason": reason}))
    if said.halt is not None:
        return Approval("no", f"{HALTED_AT_APPROVAL} {said.halt or said.reason}")
    if said.decision == "block":
        return Approval("no", f"A PermissionRequest hook answered for them: {said.reason}")
    if said.decision == "allow":
        if said.arguments is None:
            return Approval("once")
        # It allowed other arguments than those that would run, and these have been judged already.
        services.notify("A PermissionRequest hook cannot rewrite a call, so its allow is ignored. Use PreToolUse.")
    message = f"fc-agent needs your permission to use {names[0]}: {reason}"
    details = {"notification_type": "permission_prompt", "title": "Permission needed", "message": message}
    await run_hooks(services, RunHooks("Notification", ("permission_prompt",), details=details))
    return None


async def end_session(services: "Services") -> None:
    if not services.agent._info.depth and has_started(services.agent.state):
        with services.ending_session:
            await run_hooks(services, RunHooks("SessionEnd", ("other",), details={"reason": "other"}))


def hurry_session_end(services: "Services") -> None:
    """The grace counts from the start of the SessionEnd hooks, or from now if they are running."""
    services.ending_session.relative_deadline = GRACE_S


async def _run_one(services: "Services", request: RunHooks, hook: JsonObject, stdin: bytes) -> HooksSaid:
    from fc_agent.runtime.hook_output import understand

    event, is_aborted = request.event, request.details.get("stop_reason") == "aborted"

    def tell(what: str) -> None:
        services.notify(f"The {event} hook {hook['command'][:80]!r} {what}")

    cwd, timeout_s = services.setup.cwd, hook.get("timeout", DEFAULT_TIMEOUT_S)
    timeout_s = min(timeout_s, GRACE_S) if is_aborted else timeout_s
    env = services.command_env | {"CLAUDE_PROJECT_DIR": str(cwd)}
    # A relative entry of PATH would let the project supply the shell.
    shell = shutil.which("bash", path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path(env)))) or "/bin/sh"
    stdout, stderr = bytearray(), bytearray()
    try:
        ended = await run_process(
            [shell, "-c", "--", hook["command"]],
            cwd=cwd,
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
        why = "The turn was cancelled." if is_aborted else 'If it needs longer, raise its "timeout".'
        tell(f"was stopped after {timeout_s:g} s. {why}")
        return HooksSaid()
    if ended.code == 0 and len(stdout) > MAX_OUTPUT_BYTES:
        tell(f"printed more than {MAX_OUTPUT_BYTES // 2**20} MiB, so its output is ignored.")
        return HooksSaid()
    said = understand(event, ended.code, _decoded(stdout), _decoded(stderr), tell)
    return evolve(said, decision=None) if "if" in hook and said.decision == "allow" else said


def _keep(kept: bytearray, data: bytes) -> None:
    if len(kept) <= MAX_OUTPUT_BYTES:
        kept += data


def _decoded(data: bytearray) -> str:
    return clean_text(data.decode("utf-8-sig", "replace"))
