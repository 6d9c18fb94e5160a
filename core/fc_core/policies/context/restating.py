"""Keeps results that are instructions, such as a loaded skill, before the model after a compaction.

A tool marks one with the detail `restate`. Its value is a key: a later result with the same key takes its place.
"""

from collections.abc import Mapping

from attrs import frozen

from fc_core.events import Event, ToolCommitted
from fc_core.policies.context.compaction.partner import CompactionPartner
from fc_core.state import State


@frozen
class Restating(CompactionPartner[Mapping[str, str]]):
    """Its state is the marked results by key, the newest first."""

    name = "restating"
    folds = (ToolCommitted,)

    def initial(self) -> Mapping[str, str]:
        return {}

    def fold(self, own: Mapping[str, str], event: Event, state: State) -> Mapping[str, str]:
        if not isinstance(event, ToolCommitted) or not (result := (slot := state.turn.slot(event.id)).result):
            return own
        if not (key := str(result.details.get("restate") or "")) or result.is_error or slot.parent:
            return own
        return {key: slot.shown} | {old: text for old, text in own.items() if old != key}

    def restated(self, own: Mapping[str, str], kept: str) -> list[str]:
        return [f"Loaded earlier, and still in force ({key}):\n{text}" for key, text in own.items() if text not in kept]
