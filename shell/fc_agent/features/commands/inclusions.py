"""What a command's file pulls into its prompt: files and the output of commands, under the usual permissions."""

import inspect
import os

import trio
from attrs import evolve

from fc_agent.features.permissions import access_of, reason_for
from fc_agent.providers.keys import without_keys
from fc_agent.runtime.agent import maintain
from fc_agent.runtime.approvals import DEFER, as_approval, remember_approval
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.tool import ToolContext, ToolError
from fc_agent.workspace.instructions import mentions
from fc_core.config import Role
from fc_core.jsonvalue import JsonObject
from fc_core.messages import ToolCall
from fc_core.outcomes import Failed
from fc_core.policies import Approval
from fc_core.policies.hooks import HooksSaid, RunHooks
from fc_core.policies.hooks.entries import tool_names
from fc_core.policies.permissions import ChangeRemembered, judge_in
from fc_core.policies.permissions.access import Vouched
from fc_core.policies.roles import role_of


async def output_of(context: PluginContext, command: str) -> str:
    try:
        return await _call(context, "command", {"command": command})
    except ToolError as error:
        context.notify(f"`{command}` was not run. {error}")
        return f"[`{command}` was not run. {error}]"


async def files_named_in(context: PluginContext, text: str) -> list[str]:
    """An `@word` that names no file is only a word."""
    found = []
    for name in mentions(text):
        if os.path.isfile(context.workspace / os.path.expanduser(name)):
            try:
                found.append(f"## The file {name}\n\n{await _call(context, 'read', {'file_path': name})}")
            except ToolError as error:
                context.notify(f"@{name} was not read. {error}")
                found.append(f"[@{name} was not read. {error}]")
    return found


async def _call(context: PluginContext, role: Role, arguments: JsonObject) -> str:
    """The agent's own tool does the work, so its limits and its sandbox hold. Raises `ToolError`."""
    config = context.state.config
    name = next((each.name for each in config.tools + config.inner_tools if role_of(config, each.name) == role), None)
    if name is None:
        raise ToolError("This agent has no tool for that.")
    tool, call = context.tools[name], ToolCall(f"command-{os.urandom(4).hex()}", name, arguments)
    call, vouched = await _screened(context, call)
    await _permit(context, call, vouched)
    chars = context.options.tool_output_chars
    given = ToolContext(call_id=call.id, session=context, effect=Running(0), max_chars=chars, mode=config.mode)
    done = context.outputs.fit(call.id, await tool.run(call.arguments, given), chars)
    await trio.lowlevel.checkpoint_if_cancelled()  # A tool that is cancelled returns what it has.
    return without_keys(done.output, context.keys)


async def _screened(context: PluginContext, call: ToolCall) -> tuple[ToolCall, Vouched | None]:
    """The call as the PreToolUse hooks leave it, and their word on it. Raises `ToolError` if one blocks it."""
    run_hooks = next(filter(None, (each.request_handlers.get(RunHooks) for each in reversed(context.plugins))), None)
    if run_hooks is None:
        return call, None
    said = await run_hooks(RunHooks("PreToolUse", tool_names(call.name), call.id, call=call), context, Running(0))
    if not isinstance(said, HooksSaid):
        raise ToolError("The PreToolUse hooks could not be run.")
    if said.halt is not None or said.decision == "block":
        raise ToolError(f"A PreToolUse hook blocked it: {said.halt or said.reason}")
    # Only the one argument is taken: nothing validates others here, and a prompt has no use for a background job.
    arguments = {name: (said.arguments or {}).get(name, given) for name, given in call.arguments.items()}
    if not all(isinstance(each, str) for each in arguments.values()):
        raise ToolError(f"A PreToolUse hook gave a {', '.join(arguments)} that is not text.")
    return evolve(call, arguments=arguments), said.decision and Vouched(call.id, said.decision, said.reason)


async def _permit(context: PluginContext, call: ToolCall, vouched: Vouched | None) -> None:
    if isinstance(access := await access_of(call, context), Failed):
        raise ToolError(access.message)
    judgement = judge_in(context.state).judge(call, access, vouched)
    if judgement.decision == "deny":
        raise ToolError(judgement.reason)
    if judgement.decision == "allow":
        return
    if context.setup.approve is None:
        rules = "".join(f" --allow {rule!r}" for rule in judgement.rules)
        raise ToolError(f"It needs approval, and nobody can be asked.{rules and f' To allow it, pass{rules}.'}")
    # A session's rules can be added to only between turns, or by a turn's own call.
    narrow = judgement.rules if context.agent.status == "idle" else ()
    asked = context.setup.approve(call, reason_for(context, call, access, judgement.reason, narrow))
    answer = await asked if inspect.isawaitable(asked) else asked
    approval = Approval("nobody") if answer is DEFER else as_approval(answer)
    if approval.answer == "no":
        raise ToolError(f"The user declined. {approval.reason}".strip())
    if approval.answer == "nobody":
        raise ToolError("It needs approval, which a prompt cannot wait for. It can still be made as a tool call.")
    approval = await remember_approval(context, approval, narrow)
    if approval.answer != "once" and context.agent.status == "idle":
        await maintain(context.agent, ChangeRemembered(add=approval.rules or narrow))
