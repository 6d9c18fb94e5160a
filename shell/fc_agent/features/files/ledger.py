"""What the model has seen of each file, so that it destroys nothing that it has not."""

from collections.abc import Iterable
from typing import TypeAlias

from fc_core.config import Role
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import FileTouch

Place: TypeAlias = tuple[int, int]
"""A line and a column, both from 1."""


class FileLedger:
    """Filled from the results of tool calls, so a resumed session rebuilds it from the journal."""

    def __init__(self) -> None:
        self._seen: dict[str, str] = {}
        """The digest of each file as the model last knew the whole of it."""
        self._parts: dict[str, tuple[str, list[tuple[Place, Place]]]] = {}
        """For a file that was read in pages: its digest, and from where to where."""
        self._expected: dict[str, str] = {}
        """The digest of each file as this agent last saw or left it."""

    def record(self, role: Role, touches: Iterable[FileTouch], details: JsonObject) -> None:
        for touch in touches:
            if role == "read" and "shown" in details:
                knows_all = self._add_page(touch, details)
            elif role in ("edit", "patch"):
                knows_all = not touch.before or self._seen.get(touch.path) == touch.before
            else:
                knows_all = role in ("read", "write")
            if knows_all:
                self._seen[touch.path] = touch.after
            if role in ("read", "write", "edit", "patch") or touch.path in self._expected:
                self._expected[touch.path] = touch.after

    def why_unseen(self, path: str, current: str) -> str:
        """Why the file may not be replaced. Empty if the model knows all of it, as it is now."""
        if self._seen.get(path) == current:
            return ""
        if path in self._parts and self._parts[path][0] == current:
            line, column = self._first_unseen(path)
            place = f"offset={line}" + (f", column={column}" if column > 1 else "")
            return f"You have read only a part of {path}, and the rest would be lost. Read on with {place}"
        if path in self._seen or path in self._parts:
            return f"{path} has changed since you last read it. Read it again"
        return f"{path} exists and you have not read it, so what it holds would be lost. Read it first"

    def changed_by_others(self, path: str, current: str) -> bool:
        """The file differs from what this agent's own tools, commands and hooks last left."""
        return self._expected.get(path, current) != current

    def _add_page(self, touch: FileTouch, details: JsonObject) -> bool:
        """Returns whether the pages now cover the whole file."""
        version, spans = self._parts.get(touch.path, ("", []))
        shown = [((line, column), (end_line, end_column)) for line, column, end_line, end_column in details["shown"]]
        self._parts[touch.path] = touch.after, sorted({*shown, *(spans if version == touch.after else ())})
        return bool(self._first_unseen(touch.path)[0] > details["lines"])

    def _first_unseen(self, path: str) -> Place:
        reached = (1, 1)
        for start, end in self._parts[path][1]:
            if start <= reached:
                reached = max(reached, end)
        return reached
