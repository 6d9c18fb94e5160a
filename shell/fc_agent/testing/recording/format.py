"""A recording of format 1: a folder of three JSON files, which is only read now. Cassettes share its workspace."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import orjson
from attrs import field, frozen

from fc_agent.base.errors import SettingsError, unwrap_or_raise
from fc_agent.base.text import decode_text
from fc_core.jsonvalue import JsonObject
from fc_core.messages import Image
from fc_core.policies import Approval
from fc_core.serde import from_json

MANIFEST = "recording.json"
MAX_ENTRIES = 10_000
"""The most files and folders that a saved workspace may hold."""
_PARTS = ("exchanges", "workspace")


@frozen(kw_only=True)
class Body:
    """A request's body is `text` between the first `head` and the last `tail` characters of an earlier one's."""

    base: int | None = None
    head: int = 0
    tail: int = 0
    text: str = ""


@frozen(kw_only=True)
class Exchange:
    request: str
    """The method and the path."""
    request_headers: Mapping[str, str] = field(factory=dict)
    body: Body = Body()
    status: int | None = None
    """None if no response began."""
    headers: Mapping[str, str] = field(factory=dict)
    response: str = ""
    ending: Literal["whole", "failed", "abandoned"] = "whole"
    """`failed`: the connection did. `abandoned`: the client left, at a timeout or a cancel."""
    error: str = ""


@frozen(kw_only=True)
class SavedFile:
    """Has one of `text`, `base64` and `link`, or else is empty."""

    text: str = ""
    base64: str = ""
    link: str = ""
    executable: bool = False
    modified: float = 0.0
    left_out: str = ""
    """Why only an empty file stands in for it."""


@frozen(kw_only=True)
class SavedWorkspace:
    """Paths begin with the name of the project's root, which is the repository's if there is one."""

    path: str
    is_repository: bool = False
    folders: tuple[str, ...] = ()
    files: Mapping[str, SavedFile] = field(factory=dict)
    user_files: Mapping[str, SavedFile] = field(factory=dict)
    """Instructions, skills and memories. Each path begins with `config`, `home` or `memory`."""
    is_complete: bool = True
    """False if there were too many files even to list."""


@frozen
class GivenApproval:
    call_id: str
    approval: Approval


@frozen(kw_only=True)
class Recording:
    label: Literal["recorded", "scripted"]
    prompt: str
    images: tuple[Image, ...] = ()
    settings: JsonObject
    no_session: bool = False
    """An agent without a store is offered fewer tools."""
    approvals: tuple[GivenApproval, ...] = ()
    replies: tuple[str | None, ...] | None = None
    """To questions, in order. None if there was nobody to ask."""
    stop_reason: str
    cancelled_after_calls: int | None = None
    """If the turn was cancelled: how many tool calls had started."""
    exchanges: tuple[Exchange, ...] = ()
    workspace: SavedWorkspace


def load(folder: Path) -> Recording:
    parts = {name: read_part(folder / f"{name}.json") for name in _PARTS}
    parsed = from_json(read_part(folder / MANIFEST) | parts, Recording)
    return unwrap_or_raise(parsed, lambda problem: damaged(f"{folder}: {problem}"))


def damaged(problem: str) -> SettingsError:
    return SettingsError(f"The recording is damaged ({problem}). Restore it, or record it again.")


def read_part(path: Path, parse: Callable[[str], Any] = orjson.loads) -> Any:
    try:
        return parse(decode_text(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise damaged(f"{path}: {getattr(error, 'strerror', error)}") from None
