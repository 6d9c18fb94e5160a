"""The rare things that schedules should reach. A simulator that never gets to them proves little."""

from collections.abc import Callable, Iterator
from typing import Any, get_args

from fc_core import events as e
from fc_core import inputs as i
from fc_core.machine import Transition
from fc_core.outcomes import ErrorKind
from fc_core.policies.context.compaction import Compacted
from fc_core.state import Phase, Stage, State

_Test = Callable[[Any, State], object]
"""Is given an input or an event, and the state before the input."""


def _always(value: Any, before: State) -> bool:
    return True


def _has(name: str, wanted: object) -> _Test:
    return lambda value, before: getattr(value, name) == wanted


def _during(phase: Phase) -> _Test:
    return lambda value, before: before.phase is phase


def _fails_with(kind: str) -> _Test:
    return lambda event, before: event.error.kind == kind


def _result(start: str) -> _Test:
    return lambda event, before: event.output.startswith(start)


def _error(words: str) -> _Test:
    return lambda event, before: event.error and words in event.error.message


_ASKING = ("turn_start", "before_request", "request_failed", "before_tool", "after_tool", "stopping", "turn_end")
_ENDINGS = ("completed", "unverified", "error", "refused", "max_tokens", "blocked", "aborted", "interrupted")

_BRANCHES: dict[type, dict[str, _Test]] = {
    i.Cancel: {
        **{f"cancel while {phase.value}": _during(phase) for phase in Phase},
        "cancel by disposal": _has("cause", "disposed"),
        "cancel while an approval is deferred": lambda cancel, before: before.is_waiting,
    },
    i.Recover: {
        **{f"crash while {phase.value}": _during(phase) for phase in Phase},
        "crash while an approval is deferred": lambda recover, before: before.is_waiting,
    },
    e.Postponed: {"ask deferred": _always},
    i.Send: {"wake while aborting": lambda send, before: send.wake and before.phase is Phase.ABORTING},
    i.Outcome: {"stray outcome": lambda outcome, before: all(each.id != outcome.id for each in before.pending)},
    e.Edited: {"queued message edited": _always},
    e.Discarded: {"queued message discarded": _always},
    e.Parked: {"inbox parked": _always, "claimed message parked": lambda event, before: before.turn.claimed},
    e.WakeScheduled: {"turn follows turn": _always},
    e.Claimed: {"steering joins a turn": lambda event, before: before.in_turn},
    e.Continued: {
        "forced continuation": _always,
        **{f"{gate} forces a step": _has("policy", gate) for gate in ("todo_gate", "verify", "verifier")},
    },
    e.RetryScheduled: {"retry": _always},
    e.Adjusted: {"request adjusted": _always},
    e.SystemUpdated: {"system prompt told in history": _always},
    e.Invalidated: {
        f"invalidation for {cause}": _has("cause", cause)
        for cause in ("prune", "compaction", "route", "tools", "system", "repair")
    },
    e.AttemptFailed: {f"request fails with {kind}": _fails_with(kind) for kind in get_args(ErrorKind)},
    e.Answered: {
        "empty answer": lambda event, before: not event.message.parts and not event.interrupted,
        "interrupted answer": _has("interrupted", True),
        "call id replaced": lambda event, before: any(call.id.count("_") == 2 for call in event.message.calls),
    },
    e.ToolCalled: {"a call makes a call": lambda event, before: bool(event.parent)},
    e.ToolRevised: {"call revised": _always},
    e.ToolCleared: {"revision makes a barrier": _always},
    e.ToolAmended: {"result amended": _always, "re-read is unchanged": _result("[Unchanged")},
    e.ToolStarted: {
        "deferred call starts": lambda event, before: before.is_waiting,
        "call starts beside another": lambda event, before: sum(bool(each.call_id) for each in before.pending) > 1,
    },
    e.ToolFinished: {
        "call denied": _has("denial", "denied"),
        "call denied unattended": _has("denial", "unattended"),
        "result overtakes another": lambda event, before: (
            event.id in (running := [slot.call.id for slot in before.turn.slots if slot.stage is Stage.RUNNING])
            and running[0] != event.id
        ),
        **{
            f"result {start}": _result(f"{start}:")
            for start in ("ABORTED", "ABORTED_BEFORE_DISPATCH", "TOOL_NOT_STARTED", "TOOL_OUTCOME_UNKNOWN")
        },
    },
    e.Asked: {f"ask at {name}": _has("checkpoint", name) for name in (*_ASKING, "maintenance")},
    Compacted: {
        **{f"compaction on {trigger}": _has("trigger", trigger) for trigger in ("pressure", "overflow", "request")},
        **{f"compaction is {method}": _has("method", method) for method in ("pruned", "summary", "model_free")},
    },
    e.UsageReported: {"usage beside a request": _always},
    e.TurnEnded: {
        **{f"turn ends {reason}": _has("stop_reason", reason) for reason in _ENDINGS},
        "policy raises deciding": _error("a decision went wrong"),
        "policy raises folding": _error("a fold went wrong"),
        "unpaired rewrite refused": _error("after its rewrite"),
    },
}

FAILED_APPEND, LOST_TAIL = "failed append", "unsynced records lost"
NAMES = (*(name for tests in _BRANCHES.values() for name in tests), FAILED_APPEND, LOST_TAIL)


def taken(before: State, transition: Transition) -> Iterator[str]:
    for value in (transition.input, *transition.events):
        for name, test in _BRANCHES.get(type(value), {}).items():
            if test(value, before):
                yield name
