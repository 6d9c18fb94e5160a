"""What a call does to files, as the protocol's diffs: whole texts where the disk can tell, else its arguments."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from acp import schema as s

from fc_agent.base.text import decode_text, is_binary
from fc_agent.runtime.tool import ToolError
from fc_agent.views.calls import Tools, role_in
from fc_core.jsonvalue import clean_text
from fc_core.messages import ToolCall

Diff = s.FileEditToolCallContent
_MAX_BYTES = 2**20


def from_arguments(tools: Tools, call: ToolCall, cwd: Path) -> list[Diff]:
    """Needs no disk, so it also serves for history. The arguments may be invalid."""
    parts = [(role_in(tools, call.name), call.arguments)]
    if call.name in tools and (stands_for := tools[call.name].stands_for):
        with suppress(Exception):
            parts = [(role_in(tools, name), arguments) for name, arguments in stands_for(call.arguments)]
    diffs = []
    for role, arguments in parts:
        match role, place_of(arguments.get("file_path") or arguments.get("path"), cwd), arguments:
            case "write", str(path), {"content": str(new)}:
                diffs.append(_diff(path, None, new))
            case "edit", str(path), {"old_string": str(old), "new_string": str(new)}:
                diffs.append(_diff(path, old or None, new))
            case _:
                pass
    return diffs


def proposed(tools: Tools, call: ToolCall, cwd: Path) -> list[Diff]:
    """Blocks. For a call that has not run."""
    before = contents_before(tools, call, cwd)
    if before and (proposes := tools[call.name].proposes):
        with suppress(ToolError, OSError, UnicodeError):  # The call will fail in the same way, and say why.
            if diffs := _between(before, proposes(call.arguments, cwd).items()):
                return diffs
    return from_arguments(tools, call, cwd)


def contents_before(tools: Tools, call: ToolCall, cwd: Path) -> dict[Path, bytes | None]:
    """Blocks. Of each file that the call may change, with None for no file. Empty if one cannot be shown."""
    if role_in(tools, call.name) in ("write", "edit", "patch") and call.name in tools:
        with suppress(ToolError, OSError, ValueError):
            return {Path(path): _content(Path(path)) for path in tools[call.name].access(call.arguments, cwd).writes}
    return {}


def since(before: dict[Path, bytes | None]) -> list[Diff]:
    """Blocks. Empty if a file can no longer be shown."""
    with suppress(OSError, ValueError):
        return _between(before, [(path, _content(path)) for path in before])
    return []


def place_of(given: object, cwd: Path) -> str | None:
    if not isinstance(given, str) or not given or "\0" in given:
        return None
    return clean_text(os.path.normpath(cwd / os.path.expanduser(given)))


def _content(path: Path) -> bytes | None:
    if not path.exists():
        return None
    if not path.is_file() or path.stat().st_size > _MAX_BYTES or is_binary(data := path.read_bytes()):
        raise ValueError(f"{path} is not a small file of text.")
    return data


def _between(before: dict[Path, bytes | None], after: Iterable[tuple[Path, bytes | None]]) -> list[Diff]:
    # The protocol has no word for a deletion, so that shows as a file that loses all its text.
    return [
        _diff(str(path), None if old is None else decode_text(old), decode_text(new or b""))
        for path, new in after
        if (old := before.get(path)) != new
    ]


def _diff(path: str, old: str | None, new: str) -> Diff:
    return Diff(type="diff", path=clean_text(path), old_text=old, new_text=new)
