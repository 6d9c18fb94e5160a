"""Links to folders. No walk follows one, so a listing names them instead of leaving them out in silence."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from fc_agent.workspace.walk import one_line

_PEEKED_ENTRIES = 100


def linked_folders(folders: Collection[str], limit: int | None = None) -> Iterator[str]:
    """The links to folders that lie in these, or in a subfolder that holds nothing but links. Paths are absolute."""
    for folder in folders:
        for entry in _entries(folder, limit):
            if entry.is_symlink():
                yield from filter(os.path.isdir, [entry.path])
            elif entry.is_dir() and entry.path not in folders:
                inside = _entries(entry.path, _PEEKED_ENTRIES)
                if all(each.is_symlink() for each in inside):
                    yield from filter(os.path.isdir, (each.path for each in inside))


def described(link: str, name: str) -> str:
    return f"{one_line(name)} -> {one_line(os.path.realpath(link))}"


def _entries(folder: str, limit: int | None) -> list[os.DirEntry[str]]:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as scan:
        return list(islice(scan, limit))
    return []
