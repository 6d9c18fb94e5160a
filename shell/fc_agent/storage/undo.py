"""What files held before a turn changed them, kept with the session so that a rewind can put it back."""

import json
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fc_agent.base.atomic import make_private_directory, privately, sync_directory, sync_file
from fc_core.jsonvalue import digest

_LOG = "changes.jsonl"
KEEP_EVERY_VERSION_BYTES = 256 * 2**10
"""Of a larger file, only what it held before each turn is kept."""
WATCHING = "watching"
"""In place of a path, this marks the start or the end of a time in which commands ran."""
GIT_HEAD = "git head"
"""In place of a path: commands moved git's HEAD. `before` and `after` describe where it was."""


class FileChange(NamedTuple):
    """File tools note a change before they make it, so after a crash or a failed write it may not have happened."""

    session_id: str
    turn: int
    path: str
    """Absolute, with no link in the folders."""
    before: str
    """A token, as `workspace.versions` has them: mostly a digest, or "" if there was nothing."""
    after: str
    new_folders: int = 0
    """How many of the folders above the file were made for it, and not noted themselves."""
    before_mode: int = 0
    """An `st_mode`. The file tools leave it 0: they change only plain files, and never their modes."""
    after_mode: int = 0
    is_replaced: bool = False
    """The name now leads to another inode, whose other names must not be written through."""

    @property
    def is_of_file(self) -> bool:
        return self.path not in (WATCHING, GIT_HEAD)


class UndoLog:
    """A list of changes, and contents under their digests. With no session folder it uses a temporary one."""

    def __init__(self, session_folder: Path | None) -> None:
        self.folder = session_folder and session_folder / "undo"
        self._is_temporary = session_folder is None
        self._lock = threading.RLock()
        self._latest: dict[str, tuple[str, int, str]] = {}
        """For each large file, who last changed it, in which turn, and to what."""
        self._held_back: list[FileChange] = []

    def note(self, change: FileChange, old: bytes | None) -> None:
        self.note_all([(change, None if old is None else lambda: old)])

    def note_all(self, changes: Iterable[tuple[FileChange, Callable[[], bytes] | None]]) -> None:
        """Each comes with a way to read the old bytes. Returns only when all is durable. Raises OSError."""
        with self._lock:
            noted, unsynced, latest = [], [], {}
            for change, read in changes:
                noted.append(change)
                if read is None or self._latest.get(change.path) != (change.session_id, change.turn, change.before):
                    if (old := read and read()) is not None:
                        unsynced.append(self.keep(old, change.before))
                    if old is None or len(old) <= KEEP_EVERY_VERSION_BYTES:
                        continue
                latest[change.path] = change.session_id, change.turn, change.after
            if not noted:
                return
            for path in unsynced:  # Syncing after all are written lets the file system do it in one go.
                _append(path, b"", sync=True)
            self._log(noted, sync=True)
            sync_directory(self._prepare())
            self._latest |= latest

    def note_watching(self, session_id: str, turn: int, begins: bool) -> None:
        """A start with no end tells a rewind that changes may be missing, as after a kill in mid-command."""
        with self._lock:
            self._held_back.append(FileChange(session_id, turn, WATCHING, "", WATCHING if begins else ""))
            if not begins and self._held_back[-2:-1] == [self._held_back[-1]._replace(after=WATCHING)]:
                del self._held_back[-2:]
            elif self.folder:
                with suppress(OSError):  # They go with the next lines that can be written.
                    self._log([], sync=False)

    def keep(self, data: bytes, name: str | None = None) -> Path:
        """Store a content, unless it is there already. `name` is its digest."""
        with self._lock:
            path = self._prepare() / (name := name or digest(data))
            # No temporary name: a fork may be copying this folder, and content is checked whenever it is read.
            if self.content(name) is None:
                with open(path, "wb", opener=privately) as file:
                    file.write(data)
            return path

    def changes(self) -> list[FileChange]:
        """Oldest first. A fork's also has those of its source."""
        found = []
        if self.folder is not None and (self.folder / _LOG).exists():
            for line in (self.folder / _LOG).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # A torn note stopped its write.
                    found.append(FileChange(*json.loads(line)))
        return found + self._held_back

    def content(self, wanted: str) -> bytes | None:
        """The bytes with this digest, unless they are missing or damaged."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if self.folder and wanted and digest(data := (self.folder / wanted).read_bytes()) == wanted:
                return data
        return None

    def _log(self, changes: list[FileChange], *, sync: bool) -> None:
        # The line end comes first, so that a torn line never spoils the next.
        lines = "".join(f"\n{json.dumps(each)}" for each in (*self._held_back, *changes))
        _append(self._prepare() / _LOG, lines.encode(), sync=sync)
        self._held_back.clear()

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


def _append(path: Path, data: bytes, *, sync: bool) -> None:
    with open(path, "ab", opener=privately) as file:
        file.write(data)
        if sync:
            file.flush()
            sync_file(file.fileno())
