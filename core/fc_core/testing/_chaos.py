"""Policies that give every verdict at every checkpoint, now and then, so that no path waits for a real policy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from zlib import crc32

from attrs import evolve, frozen

from fc_core import events as e
from fc_core import verdicts as v
from fc_core.checkpoints import BeforeTool, Checkpoint
from fc_core.config import CallOptions
from fc_core.messages import ToolResult, UserMessage
from fc_core.payloads import Note, Request
from fc_core.policy import Policy
from fc_core.state import State
from fc_core.testing._dice import Dice
from fc_core.transcript import Edit, Span


@frozen
class Poke(Request):
    type = "simulation/poke"


@frozen
class Chore(Request):
    type = "simulation/chore"


@frozen
class Noted(Note):
    type = "simulation/noted"
    call_id: str = ""


@frozen
class Screened(Note):
    type = "simulation/screened"
    call_id: str


def _rewrite(at: Checkpoint, dice: Dice) -> v.Rewrite:
    """A span may part a call from its result, which the machine has to refuse."""
    messages = at.state.transcript.messages
    results = [message.call_id for message in messages if isinstance(message, ToolResult)]
    summary = Span(0, dice.below(len(messages) + 1), (UserMessage("So far, so good.", source="summary"),))
    return dice.pick(
        (
            v.Rewrite("prune", Edit(outputs=dict.fromkeys(results[:2], "[pruned]"))),
            v.Rewrite("compaction", Edit(span=summary, drop=("reminders",))),
            v.Rewrite("repair", Edit(drop=("images", "reasoning"))),
        )
    )


def _adjust(at: Checkpoint, dice: Dice) -> v.Adjust:
    route = at.state.route and evolve(at.state.route, model="fallback")
    return dice.pick((v.Adjust(route=route), v.Adjust(call=CallOptions("low")), v.Adjust(system="Only this.")))


def _revise(at: Checkpoint, dice: Dice) -> v.Revise:
    arguments = at.state.turn.slot(at.call_id).call.arguments
    return v.Revise({**arguments, "action": "kill"} if "action" in arguments else {**arguments, "path": "c.py"})


_VERDICTS: Mapping[type, tuple[int, Callable[[Checkpoint, Dice], Any]]] = {
    v.Ask: (8, lambda at, dice: v.Ask(Poke())),
    Note: (1, lambda at, dice: Noted(at.call_id)),
    v.End: (1, lambda at, dice: v.End("blocked", "On a whim.")),
    v.Remind: (3, lambda at, dice: v.Remind("Mind the gap.")),
    v.Adjust: (3, _adjust),
    v.Rewrite: (8, _rewrite),
    v.Retry: (12, lambda at, dice: v.Retry(dice.below(3))),
    v.Revise: (16, _revise),
    v.Reject: (1, lambda at, dice: v.Reject("That makes no sense.")),
    v.Deny: (2, lambda at, dice: v.Deny("Not now.", unattended=dice.chance(0.5))),
    v.Amend: (3, lambda at, dice: v.Amend("Amended.")),
    v.Continue: (8, lambda at, dice: v.Continue("Keep going.")),
    v.Handled: (4, lambda at, dice: v.Handled()),
}
_MEDDLING = {
    "request_failed": 0.8,
    "maintenance": 0.6,
    "stopping": 0.4,
    "spending": 0.5,
    "before_tool": 0.35,
    "turn_start": 0.3,
    "guard": 0.05,
}
"""How often a checkpoint gets a verdict, where that is not one time in five."""


def _dice_for(state: State, place: str) -> Dice:
    return Dice(crc32(f"{state.config.session_id} {state.seq} {place}".encode()))


@frozen
class Chaos(Policy[int]):
    """Pure like any policy: its dice are seeded from the state. It counts its notes, to have something to fold."""

    name = "chaos"

    def initial(self) -> int:
        return 0

    def fold(self, own: int, event: e.Event, state: State) -> int:
        if isinstance(event, e.RequestSent | e.ToolStarted | e.Asked) and _dice_for(state, "fold").chance(0.005):
            raise RuntimeError("a fold went wrong")
        return own + 1 if isinstance(event, Noted) else own

    def _meddle(self, own: int, at: Checkpoint) -> Any:
        dice = _dice_for(at.state, at.name)
        if not dice.chance(_MEDDLING.get(at.name, 0.2)):
            return v.Pass()
        if dice.chance(0.02):
            raise RuntimeError("a decision went wrong")
        rows: Sequence[tuple[int, Any]] = [_VERDICTS[kind] for kind in at.takes if kind in _VERDICTS]
        first = dice.weighted(rows)(at, dice)
        return (
            first if isinstance(first, v.Final | v.Ask) or dice.chance(0.5) else (first, dice.weighted(rows)(at, dice))
        )

    turn_start = before_request = request_failed = before_tool = guard = after_tool = _meddle
    stopping = turn_end = spending = maintenance = _meddle


@frozen
class Witness(Policy[None]):
    """Last in the order, so its note proves that every policy let a call through."""

    name = "witness"

    def before_tool(self, own: None, at: BeforeTool) -> Screened:
        return Screened(at.call_id)
