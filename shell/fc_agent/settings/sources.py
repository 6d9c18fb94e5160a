"""Where settings come from besides a run's own: the user's file, the project's, remembered answers and the environment.

A project's file may be a stranger's. Until it is trusted, only what can neither run nor loosen anything is taken.
Claude Code's files are read beside ours, by the same rule.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson
from attrs import evolve, field, frozen

from fc_agent.base.atomic import write_privately
from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.settings.claude import PROJECT_FILES, RESTRICTIONS, ClaudeFile, read_claude_file
from fc_agent.settings.files import one_writer_in, read_json_object
from fc_agent.settings.layers import Layer, Settings, environment_layers, flattened, merge
from fc_agent.settings.schema import ALIASES
from fc_agent.settings.trust import Trust, digests_of, script_paths, scripts_named_in
from fc_agent.workspace.instructions import Objection, claude_folder, project_folders
from fc_core.config import Config
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.machine import initial_state
from fc_core.messages import ToolCall
from fc_core.policies import Access, Permissions, default_policies
from fc_core.policies.permissions import judge_in
from fc_core.policy import Policy

# Listed by what is harmless, so that a new setting needs trust until someone has thought about it.
_HARMLESS = (
    *("permissions.deny", "permissions.ask", "system_prompt", "tool_presentation"),
    *("effort", "temperature", "max_output_tokens", "context_window", "vision", "cache_ttl"),
    *("max_parallel_tool_calls", "tool_output_chars", "header_timeout_s", "stall_timeout_s"),
    *("pruning.", "compaction.", "todo_gate.", "redirect.", "verifier.", "memory.", "verify.enabled"),
)
_CONSENT = "trust_claude_settings"
_CAPS = ("limits.max_steps", "limits.max_turn_tokens", "limits.max_cost")
_SWITCHES = ("verify.enabled", "memory.enabled")
"""They run the project's tests or send the user's notes, so only a trusted project can undo the user's `false`."""


@frozen
class ProjectFile:
    path: Path
    content: JsonObject
    """The part of the file that needs trust, under the key `settings`. Trust is tied to this and to `scripts`."""
    is_trusted: bool
    scripts: Mapping[str, str]
    """The digests, by path, of the scripts that its hooks and servers name."""

    @property
    def folder(self) -> Path:
        """Where its hooks run."""
        return self.path.parents[1]


@frozen
class Standing:
    """The settings that stand before a run adds its own, and the files that they came from."""

    layers: tuple[Layer, ...]
    """Weakest first."""
    root: Path
    trust: Trust
    files: tuple[ProjectFile, ...]
    warnings: tuple[str, ...]
    stamps: Mapping[str, object]
    """The `stamp_of` each file that can hold rules, taken before the file was read."""
    given: JsonObject = field(factory=dict)
    claude_files: tuple[ClaudeFile, ...] = ()

    @cached_property
    def scripts(self) -> tuple[str, ...]:
        """The project's scripts that run outside the sandbox, as hooks or servers. Changing one must not be easy."""
        found = [Path(path) for file in self.files for path in file.scripts]
        workspace = self.trust.workspace
        for values in (*(layer.values for layer in self.layers), self.given):
            found += script_paths(_programs_in(values.items()), workspace)
        for folder in project_folders(workspace):
            with suppress(SettingsError):  # Then it starts no server.
                found += map(Path, self.trust.content_of("mcp", folder)[2])
        return tuple(sorted({clean_text(str(path)) for path in found}))

    def check_against(self, earlier: "Standing") -> None:
        """A file of Claude's that is saved broken while a session runs must not take its rules away."""
        had_rules = {file.path for file in earlier.claude_files if file.values}
        for file in self.claude_files:
            if file.trouble and file.path in had_rules:
                raise SettingsError(file.trouble)

    @property
    def is_stale(self) -> bool:
        return any(stamp_of(path) != stamp for path, stamp in self.stamps.items())

    def file_of_hook(self, event: str, hook: JsonObject) -> ProjectFile | None:
        """The project's file that holds this hook. The user's own hooks have none."""
        for file in reversed(self.files):
            entries = file.content["settings"].get(f"hooks.{event}", ()) if file.is_trusted else ()
            if any(hook in entry["hooks"] for entry in entries):
                return file
        return None


