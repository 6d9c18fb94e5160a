"""The host's half of permissions: finding out what a call would touch, and asking a person about it."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from weakref import WeakSet

import trio
from attrs import evolve

from fc_agent.base.errors import SettingsError
from fc_agent.runtime.driver import Running
from fc_agent.runtime.reloading import reload_rules
from fc_agent.runtime.session import Services
from fc_agent.runtime.tool import ToolError
from fc_core.messages import ToolCall
from fc_core.outcomes import Failed
from fc_core.payloads import Reply
from fc_core.policies import Access, Approval, Approve, Inspect
from fc_core.policies.permissions import judge_in
from fc_core.serde import storable
from fc_core.state import State

_TOLD_OF_NO_SANDBOX: WeakSet[object] = WeakSet()


async def inspect_call(services: Services, request: Inspect, running: Running | None = None) -> Reply:
    await reload_rules(services)
    call, workspace = services.agent.state.turn.slot(request.call_id).call, services.setup.cwd
    try:
        access = _with_given_path(services.assembly.tools[call.name].access(call.arguments, workspace), call, workspace)
        return storable(access if access.command is None else await _with_command(services, call, access))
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


async def _with_command(services: Services, call: ToolCall, declared: Access) -> Access:
    from fc_agent.features.permissions.commandline.parsing import inspect_command

    judge = judge_in(services.agent.state)
    found = await trio.to_thread.run_sync(
        inspect_command,
        declared.command or "",
        services.setup.cwd,
        services.command_env.get("HOME") or os.path.expanduser("~"),
        lambda path: judge.bars_reading(path) or judge.keeps_secret(path),
        abandon_on_cancel=True,
    )
    wants_sandbox = call.name == "bash" and services.agent.state.config.mode == "auto"
    sandboxed = wants_sandbox and await services.has_sandbox()
    if wants_sandbox and not sandboxed and services not in _TOLD_OF_NO_SANDBOX:
        _TOLD_OF_NO_SANDBOX.add(services)
        services.notify("There is no sandbox here, so commands need approval in auto mode. Run: fc-agent doctor")
    paths = ("reads", "writes", "read_as", "written_as")
    both = {name: getattr(declared, name) + getattr(found, name) for name in paths}
    return evolve(found, hosts=declared.hosts, sandboxed=sandboxed, **both)


async def approve_call(services: Services, request: Approve, running: Running) -> Reply:
    call = services.agent.state.turn.slot(request.call_id).call
    approval = await services.before_approval(call, request.reason) or await _ask(services, call, request.reason)
    if approval.answer in ("session", "project"):
        return await remember_approval(services, approval, request.rules)
    return approval


async def _ask(services: Services, call: ToolCall, reason: str) -> Approval:
    if services.setup.approve is None:
        return Approval("nobody")
    asked = services.setup.approve(call, reason)
    answer = await asked if inspect.isawaitable(asked) else asked
    return storable(answer) if isinstance(answer, Approval) else Approval("once" if answer is True else "no")


async def remember_approval(services: Services, approval: Approval, rules: tuple[str, ...]) -> Approval:
    from fc_agent.settings.sources import remember

    if not rules:
        services.notify("Allowed once: no allow rule can cover this call.")
        return Approval("once")
    if approval.answer == "project":
        try:
            await trio.to_thread.run_sync(remember, services.around.homes, services.setup.cwd, rules)
        except (OSError, SettingsError) as error:
            services.notify(f"The answer could not be saved for the project: {error}")
            approval = Approval("session")
    services.notify(f"Allowed for this {approval.answer}: {', '.join(rules)}")
    return approval


def inherited_rules(parent: State) -> dict[str, list[str]]:
    """Settings that give a subagent the rules in force, remembered answers included."""
    judge = judge_in(parent)
    lists = {"allow": judge.allow, "ask": judge.ask, "deny": judge.deny}
    return {f"permissions.{name}": list(dict.fromkeys(rule.text for rule in rules)) for name, rules in lists.items()}


def may_read(services: Services, call: ToolCall) -> Callable[[Path], bool]:
    """Which files a search may open. It holds the rules of this moment, so any thread may call it."""
    judge = judge_in(services.agent.state)
    tool, workspace = services.assembly.tools[call.name], services.setup.cwd

    def allows(path: Path) -> bool:
        if not judge.bars_reading(str(path)) and not judge.keeps_secret(str(path)):
            return True
        # A file that the call names itself has been judged, and approved if need be.
        if not named:
            named.append(tool.access(call.arguments, workspace).reads)
        return str(path) in named[0]

    named: list[tuple[str, ...]] = []
    return allows
