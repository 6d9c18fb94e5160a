"""The `edit` tool: replace one piece of a file and leave every other byte alone."""

from functools import partial
from itertools import islice
from pathlib import Path

from fc_agent.features.files.document import Document, Splice
from fc_agent.features.files.matching import exact_matches, nearest_row, tolerant_matches
from fc_agent.features.files.target import PATH_SCHEMA, FileLedger, Target, run_on_file, writes_file
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.views.wording import counted
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, digest
from fc_core.outcomes import ToolDone

_LISTED_MATCHES = 10
_SHOWN_LINES = 30
_SHOWN_LINE_CHARS = 300


def _edit(ledger: FileLedger, target: Target, arguments: JsonObject, context: ToolContext) -> ToolDone:
    if target.status is None and not arguments["old_string"]:
        touch = target.save(arguments["new_string"].encode(), None, context)
        return ToolDone(f"Created {target.name}.", files=(touch,))
    data = target.load()
    before = digest(data)
    if ledger.changed_by_others(target.name, before):
        raise target.stale()
    document = Document.parse(data)
    if document is None:
        raise ToolError(f"{target.name} is a binary file, which cannot be edited as text.")
    old, new = document.as_viewed(arguments["old_string"]), document.as_viewed(arguments["new_string"])
    if old == new:
        raise ToolError("old_string and new_string are the same, line ends aside, so there is nothing to change.")
    splices, is_exact = _locate(target.name, document.view, old, new, arguments.get("replace_all", False))
    edited = document.spliced(splices)
    if edited == data:
        raise ToolError(f"{target.name} already reads like new_string. To change its whitespace, copy that exactly.")
    touch = target.save(edited, data, context)
    return ToolDone(_report(target.name, document.view, splices, is_exact), files=(touch,))


def _locate(name: str, view: str, old: str, new: str, replace_all: bool) -> tuple[list[Splice], bool]:
    """The changes to make, and whether `old` matched exactly."""
    if not old:
        if view:
            raise ToolError(f"old_string is empty, but {name} is not. Give the text to replace, or use write.")
        return [Splice(0, 0, new)], True
    for find in (exact_matches, tolerant_matches):
        matches = find(view, old, new, overlapping=not replace_all)
        splices = list(matches if replace_all else islice(matches, _LISTED_MATCHES + 1))
        if len(splices) > 1 and not replace_all:
            raise ToolError(
                f"old_string matches more than once in {name}, at {_places(view, splices)}. Nothing was changed. "
                "Add neighbouring lines to single one out, or set replace_all."
            )
        if splices:
            return splices, find is exact_matches
    raise ToolError(f"old_string was not found in {name}. Nothing was changed. {_advice(view, old)}")


def _advice(view: str, old: str) -> str:
    lines = view.removesuffix("\n").split("\n")
    row = nearest_row(lines, old)
    if row is None:
        return "No line is close to it. Read the file and copy the text from there."
    start = max(0, row - 2)
    nearest = _numbered(lines[start : row + old.count("\n") + 3], start + 1)
    return f"The nearest lines follow; copy from them, without the line numbers.\n{nearest}"


def _report(name: str, view: str, splices: list[Splice], is_exact: bool) -> str:
    report = f"Edited {name}: {counted(len(splices), 'replacement')}, at {_places(view, splices)}."
    if is_exact:
        return report
    start, end, text = splices[0]
    lines = view[view.rfind("\n", 0, start) + 1 : start] + text + view[end:].partition("\n")[0]
    shown = _numbered(lines.split("\n"), view.count("\n", 0, start) + 1)
    return f"{report} old_string differed in whitespace, so the file's indentation was kept. It now reads:\n{shown}"


def _places(view: str, splices: list[Splice]) -> str:
    numbers = ", ".join(str(view.count("\n", 0, splice.start) + 1) for splice in splices[:_LISTED_MATCHES])
    more = " and more" if len(splices) > _LISTED_MATCHES else ""
    return f"{'line' if len(splices) == 1 else 'lines'} {numbers}{more}"


def _numbered(lines: list[str], first: int) -> str:
    return "\n".join(
        f"{number}\t{line[:_SHOWN_LINE_CHARS]}{' [line cut]' if len(line) > _SHOWN_LINE_CHARS else ''}"
        for number, line in enumerate(lines[:_SHOWN_LINES], first)
    )


def _preview(arguments: JsonObject, workspace: Path | None) -> str:
    from difflib import unified_diff

    diff = list(unified_diff(arguments["old_string"].split("\n"), arguments["new_string"].split("\n"), lineterm=""))
    return "\n".join(
        [f"edit {arguments['file_path']}{' (every match)' if arguments.get('replace_all') else ''}", *diff[3:]]
    )


_SPEC = ToolSpec(
    "edit",
    "Replace old_string with new_string in a file. Copy old_string exactly from the file, with its indentation "
    "and without line numbers. It must match in one place only: include a few neighbouring lines if needed, or "
    "set replace_all to change every match, as for a rename. If it fails, nothing changes; if it succeeds, there "
    "is no need to read the file again.",
    {
        "type": "object",
        "properties": {
            "file_path": PATH_SCHEMA,
            "old_string": {"type": "string"},
            "new_string": {"type": "string"},
            "replace_all": {"type": "boolean"},
        },
        "required": ["file_path", "old_string", "new_string"],
        "additionalProperties": False,
    },
    role="edit",
)


def edit_tool(ledger: FileLedger) -> Tool:
    run = partial(run_on_file, "edit", partial(_edit, ledger))
    return Tool(_SPEC, run, writes_file, title="file_path", preview=_preview, reports_changes=True)
