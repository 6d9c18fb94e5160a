"""How another policy takes part in a compaction. Compaction knows this class, and none of those that extend it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from fc_core.checkpoints import Checkpoint
from fc_core.policy import Policy
from fc_core.state import State
from fc_core.transcript import Edit

Own = TypeVar("Own")
Decide: TypeAlias = Callable[[Checkpoint], tuple[Any, ...]]
"""Gives compaction's verdicts at a checkpoint."""


class CompactionPartner(Policy[Own]):
    """A policy with a part in compaction. Override the methods that concern it."""

    __slots__ = ()

    def cheaper_edit(self, own: Own, state: State, window: int) -> Edit | None:
        """An edit that frees room without a summary. It is made only if it frees enough."""
        return None

    def progress(self, own: Own, max_chars: int) -> str:
        """Where the work stands, in a few lines that must not depend on a summariser."""
        return ""

    def restated(self, own: Own, kept: str) -> Sequence[str]:
        """Texts that the model must go on seeing, the most wanted first. `kept` is the text that stays anyway."""
        return ()

    def standing_reminder(self, own: Own) -> str:
        """One that this policy repeats at `before_request`. A retry does not pass there, so compaction says it."""
        return ""

    def around_compaction(self, own: Own, decide: Decide, wishes: str, at: Checkpoint) -> tuple[Any, ...]:
        """Stands between compaction and the machine, to ask the host something first or last, or to refuse."""
        return decide(at)
