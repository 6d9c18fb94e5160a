"""Which files a command changed: `before` it, then `after` it. Both raise OSError if they cannot tell."""

import stat
import threading
import weakref
from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import trio

from fc_agent.workspace.gitfiles import repository_root
from fc_agent.workspace.ignores import is_ignored, rules_above, rules_in
from fc_core.outcomes import FileTouch

if TYPE_CHECKING:
    from fc_agent.workspace.inventory import Inventory, Mark, Version

_inventories: "weakref.WeakValueDictionary[tuple[Path, frozenset[str]], Inventory]" = weakref.WeakValueDictionary()
_sharing = threading.Lock()


class MutationTracker:
    """One for each agent. It does nothing until it is asked."""

    def __init__(self, workspace: Path, private: Iterable[Path] = ()) -> None:
        """`private` are folders of our own, which may lie in the workspace and are no part of it."""
        self.workspace, self._private = workspace, private

    @cached_property
    def inventory(self) -> "Inventory":
        from fc_agent.workspace.inventory import Inventory

        inside = (path for each in self._private if (path := each.resolve()).is_relative_to(self.workspace))
        key = self.workspace, frozenset(map(str, inside))
        with _sharing:
            return _inventories.get(key) or _inventories.setdefault(key, Inventory(*key))

    async def before(self) -> "Mark":
        await trio.to_thread.run_sync(self.inventory.refresh, trio.from_thread.check_cancelled)
        return await trio.to_thread.run_sync(self.inventory.mark)

    async def after(self, mark: "Mark") -> tuple[FileTouch, ...]:
        """The files whose bytes have changed since `mark`, by path. Shield this call to account for an abort."""
        await trio.to_thread.run_sync(self.inventory.refresh)
        return await trio.to_thread.run_sync(self.touches_since, mark)

    def touches_since(self, mark: "Mark") -> tuple[FileTouch, ...]:
        changes = (each for each in self.inventory.changes(mark) if not each.is_ignored)
        touches = (FileTouch(each.path, _bytes_token(each.old), _bytes_token(each.new)) for each in changes)
        return tuple(touch for touch in touches if touch.is_mutation)

    async def is_tracked(self, path: str) -> bool:
        """Whether a change to `path`, spelt as in `FileTouch`, counts as a mutation."""
        pure = PurePosixPath(path)
        if pure.is_absolute() or not pure.parts or {"..", ".git"}.intersection(pure.parts):
            return False
        file = self.workspace / path
        rules = rules_above(file.parent, repository_root(self.workspace) or self.workspace, self.workspace)
        if rules is not None and not is_ignored(rules_in(str(file.parent), rules), str(file), file.name, False):
            return True
        from fc_agent.workspace.repository import git

        # Asking from its own folder puts the question to the innermost repository.
        return bool(await trio.to_thread.run_sync(partial(git, file.parent, "ls-files", f":(literal){file.name}")))


def _bytes_token(version: "Version | None") -> str:
    return "" if version is None or stat.S_ISDIR(version.mode) else version.token
