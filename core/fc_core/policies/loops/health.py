"""Notices a model that goes round in circles: warns it, and ends the turn if it goes on."""

from attrs import field, frozen
from attrs.validators import ge, gt, le

from fc_core.checkpoints import BeforeRequest, BeforeRequestVerdict, Some
from fc_core.config import READ_ONLY_MODES
from fc_core.events import Claimed, Event, Invalidated, ToolCommitted, TurnStarted
from fc_core.policies.loops._vitals import Vitals, after_call, after_changes, after_reasoning, cleared, is_waiting
from fc_core.policies.loops.notes import LoopWarned, Reason, Redirected
from fc_core.policy import Policy
from fc_core.state import State, Turn
from fc_core.verdicts import End, Pass, Remind

_ADVICE = (
    "More of the same will get this turn stopped. Work out what these results tell you and take another approach. "
    "If there is none, tell the user what is in your way."
)


@frozen(kw_only=True)
class Health(Policy[Vitals]):
    name = "health"
    folds = (ToolCommitted, TurnStarted, Claimed, Invalidated, LoopWarned, Redirected)
    enabled: bool = True
    repeat_warn: int = field(default=3, validator=ge(1))
    repeat_stop: int = field(default=6, validator=ge(1))
    repeat_window: int = field(default=10, validator=ge(1))
    oscillation_warn: int = field(default=4, validator=ge(1))
    oscillation_stop: int = field(default=8, validator=ge(1))
    oscillation_window: int = field(default=30, validator=ge(1))
    reasoning_warn: int = field(default=3, validator=ge(1))
    reasoning_stop: int = field(default=6, validator=ge(1))
    reasoning_similarity: float = field(default=0.9, validator=[gt(0), le(1)])
    no_progress_warn: int = field(default=5, validator=ge(1))
    no_progress_remind: int = field(default=3, validator=ge(1))
    """Steps without a new result before the model hears of that warning. One second look at a file is no loop."""
    no_progress_stop: int = field(default=10, validator=ge(1))
    rereads: int = field(default=2, validator=ge(0))
    """How often one result may count as new again after history was pruned or compacted."""

    def initial(self) -> Vitals:
        return Vitals()

    def fold(self, own: Vitals, event: Event, state: State) -> Vitals:
        match event:
            case ToolCommitted() if self.enabled and not state.turn.has_open_calls:
                return self._after_step(own, state.turn)
            case TurnStarted():
                return Vitals()
            case Claimed() if any(item.message.source == "user" for item in state.turn.claimed):
                return Vitals()
            case Invalidated(cause="prune" | "compaction"):
                return own._replace(rewrites=own.rewrites + 1)
            case LoopWarned():
                return own._replace(warned=own.warned | {(event.reason, event.reminded), (event.reason, False)})
            case Redirected():
                return cleared(own, event.reason)
            case _:
                return own

    def before_request(self, own: Vitals, at: BeforeRequest) -> Some[BeforeRequestVerdict]:
        if not self.enabled:
            return Pass()
        counts, tiers = own.counts, self._tiers()
        for reason, (_, stop) in tiers.items():
            if (own.stale_steps if reason == "no_progress" else counts[reason]) >= stop:
                return End("stuck", f"The model was going round in circles ({reason}). {_finding(own, reason)}")
        for reason, (warn, _) in tiers.items():
            if counts[reason] < warn or (reason == "no_progress" and at.state.config.mode in READ_ONLY_MODES):
                continue
            reminded = reason != "no_progress" or own.stale_steps >= self.no_progress_remind
            if (reason, reminded) not in own.warned:
                note = LoopWarned(reason, counts, _finding(own, reason), reminded)
                return (note, Remind(f"{note.detail} {_ADVICE}")) if reminded else note
        return Pass()

    def _tiers(self) -> dict[Reason, tuple[int, int]]:
        """Where to warn and where to stop, the most telling reason first."""
        return {
            "repeated_identical_tool": (self.repeat_warn, self.repeat_stop),
            "oscillation_detected": (self.oscillation_warn, self.oscillation_stop),
            "repeated_reasoning": (self.reasoning_warn, self.reasoning_stop),
            "no_progress": (self.no_progress_warn, self.no_progress_stop),
        }

    def _after_step(self, own: Vitals, turn: Turn) -> Vitals:
        """The calls are taken in the model's order, so it does not matter which finished first."""
        done = [(slot.call, slot.result) for slot in turn.slots if slot.result]
        work = [(call, result) for call, result in done if not is_waiting(call, result)]
        if not work or turn.answer is None:
            return own
        # The step counts as idle and stale until one of its calls shows otherwise.
        own = own._replace(repeats=0, idle_steps=own.idle_steps + 1, stale_steps=own.stale_steps + 1)
        for call, result in work:
            own = after_call(own, call, result, self.repeat_window, self.rereads)
            own = after_changes(own, result, self.oscillation_window)
        own = after_reasoning(own, turn.answer.message.reasoning, self.reasoning_similarity)
        return self._recovered(own) if own.warned and not own.stale_steps else own

    def _recovered(self, own: Vitals) -> Vitals:
        """After a step that got somewhere, a warning whose count has fallen may be given again."""
        counts, tiers = own.counts, self._tiers()
        return own._replace(warned=frozenset(each for each in own.warned if counts[each[0]] >= tiers[each[0]][0]))


def _finding(own: Vitals, reason: Reason) -> str:
    """In words that suit both the model and the user."""
    match reason:
        case "repeated_identical_tool":
            return f"The same {own.repeated_tool!r:.80} call gave the same result {own.repeats + 1} times."
        case "oscillation_detected":
            path = next(path for path in reversed(own.edits) if path)
            return f"{own.counts[reason]} recent edits took a file back to earlier contents, most lately {path!r:.200}."
        case "repeated_reasoning":
            return f"The reasoning was nearly the same {own.echoes + 1} steps in a row, with no new result."
        case "no_progress" if own.stale_steps > 1:
            return f"The last {own.stale_steps} steps brought no new result and no new file contents."
        case "no_progress":
            return f"The last {own.idle_steps} steps changed no file."
