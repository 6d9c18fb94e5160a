"""What a session or a turn changed, as a patch in git's format."""

import base64
import hashlib
import os
import re
import stat
import string
import zlib
from collections.abc import Iterator
from pathlib import Path

from fc_agent.base.diff import unified
from fc_agent.base.errors import StorageError
from fc_agent.storage.restoring import found_at
from fc_agent.storage.rewind import Source, by_path, changes_of, is_incomplete, unnoted
from fc_agent.storage.undo import FileChange, UndoLog
from fc_agent.workspace.versions import CLOSED, FOLDER

_NO_BYTES = ("", FOLDER, CLOSED)
_NEEDS_QUOTES = re.compile(rb'[\x00-\x1f\x7f"\\]')


def session_diff(source: Source, turn: int | None, *, binary: bool = False) -> bytes:
    changes = changes_of(source, turn)
    missing = unnoted(source, changes, lambda each: turn in (None, each))
    notes = b"".join(b"# %b was changed, but the session has no copy of it.\n" % _quoted(p.encode()) for p in missing)
    return notes + diff_of(changes, source.undo, Path(source.info.cwd), binary=binary)


def diff_of(changes: list[FileChange], undo: UndoLog, workspace: Path, *, binary: bool = False) -> bytes:
    lines = [b"# Some changes by commands are not known, and are missing here.\n"] if is_incomplete(changes) else []
    try:
        for path, of_path in sorted(by_path(changes).items()):
            lines += _file_diff(path, os.fsencode(os.path.relpath(path, workspace)), of_path, undo, binary)
    except OSError as error:
        raise StorageError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return b"".join(lines)


def _file_diff(path: Path, name: bytes, changes: list[FileChange], undo: UndoLog, binary: bool) -> Iterator[bytes]:
    before, after = ("" if token in _NO_BYTES else token for token in (changes[0].before, changes[-1].after))
    old_mode = _git_mode(next((each.before_mode for each in changes if each.before_mode), 0))
    new_mode = _git_mode(next((each.after_mode for each in reversed(changes) if each.after_mode), 0))
    if before == after and (not before or old_mode == new_mode):
        return
    a, b = _quoted(b"a/" + name), _quoted(b"b/" + name)
    old, new = (b"", b"") if before == after else (_content(before, path, undo), _content(after, path, undo))
    header = b"diff --git %b %b\n" % (a, b)
    a, b = a if before else b"/dev/null", b if after else b"/dev/null"
    # A comment, and no header: `git apply` refuses a whole patch over one header whose content is missing.
    if old is None or new is None:
        yield b"# Files %b and %b differ, and no copy of one was kept.\n" % (a, b)
        return
    is_binary = b"\0" in old or b"\0" in new
    if is_binary and not binary:
        yield b"# Binary files %b and %b differ. `sessions diff --binary` includes them.\n" % (a, b)
        return
    yield header
    if not before or not after:
        yield b"deleted file mode %o\n" % old_mode if before else b"new file mode %o\n" % new_mode
    elif old_mode != new_mode:
        yield b"old mode %o\nnew mode %o\n" % (old_mode, new_mode)
    if is_binary:
        yield from _binary_patch(old if before else None, new if after else None)
    elif old != new:
        yield b"--- %b\n+++ %b\n" % (a, b)
        for line in (each.encode("latin-1") for each in unified(_lines(old), _lines(new))):
            ending = b"\n" if line.startswith(b"@@") else b"\n\\ No newline at end of file\n"
            yield line if line.endswith(b"\n") else line + ending


def _binary_patch(old: bytes | None, new: bytes | None) -> Iterator[bytes]:
    """The new content, deflated, in lines of base 85. A letter in front of each says how many bytes it holds."""
    yield b"index %b..%b\nGIT binary patch\nliteral %d\n" % (_blob_id(old), _blob_id(new), len(new or b""))
    packed, lengths = zlib.compress(new or b""), string.ascii_uppercase + string.ascii_lowercase
    for at in range(0, len(packed), len(lengths)):
        piece = packed[at : at + len(lengths)]
        yield lengths[len(piece) - 1].encode() + base64.b85encode(piece, pad=True) + b"\n"
    yield b"\n"


def _blob_id(data: bytes | None) -> bytes:
    if data is None:
        return b"0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest().encode()


def _content(token: str, path: Path, undo: UndoLog) -> bytes | None:
    if (kept := undo.content(token) if token else b"") is not None:
        return kept
    now = found_at(path)
    return now.read() if now.read and token in (now.token, now.unread_token) else None


def _lines(data: bytes) -> list[str]:
    """Latin-1 takes any bytes to text and back."""
    return re.findall(r"[^\n]*+\n|[^\n]+", data.decode("latin-1"))


def _git_mode(mode: int) -> int:
    return stat.S_IFLNK if stat.S_ISLNK(mode) else 0o100755 if stat.S_ISREG(mode) and mode & 0o100 else 0o100644


def _quoted(name: bytes) -> bytes:
    escaped = _NEEDS_QUOTES.sub(lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name else b'"%b"' % escaped
