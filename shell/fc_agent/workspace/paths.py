"""Paths as models and people give them, and as results name them."""

import errno
import os
from pathlib import Path

from fc_core.jsonvalue import clean_text

OUT_OF_REACH = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES, errno.EPERM})
"""Errors that say a path leads nowhere, or not for us. Any other, such as a lack of descriptors, says nothing of it."""


def resolve(workspace: Path, given: str) -> Path:
    """The absolute path that `given` leads to, with no link left in it. It need not exist.

    Raises ValueError, with a message for the model, if it can lead nowhere.
    """
    if "\0" in given:
        raise ValueError(f"The path {given!r} holds a NUL character, which no file name can.")
    joined = os.path.join(workspace, os.path.expanduser(given))
    try:
        return Path(os.path.realpath(joined, strict=True))
    except OSError:
        resolved = os.path.realpath(joined)
    # At a loop, realpath gives up quietly and leaves the links after it unresolved.
    if _loops(joined) or _loops(resolved) or os.path.realpath(resolved) != resolved:
        raise ValueError(f"The path {given!r} runs into a loop of symbolic links.")
    return Path(resolved)


def label(workspace: Path, path: Path) -> str:
    """A resolved path in the form of `FileTouch.path`: relative inside the workspace, else absolute."""
    return "." if path == workspace else clean_text(str(path).removeprefix(f"{str(workspace).rstrip('/')}/"))


def _loops(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return error.errno == errno.ELOOP
    return False
