"""Runs the hooks of one event side by side, and fires the events that no policy sees."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.messages import ToolCall
from fc_core.policies import Access, Approval, Inspect
from fc_core.policies.hooks import HALTED_AT_APPROVAL, HooksSaid, RunHooks, commands_for, has_started
from fc_core.policies.hooks.entries import tool_names
from fc_core.policies.permissions import judge_in
from fc_core.policies.permissions.rules import parsed
from fc_core.serde import storable

if TYPE_CHECKING:
    from fc_agent.runtime.driver import Running
    from fc_agent.runtime.session import Services

DEFAULT_TIMEOUT_S = 600
SESSION_END_TIMEOUT_S = 5
"""Short, because the user is waiting to leave."""
GRACE_S = 3
"""All that a hook gets once the user has asked to stop."""


async def run_hooks(services: "Services", request: RunHooks, _running: "Running | None" = None) -> HooksSaid:
    if not (hooks := commands_for(request, services.agent.state)):
        return HooksSaid()
    from fc_agent.features.hooks.stdin import hook_input
    from fc_agent.features.hooks.stdout import together

    stdin = clean_text(json.dumps(hook_input(services, request), ensure_ascii=False)).encode() + b"\n"
    all_said = [HooksSaid()] * len(hooks)

    async def run(index: int, hook: JsonObject) -> None:
        is_due, may_allow = await _condition(services, request, hook)
        if is_due and hook.get("async"):
            _in_background(services, partial(_run_one, services, request, hook, stdin))
        elif is_due:
            said = await _run_one(services, request, hook, stdin)
            all_said[index] = evolve(said, decision=None) if said.decision == "allow" and not may_allow else said

    async with trio.open_nursery() as nursery:
        for index, hook in enumerate(hooks):
            nursery.start_soon(run, index, hook)
    return storable(together(all_said))


async def before_approval(services: "Services", call: ToolCall, reason: str) -> Approval | None:
    """A PermissionRequest hook's answer. Without one, Notification fires and the question is a person's."""
    names = tool_names(call.name)
    said = await run_hooks(services, RunHooks("PermissionRequest", names, call.id, {"reason": reason}))
    if said.halt is not None:
        return Approval("no", f"{HALTED_AT_APPROVAL} {said.halt or said.reason}".strip(), ends_turn=True)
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


async def _condition(services: "Services", request: RunHooks, hook: JsonObject) -> tuple[bool, bool]:
    """Whether the hook runs, and whether it may allow the call. Its `if` is read as a deny and as an allow rule."""
    from fc_agent.features.permissions import inspect_call

    if "if" not in hook:
        return True, True
    state, (rule,) = services.agent.state, parsed((hook["if"],))
    if not request.call_id or not rule.names((call := state.turn.slot(request.call_id).call).name):
        return False, False
    try:
        access = await inspect_call(services, Inspect(call.id))
    except (KeyError, TypeError, AttributeError):  # Hooks come before the arguments are validated.
        return True, False
    if not isinstance(access, Access) or rule.is_idle:
        return True, False
    judge = judge_in(state)
    return judge.may_concern(rule, call, access), judge.would_allow(rule, call, access)


async def _run_one(services: "Services", request: RunHooks, hook: JsonObject, stdin: bytes) -> HooksSaid:
    from fc_agent.features.hooks.command import run_command
    from fc_agent.features.hooks.stdin import main_services

    timeout_s = hook.get("timeout", SESSION_END_TIMEOUT_S if request.event == "SessionEnd" else DEFAULT_TIMEOUT_S)
    is_aborted = request.details.get("stop_reason") == "aborted"
    return await run_command(
        request.event,
        hook,
        stdin,
        folder=services.assembly.standing.folder_of_hook(request.event, hook) or services.setup.cwd,
        env=services.command_env,
        timeout_s=min(timeout_s, GRACE_S) if is_aborted else timeout_s,
        if_too_slow="The turn was cancelled." if is_aborted else 'If it needs longer, raise its "timeout".',
        notify=main_services(services).notify,
    )


def _in_background(services: "Services", run: Callable[[], Awaitable[object]]) -> None:
    """Closing the agent ends it, but not within the grace after its start: the last hooks of a run get their time."""
    scope, done, grace_ends = trio.CancelScope(), trio.Event(), trio.current_time() + GRACE_S

    async def task() -> None:
        try:
            with scope:
                await run()
        finally:
            done.set()

    async def finish() -> None:
        scope.deadline = grace_ends
        await done.wait()

    services.harness._lifecycle.start_task(task)
    services.closing.push_async_callback(finish)
