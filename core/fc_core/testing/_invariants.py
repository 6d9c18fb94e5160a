"""What must hold of any journal, one small model a concern.

The models read inputs, events and effect labels. They import nothing that decides, and repeat on purpose some of what
the machine knows: a rule that both took from one place could be wrong in both.
"""

from typing import Literal, TypeAlias

from attrs import astuple, define, field

from fc_core import events as e
from fc_core import inputs as i
from fc_core.messages import UserMessage
from fc_core.records import Record

Invariant: TypeAlias = Literal[
    "nesting",
    "one outcome",
    "pairing",
    "permission",
    "scheduling",
    "no side effect twice",
    "cancellation",
    "usage",
    "inbox",
    "prefix",
    "fold",
    "durability",
    "progress",
    "no exception",
]


class Violation(AssertionError):
    """An invariant does not hold. From the simulator, the message also has the seed and the end of the schedule."""

    def __init__(self, invariant: Invariant, detail: str) -> None:
        super().__init__(invariant, detail)
        self.invariant, self.detail = invariant, detail

    def __str__(self) -> str:
        return f"{self.invariant}: {self.detail}"


def require(holds: object, invariant: Invariant, detail: str) -> None:
    if not holds:
        raise Violation(invariant, detail)


_STEP_EVENTS = (e.RequestSent, e.Answered, e.AttemptFailed, e.ToolCalled, e.ToolStarted, e.ToolFinished, e.Continued)
_NEW_WORK = (e.StepStarted, e.RequestSent, e.RetryScheduled, e.ToolStarted)


@define
class Turns:
    """Steps lie inside turns, and a turn that is ending starts nothing."""

    number: int = 0
    step: int = 0
    open: Literal["", "turn", "task"] = ""
    ending: bool = False
    cause: str | None = None
    disposed: bool = False

    def see(self, event: e.Event, given: i.Input) -> None:
        if isinstance(event, _STEP_EVENTS):
            require(self.open == "turn" and self.step, "nesting", f"{event.type} outside a step")
        if isinstance(event, _NEW_WORK):
            require(not self.ending, "cancellation", f"{event.type} in a turn that is ending")
            require(not isinstance(given, i.Recover), "no side effect twice", f"{event.type} during recovery")
        match event:
            case e.TurnStarted():
                require(not self.open and event.turn == self.number + 1, "nesting", "a turn starts out of order")
                require(not self.disposed, "cancellation", "a turn starts after disposal")
                self.number, self.step, self.open, self.ending, self.cause = event.turn, 0, "turn", False, None
            case e.StepStarted():
                require(self.open == "turn" and event.step == self.step + 1, "nesting", "a step starts out of order")
                self.step = event.step
            case e.TurnEnded():
                require(self.open == "turn" and event.turn == self.number, "nesting", "an unopened turn ends")
                require(event.cause == self.cause, "cancellation", f"the first cause was {self.cause}")
                self.open = ""
            case e.MaintenanceStarted():
                require(not self.open, "nesting", "a task starts while the agent is busy")
                self.open = "task"
            case e.MaintenanceEnded():
                require(self.open == "task", "nesting", "an unopened task ends")
                self.open = ""
            case e.Cancelled():
                self.ending, self.cause = True, self.cause or event.cause
                self.disposed |= event.cause == "disposed"
            case e.Aborting() | e.Closing():
                self.ending = True
            case e.Recovered():
                self.disposed = False
            case _:
                pass


_LABELS: dict[type, str] = {
    e.RequestSent: "call_provider",
    e.ToolStarted: "run_tool_batch",
    e.Asked: "perform",
    e.RetryScheduled: "sleep",
    e.WakeScheduled: "sleep",
}
_Start: TypeAlias = e.RequestSent | e.ToolStarted | e.Asked | e.RetryScheduled | e.WakeScheduled
_NOTHING: tuple[int, ...] = (0, 0, 0, 0, 0)


