"""The host's half of permissions: finding out what a call would touch, and asking a person about it."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import MappingProxyType

import trio
from attrs import evolve

from fc_agent.runtime.approvals import DEFER, as_approval, remember_approval
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool, ToolError
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.messages import ToolCall
from fc_core.outcomes import Deferred, Failed
from fc_core.policies import Access, Approval, Approve, Inspect
from fc_core.policies.permissions import judge_in
from fc_core.serde import storable
from fc_core.state import State


async def inspect_call(request: Inspect, context: PluginContext, effect: Running | None = None) -> Access | Failed:
    await context.reload_settings()
    call = context.state.turn.slot(request.call_id).call
    tool, workspace = context.tools[call.name], context.workspace
    try:
        access = _with_given_path(tool.access(call.arguments, workspace), call, workspace)
        return storable(access if access.command is None else await _with_command(context, tool, access))
    except (ToolError, ValueError) as error:
        return Failed("invalid_request", str(error))


def _with_given_path(access: Access, call: ToolCall, workspace: Path) -> Access:
    given = call.arguments.get("file_path") or call.arguments.get("path")
    if not isinstance(given, str):
        return access
    path = os.path.normpath(os.path.join(workspace, os.path.expanduser(given)))
    if path in access.reads or path in access.writes:
        return access
    return evolve(
        access,
        read_as=access.read_as + (path,) * bool(access.reads),
        written_as=access.written_as + (path,) * bool(access.writes),
    )


def access_now(tool: Tool, call: ToolCall, state: State) -> Access:
    """What a call of a stored session would touch if it were made today, outside the sandbox. It blocks."""
    workspace, home = Path(state.config.workspace), judge_in(state).places.home or os.path.expanduser("~")
    try:
        access = _with_given_path(tool.access(call.arguments, workspace), call, workspace)
    except (ToolError, ValueError):
        return Access()
    return access if access.command is None else _parsed(access, state, workspace, home)


def _parsed(declared: Access, state: State, workspace: Path, home: str) -> Access:
    from fc_agent.features.permissions.commandline.parsing import inspect_command

    judge = judge_in(state)
    found = inspect_command(
        declared.command or "",
        workspace,
        home,
        lambda path: judge.bars_reading(path) or judge.keeps_secret(path),
        declared.folder,
    )
    paths = ("reads", "writes", "read_as", "written_as")
    both = {name: getattr(declared, name) + getattr(found, name) for name in paths}
    return evolve(found, hosts=declared.hosts, **both)


async def _with_command(context: PluginContext, tool: Tool, declared: Access) -> Access:
    found = await trio.to_thread.run_sync(
        _parsed, declared, context.state, context.workspace, _home(context), abandon_on_cancel=True
    )
    mode = context.state.config.mode
    sandboxed = tool.sandboxed and await context.can_confine(mode)
    if tool.sandboxed and mode == "auto" and not sandboxed:
        context.plugin(Permitting).tell_of_no_sandbox(context)
    return evolve(found, sandboxed=sandboxed)


async def approve_call(request: Approve, context: PluginContext, effect: Running) -> Approval | Deferred:
    if context.setup.approve is None:
        return Approval("nobody")
    asked = context.setup.approve(context.state.turn.slot(request.call_id).call, request.reason)
    answer = await asked if inspect.isawaitable(asked) else asked
    if answer is DEFER:
        # A subagent lives inside a running call of its parent, which no journal can bring back.
        return Approval("nobody") if context.is_subagent else Deferred()
    return await remember_approval(context, as_approval(answer), request.rules)


def readable(context: PluginContext, named: Callable[[], Sequence[str]] = tuple) -> Callable[[Path], bool]:
    """Which files a tool may open beyond those that its call `named`, which have been judged and approved already.

    It holds the rules of this moment, so any thread may call it.
    """
    judge, judged = judge_in(context.state), cache(named)
    return lambda path: not (judge.bars_reading(str(path)) or judge.keeps_secret(str(path))) or str(path) in judged()


class Permitting(Plugin):
    request_handlers = MappingProxyType({Inspect: inspect_call, Approve: approve_call})
    live_settings = ("permissions.allow", "permissions.ask", "permissions.deny")
    _has_told = False

    def policy_values(self, context: PluginContext) -> Mapping[str, JsonObject]:
        home = os.path.realpath(_home(context))
        return {"permissions": {"home": clean_text(home), "project_root": clean_text(str(context.standing.root))}}

    def subagent_settings(self, context: PluginContext) -> JsonObject:
        """The rules in force, remembered answers included."""
        judge = judge_in(context.state)
        lists = zip(self.live_settings, (judge.allow, judge.ask, judge.deny), strict=True)
        return {key: list(dict.fromkeys(rule.text for rule in rules)) for key, rules in lists}

    def tell_of_no_sandbox(self, context: PluginContext) -> None:
        if not self._has_told:
            self._has_told = True
            context.notify("There is no sandbox here, so commands need approval in auto mode. Run: fc-agent doctor")


def _home(context: PluginContext) -> str:
    return context.environ.get("HOME") or os.path.expanduser("~")
