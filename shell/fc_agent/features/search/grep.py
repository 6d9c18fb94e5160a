"""The `grep` tool: find lines by regular expression."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import trio

from fc_agent.features.permissions import readable
from fc_agent.features.search.globbing import OTHER_ARGUMENTS, Glob, expand_braces, folder_notes, plan, reads, shown
from fc_agent.features.search.query import Findings, Query
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.views.wording import counted
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone

_TIME_LIMIT_S = 30.0
_DEFAULT_LIMIT = 250
_MAX_LIMIT = 2000
_MAX_CONTEXT = 1000
_MAX_PATTERN_CHARS = 20_000
_CUT_NOTE_CHARS = 280
_SKIPPED = {
    "withheld": "that you lack permission to read",
    "large": "over 100 MB",
    "unreadable": "that could not be opened",
    "binary": "with binary content",
}
_TYPES = {
    name: endings
    for names, endings in {
        "py python": "py,pyi",
        "js javascript": "js,jsx,mjs,cjs,vue",
        "ts typescript": "ts,tsx,mts,cts",
        "rust": "rs",
        "ruby": "rb",
        "c": "c,h",
        "cpp": "cpp,cc,cxx,hpp,hh,hxx,h",
        "csharp": "cs",
        "kotlin": "kt,kts",
        "md markdown": "md,mdx,markdown",
        "yaml": "yaml,yml",
        "html": "html,htm",
        "sh shell": "sh,bash,zsh",
    }.items()
    for name in names.split()
}
"""Any other type is the ending itself, as `go` is."""
_COUNT = {"type": "integer", "minimum": 0}
_FLAG = {"type": "boolean"}

_SPEC = ToolSpec(
    "grep",
    "Search file contents; returns path:line:text. Prefer it to grep in bash. "
    "Skips binary files, and what git ignores unless `path` names it.",
    {
        "type": "object",
        "properties": {
            "pattern": {"type": "string", "description": "Regex; escape literal ( [ . with a backslash"},
            "path": {"type": "string", "description": "File or folder"},
            "glob": {"type": "string", "description": "Only these files: *.{ts,tsx}, src/**, !*.md"},
            "type": {"type": "string"},
            "output_mode": {"type": "string", "enum": ["content", "files_with_matches", "count"]},
            **dict.fromkeys(("context", "before", "after", "limit", "offset"), _COUNT),
            **dict.fromkeys(("ignore_case", "literal", "multiline"), _FLAG),
        },
        "required": ["pattern"],
        "additionalProperties": False,
    },
    read_only=True,
    role="search",
    other_names=("rg", "ripgrep", "grep_search", "grep_files", "search_file_content"),
    other_arguments={
        **OTHER_ARGUMENTS,
        **dict.fromkeys(("query", "regex"), "pattern"),
        **dict.fromkeys(("include", "include_pattern", "file_pattern", "-g"), "glob"),
        **dict.fromkeys(("-i", "case_insensitive"), "ignore_case"),
        **dict.fromkeys(("-C", "context_lines"), "context"),
        **dict.fromkeys(("-B", "before_context"), "before"),
        **dict.fromkeys(("-A", "after_context"), "after"),
        **dict.fromkeys(("-l", "files_only", "files_with_matches", "names_only"), "output_mode=files_with_matches"),
        **dict.fromkeys(("-c", "count"), "output_mode=count"),
        **dict.fromkeys(("-F", "fixed_strings"), "literal"),
        **dict.fromkeys(("-n", "line_numbers"), ""),  # Lines always have their numbers.
        "case_sensitive": "not ignore_case",
    },
)


def _query(arguments: JsonObject, wanted: int) -> Query:
    pattern = arguments["pattern"]
    if not pattern:
        raise ToolError("The pattern is empty. To list files, use glob.")
    if len(pattern) > _MAX_PATTERN_CHARS:
        raise ToolError(f"The pattern is over {_MAX_PATTERN_CHARS:,} characters. Search for a part of it.")
    if arguments.get("literal"):
        pattern = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", pattern)
    before, after = (
        min(arguments.get(side, arguments.get("context", 0)), _MAX_CONTEXT) for side in ("before", "after")
    )
    return Query(pattern, bool(arguments.get("ignore_case")), bool(arguments.get("multiline")), before, after, wanted)


def _at_any_depth(glob: str) -> list[str]:
    return [each if "/" in each else f"**/{each}" for each in expand_braces(glob)]


def _endings(arguments: JsonObject) -> tuple[str, ...]:
    kind = arguments.get("type", "").lower().lstrip(".")
    return tuple(f".{ending}" for ending in _TYPES.get(kind, kind).split(",") if ending)


def _plan(arguments: JsonObject, workspace: Path) -> dict[Path, Glob]:
    glob = arguments.get("glob") or ""
    by_type = [f"**/*{ending}" for ending in _endings(arguments)] or ["**"]
    patterns = _at_any_depth(glob) if glob and not glob.startswith("!") else by_type
    return plan(workspace, arguments.get("path") or "", patterns)


def _excluder(arguments: JsonObject, folders: list[Path]) -> Callable[[str], bool]:
    glob, endings = arguments.get("glob") or "", _endings(arguments) or ("",)
    if not glob.startswith("!"):
        return lambda file: not file.endswith(endings)
    patterns = [tuple(name for name in each.split("/") if name not in ("", ".")) for each in _at_any_depth(glob[1:])]
    _, excludes = Glob((*patterns, *((*each, "*", "**") for each in patterns))).matcher()
    bases = {os.path.join(folder, "") for folder in folders}
    return lambda file: any(excludes(file.removeprefix(base)) for base in bases)


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    from fc_agent.features.search.engines import Search

    workspace, mode, found = context.workspace, arguments.get("output_mode", "content"), Findings()
    offset, limit = arguments.get("offset", 0), min(arguments.get("limit", _DEFAULT_LIMIT) or _MAX_LIMIT, _MAX_LIMIT)
    query, places = _query(arguments, offset + limit if mode == "content" else 0), _plan(arguments, workspace)
    may_read = readable(context.session, lambda: tuple(map(str, places)))
    search = Search(query, workspace, places, _excluder(arguments, [*places, workspace]), may_read, context.env)
    notes = []
    with trio.move_on_after(_TIME_LIMIT_S) as clock:
        await search.run(found)
        notes = await trio.to_thread.run_sync(folder_notes, workspace, places, found.folders, abandon_on_cancel=True)
    counts = Counter({file: count for file, count in sorted(dict(found.counts).items()) if count})
    notes += _skip_notes(found, mention_binary=not counts)
    if clock.cancelled_caught:
        notes.append(
            f"[Stopped unfinished after {_TIME_LIMIT_S:g} s. Avoid nested repeats like (a+)+, or narrow `path`.]"
        )
    elif not counts:
        notes.insert(0, _nothing_found(query, len(found.counts)))
    room = context.max_chars - sum(len(note) + 1 for note in notes)
    rows = _lines(found, counts, workspace, query) if mode == "content" else _files(counts, workspace, mode)
    lines = _listing(rows, counts, workspace, range(offset, offset + limit), room)
    if counts and not lines and not clock.cancelled_caught:
        lines = [f"[offset {offset} is past the end of {counted(counts.total(), 'matching line')}.]"]
    return ToolDone("\n".join(lines + notes), is_error=clock.cancelled_caught or (found.is_incomplete and not counts))


def _nothing_found(query: Query, searched: int) -> str:
    spans_lines = not query.multiline and ("\\n" in query.pattern or "\n" in query.pattern)
    hint = " To match across lines, set multiline." if spans_lines else ""
    hint += r" For alternatives write a|b; \| is a literal bar." if r"\|" in query.pattern else ""
    return f"No matches in {counted(searched, 'file')}.{hint} What git ignores is skipped unless `path` names it."


def _skip_notes(found: Findings, mention_binary: bool) -> list[str]:
    counts = Counter(list(found.skipped.values()))
    reasons = [reason for reason in _SKIPPED if counts[reason] and (mention_binary or reason != "binary")]
    parts = [f"{counted(counts[reason], 'file')} {_SKIPPED[reason]}" for reason in reasons]
    parts += ["some files or folders that could not be opened"] * found.is_incomplete
    return [f"[Not searched: {'; '.join(parts)}.]"] if parts else []


def _files(counts: Counter[str], workspace: Path, mode: str) -> Iterator[tuple[str, int, str]]:
    for file, count in counts.items():
        yield file, count, shown(workspace, file) + (f":{count}" if mode == "count" else "")


def _lines(found: Findings, counts: Counter[str], workspace: Path, query: Query) -> Iterator[tuple[str, int, str]]:
    previous: tuple[str, int] | None = None
    for file in filter(found.rows.__contains__, counts):
        name = shown(workspace, file)
        for number, is_hit, text in found.rows[file]:
            gap = "--\n" if (query.before or query.after) and previous not in (None, (name, number - 1)) else ""
            mark = ":" if is_hit else "-"
            yield file, is_hit, f"{gap}{name}{mark}{number}{mark}{text}"
            previous = (name, number)


def _listing(
    rows: Iterator[tuple[str, int, str]], counts: Counter[str], workspace: Path, wanted: range, room: int
) -> list[str]:
    """A row is a file, the number of matching lines it stands for, and a text. `wanted` does not count context rows."""
    unseen, passed = counts.copy(), 0
    lines: list[str] = []
    for file, matches, row in rows:
        if passed >= wanted.start:
            room -= len(row) + 1
            if room < _CUT_NOTE_CHARS or (matches and passed == wanted.stop):
                return [*lines, _cut_note(+unseen, workspace, passed)]
            lines.append(row)
        unseen[file] -= matches
        passed += bool(matches)
    return [*lines, _cut_note(+unseen, workspace, passed)] if lines and +unseen else lines


def _cut_note(unseen: Counter[str], workspace: Path, passed: int) -> str:
    if not unseen:
        return "[The remaining context lines are not shown. Lower `context`.]"
    names = [(shown(workspace, file), count) for file, count in unseen.most_common(3)]
    most = ", ".join(f"{name} ({count:,})" for name, count in names if len(name) <= 40)
    amount = f"{counted(unseen.total(), 'more matching line')} in {counted(len(unseen), 'file')}"
    return f"[{amount} not shown{most and f', such as {most}'}. Narrow the search, or go on with offset={passed}.]"


GREP = Tool(_SPEC, _run, lambda arguments, workspace: reads(lambda: _plan(arguments, workspace)), title="pattern")
