"""Notes what commands change, so that a rewind can put it back. The file tools note their own changes.

All that changes in the workspace while one of a session's commands, jobs, hooks or checks runs is taken to be the work
of its current turn. What changes at any other time is somebody else's.
"""

import os
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from fc_agent.storage.undo import GIT_HEAD, KEEP_EVERY_VERSION_BYTES, WATCHING, FileChange, UndoLog
from fc_agent.workspace.gitfiles import head_above
from fc_agent.workspace.mutations import MutationTracker
from fc_agent.workspace.versions import INODE
from fc_core.events import TurnStarted
from fc_core.outcomes import UNKNOWN_PATH, FileTouch

if TYPE_CHECKING:
    from fc_agent.runtime.context import PluginContext
    from fc_agent.workspace.inventory import Change, Mark


class Checkpoints(MutationTracker):
    """A session has one, which its subagents share."""

    def __init__(self, session: "PluginContext") -> None:
        homes, stored_in = session.homes, [session.directory.parent] if session.directory else []
        super().__init__(session.workspace, [homes.data, homes.sessions, homes.cache, *stored_in])
        self._session, self._lock = session, trio.Lock()
        self._running: weakref.WeakSet[Mark] = weakref.WeakSet()
        self._mark: Mark | None = None
        """Held from the start of the first command until all have ended and their changes are noted."""
        self._turn = 0
        self._head = ""
        self._is_whole = True
        """Nothing that `_mark` has collected was lost."""
        self._early_survey: trio.CancelScope | None = None
        session.watch(self._observe)

    async def survey_early(self) -> None:
        """Take the slow first look at the workspace now, so that `before` finds it done. Raises OSError."""
        if self._early_survey is None:
            with trio.CancelScope() as self._early_survey:
                await trio.to_thread.run_sync(self.inventory.refresh, trio.from_thread.check_cancelled)

    async def before(self) -> "Mark":
        async with self._lock:
            mark = await trio.to_thread.run_sync(self._begin, self._session.state.turn.number)
            self._running.add(mark)
            return mark

    async def after(self, mark: "Mark") -> tuple[FileTouch, ...]:
        self._running.discard(mark)
        async with self._lock:
            return await trio.to_thread.run_sync(self._end, mark, self._session.state.turn.number)

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """For work that is to go ahead even if its changes cannot be followed. A rewind then says so."""
        try:
            mark = await self.before()
        except OSError as error:
            mark = None
            self._session.notify(f"A rewind will miss what a hook or a check changes: {error.strerror or error}.")
            self._session.undo.note_watching(self._session.session_id, self._session.state.turn.number, True)
        try:
            yield
        finally:
            if mark is not None:
                with trio.CancelScope(shield=True), suppress(OSError):  # The next look finds what this one could not.
                    await self.after(mark)

    async def catch_up(self) -> None:
        """Note what jobs have changed so far, so that the log keeps its order and each turn has its own changes."""
        if self._mark is not None:
            async with self._lock:
                with suppress(OSError):  # As in `watching`.
                    await trio.to_thread.run_sync(self._note_changes, self._session.state.turn.number)

    async def turn_diff(self, is_withheld: Callable[[str], bool]) -> str:
        """The current turn's `files_changed` as a unified diff: nothing that git ignores, such as a report."""
        from fc_agent.storage.diffs import diff_of

        await self.catch_up()
        paths = self._session.state.turn.files_changed
        wanted = {WATCHING, *(str(self.workspace / path) for path in paths)}

        def compare() -> bytes:
            work = (each for each in self._of_this_turn() if each.path in wanted or UNKNOWN_PATH in paths)
            return diff_of([each for each in work if not is_withheld(each.path)], self._session.undo, self.workspace)

        return (await trio.to_thread.run_sync(compare)).decode(errors="replace")

    async def turn_origins(self) -> dict[str, str]:
        """From a fresh look: what the current turn has changed, with each path's first token. Raises OSError."""
        async with self._lock:
            await trio.to_thread.run_sync(self._note_changes, self._session.state.turn.number)
        changes = reversed(await trio.to_thread.run_sync(self._of_this_turn))
        return {os.path.relpath(each.path, self.workspace): each.before for each in changes if each.is_of_file}

    def _of_this_turn(self) -> list[FileChange]:
        author = self._session.session_id, self._session.state.turn.number
        return [each for each in self._session.undo.changes() if each[:2] == author]

    async def aclose(self) -> None:
        self._running.clear()
        if self._early_survey:
            self._early_survey.cancel()
        await self.catch_up()
        vars(self).pop("inventory", None)  # The last agent to leave a workspace frees its watches and copies.

    def _observe(self, update: object) -> None:
        if self._mark is not None and isinstance(update, TurnStarted):
            self._session.start_task(self.catch_up)

    def _begin(self, turn: int) -> "Mark":
        self._note_changes(turn, trio.from_thread.check_cancelled)
        if self._mark is None:
            self._head = head_above(self.workspace)
            self._mark = self.inventory.mark()
            self._start_watching(turn)
        return self.inventory.mark()

    def _end(self, mark: "Mark", turn: int) -> tuple[FileTouch, ...]:
        self._note_changes(turn)
        return self.touches_since(mark)

    def _start_watching(self, turn: int) -> None:
        self._turn, self._is_whole = turn, True
        self._session.undo.note_watching(self._session.session_id, turn, True)

    def _note_changes(self, turn: int, check_cancelled: Callable[[], None] = lambda: None) -> None:
        self.inventory.refresh(check_cancelled)
        if self._mark is None:
            return
        undo, go_on = self._session.undo, bool(self._running)
        was, self._head = self._head, head_above(self.workspace)
        changes = self.inventory.changes(self._mark, go_on=go_on)
        try:
            undo.note_all((self._as_noted(each), _reader(each)) for each in changes)
            if was != self._head:
                undo.note(FileChange(self._session.session_id, self._turn, GIT_HEAD, was, self._head), None)
            _keep_results(undo, changes)
        except OSError as error:
            self._is_whole = False
            warning = f"The copies for a rewind could not be saved: {error.strerror}. Free some space."
            trio.from_thread.run_sync(self._session.notify, warning)
        if not go_on or turn != self._turn:
            if self._is_whole and not self.inventory.is_partial:
                undo.note_watching(self._session.session_id, self._turn, False)
            if go_on:
                self._start_watching(turn)
            else:
                self._mark = None

    def _as_noted(self, change: "Change") -> FileChange:
        old, new = change.old, change.new
        return FileChange(
            self._session.session_id,
            self._turn,
            str(self.workspace / change.path),
            old.token if old else "",
            new.token if new else "",
            before_mode=old.mode if old else 0,
            after_mode=new.mode if new else 0,
            is_replaced=not (old and new and old.stamp[INODE] == new.stamp[INODE]),
        )

    def keep_written(self, touches: Iterable[FileTouch]) -> None:
        """Stores what a file tool has just written, so that a diff can show it whatever becomes of the file."""
        for touch in touches:
            path = Path(self.workspace, touch.path)
            with suppress(OSError):  # A diff then says that it has no copy.
                if touch.after not in ("", touch.before) and 0 < path.stat().st_size <= KEEP_EVERY_VERSION_BYTES:
                    self._session.undo.keep(path.read_bytes())


def _reader(change: "Change") -> Callable[[], bytes] | None:
    return change.old.copy.read if change.old and change.old.copy else None


def _keep_results(undo: UndoLog, changes: "list[Change]") -> None:
    """As `keep_written` does, but not for a flood of generated files."""
    copies = [each.new.copy for each in changes if each.new and each.new.copy and not each.is_ignored]
    for copy in copies[:200]:
        if copy.size <= KEEP_EVERY_VERSION_BYTES:
            undo.keep(copy.read())
