"""The `write` tool: create a file, or replace its text and keep the way it is saved."""

from functools import partial

from fc_agent.features.files.document import Document
from fc_agent.features.files.target import PATH_SCHEMA, Target, run_on_file, writes_file
from fc_agent.runtime.tool import Tool, ToolContext
from fc_agent.views.wording import counted
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, digest
from fc_core.outcomes import ToolDone


def _write(target: Target, arguments: JsonObject, context: ToolContext) -> ToolDone:
    content: str = arguments["content"]
    lines = counted(content.count("\n") + (content[-1:] not in ("", "\n")), "line")
    if target.status is None:  # Even if the model once read it: there is nothing to lose, and nothing to read again.
        return ToolDone(f"Created {target.name} ({lines}).", files=(target.save(content.encode(), None, context),))
    data = target.load()
    before = digest(data)
    if context._ledger.is_unseen(target.name, before):
        raise target.stale()
    document = Document.parse(data)
    touch = target.save(content.encode() if document is None else document.rewritten(content), data, context)
    if touch.after == before:
        return ToolDone(f"{target.name} already has this content; nothing changed.", files=(touch,))
    return ToolDone(f"Overwrote {target.name} ({lines}).", files=(touch,))


WRITE = Tool(
    ToolSpec(
        "write",
        "Create a file, with any missing folders, or replace all of its content. Give the complete text, never a "
        "placeholder for parts left out. Read an existing file before you replace it, and prefer edit to change a "
        "part of one. An existing file keeps its encoding and line ends.",
        {
            "type": "object",
            "properties": {"file_path": PATH_SCHEMA, "content": {"type": "string"}},
            "required": ["file_path", "content"],
            "additionalProperties": False,
        },
    ),
    partial(run_on_file, "write", _write),
    writes_file,
)
