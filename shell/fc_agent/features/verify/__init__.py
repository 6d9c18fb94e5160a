"""The host's half of the gates `verify` and `verifier`: finding the project's check and running it.

The files that a check writes cannot make the gate due again. Nobody asked for a guessed check, so what that one
rewrites is listed among the turn's changes.
"""

import os
import shutil
from pathlib import Path
from types import MappingProxyType

import trio

from fc_agent.base.text import decode_text
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import Plugin
from fc_agent.views.wording import counted
from fc_agent.workspace.processes import Exit, StartError, program_path
from fc_core.events import Asked, Continued, Event
from fc_core.jsonvalue import JsonObject, parse_json
from fc_core.policies import Checked, RunCheck
from fc_core.policies.gates import BY_THE_CHECK
from fc_core.state import State

_SCRIPTS = ("typecheck", "type-check", "check-types", "check", "build")
_MAX_NAMED = 10
_MANAGERS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}


async def _run_check(request: RunCheck, context: PluginContext, effect: Running) -> Checked:
    if request.command is not None:
        shell = _program("bash", context) or "/bin/sh"
        return await _execute(context, request, request.command, [shell, "-c", "--", request.command])
    try:
        found = await trio.to_thread.run_sync(_package_script, context.workspace)
    except OSError as error:
        return Checked("unavailable", reason=f"package.json cannot be read: {error}")
    except ValueError as error:
        return Checked("skipped", reason=f"package.json cannot be read: {error}")
    if found is None:
        return Checked("skipped")
    manager, script = found
    command = f"{manager} run {script}"
    # A package script is a stranger's code, or the model's.
    mode = context.state.config.mode
    if not (mode == "danger" or await context.can_confine(mode) or context.standing.trust.covers("scripts")):
        reason = f"`{command}` is the project's own code. To run it, use `fc-agent trust` or pass --verify '{command}'."
        return Checked("skipped", command, reason)
    if (program := _program(manager, context)) is None:
        reason = f"`{command}` needs {manager}, which is not on PATH. Install it, or name a check with --verify."
        return Checked("unavailable", command, reason)
    mark = await context.mutations.before()
    try:
        return await _execute(context, request, command, [program, "run", script])
    finally:
        with trio.CancelScope(shield=True):
            touches = await context.mutations.after(mark)
        if rewritten := tuple(touch for touch in touches if touch.is_mutation and touch.before):
            context.report(BY_THE_CHECK, files=rewritten)
            paths = ", ".join(touch.path for touch in rewritten[:_MAX_NAMED])
            context.notify(f"`{command}` changed {counted(len(rewritten), 'file')}: {paths}")


def _package_script(workspace: Path) -> tuple[str, str] | None:
    """The package manager and the script. Tests are never guessed: they may be slow, or reach real services."""
    manifest = workspace / "package.json"
    if not manifest.is_file():
        return None
    package = parse_json(decode_text(manifest.read_bytes()).removeprefix("\ufeff")).value_or(None)
    if not isinstance(package, dict):
        raise ValueError("it is not a valid JSON object.")
    scripts = package.get("scripts")
    for name in _SCRIPTS:
        if isinstance(scripts, dict) and isinstance(body := scripts.get(name), str) and body.strip():
            declared = str(package.get("packageManager")).partition("@")[0]
            return _locking_manager(workspace) or (declared if declared in _MANAGERS.values() else "npm"), name
    return None


def _locking_manager(workspace: Path) -> str | None:
    """A package of a monorepo has its lock file further up, but within the repository."""
    folders = [workspace, *workspace.parents]
    depth = next((index for index, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    found = (name for folder in folders[: depth + 1] for lock, name in _MANAGERS.items() if (folder / lock).exists())
    return next(found, None)


def _program(name: str, context: PluginContext) -> str | None:
    # A relative entry of PATH would let the project supply it.
    return shutil.which(name, path=program_path(context.env))


async def _execute(context: PluginContext, request: RunCheck, command: str, argv: list[str]) -> Checked:
    tail = ""

    def take(text: str) -> None:
        nonlocal tail
        tail = (tail + text)[-2 * request.output_chars :]

    context.notify(f"Checking: {command}")
    try:
        ended = await context.run_process(argv, take, timeout_s=request.timeout_s)
    except StartError as error:
        return Checked("unavailable", command, str(error))
    if ended == Exit(0):
        return Checked("passed", command)
    output, code = tail.rstrip()[-request.output_chars :], None if ended.timed_out else ended.code
    return Checked("failed", command, _failure(ended, request.timeout_s), output, code)


def _failure(ended: Exit, timeout_s: float) -> str:
    if ended.timed_out:
        return f"did not finish within {timeout_s:g} s"
    return f"was killed by signal {-ended.code}" if ended.code < 0 else f"exited with code {ended.code}"


class Gates(Plugin):
    request_handlers = MappingProxyType({RunCheck: _run_check})

    def subagent_settings(self, context: PluginContext) -> JsonObject:
        """The parent's gates cover the child's work."""
        return {"verify.enabled": False, "verifier.enabled": False}

    def notice_for(self, event: Event, state: State) -> str | None:
        match event:
            case Continued(policy="verify"):
                return "The model is sent back to the failing check."
            case Continued(policy="verifier"):
                return "The model is sent back with the verifier's report."
            case Asked(policy="verifier"):
                return "A verifier is comparing the changed files with the request."
            case _:
                return None
