"""Playing a recording that nobody has vouched for: in the sandbox, or where there is none, with nothing run at all."""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import trio
from attrs import evolve

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import ToolContext
from fc_agent.testing.recording.conversation import Result, call_key
from fc_agent.testing.recording.format import Recording, SavedFile
from fc_agent.testing.recording.masking import Mask
from fc_agent.views.printing import STDERR, STDOUT, inert, write
from fc_agent.workspace.processes import StartError
from fc_agent.workspace.sandbox import Sandbox, find_bwrap, why_unavailable
from fc_agent.workspace.sandbox_settings import SandboxSettings
from fc_core.messages import ToolCall
from fc_core.outcomes import ToolDone

_NO_SECOND_SANDBOX = '#!/bin/sh\nwhile [ $# -gt 0 ]; do [ "$1" = -- ] && shift && exec "$@"; shift; done\n'
"""Sandboxes do not nest. In `auto` mode this stands in for the inner one, so that the same commands run unasked."""


def can_confine(scratch: Path) -> bool:
    return not trio.run(why_unavailable, find_bwrap(os.environ, scratch))


def run_confined(code: str, scratch: Path, environ: Mapping[str, str]) -> int:
    """Run Python code where it can write only to `scratch`, and has no network, no credentials and no terminal.

    The whole replay goes in there, since hooks, servers and the file tools act outside a command's own sandbox.
    """
    (shim := scratch / "bin" / "bwrap").parent.mkdir()
    shim.write_text(_NO_SECOND_SANDBOX)
    shim.chmod(0o700)
    # The sandbox has a /tmp of its own, but keeps in sight the folders of the PATH.
    packages = [str(Path(sys.modules[name].__file__ or "").parents[1]) for name in ("fc_agent", "fc_core")]
    path = environ.get("PATH", os.defpath)
    needed = os.pathsep.join([path, sys.prefix, sys.base_prefix, *packages, *sys.path])
    sandbox = Sandbox(scratch, Homes.find(os.environ), {**os.environ, "PATH": needed})
    try:
        with (
            sandbox.around([sys.executable, "-P", "-c", code], SandboxSettings(), lambda line: None) as line,
            tempfile.TemporaryFile() as answer,
            subprocess.Popen(
                [line[0], "--die-with-parent", *line[1:]],
                env={**environ, "PATH": f"{shim.parent}{os.pathsep}{path}"},
                stdin=subprocess.DEVNULL,
                stdout=answer,
                stderr=subprocess.PIPE,
                start_new_session=True,
            ) as process,
        ):
            try:
                _relay(process.stderr or (), STDERR)
                process.wait()
            finally:
                process.kill()
            answer.seek(0)
            _relay(answer, STDOUT)
    except StartError as error:
        raise SettingsError(str(error)) from None
    finally:
        sandbox.close()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _relay(lines: Iterable[bytes], descriptor: int) -> None:
    for line in lines:
        write(descriptor, inert(line.decode(errors="replace")).encode())


# Named one by one, so that a later setting which starts a program is left out without anyone having to think of it.
_INERT_SETTINGS = {
    *("provider", "model", "base_url", "models", "providers", "mode", "effort", "max_output_tokens", "temperature"),
    *("cache_ttl", "context_window", "vision", "system_prompt", "tools", "tool_presentation", "tool_output_chars"),
    *("max_parallel_tool_calls", "subagent_max_steps", "subagent_max_depth", "limits", "pruning", "compaction"),
    *("health", "redirection", "recovery", "permissions", "memory", "todos"),
}
_INERT_OF_PROVIDER = ("dialect", "base_url", "key_variable", "default_model", "quirks")


def disarmed(recording: Recording) -> Recording:
    """Without whatever could start a program: hooks, checks, servers, plugins, and all files but Markdown."""

    def pages(files: Mapping[str, SavedFile]) -> dict[str, SavedFile]:
        return {name: file for name, file in files.items() if name.endswith(".md") and not file.link}

    settings = {key: value for key, value in recording.settings.items() if key.partition(".")[0] in _INERT_SETTINGS}
    settings = {key: value for key, value in settings.items() if not key.startswith("providers.")}
    providers: Any = settings.pop("providers", None)
    if isinstance(providers, dict):
        settings["providers"] = {
            name: {key: entry[key] for key in _INERT_OF_PROVIDER if key in entry}
            for name, entry in providers.items()
            if isinstance(entry, dict)
        }
    saved = recording.workspace
    saved = evolve(saved, files=pages(saved.files), user_files=pages(saved.user_files))
    return evolve(recording, settings=settings, workspace=saved)


class RecordedResults(Plugin):
    """Answers each call with its recorded result. A subagent does run, since its requests are in the recording."""

    name = "recorded_results"

    def __init__(self, results: Iterable[Result], mask: Mask) -> None:
        self._mask = mask
        self._by_call: dict[tuple[str, bytes], deque[Result]] = defaultdict(deque)
        seen = set()
        for result in results:  # Each request repeats the earlier results, and may have pruned them.
            if (result.id, result.call) not in seen:
                seen.add((result.id, result.call))
                name, arguments = result.call
                self._by_call[call_key(name, mask.expand(arguments.decode(), in_json=True))].append(result)

    async def around_tool(
        self, call: ToolCall, context: ToolContext, run: Callable[[], Awaitable[ToolDone]]
    ) -> ToolDone:
        tool = context.session.tools[call.name]
        if tool.delegates and tool.spec.role != "program":
            return await run()
        if not (results := self._by_call[call_key(call.name, call.arguments)]):
            return ToolDone("This call did not run, and the recording has no result for it.", is_error=True)
        result = results.popleft()
        return ToolDone(self._mask.expand(result.output), result.had_failed)
