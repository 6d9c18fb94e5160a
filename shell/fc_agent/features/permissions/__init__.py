"""The host's half of permissions: finding out what a call would touch, and asking a person about it."""

import inspect
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import MappingProxyType

import trio
from attrs import evolve

from fc_agent.base.errors import SettingsError
from fc_agent.runtime.approvals import DEFER, Reason, as_approval, deferral, remember_approval
from fc_agent.runtime.context import CONFINED_MODES, PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import Plugin, SlashCommand
from fc_agent.runtime.tool import Tool, ToolError
from fc_core.events import Asked, Event, TurnStarted
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.messages import ToolCall
from fc_core.outcomes import Deferred, Failed
from fc_core.policies import Access, Approval, Approve, Inspect
from fc_core.policies.permissions import judge_in
from fc_core.serde import storable
from fc_core.state import State

_ASK_THE_PARENT = (
    "A subagent cannot wait for that, but the main agent can. Do not retry it: name the call in your report, so that "
    "the main agent can make it."
)


async def inspect_call(request: Inspect, context: PluginContext, effect: Running | None = None) -> Access | Failed:
    return await access_of(context.state.turn.slot(request.call_id).call, context)


async def access_of(call: ToolCall, context: PluginContext) -> Access | Failed:
    await context.reload_settings()
    tool, workspace = context.tools[call.name], context.workspace
    try:
        access = _with_given_path(tool.access(call.arguments, workspace), call, workspace)
        if access.command is not None:
            access = await _with_command(context, tool, access)
        context.reading_call = call if access.only_reads else None
        if access.confined_in:
            context.granted[call.id] = access
        return storable(_with_protected(access, context))
    except (ToolError, ValueError) as error:
        return Failed("invalid_request", str(error))


def _with_given_path(access: Access, call: ToolCall, workspace: Path) -> Access:
    """A tool names resolved paths. Deny and ask rules also match the path as the call spelt it."""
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


def _with_protected(access: Access, context: PluginContext) -> Access:
    """Marks the written paths that run later, such as a git hook or a trusted script."""
    if not (written := access.writes + access.written_as):
        return access
    from fc_agent.workspace.guarded import guarded_in

    roots, home = (str(context.workspace), *judge_in(context.state).places.added), Path(_home(context))
    guarded = [*context.standing.scripts, *(str(path) for root in roots for path in guarded_in(Path(root), home))]
    starts = tuple({f"{each}/".lower() for path in guarded for each in (path, os.path.realpath(path))})
    return evolve(access, protected=tuple(path for path in written if f"{path}/".lower().startswith(starts)))


def access_now(tool: Tool, call: ToolCall, state: State) -> Access:
    """What a call of a stored session would touch if it were made today, outside the sandbox. It blocks."""
    workspace, home = Path(state.config.workspace), judge_in(state).places.home or os.path.expanduser("~")
    try:
        access = _with_given_path(tool.access(call.arguments, workspace), call, workspace)
    except (ToolError, ValueError):
        return Access()
    return access if access.command is None else _parsed(access, state, workspace, home)


def _parsed(
    declared: Access, state: State, workspace: Path, home: str, env: Mapping[str, str] = os.environ, hides: bool = False
) -> Access:
    """Adds what its command line would touch. `hides` says that a sandbox keeps withheld files from a search."""
    from fc_agent.features.permissions.commandline.parsing import inspect_command

    is_withheld = None if hides else judge_in(state).withholder()
    found = inspect_command(declared.command or "", workspace, home, is_withheld, declared.folder, env)
    paths = ("reads", "writes", "read_as", "written_as")
    both = {name: getattr(declared, name) + getattr(found, name) for name in paths}
    return evolve(found, hosts=declared.hosts, leaves_sandbox=declared.leaves_sandbox, **both)


async def _with_command(context: PluginContext, tool: Tool, declared: Access) -> Access:
    state, mode = context.state, context.state.config.mode
    can_confine = tool.sandboxed and await context.can_confine(mode)
    if tool.sandboxed and mode == "auto" and not can_confine:
        context.plugin(Permitting).tell_of_no_sandbox(context)
    is_confined = can_confine and not (declared.leaves_sandbox and mode == "auto")
    found = await trio.to_thread.run_sync(
        _parsed, declared, state, context.workspace, _home(context), context.env, is_confined, abandon_on_cancel=True
    )
    if not is_confined:
        return found
    # The sandbox's own /tmp needs no permission, though a rule that restricts it still holds.
    judge = judge_in(state)
    reads = tuple(path for path in found.reads if not context.sandbox.is_private(path, judge, False))
    writes = tuple(path for path in found.writes if not context.sandbox.is_private(path, judge, True))
    return evolve(
        found,
        sandboxed=True,
        confined_in=mode,
        reads=reads,
        writes=writes,
        read_as=found.read_as + tuple(path for path in found.reads if path not in reads),
        written_as=found.written_as + tuple(path for path in found.writes if path not in writes),
    )


