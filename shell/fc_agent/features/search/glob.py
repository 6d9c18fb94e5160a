"""The `glob` tool: find files by name."""

from collections import Counter
from pathlib import Path

import trio

from fc_agent.features.search.globbing import (
    OTHER_ARGUMENTS,
    Glob,
    expand_braces,
    files_in,
    folder_notes,
    plan,
    reads,
    shown,
)
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.views.wording import counted
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone

_MAX_FILES = 500
_NOTE_CHARS = 260

_SPEC = ToolSpec(
    "glob",
    "Find files by name; returns sorted paths. `*` stays within a folder, `**` crosses folders, `{a,b}` is either. "
    "Skips what git ignores unless you name that folder. To search contents, use grep.",
    {
        "type": "object",
        "properties": {
            "pattern": {"type": "string", "description": "Such as **/*.py or src/**/*.{ts,tsx}"},
            "path": {"type": "string", "description": "Folder to start from"},
            "limit": {"type": "integer", "minimum": 1},
        },
        "required": ["pattern"],
        "additionalProperties": False,
    },
    read_only=True,
    role="search",
    other_names=("find_files", "glob_file_search"),
    other_arguments={**OTHER_ARGUMENTS, **dict.fromkeys(("glob", "glob_pattern"), "pattern")},
)


def _plan(arguments: JsonObject, workspace: Path) -> dict[Path, Glob]:
    if not arguments["pattern"].strip():
        raise ToolError("The pattern is empty. Use `*` for one folder's files, or `**/*` for all below it.")
    return plan(workspace, arguments.get("path") or "", expand_braces(arguments["pattern"]))


def _find(arguments: JsonObject, context: ToolContext) -> str:
    workspace, pattern = context.workspace, arguments["pattern"]
    places, entered = _plan(arguments, workspace), set[str]()
    files = sorted({file for root, glob in places.items() for file in files_in(workspace, root, glob, entered)})
    note = "".join(f"\n{each}" for each in folder_notes(workspace, places, entered))
    if files:
        limit = min(arguments.get("limit", _MAX_FILES), _MAX_FILES)
        return _listing([shown(workspace, file) for file in files], limit, context.max_chars - len(note)) + note
    deeper = "" if "**" in pattern else " Only `**/` reaches into subfolders."
    return f"No files match.{deeper} What git ignores is skipped unless `path` names it.{note}"


def _listing(names: list[str], limit: int, max_chars: int) -> str:
    if len(names) <= limit and len(whole := "\n".join(names)) <= max_chars:
        return whole
    room, fitting = max_chars - _NOTE_CHARS, 0
    for name in names[:limit]:
        room -= len(name) + 1
        if room < 0:
            break
        fitting += 1
    rest = names[fitting:]
    folders = Counter((name.rpartition("/")[0] or ".") + "/" for name in rest)
    most = ", ".join(f"{folder} ({count:,})" for folder, count in folders.most_common(3) if len(folder) <= 40)
    note = (
        f"[{counted(len(rest), 'more file')} not shown{most and f', such as in {most}'}. Narrow `pattern` or `path`.]"
    )
    return "\n".join([*names[:fitting], note])


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    return ToolDone(await trio.to_thread.run_sync(_find, arguments, context, abandon_on_cancel=True))


GLOB = Tool(_SPEC, _run, lambda arguments, workspace: reads(lambda: _plan(arguments, workspace)), title="pattern")
