"""How a tool call looks in an editor: its title, kind, place and diff."""

import os
from pathlib import Path
from typing import Any

from acp import schema as s

from fc_agent.views.calls import Tools, call_summary, role_in
from fc_core.config import Role
from fc_core.jsonvalue import clean_text
from fc_core.messages import Image, ToolCall

_MAX_DIFF_BYTES = 2**20
_KINDS: dict[Role, str] = {
    "read": "read",
    "write": "edit",
    "edit": "edit",
    "search": "search",
    "command": "execute",
    "job": "execute",
    "program": "execute",
    "fetch": "fetch",
    "todos": "think",
}


def described(tools: Tools, call: ToolCall, cwd: Path) -> dict[str, Any]:
    """The fields that a new call, a revised one and a permission request share. The arguments may be invalid."""
    path, offset = path_of(tools, call, cwd), call.arguments.get("offset")
    line = offset if type(offset) is int and 0 < offset < 2**32 else None
    return {
        "tool_call_id": call.id,
        "title": call_summary(tools, call),
        "kind": _KINDS.get(role_in(tools, call.name), "other"),
        "locations": [s.ToolCallLocation(path=path, line=line)] if path else None,
        "content": proposed_diff(tools, call, cwd) or None,
        "raw_input": call.arguments,
    }


def path_of(tools: Tools, call: ToolCall, cwd: Path) -> str | None:
    given = call.arguments.get("file_path") or call.arguments.get("path")
    if role_in(tools, call.name) not in _KINDS or not isinstance(given, str) or "\0" in given:
        return None
    return clean_text(os.path.normpath(cwd / os.path.expanduser(given)))


def changed_path(tools: Tools, call: ToolCall, cwd: Path) -> str | None:
    return path_of(tools, call, cwd) if _KINDS.get(role_in(tools, call.name)) == "edit" else None


def proposed_diff(tools: Tools, call: ToolCall, cwd: Path, before: str | None = None) -> list[Any]:
    """From the arguments. `before` is the text that a `write` would replace."""
    match changed_path(tools, call, cwd), role_in(tools, call.name), call.arguments:
        case str(path), "write", {"content": str(new)}:
            return [diff(path, before, new)]
        case str(path), "edit", {"old_string": str(old), "new_string": str(new)}:
            return [diff(path, old or None, new)]
        case _:
            return []


def diff(path: str, old: str | None, new: str) -> s.FileEditToolCallContent:
    return s.FileEditToolCallContent(type="diff", path=path, old_text=old, new_text=new)


def text_at(path: str) -> str | None:
    """Blocks. None unless it is a file of UTF-8 text that is small enough to show whole."""
    try:
        is_small = os.path.isfile(path) and os.path.getsize(path) <= _MAX_DIFF_BYTES
        return Path(path).read_bytes().decode() if is_small else None
    except (OSError, ValueError):
        return None


def block(content: str | Image) -> s.TextContentBlock | s.ImageContentBlock:
    if isinstance(content, Image):
        return s.ImageContentBlock(type="image", mime_type=content.media_type, data=content.data)
    return s.TextContentBlock(type="text", text=clean_text(content))


def shown(*contents: str | Image) -> list[Any]:
    return [s.ContentToolCallContent(type="content", content=block(each)) for each in contents if each]