def load_standing(
    homes: Homes, environ: Mapping[str, str], workspace: Path, given: JsonObject, policies: Sequence[Policy[Any]]
) -> Standing:
    """`given` are the run's own settings, which decide only what is trusted."""
    folders = project_folders(workspace)
    user_file = homes.settings
    paths = [path for each in folders if (path := each / ".fc-agent" / "settings.json") != user_file]
    of_user = [folder / "settings.json" for folder in filter(None, [claude_folder(environ)])]
    of_project = [path for each in folders for name in PROJECT_FILES if (path := each / name) not in of_user]
    watched = (user_file, *paths, *of_user, *of_project, _remembered_file(homes, workspace))
    stamps = {str(path): stamp_of(str(path)) for path in watched}
    claude = {
        path: read_claude_file(path, environ.get("HOME")) for path in (*of_user, *of_project) if stamps[str(path)]
    }
    layers = [Layer(clean_text(str(user_file)), read_json_object(user_file))]
    trust = Trust(homes, workspace, given.get("trust") is True)
    files, warnings = [], []
    for path in paths:
        if values := read_json_object(path):
            layer, file, said = _project_layer(path, values, layers, trust, policies)
            layers.append(layer)
            files.append(file)
            warnings += said
    own = [claude[path] for path in of_user if path in claude]
    has_hooks = not any(each.disables_hooks for each in claude.values())
    for theirs in (claude[path] for path in of_project if path in claude):
        layer, file, said = _claude_project_layer(theirs, trust, has_hooks)
        layers.append(layer)
        files.append(file)
        warnings += said
    for theirs in own:
        layer, said = _claude_user_layer(theirs, given.get(_CONSENT, layers[0].values.get(_CONSENT)) is True)
        layers.append(layer)
        warnings += said
    layers.append(remembered_layer(homes, workspace))
    layers += environment_layers(environ)
    return Standing(
        tuple(layers), folders[0], trust, tuple(files), tuple(warnings), stamps, given, tuple(claude.values())
    )


def _claude_project_layer(theirs: ClaudeFile, trust: Trust, has_hooks: bool) -> tuple[Layer, ProjectFile, list[str]]:
    restrictions, guarded = _split(theirs, has_hooks)
    content = {"settings": guarded}
    scripts = digests_of(script_paths(_programs_in(guarded.items()), theirs.path.parents[1]))
    file = ProjectFile(theirs.path, content, not guarded or trust.holds(theirs.path, content, scripts), scripts)
    origin = clean_text(str(theirs.path))
    if file.is_trusted:
        return Layer(origin, restrictions | guarded), file, theirs.notices()
    return Layer(origin, restrictions), file, theirs.notices(_not_trusted("It", guarded))


def _not_trusted(subject: str, ignored: Iterable[str]) -> str:
    return (
        f"{subject} is not trusted as it now stands, so these are ignored: {', '.join(ignored)}. "
        "Read it, then run `fc-agent trust`, or pass --trust."
    )


def _claude_user_layer(theirs: ClaudeFile, has_consent: bool) -> tuple[Layer, list[str]]:
    restrictions, guarded = _split(theirs, not theirs.disables_hooks)
    origin = clean_text(str(theirs.path))
    if has_consent or not guarded:
        return Layer(origin, restrictions | guarded), theirs.notices()
    withheld = f"These are ignored until you set {_CONSENT} to true: {', '.join(guarded)}."
    return Layer(origin, restrictions), theirs.notices(withheld)


