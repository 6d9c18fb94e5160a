"""The `write` tool: create a file, or replace its text and keep the way it is saved."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from fc_agent.base.text import decode_text, is_binary
from fc_agent.features.files.document import Document
from fc_agent.features.files.target import PATH_SCHEMA, FileLedger, Target, run_on_file, writes_file
from fc_agent.providers.keys import HIDDEN
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.views.wording import counted
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, digest
from fc_core.outcomes import ToolDone

_MAX_COMPARED_BYTES = 200_000


def _write(ledger: FileLedger, target: Target, arguments: JsonObject, context: ToolContext) -> ToolDone:
    content: str = arguments["content"]
    if context.session.keys and HIDDEN in content:
        raise ToolError(f"Nothing was written: {HIDDEN} would replace a real key. Use edit on the other lines.")
    lines = counted(content.count("\n") + (content[-1:] not in ("", "\n")), "line")
    if target.status is None:  # Even if the model once read it: there is nothing to lose, and nothing to read again.
        return ToolDone(f"Created {target.name} ({lines}).", files=(target.save(content.encode(), None, context),))
    data = target.load()
    before = digest(data)
    if ledger.is_unseen(target.name, before):
        raise target.stale()
    document = Document.parse(data)
    touch = target.save(content.encode() if document is None else document.rewritten(content), data, context)
    if touch.after == before:
        return ToolDone(f"{target.name} already has this content; nothing changed.", files=(touch,))
    return ToolDone(f"Overwrote {target.name} ({lines}).", files=(touch,))


def _preview(arguments: JsonObject, workspace: Path | None) -> str:
    path, new = arguments["file_path"], arguments["content"].removesuffix("\n").split("\n")
    if workspace is None or (replaced := _text_at(workspace, path)) is None:
        return "\n".join([f"write {path}", *(f"+{line}" for line in new)])
    from difflib import unified_diff

    diff = list(unified_diff(replaced.removesuffix("\n").split("\n"), new, lineterm=""))
    return "\n".join([f"write {path} (replaces the file)", *diff[2:]])


def _text_at(workspace: Path, given: str) -> str | None:
    """None unless it is a text file that is small enough to compare."""
    with suppress(OSError, ValueError):
        path = workspace / os.path.expanduser(given)
        if path.is_file() and path.stat().st_size <= _MAX_COMPARED_BYTES:
            return None if is_binary(data := path.read_bytes()) else decode_text(data)
    return None


_SPEC = ToolSpec(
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
    role="write",
)


def write_tool(ledger: FileLedger) -> Tool:
    run = partial(run_on_file, "write", partial(_write, ledger))
    return Tool(_SPEC, run, writes_file, title="file_path", preview=_preview, reports_changes=True)
