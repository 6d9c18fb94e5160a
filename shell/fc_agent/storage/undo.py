"""What files held before `write` and `edit` changed them, kept with the session so that a rewind can put it back."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fc_agent.base.atomic import make_private_directory, privately, sync_directory
from fc_core.jsonvalue import digest

_LOG = "changes.jsonl"


class FileChange(NamedTuple):
    """Noted before it is made, so after a crash or a failed write it may never have happened."""

    session_id: str
    turn: int
    path: str
    """Absolute, with no link in it."""
    before: str
    """A digest, or "" if there was no file."""
    after: str
    new_folders: int
    """How many of the folders above the file were made for it."""


class UndoLog:
    """A list of changes, and old contents under their digests. With no session folder it uses a temporary one."""

    def __init__(self, session_folder: Path | None) -> None:
        self.folder = session_folder and session_folder / "undo"
        self._is_temporary = session_folder is None

    def note(self, change: FileChange, old: bytes | None) -> None:
        """Returns only when both are durable. Raises OSError."""
        folder = self._prepare()
        adds_a_name = not (folder / _LOG).exists()
        # No temporary name: a fork may be copying this folder, and content is checked whenever it is read.
        if old is not None and self.content(change.before) is None:
            _write_durably(folder / change.before, old, "wb")
            adds_a_name = True
        # The line end comes first, so that a torn line never spoils the next.
        _write_durably(folder / _LOG, b"\n" + json.dumps(change).encode(), "ab")
        if adds_a_name:
            sync_directory(folder)

    def changes(self) -> list[FileChange]:
        """Oldest first. A fork's also has those of its source."""
        if self.folder is None or not (self.folder / _LOG).exists():
            return []
        found = []
        for line in (self.folder / _LOG).read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # A torn note stopped its write.
                found.append(FileChange(*json.loads(line)))
        return found

    def content(self, wanted: str) -> bytes | None:
        """The bytes with this digest, unless they are missing or damaged."""
        with suppress(OSError):
            if self.folder and digest(data := (self.folder / wanted).read_bytes()) == wanted:
                return data
        return None

    def inherit(self, source: "UndoLog") -> None:
        """For a fork with no store. A store copies the folder with the rest of the session."""
        if source.folder is not None:
            shutil.copytree(source.folder, self._prepare(), dirs_exist_ok=True)

    def close(self) -> None:
        if self._is_temporary and self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder = None

    def _prepare(self) -> Path:
        self.folder = self.folder or Path(tempfile.mkdtemp(prefix="fc-agent-undo-"))
        make_private_directory(self.folder)
        return self.folder


def _write_durably(path: Path, data: bytes, mode: str) -> None:
    with open(path, mode, opener=privately) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