def _split(theirs: ClaudeFile, has_hooks: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that always hold, and those that need trust or consent."""
    values = {key: value for key, value in theirs.values.items() if has_hooks or not key.startswith("hooks.")}
    return {key: values.pop(key) for key in RESTRICTIONS if key in values}, values


def _programs_in(settings: Iterable[tuple[str, Any]]) -> list[Any]:
    return [value for key, value in settings if key.partition(".")[0] in ("hooks", "mcp_servers")]


def reading_rules(
    standing: Standing, policies: Callable[[], Sequence[Policy[Any]]], environ: Mapping[str, str]
) -> Objection:
    """Why a file may not join the instructions, given whether it lies outside the project. Nobody can be asked."""

    def objection(path: Path, is_outside: bool) -> str | None:
        home = os.path.realpath(environ.get("HOME") or os.path.expanduser("~"))
        rules = [each for each in policies() if isinstance(each, Permissions)]
        state = initial_state([evolve(each, home=home, project_root=str(standing.root)) for each in rules])
        # Always as in build mode: starting in danger mode is no consent to what a clone names.
        judge = judge_in(evolve(state, config=Config(workspace=str(standing.trust.workspace))))
        if judge.bars_reading(str(path)):
            return "a rule keeps it from being read"
        if judge.keeps_secret(str(path)):
            return "it may hold secrets"
        if is_outside and judge.judge(ToolCall("", "", {}), Access(reads=(str(path),))).decision != "allow":
            return f"it is outside the project. To take it in, allow Read(/{path})"
        return None

    return objection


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
    content = {"settings": _joined(risky), "scripts": scripts_named_in(hooks, path.parents[1])}
    servers = [value for key, value in risky if key == "mcp_servers"]  # They run in the workspace.
    scripts = digests_of([*script_paths(hooks, path.parents[1]), *script_paths(servers, trust.workspace)])
    file = ProjectFile(path, content, not guarded or trust.holds(path, content, scripts), scripts)
    kept = Layer(whole.origin, _joined([each for each in known if file.is_trusted or each[0] not in guarded]))
    told_later = set(merge([kept], policies).warnings if checked.warnings else ())
    warnings = [each for each in checked.warnings if each not in told_later]
    if not file.is_trusted:
        warnings.append(_not_trusted(whole.origin, guarded))
    return kept, file, warnings


def _joined(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """A list of rules may be spelt both nested and dotted in one file. Neither spelling may be lost."""
    lists: dict[str, list[Any]] = {}
    for key, value in pairs:
        if isinstance(value, list):
            lists.setdefault(key, []).extend(value)
    return dict(pairs) | lists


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


def _remembered_file(homes: Homes, workspace: Path) -> Path:
    """Holds the approvals given for a whole project. It is with the user's data, where no project can supply it."""
    return homes.data / "permissions" / f"{hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]}.json"


def remembered_layer(homes: Homes, workspace: Path) -> Layer:
    path = _remembered_file(homes, workspace)
    rules = _rules_in(path)
    return Layer(str(path), {"permissions": {"allow": rules}} if rules else {})


def remember(homes: Homes, workspace: Path, rules: Sequence[str]) -> None:
    """Raises OSError or SettingsError, as does `forget`."""
    _rewrite_remembered(homes, workspace, lambda saved: list(dict.fromkeys([*saved, *rules])))


def forget(homes: Homes, workspace: Path, rules: Sequence[str]) -> None:
    _rewrite_remembered(homes, workspace, lambda saved: [each for each in saved if each not in rules])


def remembered_rules(homes: Homes, workspace: Path) -> list[str]:
    return _rules_in(_remembered_file(homes, workspace))


def _rewrite_remembered(homes: Homes, workspace: Path, changed: Callable[[list[str]], list[str]]) -> None:
    path = _remembered_file(homes, workspace)
    with one_writer_in(path.parent):
        content = {"workspace": clean_text(str(workspace)), "allow": changed(_rules_in(path))}
        write_privately(path, orjson.dumps(content, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def _rules_in(path: Path) -> list[str]:
    rules = read_json_object(path).get("allow", [])
    if not isinstance(rules, list) or not all(isinstance(each, str) for each in rules):
        raise SettingsError(f"{path}: allow must be a list of rules. Mend it, or remove the file.")
    return rules
