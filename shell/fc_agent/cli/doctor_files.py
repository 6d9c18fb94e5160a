"""For `doctor`: every file of settings, instructions, subagents, commands and skills, and whether it is used."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.features.commands import find_commands
from fc_agent.features.skills import find_skills
from fc_agent.features.subagents.definitions import find_definitions
from fc_agent.harness.features import built_in_tools
from fc_agent.settings.layers import Settings
from fc_agent.settings.sources import Standing, reading_rules
from fc_agent.workspace.folders import folders_of
from fc_agent.workspace.instructions import EXTRAS, NAMES, Instructions, project_folders
from fc_agent.workspace.walk import walk
from fc_core.config import Route
from fc_core.policies.hooks.entries import unmatched

Fates: TypeAlias = Iterator[tuple[Path, str]]
_FOR_ANOTHER_WORKSPACE = re.compile(
    r"(.+?)/(?:\.mcp\.json$|\.(?:claude|agents|fc-agent)/(?:settings(?:\.local)?\.json$|(?:agents|commands|skills)/))"
)
_UNTRUSTED = "it is not trusted. Read it, then run `fc-agent trust`"


def fates_of_files(
    standing: Standing, settings: Settings, homes: Homes, environ: Mapping[str, str], route: Route | None
) -> dict[Path, str]:
    """What becomes of each file, in a phrase that begins with "used", "used in part" or "not used"."""
    names = list(walk(standing.trust.workspace, standing.trust.workspace))
    return {
        **dict(_settings(standing, settings)),
        **dict(_servers(standing)),
        **dict(_instructions(standing, settings, homes, environ, names)),
        **dict(_pages(standing.trust.workspace, homes, environ.get("HOME"), route)),
        **dict(_of_subfolders(standing.trust.workspace, names)),
    }


def _used(ignored: list[str], name: str = "") -> str:
    named = f" as {name}" if name else ""
    return f"used in part{named}: no effect here: {', '.join(ignored)}" if ignored else f"used{named}"


def _settings(standing: Standing, settings: Settings) -> Fates:
    for file in standing.files:
        yield file.path, "used" if file.is_trusted else f"used in part: {_UNTRUSTED}"
    in_force = {layer.origin: layer.values for layer in standing.layers}
    untrusted = {file.path for file in standing.files if not file.is_trusted}
    in_project = {file.path for file in standing.files}
    for theirs in standing.claude_files:
        ignored = list(theirs.ignored)
        if withheld := [key for key in theirs.values if key not in in_force.get(str(theirs.path), {})]:
            lacks_consent = theirs.path not in in_project and not settings.options.trust_claude_settings
            why = "trust_claude_settings is not set" if lacks_consent else "disableAllHooks is set"
            ignored.insert(0, f"{', '.join(withheld)} ({_UNTRUSTED if theirs.path in untrusted else why})")
        for key, entries in theirs.values.items():
            idle = unmatched(key.removeprefix("hooks."), entries, built_in_tools())
            ignored += [f"the matcher {each!r}, which fits no tool" for each in idle if "mcp" not in each]
        yield theirs.path, f"not used: {theirs.trouble}" if theirs.trouble else _used(ignored)


def _servers(standing: Standing) -> Fates:
    for folder in project_folders(standing.trust.workspace):
        if os.path.lexists(path := folder / ".mcp.json"):
            try:
                _, servers, scripts = standing.trust.content_of("mcp", folder)
            except SettingsError as error:
                yield path, f"not used: {error}"
                continue
            if not servers or not isinstance(servers, Mapping):
                yield path, "not used: it has no servers under mcpServers"
            else:
                yield path, "used" if standing.trust.holds(path, servers, scripts) else f"not used: {_UNTRUSTED}"


def _instructions(
    standing: Standing, settings: Settings, homes: Homes, environ: Mapping[str, str], names: list[str]
) -> Fates:
    workspace = standing.trust.workspace
    files = Instructions(workspace, homes.config, environ, reading_rules(standing, lambda: settings.policies, environ))
    files.at_start()
    at_start = dict(files.fates)
    for name in names:
        if f"/{name}".endswith(tuple(f"/{each}" for each in (*NAMES, *EXTRAS))) or "/.claude/rules/" in name:
            files.for_file(workspace / name)
            files.fates.setdefault(workspace / name, "not used: it belongs to a library")
    for path, fate in (files.fates | at_start).items():
        yield path, "used: once a file there is touched" if fate == "used" and path not in at_start else fate


def _of_subfolders(workspace: Path, names: list[str]) -> Fates:
    for found in filter(None, map(_FOR_ANOTHER_WORKSPACE.match, names)):
        yield workspace / found[0], f"not used: it counts only when the workspace is in {found[1]}"


def _pages(workspace: Path, homes: Homes, home: str | None, route: Route | None) -> Fates:
    agents, other_agents = find_definitions(folders_of("agents", workspace, homes, home))
    commands, other_commands = find_commands(folders_of("commands", workspace, homes, home))
    skills, other_skills = find_skills(folders_of("skills", workspace, homes, home))
    tools = [*built_in_tools(), "skill"]
    for name, agent in agents.items():
        # No server is started here, so their tools are taken on trust.
        ignored = [part for part in agent.ignored(route, tools) if "mcp__" not in part]
        yield agent.path, _used(ignored, f"the subagent {name}")
    for name, command in commands.items():
        yield command.path, _used([f"the field {key}" for key in command.ignored], f"/{name}")
    for name, skill in skills.items():
        yield skill.path, _used([f"the field {key}" for key in skill.ignored], f"the skill {name}")
    for path, why in (other_agents | other_commands | other_skills).items():
        yield path, f"not used: {why}"
