"""Runs one hook's command: unsandboxed, without provider keys, bounded in time and output."""

import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from fc_agent.features.hooks.stdout import understand
from fc_agent.workspace.processes import StartError, program_path, run_process
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.policies.hooks import HooksSaid

MAX_OUTPUT_BYTES = 4 * 2**20


async def run_command(
    event: str,
    hook: JsonObject,
    stdin: bytes,
    *,
    folder: Path,
    env: Mapping[str, str],
    timeout_s: float,
    if_too_slow: str,
    notify: Callable[[str], None],
) -> HooksSaid:
    """A hook that fails says nothing, and the user is told."""

    def tell(what: str) -> None:
        notify(f"The {event} hook {hook['command'][:80]!r} {what}")

    env = {**env, "CLAUDE_PROJECT_DIR": str(folder)}
    stdout, stderr = bytearray(), bytearray()
    try:
        ended = await run_process(
            _argv(hook, env),
            cwd=folder,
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
        tell(f"was stopped after {timeout_s:g} s. {if_too_slow}")
        return HooksSaid()
    if ended.code == 0 and len(stdout) > MAX_OUTPUT_BYTES:
        tell(f"printed more than {MAX_OUTPUT_BYTES // 2**20} MiB, so its output is ignored.")
        return HooksSaid()
    return understand(event, ended.code, _decoded(stdout), _decoded(stderr), tell)


def _argv(hook: JsonObject, env: Mapping[str, str]) -> list[str]:
    if "args" in hook:
        words = (hook["command"], *hook["args"])
        return [word.replace("${CLAUDE_PROJECT_DIR}", env["CLAUDE_PROJECT_DIR"]) for word in words]
    # A relative entry of PATH would let the project supply the shell.
    shell = shutil.which("bash", path=program_path(env)) or "/bin/sh"
    return [shell, "-c", "--", hook["command"]]


def _keep(kept: bytearray, data: bytes) -> None:
    if len(kept) <= MAX_OUTPUT_BYTES:
        kept += data


def _decoded(data: bytearray) -> str:
    return clean_text(data.decode("utf-8-sig", "replace"))