async def approve_call(request: Approve, context: PluginContext, effect: Running) -> Approval | Deferred:
    if context.setup.approve is None:
        return Approval("nobody")
    call = context.state.turn.slot(request.call_id).call
    asked = context.setup.approve(call, reason_for(context, call, request.access, request.reason, request.rules))
    answer = await asked if inspect.isawaitable(asked) else asked
    if answer is DEFER:
        # A subagent lives inside a running call of its parent, which no journal can bring back.
        return Approval("nobody", _ASK_THE_PARENT) if context.is_subagent else deferral(context)
    return await remember_approval(context, as_approval(answer), request.rules)


def reason_for(
    context: PluginContext, call: ToolCall, access: Access | None, why: str, narrow: tuple[str, ...]
) -> Reason:
    """What an approver is told. `narrow` are the rules that would allow just this call."""
    from fc_agent.features.permissions.widening import rules_to_offer

    reason = Reason(why)
    reason.rules = rules_to_offer(judge_in(context.state), call, access, narrow) if access else narrow
    reason.is_subagents = context.is_subagent
    return reason


def readable(context: PluginContext, named: Callable[[], Sequence[str]] = tuple) -> Callable[[Path | str], bool]:
    """Which files a tool may open beyond those that its call `named`, which have been judged and approved already.

    It holds the rules of this moment, so any thread may call it.
    """
    is_withheld, judged = judge_in(context.state).withholder(), cache(named)
    return lambda path: not is_withheld(str(path)) or str(path) in judged()


class Permitting(Plugin):
    request_handlers = MappingProxyType({Inspect: inspect_call, Approve: approve_call})
    live_settings = ("permissions.allow", "permissions.ask", "permissions.deny")
    _has_told = False
    _has_sandbox = False

    def __init__(self) -> None:
        self._granted: dict[str, Access] = {}

    async def prepare_agent(self, context: PluginContext) -> None:
        context.granted, mode = self._granted, context.options.mode
        if context.options.profile == "bare":
            return
        if mode in CONFINED_MODES:
            self._has_sandbox = await context.can_confine(mode)
        else:  # Trying it would slow down every start, for a change of mode that seldom comes.
            path = context.environ.get("PATH")
            self._has_sandbox = context.options.sandbox.enabled and shutil.which("bwrap", path=path) is not None

    def fold_event(self, event: Event, state: State) -> None:
        if isinstance(event, Asked) and isinstance(asked := event.request, Approve) and asked.access:
            self._granted[asked.call_id] = asked.access  # The answer may come after a resume.
        elif isinstance(event, TurnStarted):
            self._granted.clear()

    def policy_values(self, context: PluginContext) -> Mapping[str, JsonObject]:
        home, approve = os.path.realpath(_home(context)), context.setup.approve
        places = {"home": clean_text(home), "project_root": clean_text(str(context.standing.root))}
        return {
            "permissions": {**places, "added_folders": [_added(each, context) for each in context.options.add_dirs]},
            "mode_notice": {
                "has_sandbox": self._has_sandbox,
                "has_network": context.options.sandbox.network,
                "is_unattended": approve is None or (approve is DEFER and context.is_subagent),
            },
        }

    def slash_commands(self, context: PluginContext) -> Sequence[SlashCommand]:
        async def run(arguments: str) -> str:
            from fc_agent.features.permissions.listing import permissions_command

            return await permissions_command(context, arguments)

        return (SlashCommand("permissions", "List the rules, or remove one that an answer added", run),)

    def subagent_settings(self, context: PluginContext) -> JsonObject:
        """The rules in force, remembered answers included."""
        judge = judge_in(context.state)
        lists = zip(self.live_settings, (judge.allow, judge.ask, judge.deny), strict=True)
        return {key: list(dict.fromkeys(rule.text for rule in rules)) for key, rules in lists}

    def tell_of_no_sandbox(self, context: PluginContext) -> None:
        if not self._has_told:
            self._has_told = True
            context.notify("There is no sandbox here, so commands need approval in auto mode. Run: fc-agent doctor")


def _added(given: str, context: PluginContext) -> str:
    named = _home(context) + given[1:] if given == "~" or given.startswith("~/") else given
    if not os.path.isdir(path := os.path.realpath(context.workspace / named)):
        raise SettingsError(
            f"add_dirs: {given} is not a folder. Create it, or leave it out of --add-dir and the settings."
        )
    return clean_text(path)


def _home(context: PluginContext) -> str:
    return context.environ.get("HOME") or os.path.expanduser("~")
