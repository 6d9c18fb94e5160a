"""The files that an effect changed: keeping their new content, and giving it to another workspace."""

import os
from base64 import b64decode, b64encode
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from fc_agent.testing.cassettes.format import FileChange
from fc_agent.testing.cassettes.redaction import MAX_FILE_BYTES, SECRET_PATH
from fc_agent.testing.recording.format import damaged
from fc_agent.testing.recording.masking import Mask
from fc_agent.testing.recording.workspace import inside
from fc_core.outcomes import FileTouch


def changes_now(touches: Iterable[FileTouch], workspace: Path, mask: Mask) -> tuple[FileChange, ...]:
    return tuple(_as_it_is(each, workspace, mask) for each in touches if each.before != each.after)


def _as_it_is(touch: FileTouch, workspace: Path, mask: Mask) -> FileChange:
    path = workspace / touch.path
    if not touch.after or not is_playable(touch.path):
        return change_to(touch, None, mask)
    try:
        if path.is_symlink():
            return FileChange(path=touch.path, link=os.readlink(path))
        with path.open("rb") as file:
            return change_to(touch, file.read(MAX_FILE_BYTES + 1), mask, executable=os.access(path, os.X_OK))
    except OSError as error:
        return FileChange(path=touch.path, left_out=f"it could not be read: {error.strerror}")


def is_playable(path: str) -> bool:
    pure = PurePosixPath(path)
    return not pure.is_absolute() and not {"..", ".git"} & {each.lower() for each in pure.parts}


def change_to(touch: FileTouch, data: bytes | None, mask: Mask, *, executable: bool = False) -> FileChange:
    """`data` is the new content, if it is known."""
    path = touch.path
    if not is_playable(path):
        return FileChange(path=path, left_out="it is not among the workspace's files")
    if not touch.after:
        return FileChange(path=path, deleted=True)
    if data is None:
        return FileChange(path=path, left_out="the session does not hold its content")
    if len(data) > MAX_FILE_BYTES:
        return FileChange(path=path, left_out="it is too large")
    if SECRET_PATH.search(path):
        return FileChange(path=path, left_out="it may hold secrets")
    try:
        return FileChange(path=path, text=data.decode(), executable=executable)
    except UnicodeDecodeError:
        if mask.holds_secret(data) or mask.holds_secret(data.replace(b"\0", b"")):  # As in UTF-16.
            return FileChange(path=path, left_out="it holds a secret")
        return FileChange(path=path, base64=b64encode(data).decode(), executable=executable)


def make(change: FileChange, workspace: Path) -> None:
    """Raises OSError. A cassette may be a stranger's, so neither a name nor a link may lead out of the workspace."""
    named = inside(workspace, change.path)
    path = Path(os.path.realpath(named.parent), named.name)
    if not path.is_relative_to(workspace) or not is_playable(str(path.relative_to(workspace))):
        raise damaged(f"{change.path!r} leads out of its workspace")
    if path.is_symlink() or change.link or (change.deleted and not path.is_dir()):
        path.unlink(missing_ok=True)
    if change.deleted:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if change.link:
        path.symlink_to(change.link)
        return
    path.write_bytes(b64decode(change.base64) or change.text.encode())
    if change.executable:
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)
