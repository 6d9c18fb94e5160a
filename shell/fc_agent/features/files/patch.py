"""The `apply_patch` tool: add, change, move and delete several files, all or none."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import define

from fc_agent.base.atomic import write_atomically
from fc_agent.features.files.ledger import FileLedger
from fc_agent.features.files.target import Target, diff_of, explained, spelt_out
from fc_agent.features.files.write import replacement
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.workspace.paths import resolve
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, digest
from fc_core.outcomes import FileTouch, ToolDone
from fc_core.policies.permissions.access import Access

if TYPE_CHECKING:
    from fc_agent.features.files.patch_format import Section


@define
class _Change:
    """All that a patch does to one file. None stands for no file."""

    target: Target
    old: bytes | None
    new: bytes | None
    mode: int | None = None
    """Of the file that is moved here."""


def _sections(arguments: JsonObject) -> list["Section"]:
    """The patch's sections, with `workdir` put before their paths."""
    from fc_agent.features.files.patch_format import parse

    def placed(path: str) -> str:
        return path and os.path.join(arguments.get("workdir") or "", os.path.expanduser(path))

    return [each._replace(path=placed(each.path), move_to=placed(each.move_to)) for each in parse(arguments["input"])]


def _plan(ledger: FileLedger, arguments: JsonObject, workspace: Path) -> list[_Change]:
    """Works out every file's new bytes, and writes nothing."""
    changes: dict[Path, _Change] = {}

    def change_at(given: str) -> _Change:
        target = Target.find(workspace, given)
        if target.path not in changes:
            data = None if target.status is None else target.load()
            changes[target.path] = _Change(target, data, data)
        return changes[target.path]

    for section in _sections(arguments):
        with explained("patch", section.path):
            if (section.kind == "delete" or section.move_to) and os.path.islink(spelt_out(workspace, section.path)):
                raise ToolError(f"{section.path} is a symbolic link. Move or delete it with a command.")
            change = change_at(section.path)
            change.new = _patched(ledger, change, section)
            if section.move_to and (moved := change_at(section.move_to)) is not change:
                if moved.new is not None:
                    raise ToolError(f"{moved.target.name} exists already. To replace it, delete it first.")
                status = change.target.status
                moved.new, moved.mode, change.new = change.new, stat.S_IMODE(status.st_mode) if status else None, None
    return [change for change in changes.values() if change.new != change.old]


def _patched(ledger: FileLedger, change: _Change, section: "Section") -> bytes | None:
    from fc_agent.features.files.document import Document
    from fc_agent.features.files.hunks import splices_for

    target, data = change.target, change.new
    if section.kind == "add":  # Even after a deletion, this replaces what the file held, as `write` would.
        old = change.old
        return section.content.encode() if old is None else replacement(ledger, target.name, old, section.content)
    if data is None:
        raise target.missing()
    if change.old is not None and ledger.changed_by_others(target.name, digest(change.old)):
        raise target.stale()
    if not section.hunks:
        return None if section.kind == "delete" else data
    if (document := Document.parse(data)) is None:
        raise ToolError(f"{target.name} is a binary file, which cannot be patched.")
    return document.spliced(splices_for(target.name, document.view, section.hunks))


