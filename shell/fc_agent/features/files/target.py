"""What read, write and edit share: finding a file, loading it, saving it, and saying what went wrong."""

import errno
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import trio
from attrs import frozen

from fc_agent.base.atomic import write_atomically
from fc_agent.runtime.tool import ToolContext, ToolError
from fc_agent.storage.undo import FileChange
from fc_agent.workspace.paths import label, resolve
from fc_core.config import Role
from fc_core.jsonvalue import JsonObject, digest
from fc_core.outcomes import FileTouch, ToolDone
from fc_core.policies.permissions.access import Access

MAX_CHANGE_BYTES = 64 * 2**20
"""Write and edit hold a file in memory, so they leave larger ones alone."""
_INLINE_BYTES = 128 * 2**10
"""Up to this size the work is too brief to be worth a thread."""

PATH_SCHEMA = {"type": "string", "minLength": 1}


@frozen
class Target:
    path: Path
    name: str
    status: os.stat_result | None
    """As it was when the call began. None if nothing was there."""

    @property
    def is_directory(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    def open(self) -> BinaryIO:
        """Opens only a regular file: opening a pipe or a device can block, or act on it."""
        if self.status is None:
            raise ToolError(f"{self.name} does not exist.{_suggestion(self)}")
        if self.is_directory:
            raise ToolError(f"{self.name} is a directory. Give the path of a file.")
        if not stat.S_ISREG(self.status.st_mode):
            raise ToolError(f"{self.name} is a pipe, socket or device, not a regular file.")
        return open(self.path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))

    def load(self) -> bytes:
        with self.open() as file:
            if os.fstat(file.fileno()).st_size > MAX_CHANGE_BYTES:
                raise ToolError(f"{self.name} is over {MAX_CHANGE_BYTES >> 20} MB. Change it with a command instead.")
            return file.read() or b""

    def save(self, data: bytes, old: bytes | None, context: ToolContext) -> FileTouch:
        """`old` is what `load` gave, or None for a new file."""
        before, after = "" if old is None else digest(old), digest(data)
        if after != before:
            self._note_for_rewind(old, before, after, context)
            if _version(_status(self.path)) != _version(self.status):
                raise self.stale()
            if self.status is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, data)
        return FileTouch(self.name, before, after)

    def _note_for_rewind(self, old: bytes | None, before: str, after: str, context: ToolContext) -> None:
        main = context.session.main  # A subagent's change belongs to the turn that started it.
        new_folders = next(index for index, folder in enumerate(self.path.parents) if folder.exists())
        change = FileChange(main.session_id, main.state.turn.number, str(self.path), before, after, new_folders)
        try:
            main.undo.note(change, old)
        except OSError as error:
            raise ToolError(
                f"{self.name} was not changed, because the copy for a rewind could not be saved in the session's "
                f"folder: {error.strerror}. The file is as it was. Ask the user to free space or mend that folder."
            ) from None

    def stale(self) -> ToolError:
        return ToolError(f"{self.name} has changed since you last read it. Read it again, then redo your change.")


async def run_on_file(
    verb: str, work: Callable[[Target, JsonObject, ToolContext], ToolDone], arguments: JsonObject, context: ToolContext
) -> ToolDone:
    """Do `work` on the call's file: in a thread if there is much of it. A write that has begun always finishes."""
    given = arguments["file_path"]
    try:
        path = resolve(context.workspace, given)
    except ValueError as error:
        raise ToolError(str(error)) from None
    name = label(context.workspace, path)
    try:
        target = Target(path, name, _status(path))
        if given.endswith("/") and target.status is None and verb != "read":
            raise ToolError(f"{given} names a directory. Give the path of a file; its folders are made for you.")
        size = target.status.st_size if target.status else 0
        size += sum(len(value) for value in arguments.values() if isinstance(value, str))
        if size <= _INLINE_BYTES and not target.is_directory:
            return work(target, arguments, context)
        return await trio.to_thread.run_sync(work, target, arguments, context)
    except OSError as error:
        raise ToolError(_explain(verb, name, error)) from None
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        codec = "a legacy 8-bit encoding" if error.encoding == "charmap" else error.encoding
        raise ToolError(
            f"{name} is in {codec}, which cannot hold {character!r} (U+{ord(character):04X}). Nothing was changed. "
            "Use an escape or another character, or convert the file to UTF-8 first."
        ) from None


def reads_file(arguments: JsonObject, workspace: Path) -> Access:
    return Access(reads=_resolved(arguments, workspace))


def writes_file(arguments: JsonObject, workspace: Path) -> Access:
    return Access(writes=_resolved(arguments, workspace))


def _resolved(arguments: JsonObject, workspace: Path) -> tuple[str, ...]:
    try:
        return (str(resolve(workspace, arguments["file_path"])),)
    except ValueError:
        return ()  # It leads nowhere, and running the call says so.


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _version(status: os.stat_result | None) -> tuple[int, int, int] | None:
    return None if status is None else (status.st_ino, status.st_size, status.st_mtime_ns)


def _explain(verb: str, name: str, error: OSError) -> str:
    reason = "A part of the path is a file" if error.errno == errno.ENOTDIR else error.strerror or str(error)
    message = f"Cannot {verb} {name}: {reason}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        message += " The disk is full or a size limit was reached. The file is as it was."
    return message


def _suggestion(target: Target) -> str:
    """Names near the first part of the path that is missing."""
    from difflib import get_close_matches

    missing = target.path
    while not os.path.exists(missing.parent):
        missing = missing.parent
    rest, folders = target.path.relative_to(missing), Path(target.name).parents
    if len(rest.parts) >= len(folders):  # What is missing lies above the name as given, as when the workspace is gone.
        return f" The folder {missing} is missing."
    names: list[str] = []
    with suppress(OSError), os.scandir(missing.parent) as entries:
        names = sorted(entry.name for entry in islice(entries, 2000))
    by_folded = {name.casefold(): name for name in names}
    near = [name for name in names if Path(name).stem == missing.stem]
    near += [by_folded[name] for name in get_close_matches(missing.name.casefold(), by_folded, cutoff=0.7)]
    folder = folders[len(rest.parts)]
    paths = [folder / name / rest if os.path.exists(missing.parent / name / rest) else folder / name for name in near]
    return f" Did you mean {' or '.join(map(str, list(dict.fromkeys(paths))[:3]))}?" if paths else ""


class FileLedger:
    """Filled from the results of tool calls, so a resumed session rebuilds it from the journal."""

    def __init__(self) -> None:
        self._seen: dict[str, str] = {}
        self._expected: dict[str, str] = {}

    def record(self, role: Role, touches: Iterable[FileTouch]) -> None:
        for touch in touches:
            wrote_or_read_it_all = role in ("read", "write")
            edited_what_it_saw = role == "edit" and self._seen.get(touch.path, touch.before) == touch.before
            if wrote_or_read_it_all or edited_what_it_saw:
                self._seen[touch.path] = touch.after
            if touch.path in self._seen:
                self._expected[touch.path] = touch.after

    def is_unseen(self, path: str, current: str) -> bool:
        """The file differs from what the model last read or wrote, whoever changed it."""
        return self._seen.get(path, current) != current

    def changed_by_others(self, path: str, current: str) -> bool:
        """The file differs from what this agent's own tools and commands last left."""
        return self._expected.get(path, current) != current