@define
class Effects:
    """Each effect is journalled, ends once, and has all its usage counted once."""

    open: dict[int, _Start] = field(factory=dict)
    aborted: set[int] = field(factory=set)
    told: dict[int, tuple[int, ...]] = field(factory=dict)
    turn_usage: tuple[int, ...] = _NOTHING

    def begin(self, record: Record) -> None:
        given, gained = record.input, _NOTHING
        if isinstance(given, i.Progress) and given.id is None:
            gained = astuple(given.usage)
        elif isinstance(given, i.Outcome | i.Progress) and given.id is not None:
            start = self.open.get(given.id)
            require(start or not record.events, "one outcome", f"effect {given.id} is not running, yet it is heard")
            if start and given.usage and (isinstance(given, i.Outcome) or not isinstance(start, e.RequestSent)):
                before = self.told.get(given.id, _NOTHING)
                self.told[given.id] = total = tuple(map(max, before, astuple(given.usage)))
                gained = tuple(new - old for new, old in zip(total, before, strict=True))
        billed = [each for each in record.events if isinstance(each, e.Answered | e.AttemptFailed | e.UsageReported)]
        journalled = _sum(*(astuple(each.usage) for each in billed))
        require(journalled == gained, "usage", f"{gained} tokens were spent and {journalled} journalled")
        self.turn_usage = _sum(self.turn_usage, gained)

    def see(self, event: e.Event, given: i.Input) -> None:
        match event:
            case e.RequestSent() | e.ToolStarted() | e.Asked() | e.RetryScheduled() | e.WakeScheduled():
                require(not (self.open and isinstance(event, e.RequestSent)), "one outcome", "a request overlaps work")
                self.open[event.effect] = event
            case e.Answered() | e.AttemptFailed():
                attempts = [id for id, start in self.open.items() if isinstance(start, e.RequestSent)]
                require(attempts, "one outcome", "an outcome for no attempt")
                self._close(attempts[0], given)
            case e.ToolFinished():
                for id, start in list(self.open.items()):
                    if isinstance(start, e.ToolStarted) and start.id == event.id:
                        self._close(id, given)
            case e.Settled():
                self._close(event.effect, given)
            case e.Recovered():
                lost = [start for start in self.open.values() if isinstance(start, e.RequestSent)]
                require(not lost, "one outcome", "the attempt that a crash cut short has no outcome")
                self.open.clear()
            case e.TurnStarted():
                self.turn_usage = _NOTHING
            case e.TurnEnded() | e.MaintenanceEnded():
                require(not self.open, "nesting", f"{event.type} while effects {list(self.open)} run")
                if isinstance(event, e.TurnEnded):
                    require(astuple(event.usage) == self.turn_usage, "usage", f"the turn spent {self.turn_usage}")
            case _:
                pass

    def end(self, record: Record) -> None:
        given, performed = record.input, []
        for label in record.effects:
            kind, _, ids = label.partition(" ")
            if kind == "abort":
                self.aborted.update(map(int, ids.split(",")))
            elif kind != "emit_reminder":
                performed += [(int(id), kind) for id in ids.split(",")]
        started = [(each.effect, _LABELS[type(each)]) for each in record.events if isinstance(each, _Start)]
        require(sorted(performed) == started, "no side effect twice", "the effects are not the journalled starts")
        if isinstance(given, i.Outcome):
            require(given.id not in self.open, "one outcome", f"the outcome of effect {given.id} is lost")
        if isinstance(given, i.Cancel):
            spared = [id for id in self.open if id < record.seq and id not in self.aborted]
            require(not spared, "cancellation", f"effects {spared} are not aborted")

    def _close(self, id: int, given: i.Input) -> None:
        has_ended = isinstance(given, i.Recover) or (isinstance(given, i.Outcome) and given.id == id)
        require(self.open.pop(id, None) and has_ended, "one outcome", f"effect {id} is closed without its outcome")


def _sum(*usages: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(sum, zip(_NOTHING, *usages, strict=True)))


@define
class _Queued:
    message: UserMessage
    for_step: bool
    wake: bool


@define
class Queue:
    """A message waits, is seen by the model, or is dropped on someone's word."""

    waiting: dict[str, _Queued] = field(factory=dict)
    claimed: dict[str, _Queued] = field(factory=dict)
    delivered: tuple[UserMessage, ...] = ()
    """By the last step to start."""
    first_claim: bool = False

    def see(self, event: e.Event, given: i.Input) -> None:
        match event:
            case e.Inserted(item=item):
                require(item.id not in self.waiting, "inbox", f"the id {item.id} is taken")
                self.waiting[item.id] = _Queued(item.message, item.target == "next_step", item.wake)
            case e.Edited():
                require(event.id in self.waiting, "inbox", f"{event.id} is edited but not queued")
                self.waiting[event.id].message = event.message
            case e.Discarded():
                clears = isinstance(given, i.Cancel | i.Recover) and not given.keep_inbox
                removes = isinstance(given, i.EditQueued) and event.ids == (given.id,)
                require(clears or removes, "inbox", f"nobody asked to discard {event.ids}")
                self.waiting = {id: item for id, item in self.waiting.items() if id not in event.ids}
            case e.Parked():
                self.waiting, self.claimed = self.claimed | self.waiting, {}
                self._set_wake(False)
            case e.TurnStarted():
                require(self.wakes, "inbox", "a turn starts that nothing woke")
                self.first_claim = True
                self._set_wake(True)
            case e.Claimed():
                followups = [id for id, item in self.waiting.items() if not item.for_step][: self.first_claim]
                due = tuple(id for id, item in self.waiting.items() if item.for_step or id in followups)
                require(event.ids == due, "inbox", f"{event.ids} are claimed where {due} are due")
                self.claimed, self.first_claim = {id: self.waiting.pop(id) for id in due}, False
            case e.StepStarted():
                left = [id for id, item in self.waiting.items() if item.for_step and event.step > 1]
                require(not left, "inbox", f"a step starts without {left}")
                self.delivered, self.claimed = tuple(item.message for item in self.claimed.values()), {}
            case e.Aborting() | e.Closing() | e.TurnEnded():
                keeps = isinstance(given, i.Cancel | i.Recover) and given.keep_inbox
                if not (isinstance(given, i.Recover) and isinstance(event, e.Aborting)):
                    require(not (keeps and self.claimed), "inbox", f"{list(self.claimed)} should have been kept")
                    self.claimed = {}
            case _:
                pass

    def end(self, record: Record) -> None:
        given = record.input
        if isinstance(given, i.Send) and (given.message.text.strip() or given.message.images):
            items = [each.item for each in record.events if isinstance(each, e.Inserted)]
            sent = [(item.message, item.target, item.wake) for item in items]
            require(sent == [(given.message, given.target, given.wake)], "inbox", "a message is not queued as sent")
        if isinstance(given, i.Cancel | i.Recover) and record.events:
            left = self.wakes if given.keep_inbox else self.waiting
            require(not left, "inbox", f"after {given.type}, {list(self.waiting)} are neither parked nor dropped")

    @property
    def wakes(self) -> bool:
        return any(item.wake for item in self.waiting.values())

    def _set_wake(self, wake: bool) -> None:
        for item in self.waiting.values():
            item.wake = wake
