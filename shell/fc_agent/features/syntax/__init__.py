"""The host's half of the syntax gate: which of the changed files are broken, and were not before."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType

import trio

from fc_agent.features.syntax.languages import LANGUAGES, Fault, fault_in
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import Plugin
from fc_core.events import Continued, Event
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import UNKNOWN_PATH
from fc_core.policies.gates.syntax import MAX_NEW_FILES, Breakage, CheckSyntax, Parsed
from fc_core.state import State

MAX_BYTES = 1_000_000
_SAMPLES = r"(^|/)_*((test[-_]?)?(fixtures?|snapshots?|corpus)|test[-_]?(data|cases)|compile[-_]fail|templates?)_*/"
_TESTS = r"(^|/)_*(tests?|specs?)_*/"
_ODD_SAMPLE = r"invalid|broken|malformed|corrupt|bad|error|fail|/(data|cases|inputs?|samples?|resources|files|ui)/"
_TEST_PROGRAM = r"(^|/)(test_[^/]*|conftest)\.py$|[._](test|spec)\.(py|go|[cm]?[jt]sx?)$"


def _looks_like_fixture(path: str) -> bool:
    """A fixture may be broken on purpose. A test program is no fixture, even if it is named for the errors it tests."""
    path = path.lower()
    is_sample = re.search(_SAMPLES, path) or (re.search(_TESTS, path) and re.search(_ODD_SAMPLE, path))
    return bool(is_sample) and not re.search(_TEST_PROGRAM, path)


def _new_fault(file: Path, before: str, content_of: Callable[[str], bytes | None]) -> Fault | None:
    """Raises OSError if the file is there and cannot be read."""
    if file.is_symlink() or not file.is_file() or file.stat().st_size > MAX_BYTES:
        return None
    earlier = content_of(before) if before else b""
    return None if earlier is None or len(earlier) > MAX_BYTES else fault_in(file, file.read_bytes(), earlier)


async def _overlooked(context: PluginContext) -> dict[str, str]:
    """The files to parse after a command whose changes could not be found at the time."""
    changed = (await context.mutations.turn_origins()).items()
    known = {path: before for path, before in changed if path.lower().endswith(tuple(LANGUAGES))}
    if sum(not before for before in known.values()) > MAX_NEW_FILES:
        known = {path: before for path, before in known.items() if before}
    return {path: before for path, before in known.items() if await context.mutations.is_tracked(path)}


async def _check(request: CheckSyntax, context: PluginContext, effect: Running) -> Parsed:
    broken, files = [], dict(request.files)
    if files.pop(UNKNOWN_PATH, None):
        files |= await _overlooked(context)
    for path, before in files.items():
        fault = await trio.to_thread.run_sync(_new_fault, context.workspace / path, before, context.main.undo.content)
        if fault:
            broken.append(Breakage(path, fault.line, fault.message, _looks_like_fixture(path)))
    return Parsed(tuple(broken))


class Parsers(Plugin):
    request_handlers = MappingProxyType({CheckSyntax: _check})

    def policy_values(self, context: PluginContext) -> Mapping[str, JsonObject]:
        return {"syntax": {"suffixes": list(LANGUAGES)}}

    def notice_for(self, event: Event, state: State) -> str | None:
        return "The model is sent back to the files that do not parse." if event == Continued("syntax") else None
