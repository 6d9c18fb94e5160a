"""Where settings come from besides a run's own: the user's file, the project's, remembered answers and the environment.

A project's file may be a stranger's. Until it is trusted, only what can neither run nor loosen anything is taken.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
from attrs import frozen

from fc_agent.base.atomic import make_private_directory, privately, write_privately
from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.settings.files import read_json_object
from fc_agent.settings.layers import Layer, Settings, environment_layers, flattened, merge
from fc_agent.settings.schema import ALIASES
from fc_agent.settings.trust import Trust, scripts_named_in
from fc_agent.workspace.instructions import project_folders
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.policies import default_policies
from fc_core.policy import Policy

# Listed by what is harmless, so that a new setting needs trust until someone has thought about it.
_HARMLESS = (
    *("permissions.deny", "permissions.ask", "system_prompt", "tool_presentation"),
    *("effort", "temperature", "max_output_tokens", "context_window", "vision", "cache_ttl"),
    *("max_parallel_tool_calls", "tool_output_chars", "header_timeout_s", "stall_timeout_s"),
    *("pruning.", "compaction.", "todo_gate.", "redirect.", "verifier.", "memory.", "verify.enabled"),
)
_CAPS = ("limits.max_steps", "limits.max_turn_tokens", "limits.max_cost")
_SWITCHES = ("verify.enabled", "memory.enabled")
"""They run the project's tests, or send the user's notes. Once the user has switched one off, it stays off."""


@frozen
class ProjectFile:
    path: Path
    content: JsonObject
    """What trust is tied to: the `settings` that need it, and the `scripts` that its hooks name."""
    is_trusted: bool


@frozen
class Standing:
    layers: tuple[Layer, ...]
    """Weakest first."""
    root: Path
    trust: Trust
    files: tuple[ProjectFile, ...]
    warnings: tuple[str, ...]
    stamps: Mapping[str, object]
    """Of each file that can hold rules, from before it was read."""

    @property
    def is_stale(self) -> bool:
        return any(stamp_of(path) != stamp for path, stamp in self.stamps.items())

    def folder_of_hook(self, event: str, hook: JsonObject) -> Path | None:
        """The project folder whose settings hold this hook. Its scripts were trusted as found from there."""
        for file in reversed(self.files):
            entries = file.content["settings"].get(f"hooks.{event}", ()) if file.is_trusted else ()
            if any(hook in entry["hooks"] for entry in entries):
                return file.path.parents[1]
        return None


def load_standing(
    homes: Homes, environ: Mapping[str, str], workspace: Path, given: JsonObject, policies: Sequence[Policy[Any]]
) -> Standing:
    """`given` are the run's own settings, of which only `trust` matters here."""
    folders = project_folders(workspace)
    user_file = homes.config / "settings.json"
    paths = [path for each in folders if (path := each / ".fc-agent" / "settings.json") != user_file]
    stamps = {str(path): stamp_of(str(path)) for path in (user_file, *paths, remembered_file(homes, workspace))}
    layers = [Layer(clean_text(str(user_file)), read_json_object(user_file))]
    trust = Trust(homes, workspace, given.get("trust") is True)
    files, warnings = [], []
    for path in paths:
        if values := read_json_object(path):
            layer, file, said = _project_layer(path, values, layers, trust, policies)
            layers.append(layer)
            files.append(file)
            warnings += said
    layers.append(remembered_layer(homes, workspace))
    layers += environment_layers(environ)
    return Standing(tuple(layers), folders[0], trust, tuple(files), tuple(warnings), stamps)


def stamp_of(path: str) -> object:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
    return None


def _project_layer(
    path: Path, values: JsonObject, below: Sequence[Layer], trust: Trust, policies: Sequence[Policy[Any]]
) -> tuple[Layer, ProjectFile, list[str]]:
    whole = Layer(clean_text(str(path)), values)
    checked = merge([whole], policies)  # A mistake is an error even in what will be ignored.
    known = [
        (key, value)
        for key, value in flattened(whole, [policy.name for policy in policies])
        if ALIASES.get(key, key) in checked.origins and key != "trust"
    ]
    user = merge(below, policies)
    guarded = {key: value for key, value in known if not _is_harmless(ALIASES.get(key, key), value, user)}
    # Spelt without regard to plugins, since the command that grants the trust has not loaded them.
    spelt = flattened(whole, [policy.name for policy in default_policies()])
    risky = [(key, value) for key, value in spelt if not _is_harmless(ALIASES.get(key, key), value, user)]
    hooks = [value for key, value in risky if key.startswith("hooks.")]
    content = {"settings": dict(_joined(risky)), "scripts": scripts_named_in(hooks, path.parents[1])}
    file = ProjectFile(path, content, not guarded or trust.holds(path, content))
    kept = Layer(whole.origin, dict(_joined([each for each in known if file.is_trusted or each[0] not in guarded])))
    told_later = merge([kept], policies).warnings if checked.warnings else ()
    warnings = [each for each in checked.warnings if each not in told_later]
    if not file.is_trusted:
        warnings.append(
            f"{whole.origin} is not trusted as it now stands, so these are ignored: {', '.join(guarded)}. "
            "Read it, then run `fc-agent trust`, or pass --trust."
        )
    return kept, file, warnings


def _joined(pairs: Sequence[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """A list of rules may be spelt both nested and dotted in one file. Neither spelling may be lost."""
    for key, value in pairs:
        lists = [each for other, each in pairs if other == key and isinstance(each, list)]
        yield key, [item for each in lists for item in each] if lists else value


def _is_harmless(key: str, value: Any, user: Settings) -> bool:
    if key == "model":
        return "/" not in str(value)  # With a slash it can name a provider.
    if key in _CAPS:
        cap = user.value_of(key)
        return bool(value > 0 and (not cap or value <= cap))
    if key in _SWITCHES and value is True and key in user.origins:
        return user.value_of(key) is not False
    if key == "tools":
        return user.options.tools is None or set(value or ("all",)) <= set(user.options.tools)
    return any(key == each or (each.endswith(".") and key.startswith(each)) for each in _HARMLESS)


def remembered_file(homes: Homes, workspace: Path) -> Path:
    """For the approvals given for a whole project. It is with the user's data, where no project can supply it."""
    return homes.data / "permissions" / f"{hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]}.json"


def remembered_layer(homes: Homes, workspace: Path) -> Layer:
    path = remembered_file(homes, workspace)
    rules = _rules_in(path)
    return Layer(str(path), {"permissions": {"allow": rules}} if rules else {})


def remember(homes: Homes, workspace: Path, rules: Sequence[str]) -> None:
    """Raises OSError or SettingsError."""
    path = remembered_file(homes, workspace)
    make_private_directory(path.parent)
    with open(path.with_suffix(".lock"), "w", opener=privately) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another session may be adding its own.
        content = {"workspace": clean_text(str(workspace)), "allow": list(dict.fromkeys([*_rules_in(path), *rules]))}
        write_privately(path, orjson.dumps(content, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def _rules_in(path: Path) -> list[str]:
    rules = read_json_object(path).get("allow", [])
    if not isinstance(rules, list) or not all(isinstance(each, str) for each in rules):
        raise SettingsError(f"{path}: allow must be a list of rules. Mend it, or remove the file.")
    return rules