def _apply(ledger: FileLedger, arguments: JsonObject, context: ToolContext) -> ToolDone:
    try:
        changes = _plan(ledger, arguments, context.workspace)
    except ToolError as error:
        raise ToolError(f"No file was changed. {error}") from None
    done: list[tuple[_Change, FileTouch]] = []
    absent = {folder for each in changes for folder in each.target.path.parents if not os.path.exists(folder)}
    try:
        # Deletions come last, so that a crash in the middle of a move leaves both files rather than neither.
        for change in sorted(changes, key=lambda each: each.new is None):
            with explained("patch", change.target.name):
                done.append((change, change.target.save(change.new, change.old, context)))
                if change.mode is not None:
                    change.target.path.chmod(change.mode)
    except ToolError as error:
        stuck = tuple(touch for change, touch in reversed(done) if not _took_back(change, context))
        for folder in sorted(absent, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        left = f"These could not be put back: {', '.join(touch.path for touch in stuck)}." if stuck else ""
        return ToolDone(f"{left or 'No file was changed.'} {error}", is_error=True, files=stuck)
    lines = [f"{_verb(each)} {each.target.name}." for each in changes] or ["The files read so already."]
    return ToolDone("\n".join(lines), files=tuple(touch for _, touch in done))


def _took_back(change: _Change, context: ToolContext) -> bool:
    target = change.target
    with suppress(ToolError, OSError):  # A full disk must not keep the file from being put back.
        target.note_for_rewind(change.new, change.old, context)
    try:
        if change.old is None:
            target.path.unlink()
        else:
            write_atomically(target.path, change.old)
            if target.status and (change.new is None or change.mode is not None):
                target.path.chmod(stat.S_IMODE(target.status.st_mode))
    except OSError:
        return False
    return True


def _verb(change: _Change) -> str:
    return "Created" if change.old is None else "Deleted" if change.new is None else "Edited"


async def _run(ledger: FileLedger, arguments: JsonObject, context: ToolContext) -> ToolDone:
    return await trio.to_thread.run_sync(_apply, ledger, arguments, context)


def _access(arguments: JsonObject, workspace: Path) -> Access:
    sections = _sections(arguments)

    def both_spellings(paths: list[str]) -> tuple[str, ...]:
        return tuple(
            sorted({each for path in paths for each in (str(resolve(workspace, path)), spelt_out(workspace, path))})
        )

    named = [path for section in sections for path in (section.path, section.move_to) if path]
    writes = tuple(sorted({str(resolve(workspace, path)) for path in named}))
    # A hunk that fails quotes its file, and a move could give a withheld file a harmless name.
    read_as = both_spellings([section.path for section in sections if section.kind == "update"])
    return Access(
        writes=writes, written_as=tuple(each for each in both_spellings(named) if each not in writes), read_as=read_as
    )


def _as_edits(arguments: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    for section in _sections(arguments):
        if section.kind != "update":
            yield "write", {"file_path": section.path, "content": section.content}
            continue
        old = "\n".join(line for hunk in section.hunks for line in hunk.old)
        new = "\n".join(line for hunk in section.hunks for line in hunk.new)
        for path in filter(None, (section.path, section.move_to)):
            yield "edit", {"file_path": path, "old_string": old, "new_string": new}


def _title(arguments: JsonObject) -> str:
    with suppress(ToolError, KeyError, AttributeError, TypeError):
        return ", ".join(dict.fromkeys(section.path for section in _sections(arguments)))
    return ""


def _proposal(ledger: FileLedger, arguments: JsonObject, workspace: Path) -> dict[Path, bytes | None]:
    return {each.target.path: each.new for each in _plan(ledger, arguments, workspace)}


def _preview(ledger: FileLedger, arguments: JsonObject, workspace: Path | None) -> str:
    lines = arguments["input"].strip().split("\n")[1:-1]
    with suppress(ToolError, OSError):  # The call will fail in the same way, and say why.
        if workspace and all(Target.find(workspace, each.path).is_small for each in _sections(arguments)):
            changes = _plan(ledger, arguments, workspace)
            lines = [
                row
                for each in changes
                for row in (f"*** {_verb(each)}: {each.target.name}", *diff_of(each.old, each.new))
            ]
    return "\n".join([f"apply_patch {_title(arguments)}", *lines])


_SPEC = ToolSpec(
    "apply_patch",
    "Create, change, move or delete files, all or none. Give each change about three unchanged lines around it; "
    "where those recur, put the enclosing definition after @@.\n"
    "*** Begin Patch\n*** Add File: new.txt\n+a line\n*** Update File: old.py\n*** Move to: optional.py\n"
    "@@ def f():\n unchanged\n-removed\n+added\n*** Delete File: gone.txt\n*** End Patch",
    {
        "type": "object",
        "properties": {"input": {"type": "string"}, "workdir": {"type": "string", "description": "Base of its paths"}},
        "required": ["input"],
        "additionalProperties": False,
    },
    role="patch",
    other_arguments={**dict.fromkeys(("patch", "patch_text", "diff"), "input"), "cwd": "workdir", "explanation": ""},
)


def patch_tool(ledger: FileLedger) -> Tool:
    run, preview = partial(_run, ledger), partial(_preview, ledger)
    return Tool(
        _SPEC,
        run,
        _access,
        title=_title,
        preview=preview,
        proposes=partial(_proposal, ledger),
        reports_changes=True,
        stands_for=_as_edits,
    )
