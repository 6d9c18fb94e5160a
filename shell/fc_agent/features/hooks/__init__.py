"""Runs the hooks of one event side by side, and fires the events that no policy sees."""

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from types import MappingProxyType

import trio
from attrs import evolve

from fc_agent.features.permissions import access_now, access_of, approve_call
from fc_agent.runtime.agent import Agent
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import Announcement, Plugin
from fc_agent.runtime.tool import ToolError
from fc_agent.settings.sources import Standing
from fc_core.jsonvalue import JsonObject, clean_text, digest
from fc_core.messages import ToolCall
from fc_core.payloads import Reply
from fc_core.policies import Access, Approval, Approve
from fc_core.policies.hooks import (
    EVENTS,
    HALTED_AT_APPROVAL,
    SUBAGENT_TYPE,
    Hooks,
    HooksSaid,
    RunHooks,
    commands_for,
    has_started,
    warnings_about_matchers,
)
from fc_core.policies.hooks.entries import tool_names
from fc_core.policies.permissions import judge_in
from fc_core.policies.permissions.rules import parsed
from fc_core.serde import storable

DEFAULT_TIMEOUT_S = 600
SESSION_END_TIMEOUT_S = 5
"""Short, because the user is waiting to leave."""
_MAX_REWORKED, _MAX_REWORKED_BYTES = 200, 8 * 2**20
GRACE_S = 3
"""All that a hook gets once the user has asked to stop."""


async def run_hooks(request: RunHooks, context: PluginContext, effect: Running | None = None) -> HooksSaid:
    if not commands_for(request, context.state):
        return HooksSaid()
    from fc_agent.features.hooks.protocol import together

    by_call = [together(await _run_all(asked, call, context)) for asked, call in _as_shown(request, context)]
    if request.event == "PostToolUse":
        await _report_rework(context, request.call_id)
    said = together(by_call)
    if said.decision == "allow" and any(each.decision is None for each in by_call):
        said = evolve(said, decision=None)  # To allow one file of a patch is not to allow the others.
    return storable(said)


def _call_of(request: RunHooks, context: PluginContext) -> ToolCall | None:
    return request.call or (context.state.turn.slot(request.call_id).call if request.call_id else None)


def _as_shown(request: RunHooks, context: PluginContext) -> list[tuple[RunHooks, ToolCall | None]]:
    """A script that guards edits looks at `file_path`, so it is shown a patch as one edit or write for each file."""
    call = _call_of(request, context)
    if call and (tool := context.tools.get(call.name)) and tool.stands_for:
        with suppress(ToolError, KeyError, TypeError, AttributeError):  # Validation comes later, and refuses it.
            return [
                (evolve(request, names=(*tool_names(name), call.name)), ToolCall(call.id, name, arguments))
                for name, arguments in tool.stands_for(call.arguments)
            ]
    return [(request, call)]


async def _run_all(request: RunHooks, call: ToolCall | None, context: PluginContext) -> list[HooksSaid]:
    from fc_agent.features.hooks.protocol import hook_input

    hooks = commands_for(request, context.state)
    stdin = clean_text(json.dumps(hook_input(context, request, call), ensure_ascii=False)).encode() + b"\n"
    all_said = [HooksSaid()] * len(hooks)

    async def run(index: int, hook: JsonObject) -> None:
        is_due, may_allow = await _condition(context, request, call, hook)
        if is_due and hook.get("async"):
            _in_background(context, partial(_run_one, context, request, hook, stdin))
        elif is_due:
            said = await _run_one(context, request, hook, stdin)
            all_said[index] = evolve(said, decision=None) if said.decision == "allow" and not may_allow else said

    async with trio.open_nursery() as nursery:
        for index, hook in enumerate(hooks):
            nursery.start_soon(run, index, hook)
    return all_said


async def _report_rework(context: PluginContext, call_id: str) -> None:
    """A hook such as a formatter may change what the call wrote. Counted as the agent's work, no edit goes stale."""
    result = context.state.turn.slot(call_id).result
    touches = []
    for touch in result.files[:_MAX_REWORKED] if result else ():
        path = trio.Path(context.workspace, touch.path)
        with suppress(OSError):  # The file then counts as changed by someone else, which is the safe side.
            is_written = touch.after not in ("", touch.before) and await path.is_file() and not await path.is_symlink()
            if is_written and (await path.stat()).st_size <= _MAX_REWORKED_BYTES:
                touches.append(evolve(touch, before=touch.after, after=digest(await path.read_bytes())))
    if reworked := tuple(touch for touch in touches if touch.before != touch.after):
        context.report("hooks", files=reworked)


