"""Putting files, links and folders back as they were before some changes.

First each path is judged: it is put back only if those changes alone explain what is there now. Then what is there is
saved, so that this can be undone too. Only then is anything touched.
"""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from attrs import frozen

from fc_agent.base.atomic import privately, write_atomically
from fc_agent.base.errors import StorageError
from fc_agent.storage.undo import FileChange, UndoLog
from fc_agent.workspace.paths import label
from fc_agent.workspace.versions import CLOSED, FOLDER, MAX_COPY_BYTES, UNCOPIED, read_entry, stamp_of, uncopied
from fc_core.jsonvalue import digest

_CHANGED = "someone else has changed it"
_CACHE = "cache"
"""The token of a folder that is removed whole, with no copy."""


@frozen
class RewoundFile:
    path: str
    """Relative to the workspace if inside it, else absolute."""
    outcome: Literal["restored", "removed", "kept", "failed"]
    reason: str = ""
    """Why it was kept, or what failed."""


class _LeftError(Exception):
    """A path is left as it is."""

    def __init__(self, outcome: Literal["kept", "failed"], reason: str) -> None:
        self.outcome, self.reason = outcome, reason


class Found(NamedTuple):
    """What is at a path now."""

    token: str = ""
    mode: int = 0
    unread_token: str = ""
    """The token that change tracking gives it when it makes no copy."""
    read: Callable[[], bytes] | None = None


class _Step(NamedTuple):
    path: Path
    now: Found
    token: str
    mode: int
    """`token` and `mode` are what is wanted. A mode of 0 leaves a new file's to the umask."""
    must_unlink: bool
    new_folders: int


def restore(
    changes: dict[Path, list[FileChange]], undo: UndoLog, workspace: Path, author: tuple[str, int], *, dry_run: bool
) -> tuple[RewoundFile, ...]:
    """`author` is the session and turn under which this notes its own changes."""
    left: dict[Path, RewoundFile] = {}
    steps: list[_Step] = []

    def attempt(path: Path, work: Callable[[], object]) -> None:
        try:
            if path not in left:
                work()
        except _LeftError as why:
            left[path] = RewoundFile(label(workspace, path), why.outcome, why.reason)
        except OSError as error:
            left[path] = RewoundFile(label(workspace, path), "failed", error.strerror or str(error))

    def judge(path: Path) -> None:
        steps.extend(filter(None, [_step_for(path, changes[path], undo)]))

    for path in sorted(changes):
        attempt(path, partial(judge, path))
    if not dry_run:
        _save_what_is_there(steps, undo, author)
        steps = sorted([*steps, *_locked_parents(steps)], key=lambda step: step.path)
        put_back = partial(_put_back, undo=undo)
        for work, order in ((_unlock, 1), (_clear, -1), (put_back, 1), (_set_mode, -1)):
            for step in steps[::order]:  # A folder is cleared after what it holds, and made before.
                attempt(step.path, partial(work, step))
    # A folder that was made or removed is not listed when something in it is.
    above = {folder for path in (*left, *(step.path for step in steps)) for folder in path.parents}
    named = (step for step in steps if step.path not in above or {step.token, step.now.token} - {"", FOLDER})
    done = (
        RewoundFile(label(workspace, step.path), "restored" if step.token else "removed")
        for step in named
        if step.path not in left
    )
    return (*left.values(), *done)


