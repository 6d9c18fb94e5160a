"""What a `bare` agent goes without. It has the host's prompt and tools, and takes nothing from a project."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from fc_agent.base.homes import Homes
from fc_agent.settings.files import read_json_object
from fc_agent.settings.layers import Layer, Settings, environment_layers
from fc_agent.settings.sources import Standing, stamp_of
from fc_agent.settings.trust import Trust
from fc_core.config import Profile
from fc_core.events import Configured
from fc_core.jsonvalue import clean_text
from fc_core.records import Record

CODING_POLICIES = frozenset(
    {
        "hooks",
        "read_dedup",
        "mode_notice",
        "memory",
        "todo_gate",
        "verify",
        "verifier",
        "syntax",
        "receipt",
        "calendar",
        "file_instructions",
    }
)
"""These decide nothing for a bare agent, unless the host brings its own of that name."""
_CODING_OPTIONS = frozenset({"mcp_servers", "sandbox"})
_CODING_HABITS = ("system_prompt", "tools", "tool_presentation", "mode", "plugins", "permissions")
"""A developer's own file may set these for coding. They must not shape a service that runs on the same machine."""


def profile_of(records: Sequence[Record]) -> Profile | None:
    """A session gets its profile with its first configuration. None if it has had none yet."""
    changes = (event.change for record in records for event in record.events if isinstance(event, Configured))
    return next((change.profile or "coding" for change in changes), None)


def bare_standing(homes: Homes, environ: Mapping[str, str], cwd: Path) -> Standing:
    path = homes.config / "settings.json"
    layers = (_users_layer(path, stamp_of(str(path))), *environment_layers(environ))
    return Standing(layers=layers, root=cwd, trust=Trust(homes, cwd), files=(), warnings=(), stamps={})


@lru_cache(maxsize=8)
def _users_layer(path: Path, stamp: object) -> Layer:
    """Read once for any number of agents, and again when `stamp` changes."""
    values = read_json_object(path)
    if values.get("profile") != "bare":
        values = {key: value for key, value in values.items() if key.partition(".")[0] not in _CODING_HABITS}
    return Layer(clean_text(str(path)), values)


def idle_in_bare(settings: Settings, active: Mapping[str, object]) -> Iterator[str]:
    """Warnings about those of a run's own settings that only a coding agent would act on."""
    for key, origin in settings.origins.items():
        section = key.partition(".")[0]
        if "options" in origin.split(", ") and section in CODING_POLICIES | _CODING_OPTIONS and section not in active:
            yield f"options: {key!r} has no effect in the bare profile."