async def _before_approval(context: PluginContext, call: ToolCall, reason: str) -> Approval | None:
    """A PermissionRequest hook's answer. Without one, Notification fires and the question is a person's."""
    names = tool_names(call.name)
    said = await run_hooks(RunHooks("PermissionRequest", names, call.id, {"reason": reason}), context)
    if said.halt is not None:
        return Approval("no", f"{HALTED_AT_APPROVAL} {said.halt or said.reason}".strip(), ends_turn=True)
    if said.decision == "block":
        return Approval("no", f"A PermissionRequest hook answered for them: {said.reason}")
    if said.decision == "allow":
        if said.arguments is None:
            return Approval("once")
        # It allowed other arguments than those that would run, and these have been judged already.
        context.notify("A PermissionRequest hook cannot rewrite a call, so its allow is ignored. Use PreToolUse.")
    message = f"fc-agent needs your permission to use {names[0]}: {reason}"
    details = {"notification_type": "permission_prompt", "title": "Permission needed", "message": message}
    await run_hooks(RunHooks("Notification", ("permission_prompt",), details=details), context)
    return None


async def _approve(request: Approve, context: PluginContext, effect: Running) -> Reply:
    call = context.state.turn.slot(request.call_id).call
    return await _before_approval(context, call, request.reason) or await approve_call(request, context, effect)


class HookRunner(Plugin):
    request_handlers = MappingProxyType({RunHooks: run_hooks, Approve: _approve})

    async def prepare_agent(self, context: PluginContext) -> None:
        self._context, self._ending = context, trio.CancelScope()
        self.trusted: Standing = (
            context.standing if context.main is context else context.main.plugin(HookRunner).trusted
        )
        """What was trusted when the session began. Hooks are not read again, so neither is this."""

    def policy_values(self, context: PluginContext) -> Mapping[str, JsonObject]:
        return {
            "hooks": {"in_subagent": context.is_subagent, "agent_type": context.options.agent_type or SUBAGENT_TYPE}
        }

    def subagent_settings(self, context: PluginContext) -> JsonObject:
        """The hooks in force. A subagent reads the files anew, and would lose a guard whose script has changed."""
        hooks = context.state.policy(Hooks)
        return {f"hooks.{event}": entries for event in EVENTS if hooks and (entries := getattr(hooks, event))}

    async def announce(self, what: Announcement, agent: Agent) -> None:
        if what == "agent/created" and (hooks := agent.state.policy(Hooks)):
            self._context.warn(*warnings_about_matchers(hooks, list(self._context.tools)))
        if what == "agent/disposed":
            await self.end_session()

    async def end_session(self) -> None:
        if not self._context.is_subagent and has_started(self._context.state):
            with self._ending:
                await run_hooks(RunHooks("SessionEnd", ("other",), details={"reason": "other"}), self._context)

    def hurry(self) -> None:
        """Leave the SessionEnd hooks only the grace. It counts from their start, or from now if they are running."""
        self._ending.relative_deadline = GRACE_S


async def _condition(
    context: PluginContext, request: RunHooks, call: ToolCall | None, hook: JsonObject
) -> tuple[bool, bool]:
    """Whether the hook runs, and whether it may allow the call. Its `if` is read as a deny and as an allow rule."""
    if "if" not in hook:
        return True, True
    state, (rule,) = context.state, parsed((hook["if"],))
    made = _call_of(request, context)
    if call is None or made is None or not rule.names(call.name):
        return False, False
    is_stand_in = call.name != made.name and call.name in context.tools
    try:
        access = access_now(context.tools[call.name], call, state) if is_stand_in else await access_of(made, context)
    except (KeyError, TypeError, AttributeError):  # Hooks come before the arguments are validated.
        return True, False
    if not isinstance(access, Access) or rule.is_idle:
        return True, False
    if rule.argument:
        return rule.matches_argument(call), False
    judge = judge_in(state)
    return judge.may_concern(rule, call, access), judge.would_allow(rule, call, access)


async def _run_one(context: PluginContext, request: RunHooks, hook: JsonObject, stdin: bytes) -> HooksSaid:
    from fc_agent.features.hooks.protocol import run_command

    file = context.plugin(HookRunner).trusted.file_of_hook(request.event, hook)
    if file and (changed := context.standing.trust.changed_script(file.path, file.scripts, hook, file.folder)):
        why = f"{request.event} hook did not run, because {changed} has changed since it was trusted"
        context.main.notify(f"The {why}. Read it, then run `fc-agent trust`.")
        # Otherwise, changing a guard's script would be a way round the guard.
        return HooksSaid(decision="ask", reason=f"the {why}") if request.event == "PreToolUse" else HooksSaid()
    timeout_s = hook.get("timeout", SESSION_END_TIMEOUT_S if request.event == "SessionEnd" else DEFAULT_TIMEOUT_S)
    is_aborted = request.details.get("stop_reason") == "aborted"
    return await run_command(
        request.event,
        hook,
        stdin,
        folder=file.folder if file else context.workspace,
        env=context.env,
        timeout_s=min(timeout_s, GRACE_S) if is_aborted else timeout_s,
        if_too_slow="The turn was cancelled." if is_aborted else 'If it needs longer, raise its "timeout".',
        notify=context.main.notify,
    )


def _in_background(context: PluginContext, run: Callable[[], Awaitable[object]]) -> None:
    """Closing the agent ends the hook, but only once it has had `GRACE_S`, or a run's last hooks would be lost."""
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

    context.start_task(task)
    context.on_close(finish)