def found_at(path: Path) -> Found:
    if os.path.realpath(path.parent) != str(path.parent):
        return Found()  # What lies beyond a link is not at this path.
    try:
        stamp = stamp_of(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return Found()
    if stamp is None:
        return Found("special file")
    if stat.S_ISDIR(stamp[0]):
        return Found(FOLDER, stamp[0], CLOSED)
    if stamp[3] > MAX_COPY_BYTES:
        return Found(uncopied(stamp), stamp[0])

    def read() -> bytes:
        if (data := read_entry(str(path), stamp)) is None:
            raise OSError(errno.EACCES, "It cannot be read", str(path))
        return data

    return Found(digest(read()), stamp[0], uncopied(stamp), read)


def _step_for(path: Path, changes: list[FileChange], undo: UndoLog) -> _Step | None:
    """None if there is nothing to do."""
    first = changes[0]
    if first.before == CLOSED and not path.is_dir():
        raise _LeftError("kept", "it was deleted, and no copy is made of ignored folders or of .git")
    if first.before == CLOSED:
        return None
    if changes[-1].after == CLOSED and first.before != FOLDER and path.is_dir():
        if first.before or not _is_cache(path):
            raise _LeftError("kept", "it is new, but ignored folders and .git have no copy: delete it if you wish")
        return _Step(path, Found(_CACHE), "", 0, True, 0)
    now = found_at(path)
    is_same_kind = stat.S_IFMT(now.mode) == stat.S_IFMT(first.before_mode or stat.S_IFREG)
    mode = _mode_wanted(changes, now) if is_same_kind else next(filter(None, (c.before_mode for c in changes)), 0)
    if _is(now, first.before, first.before_mode) and (mode == now.mode or not first.before):
        return None
    if not _explain(changes, now):
        raise _LeftError("kept", _CHANGED)
    if first.before.startswith(UNCOPIED):
        raise _LeftError("failed", "no copy was kept: it was too large, or one of too many")
    if first.before not in ("", FOLDER, now.token) and undo.content(first.before) is None:
        raise _LeftError("failed", "its saved copy is missing or damaged")
    if now.token.startswith(UNCOPIED):
        raise _LeftError("kept", "it is too large to copy, so this could not be undone")
    is_shared = stat.S_ISREG(now.mode) and any(each.is_replaced for each in changes) and path.stat().st_nlink > 1
    must_unlink = bool(now.token) and (not first.before or not is_same_kind or stat.S_ISLNK(now.mode) or is_shared)
    return _Step(path, now, first.before, mode if first.before else 0, must_unlink, first.new_folders)


def _is_cache(folder: Path) -> bool:
    """A cache needs no copy. Left behind, it would keep a removed package's folder there to be imported."""
    if os.path.realpath(folder) != str(folder):
        return False
    if folder.name == "__pycache__":
        return all(each.suffix == ".pyc" and each.is_file() for each in folder.iterdir())
    return folder.name.endswith("_cache") and (folder / "CACHEDIR.TAG").is_file()


def _mode_wanted(changes: list[FileChange], now: Found) -> int:
    """A mode that somebody else has set since stays."""
    known = [each for each in changes if each.before_mode]
    return known[0].before_mode if any(each.after_mode in (0, now.mode) for each in known) else now.mode


def _is(found: Found, token: str, mode: int) -> bool:
    is_named = token == found.token or (bool(token) and token == found.unread_token)
    return is_named and stat.S_ISLNK(mode) == stat.S_ISLNK(found.mode)


def _explain(changes: list[FileChange], found: Found) -> bool:
    """Whether these changes alone lead to what was found. Any of them may have failed, or been undone already."""
    for change in reversed(changes):
        if _is(found, change.after, change.after_mode):
            found = Found(change.before, change.before_mode)
    return _is(found, changes[0].before, changes[0].before_mode)


def _save_what_is_there(steps: list[_Step], undo: UndoLog, author: tuple[str, int]) -> None:
    try:
        undo.note_all(
            (FileChange(*author, str(path), now.token, token, 0, now.mode, mode, must_unlink), now.read)
            for path, now, token, mode, must_unlink, _ in steps
            if now.token != _CACHE
        )
    except OSError as error:
        raise StorageError(
            f"No file was changed, because the present ones could not be saved first: {error.strerror}. "
            "Free some space or mend the session's folder, then try again."
        ) from None


def _locked_parents(steps: list[_Step]) -> Iterator[_Step]:
    """Steps that change nothing in the end, but open a read-only folder meanwhile."""
    for folder in {step.path.parent for step in steps} - {step.path for step in steps}:
        with suppress(OSError):  # The steps in it then say what is wrong.
            if (now := found_at(folder)).token == FOLDER and not now.mode & stat.S_IWUSR:
                yield _Step(folder, now, FOLDER, now.mode, False, 0)


def _unlock(step: _Step) -> None:
    needed = stat.S_IRWXU if stat.S_ISDIR(step.now.mode) else stat.S_IWUSR
    if step.now.mode and step.now.mode & needed != needed and (stat.S_ISDIR(step.now.mode) or not step.must_unlink):
        step.path.chmod(stat.S_IMODE(step.now.mode) | needed)


def _clear(step: _Step) -> None:
    if step.now.token == _CACHE:
        shutil.rmtree(step.path)
    elif step.must_unlink and step.now.token == FOLDER:
        if any(step.path.iterdir()):
            raise _LeftError("kept", "it holds ignored folders, or someone else's files")
        step.path.rmdir()
    elif step.must_unlink:
        step.path.unlink()


def _put_back(step: _Step, undo: UndoLog) -> None:
    path, is_there = step.path, bool(step.now.token) and not step.must_unlink
    if not step.token or (is_there and step.token == step.now.token):
        return
    if os.path.realpath(path.parent) != str(path.parent):
        raise _LeftError("kept", _CHANGED)
    path.parent.mkdir(parents=True, exist_ok=True)
    if step.token == FOLDER:
        path.mkdir(0o700)
    elif (data := undo.content(step.token)) is None:
        raise _LeftError("failed", "its saved copy is missing or damaged")
    elif stat.S_ISLNK(step.mode):
        os.symlink(data, path)
    else:
        if step.mode and not is_there:  # It may be a secret, so it is never more open than it will be.
            os.close(privately(str(path), os.O_CREAT | os.O_EXCL))
        write_atomically(path, data)


def _set_mode(step: _Step) -> None:
    if step.mode and not stat.S_ISLNK(step.mode) and step.path.stat().st_mode != step.mode:
        step.path.chmod(stat.S_IMODE(step.mode))
    elif not step.token:
        with suppress(OSError):  # One that holds anything else stays.
            for folder in step.path.parents[: step.new_folders]:
                folder.rmdir()
