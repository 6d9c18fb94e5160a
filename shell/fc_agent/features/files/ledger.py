"""What an agent knows of the files that it has met, so that it never overwrites a change it has not seen."""

from collections.abc import Iterable

from fc_core.config import Role
from fc_core.outcomes import FileTouch


class FileLedger:
    """Filled from the results of tool calls, so a resumed session rebuilds it from the journal."""

    def __init__(self) -> None:
        self._seen: dict[str, str] = {}
        self._expected: dict[str, str] = {}

    def record(self, role: Role, touches: Iterable[FileTouch]) -> None:
        for touch in touches:
            wrote_or_read_it_all = role in ("read", "write")
            edited_what_it_saw = role == "edit" and self._seen.get(touch.path, touch.before) == touch.before
            if wrote_or_read_it_all or edited_what_it_saw:
                self._seen[touch.path] = touch.after
            if touch.path in self._seen:
                self._expected[touch.path] = touch.after

    def is_unseen(self, path: str, current: str) -> bool:
        """The file differs from what the model last read or wrote, whoever changed it."""
        return self._seen.get(path, current) != current

    def changed_by_others(self, path: str, current: str) -> bool:
        """The file differs from what this agent's own tools and commands last left."""
        return self._expected.get(path, current) != current
