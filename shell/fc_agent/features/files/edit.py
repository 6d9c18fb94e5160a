"""The `edit` tool: replace one piece of a file and leave every other byte alone."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path

from fc_agent.features.files.advice import advice, numbered
from fc_agent.features.files.document import Document, Splice
from fc_agent.features.files.ledger import FileLedger
from fc_agent.features.files.matching import FINDERS, exact_matches, tolerant_matches
from fc_agent.features.files.target import OTHER_ARGUMENTS, PATH_SCHEMA, Target, diff_of, edits_file, run_on_file
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.views.wording import counted
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, digest
from fc_core.outcomes import ToolDone

_LISTED_MATCHES = 10


def _edit(ledger: FileLedger, target: Target, arguments: JsonObject, context: ToolContext) -> ToolDone:
    if target.status is None and not arguments["old_string"]:
        touch = target.save(arguments["new_string"].encode(), None, context)
        return ToolDone(f"Created {target.name}.", files=(touch,))
    data = target.load()
    if ledger.changed_by_others(target.name, digest(data)):
        raise target.stale()
    edited, report = _edited(target.name, data, arguments)
    return ToolDone(report, files=(target.save(edited, data, context),))


def _edited(name: str, data: bytes, arguments: JsonObject) -> tuple[bytes, str]:
    """The file's new bytes, and what to tell the model."""
    document = Document.parse(data)
    if document is None:
        raise ToolError(f"{name} is a binary file, which cannot be edited as text.")
    view, replace_all = document.view, arguments.get("replace_all", False)
    old, new = document.as_viewed(arguments["old_string"]), document.as_viewed(arguments["new_string"])
    if old == new:
        raise ToolError("old_string and new_string are the same, line ends aside, so there is nothing to change.")
    if view and not old:
        raise ToolError(f"old_string is empty, but {name} is not. Give the text to replace, or use write.")
    for find in FINDERS:
        matches = find(view, old, new, overlapping=not (replace_all and old))
        if first := list(islice(matches, _LISTED_MATCHES + 1)):
            break
    else:
        raise ToolError(f"old_string was not found in {name}. Nothing was changed. {advice(view, old)}")
    if len(first) > 1 and not replace_all:
        raise ToolError(
            f"old_string matches more than once in {name}, at {_places(view, first)}. Nothing was changed. "
            "Add neighbouring lines to single one out, or set replace_all."
        )
    count = 0

    def counting() -> Iterator[Splice]:
        """There may be too many to hold."""
        nonlocal count
        for splice in chain(first, matches):
            count += 1
            yield splice

    if (edited := document.spliced(counting())) == data:
        raise ToolError(f"{name} already reads like new_string. To change its spaces or quotes, copy them exactly.")
    report = f"Edited {name}: {counted(count, 'replacement')}, at {_places(view, first)}."
    if find is exact_matches:
        return edited, report
    how = (
        "whitespace, so the file's indentation was"
        if find is tolerant_matches
        else "quotes, dashes or spaces, so the file's were"
    )
    return edited, f"{report} old_string differed in {how} kept. It now reads:\n{_lines_after(view, first[0])}"


def _lines_after(view: str, splice: Splice) -> str:
    start, end, text = splice
    line_end = view.find("\n", end)
    lines = view[view.rfind("\n", 0, start) + 1 : start] + text + view[end : len(view) if line_end < 0 else line_end]
    return numbered(lines.split("\n"), view.count("\n", 0, start) + 1)


def _places(view: str, splices: list[Splice]) -> str:
    numbers = ", ".join(str(view.count("\n", 0, splice.start) + 1) for splice in splices[:_LISTED_MATCHES])
    more = " and more" if len(splices) > _LISTED_MATCHES else ""
    return f"{'line' if len(splices) == 1 else 'lines'} {numbers}{more}"


def _proposal(arguments: JsonObject, workspace: Path) -> dict[Path, bytes | None]:
    target = Target.find(workspace, arguments["file_path"])
    return {target.path: _edited(target.name, target.load(), arguments)[0]}


def _preview(arguments: JsonObject, workspace: Path | None) -> str:
    heading = f"edit {arguments['file_path']}{' (every match)' if arguments.get('replace_all') else ''}"
    if workspace is not None:
        with suppress(ToolError, OSError, UnicodeError):  # The call will fail in the same way, and say why.
            if (target := Target.find(workspace, arguments["file_path"])).is_small:
                data = target.load()
                return "\n".join([heading, *diff_of(data, _edited(target.name, data, arguments)[0])])
            heading += " (the file is large, so only the arguments are shown)"
    return "\n".join([heading, *diff_of(arguments["old_string"].encode(), arguments["new_string"].encode())[1:]])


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
    # A call of `multi_edit` is refused for its `edits`, in words that name this tool and what it takes.
    other_names=("edit_file", "multi_edit", "replace", "str_replace", "search_replace", "replace_string_in_file"),
    other_arguments={
        **OTHER_ARGUMENTS,
        **dict.fromkeys(("old_str", "old_text", "old"), "old_string"),
        **dict.fromkeys(("new_str", "new_text", "new"), "new_string"),
        "instruction": "",
    },
)


def edit_tool(ledger: FileLedger) -> Tool:
    run = partial(run_on_file, "edit", partial(_edit, ledger))
    return Tool(_SPEC, run, edits_file, title="file_path", preview=_preview, proposes=_proposal, reports_changes=True)
