"""What the file system says of a file, without reading it. These calls block."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple


class Stamp(NamedTuple):
    """No program can change a file and keep its ctime."""

    ctime_ns: int
    size: int
    inode: int
    """Its low 32 bits, which is all that git's index keeps."""
    kind: int
    """Such as `stat.S_IFREG`."""


def stamps_of(root: Path, paths: Iterable[str]) -> dict[str, Stamp]:
    """For those of `paths` that exist."""
    try:
        folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return {}
    stamps = {}
    try:
        for path in paths:
            try:
                found = os.lstat(path, dir_fd=folder)
            except (OSError, ValueError):
                continue
            stamps[path] = Stamp(found.st_ctime_ns, found.st_size, found.st_ino % 2**32, stat.S_IFMT(found.st_mode))
    finally:
        os.close(folder)
    return stamps


def ancestors(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
    yield "."


def folders_of(paths: Iterable[str]) -> set[str]:
    parents = {path.rpartition("/")[0] for path in paths}
    return {".", *(folder for parent in parents for folder in ancestors(parent + "/"))}
