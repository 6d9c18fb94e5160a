"""What the file tools share: finding a file, loading it, saving it, and saying what went wrong."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import trio
from attrs import frozen

from fc_agent.base.atomic import write_atomically
from fc_agent.base.text import decode_text, is_binary
from fc_agent.runtime.tool import ToolContext, ToolError
from fc_agent.storage.undo import FileChange
from fc_agent.workspace.paths import label, resolve
from fc_core.jsonvalue import JsonObject, digest
from fc_core.outcomes import FileTouch, ToolDone
from fc_core.policies.permissions.access import Access

MAX_CHANGE_BYTES = 64 * 2**20
"""Write and edit hold a file in memory, so they leave larger ones alone."""
_INLINE_BYTES = 128 * 2**10
"""Up to this size the work is too brief to be worth a thread."""

_MAX_COMPARED_BYTES = 2**20
"""A preview is made while everything else waits, so a larger file's is made from the arguments alone."""

PATH_SCHEMA = {"type": "string", "minLength": 1}
OTHER_ARGUMENTS = {
    **dict.fromkeys(("path", "file", "filename", "absolute_path", "target_file"), "file_path"),
    **dict.fromkeys(("description", "explanation"), ""),
}


@frozen
class Target:
    path: Path
    name: str
    status: os.stat_result | None
    """As it was when the call began. None if nothing was there."""

    @classmethod
    def find(cls, workspace: Path, given: str) -> "Target":
        try:
            path = resolve(workspace, given)
        except ValueError as error:
            raise ToolError(str(error)) from None
        return cls(path, label(workspace, path), _status(path))

    @property
    def is_small(self) -> bool:
        return self.status is None or self.status.st_size <= _MAX_COMPARED_BYTES

    @property
    def is_directory(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    def open(self) -> BinaryIO:
        """Opens only a regular file: opening a pipe or a device can block, or act on it."""
        if self.status is None:
            raise self.missing()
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

    def save(self, data: bytes | None, old: bytes | None, context: ToolContext) -> FileTouch:
        """`old` is what `load` gave. None stands for no file, so as `data` it deletes this one."""
        if data == old:
            return FileTouch(self.name, _digest(old), _digest(data))
        touch = self.note_for_rewind(old, data, context)
        if _version(_status(self.path)) != _version(self.status):
            raise self.stale()
        if data is None:
            self.path.unlink()
            return touch
        if self.status is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path, data)
        return touch

    def note_for_rewind(self, old: bytes | None, new: bytes | None, context: ToolContext) -> FileTouch:
        main = context.session.main  # A subagent's change belongs to the turn that started it.
        before, after = _digest(old), _digest(new)
        new_folders = next(index for index, folder in enumerate(self.path.parents) if folder.exists())
        change = FileChange(main.session_id, main.state.turn.number, str(self.path), before, after, new_folders)
        if new is None and self.status:  # With the file goes its mode, which a rewind must bring back too.
            change = change._replace(before_mode=self.status.st_mode)
        try:
            main.undo.note(change, old)
        except OSError as error:
            raise ToolError(
                f"{self.name} was not changed, because the copy for a rewind could not be saved in the session's "
                f"folder: {error.strerror}. The file is as it was. Ask the user to free space or mend that folder."
            ) from None
        return FileTouch(self.name, before, after)

    def missing(self) -> ToolError:
        return ToolError(f"{self.name} does not exist.{_suggestion(self)}")

    def stale(self) -> ToolError:
        return ToolError(f"{self.name} has changed since you last read it. Read it again, then redo your change.")


async def run_on_file(
    verb: str, work: Callable[[Target, JsonObject, ToolContext], ToolDone], arguments: JsonObject, context: ToolContext
) -> ToolDone:
    """Do `work` on the call's file: in a thread if there is much of it. A write that has begun always finishes."""
    given = arguments["file_path"]
    with explained(verb, given):
        target = Target.find(context.workspace, given)
    if given.endswith("/") and target.status is None and verb != "read":
        raise ToolError(f"{given} names a directory. Give the path of a file; its folders are made for you.")
    size = target.status.st_size if target.status else 0
    size += sum(len(value) for value in arguments.values() if isinstance(value, str))
    with explained(verb, target.name):
        if size <= _INLINE_BYTES and not target.is_directory:
            return work(target, arguments, context)
        return await trio.to_thread.run_sync(work, target, arguments, context)


@contextmanager
def explained(verb: str, name: str) -> Iterator[None]:
    """Turns what can go wrong with a file into words for the model."""
    try:
        yield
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


def edits_file(arguments: JsonObject, workspace: Path) -> Access:
    """A failed edit quotes the file, so whatever forbids reading it forbids this too."""
    writes = _resolved(arguments, workspace)
    quoted = {
        each for path in filter(os.path.exists, writes) for each in (path, spelt_out(workspace, arguments["file_path"]))
    }
    return Access(writes=writes, read_as=tuple(sorted(quoted)))


def spelt_out(workspace: Path, given: str) -> str:
    """Absolute, with its links left as they are."""
    return os.path.normpath(os.path.join(workspace, os.path.expanduser(given)))


def diff_of(old: bytes | None, new: bytes | None) -> list[str]:
    from fc_agent.base.diff import unified

    if any(data and is_binary(data) for data in (old, new)):
        return ["(binary content)"]
    before, after = (decode_text(data).removesuffix("\n").split("\n") if data else [] for data in (old, new))
    return list(unified(before, after))


def _digest(data: bytes | None) -> str:
    return "" if data is None else digest(data)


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

    from fc_agent.features.files.advice import odd_characters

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
    if not paths:
        return ""
    meant = " or ".join(map(str, list(dict.fromkeys(paths))[:3]))
    return f" Did you mean {meant}? {odd_characters(near[0], missing.name)}".rstrip()
