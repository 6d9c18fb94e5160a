"""Claude Code's settings files, of which we take the permission rules, the added folders and the hooks.

They were written for another program, so nothing in one is an error: what we cannot use is named in one notice.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fc_agent.base.errors import SettingsError
from fc_agent.settings.files import read_json_object
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.policies.hooks import EVENTS
from fc_core.policies.hooks.entries import problem_of, unsupported
from fc_core.policies.permissions.rules import parsed

PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")
RESTRICTIONS = ("permissions.deny", "permissions.ask")
_RULES = (*RESTRICTIONS, "permissions.allow")
_MOST_NAMED = 6


class ClaudeFile(NamedTuple):
    path: Path
    values: JsonObject
    """As dotted settings of ours."""
    ignored: tuple[str, ...] = ()
    """Each part that has no effect here. Lost restrictions come first, since they matter most."""
    disables_hooks: bool = False
    trouble: str = ""
    """Why it could not be read at all."""

    def notices(self, withheld: str = "") -> list[str]:
        """One at most. `withheld` is a sentence on what waits for the user's consent."""
        if self.trouble:
            return [f"{self.trouble} Until then, none of its rules or hooks apply."]
        more = len(self.ignored) - _MOST_NAMED
        named = ", ".join(self.ignored[:_MOST_NAMED]) + (f" and {more} more (see `fc-agent doctor`)" * (more > 0))
        said = " ".join(filter(None, (withheld, named and f"No effect here: {named}.")))
        return [clean_text(f"{self.path}: {said}")] if said else []


def read_claude_file(path: Path, home: str | None = None) -> ClaudeFile:
    try:
        written = read_json_object(path, unique_keys=False)
    except SettingsError as error:
        return ClaudeFile(path, {}, trouble=str(error))
    given: dict[str, Any] = {}
    for key, value in written.items():
        is_section = key in ("permissions", "hooks") and isinstance(value, dict)
        given |= {f"{key}.{name}": each for name, each in value.items()} if is_section else {key: value}
    disables_hooks = given.pop("disableAllHooks", False) is True
    values: dict[str, Any] = {}
    ignored: list[str] = []
    for key in sorted(given, key=lambda key: key not in RESTRICTIONS):
        value, event = given[key], key.removeprefix("hooks.")
        if key in _RULES:
            rules = value if isinstance(value, list) else [value] if value else []
            values[key] = [rule for rule in rules if _is_usable(rule)]
            ignored += [f"the {key.partition('.')[2]} rule {rule!r:.80}" for rule in rules if not _is_usable(rule)]
        elif key == "permissions.additionalDirectories" and isinstance(value, list):
            folders = [(each, _folder(each, path.parents[1], home)) for each in value]
            values["add_dirs"] = [folder for _, folder in folders if folder]
            ignored += [f"the missing folder {each!r:.80}" for each, folder in folders if not folder]
        elif key != event and event in EVENTS and isinstance(value, list):
            values[key] = [kept for entry in value if (kept := _usable_hooks(event, entry, ignored.append))]
        elif key != "$schema" and value not in (None, [], {}):
            ignored.append(key[:80])
    return ClaudeFile(path, {key: each for key, each in values.items() if each}, tuple(ignored), disables_hooks)


def _folder(given: object, base: Path, home: str | None) -> str | None:
    """A shared file often names a folder that only its author has."""
    if not isinstance(given, str) or not given:
        return None
    path = base / (f"{home}{given[1:]}" if home and f"{given}/".startswith("~/") else given)
    return clean_text(os.path.normpath(path)) if os.path.isdir(path) else None


def _is_usable(rule: object) -> bool:
    try:
        return isinstance(rule, str) and not parsed((rule,))[0].is_idle
    except ValueError:
        return False


def _usable_hooks(event: str, entry: Any, ignore: Callable[[str], None]) -> JsonObject | None:
    """The entry without the hooks that are malformed or could never run, so that one does not cost the others."""
    if not isinstance(entry, Mapping) or not isinstance(entry.get("hooks"), list):
        ignore(f"a {event} entry without a list of hooks")
        return None
    kept = []
    for hook in entry["hooks"]:
        alone = {**entry, "hooks": [hook]}
        if why := problem_of(alone) or next(unsupported(event, (alone,)), None):
            ignore(f"a {event} hook ({why.partition('. ')[0].rstrip('.')})")
        else:
            kept.append(hook)
    return {**entry, "hooks": kept} if kept else None
