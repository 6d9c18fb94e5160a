"""The `write` tool: create a file, or replace its text and keep the way it is saved."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from fc_agent.features.files.ledger import FileLedger
from fc_agent.features.files.target import OTHER_ARGUMENTS, PATH_SCHEMA, Target, diff_of, run_on_file, writes_file
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.views.wording import counted
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, digest
from fc_core.outcomes import ToolDone

_ASIDE = r"""\#|//|/\*|\{/\*|<!--|--|;|%|\.\.\.|\u2026|\[|\(|<|(?:the\ )?(?:rest|remainder)\b"""
_LEFT_OUT = r"""
    \b(?: unchanged | omitted | for\ brevity | as\ before | same\ as\ (?:before|above) | (?:remains?|stays?)\ the\ same
        | (?:rest|remainder)\ of\ (?:the\ |your\ )?(?:\w+\ )?(?:file|code|class|module|functions?|methods|content)
        | (?:existing|remaining|previous|original|other)\ (?:code|content|functions|methods|tests|lines)
    )\b
    | ^(?:\#|//|\{?/\*|<!--|--)\s*(?:\.\.\.|\u2026)\W*$"""


def _write(ledger: FileLedger, target: Target, arguments: JsonObject, context: ToolContext) -> ToolDone:
    content: str = arguments["content"]
    lines = counted(content.count("\n") + (content[-1:] not in ("", "\n")), "line")
    if target.status is None:  # Even if the model once read it: there is nothing to lose, and nothing to read again.
        return ToolDone(f"Created {target.name} ({lines}).", files=(target.save(content.encode(), None, context),))
    data = target.load()
    touch = target.save(replacement(ledger, target.name, data, content), data, context)
    if touch.after == touch.before:
        return ToolDone(f"{target.name} already has this content; nothing changed.", files=(touch,))
    return ToolDone(f"Overwrote {target.name} ({lines}).", files=(touch,))


def replacement(ledger: FileLedger, name: str, data: bytes, content: str) -> bytes:
    """The bytes that take the place of `data`. Refuses to lose what the model has not seen, or means to keep."""
    from fc_agent.features.files.document import Document

    document = Document.parse(data)
    old = document.view if document else None
    is_harmless = old is not None and (old == content or not old or old.isspace())
    if not is_harmless and (why := ledger.why_unseen(name, digest(data))):
        raise ToolError(f"{why}, or edit only the part that you mean to change.")
    if old and (placeholder := _placeholder(old, content)):
        raise ToolError(
            f"{name} was not written: the line {placeholder!r} would take the place of the text that it stands for. "
            "Give the whole text, or edit only the part that you mean to change."
        )
    return content.encode() if document is None else document.rewritten(content)


def _placeholder(old: str, new: str) -> str | None:
    """A new line such as "# ... rest unchanged", in a text that has lost a good part of its length."""
    lost = old.count("\n") - new.count("\n")
    if lost < 3 or (lost < 20 and len(new) > 0.8 * len(old)):
        return None
    flags = re.IGNORECASE | re.VERBOSE
    asides = (line for line in map(str.strip, new.split("\n")) if len(line) < 160 and re.match(_ASIDE, line, flags))
    return next((line for line in asides if re.search(_LEFT_OUT, line, flags) and line not in old), None)


def _proposal(arguments: JsonObject, workspace: Path) -> dict[Path, bytes | None]:
    return {Target.find(workspace, arguments["file_path"]).path: arguments["content"].encode()}


def _preview(arguments: JsonObject, workspace: Path | None) -> str:
    path, content = arguments["file_path"], arguments["content"]
    heading = f"write {path}"
    with suppress(ToolError, OSError):  # The call will fail in the same way, and say why.
        if workspace is not None and (target := Target.find(workspace, path)).status:
            heading += " (replaces the file)"
            if target.is_small:
                return "\n".join([heading, *diff_of(target.load(), content.encode())])
    return "\n".join([heading, *(f"+{line}" for line in content.removesuffix("\n").split("\n"))])


_SPEC = ToolSpec(
    "write",
    "Create a file, with any missing folders, or replace all of its content. Give the complete text, never a "
    "placeholder for parts left out. Read all of an existing file before you replace it, and prefer edit to change a "
    "part of one. An existing file keeps its encoding and line ends.",
    {
        "type": "object",
        "properties": {"file_path": PATH_SCHEMA, "content": {"type": "string"}},
        "required": ["file_path", "content"],
        "additionalProperties": False,
    },
    role="write",
    other_names=("write_file", "create_file", "write_to_file"),
    other_arguments={**OTHER_ARGUMENTS, **dict.fromkeys(("contents", "text", "file_text"), "content")},
)


def write_tool(ledger: FileLedger) -> Tool:
    run = partial(run_on_file, "write", partial(_write, ledger))
    return Tool(_SPEC, run, writes_file, title="file_path", preview=_preview, proposes=_proposal, reports_changes=True)
