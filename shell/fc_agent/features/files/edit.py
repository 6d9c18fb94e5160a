"""The `edit` tool: replace one piece of a file and leave every other byte alone."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from fc_agent.features.files.ledger import FileLedger
from fc_agent.features.files.target import OTHER_ARGUMENTS, PATH_SCHEMA, Target, diff_of, edits_file, run_on_file
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, digest
from fc_core.outcomes import ToolDone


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
    from fc_agent.features.files.replacing import replaced

    return replaced(name, data, arguments)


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
