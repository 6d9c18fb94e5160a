"""Which files a command changed.

The workspace is scanned after each command, and a file with a new stamp is read to see whether its bytes differ.
A small workspace is scanned before the command too. A large one reuses the last scan if no folder has changed, and
tells the command's changes from earlier ones by their ctimes.
"""

import stat
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import trio
from attrs import frozen

from fc_agent.workspace.inventory import Inventory, Stamp, ancestors, is_ignored, stamps_of
from fc_core.outcomes import FileTouch

_CLOCK_LAG_NS = 12_000_000
"""Files are stamped by a clock that runs up to one kernel tick behind ours."""


@frozen
class Mark:
    """The workspace as a command found it."""

    inventory: Inventory
    since_ns: int
    is_reused: bool


class MutationTracker:
    """One for each agent. It does nothing until it is asked."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._latest = Inventory(workspace)
        self._written: set[str] = set()
        """What `write` and `edit` have met since the last command."""
        self._verdicts: dict[str, tuple[dict[str, Stamp], bool]] = {}
        self._lock = trio.Lock()

    async def before(self) -> Mark:
        async with self._lock:
            mark = await trio.to_thread.run_sync(self._mark, set(self._written))
            self._written.clear()
            return mark

    async def after(self, mark: Mark) -> tuple[FileTouch, ...]:
        """The files whose bytes have changed since `mark`, by path. Shield this call to account for an abort."""
        async with self._lock:
            self._verdicts.clear()
            return await trio.to_thread.run_sync(self._changes, mark)

    async def is_tracked(self, path: str) -> bool:
        """Whether a change to `path`, spelt as in `FileTouch`, counts as a mutation."""
        pure = PurePosixPath(path)
        if pure.is_absolute() or not pure.parts or {"..", ".git"}.intersection(pure.parts):
            return False
        rules = stamps_of(self._workspace, [f"{folder}/.gitignore" for folder in ancestors(path)])
        judged_by, tracked = self._verdicts.get(path, (None, False))
        if judged_by != rules:
            tracked = not await trio.to_thread.run_sync(is_ignored, self._workspace / path)
            self._verdicts[path] = rules, tracked
        if tracked:
            self._written.add(path)
        return tracked

    def _mark(self, written: set[str]) -> Mark:
        if not self._can_reuse(written):
            started = time.time_ns()
            self._latest = self._latest.renewed()
            self._latest.read_ahead()
            return Mark(self._latest, started - _CLOCK_LAG_NS, False)
        self._latest.refresh(written)
        since = time.time_ns()
        time.sleep(_CLOCK_LAG_NS / 1e9)
        return Mark(self._latest, since, True)

    def _can_reuse(self, written: set[str]) -> bool:
        """Nobody but our own file tools has added, removed or replaced a file."""
        if not self._latest.is_large or self._latest.needs_new_index:
            return False
        folders = self._latest.folders
        ours = {next(folder for folder in ancestors(path) if folder in folders) for path in written}
        now = stamps_of(self._workspace, folders)
        return all(now.get(folder) == stamp or folder in ours for folder, stamp in folders.items())

    def _changes(self, mark: Mark) -> tuple[FileTouch, ...]:
        new, suspects = mark.inventory.rescanned()
        touches = sorted(_touches(mark, new, suspects), key=lambda touch: touch.path)
        self._latest = new
        return tuple(touches)


def _touches(mark: Mark, new: Inventory, suspects: set[str]) -> Iterator[FileTouch]:
    old = mark.inventory
    for path in suspects:
        if path not in new.stamps:
            # A file that is still there has only become ignored.
            stamp = stamps_of(new.root, [path]).get(path)
            if stamp is None or stamp.kind == stat.S_IFDIR:
                yield FileTouch(path, old.token(path), "")
        elif _is_since(mark, new, path):
            content = new.read(path)
            if not new.holds_same(path, old):
                yield FileTouch(path, old.token(path), content)
        elif path in old.stamps:
            new.read(path)


def _is_since(mark: Mark, new: Inventory, path: str) -> bool:
    """Whether the command, and not someone before it, gave the file its present stamp."""
    old = mark.inventory
    if new.stamps[path].ctime_ns > mark.since_ns or (path in old.stamps and not mark.is_reused):
        return True
    # Moving a folder into place leaves the ctimes of its files as they were.
    return any(
        (stamp := new.folders.get(folder))
        and stamp.ctime_ns > mark.since_ns
        and (folder not in old.folders or old.folders[folder].inode != stamp.inode)
        for folder in ancestors(path)
    )
