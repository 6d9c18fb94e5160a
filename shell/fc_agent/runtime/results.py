"""How a turn ended, and waiting for the turn that a prompt starts."""

from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import trio
from attrs import evolve, frozen

from fc_agent.runtime.approvals import deferred_calls, deferred_in
from fc_agent.runtime.updates import Status, Update
from fc_core.events import Claimed, Discarded, Inserted, Parked, StopReason, TurnEnded
from fc_core.messages import ToolCall
from fc_core.outcomes import Denial, Failed
from fc_core.policies.gates.answer import Delivered
from fc_core.policies.gates.receipt import Check, Receipt
from fc_core.state import State
from fc_core.usage import NO_USAGE, Usage

if TYPE_CHECKING:  # Python 3.11 has no default for a type variable, and only a type checker needs one.
    from typing_extensions import TypeVar as _Defaulted

    Output = _Defaulted("Output", covariant=True, default=Any)
else:
    Output = TypeVar("Output", covariant=True)


@frozen(kw_only=True)
class TurnResult(Generic[Output]):
    session_id: str
    stop_reason: StopReason | Literal["waiting"]
    text: str = ""
    """The answer: the last thing that the model said, after any earlier report that this only adds a remark to."""
    steps: int = 0
    usage: Usage = NO_USAGE
    cost_usd: float | None = None
    """None where a price is unknown."""
    files_changed: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    """The commands and gates that ran after the last change."""
    denials: tuple[Denial, ...] = ()
    error: Failed | None = None
    detail: str = ""
    """Why the turn ended, for people, if not by completing or by an error."""
    pending: tuple[ToolCall, ...] = ()
    """With `waiting`: the calls that need `Agent.answer`. `detail` says why."""
    output: Output | None = None
    """The value of the prompt's `output_type`, if the turn completed."""

    @classmethod
    def waiting(cls, session_id: str, state: State, cost_usd: float | None) -> "TurnResult":
        """The turn has not ended, so its figures are those so far."""
        turn, asked = state.turn, deferred_in(state).values()
        return cls(
            session_id=session_id,
            stop_reason="waiting",
            text=turn.text,
            steps=turn.steps_sent,
            usage=turn.usage,
            cost_usd=cost_usd,
            files_changed=turn.files_changed,
            denials=turn.denials,
            detail=" ".join(each.reason for each in asked),
            pending=deferred_calls(state),
        )

    @classmethod
    def of(cls, session_id: str, ended: TurnEnded, cost_usd: float | None = None) -> "TurnResult":
        return cls(
            session_id=session_id,
            stop_reason=ended.stop_reason,
            text=ended.text,
            steps=ended.steps,
            usage=ended.usage,
            cost_usd=cost_usd,
            files_changed=ended.files_changed,
            denials=ended.denials,
            error=ended.error,
            detail=ended.detail,
        )


class PromptWatch:
    """Follows one queued message to the end of its turn. It listens from before that has an id."""

    def __init__(self) -> None:
        self.done = trio.Event()
        self.is_claimed = False
        self.ended: TurnEnded | None = None
        """Stays None if the message was discarded or parked before its turn."""
        self._id: str | None = None
        self._early: list[Update] = []
        self._checks: tuple[Check, ...] = ()
        self._answer: str | None = None

    def result(self, session_id: str, cost_usd: float | None) -> TurnResult:
        """Includes what the policies noted as the turn ended."""
        assert self.ended is not None
        result = TurnResult.of(session_id, self.ended, cost_usd)
        return evolve(result, text=self._answer or result.text, checks=self._checks)

    def follow(self, item_id: str) -> None:
        self._id = item_id
        is_queued = False
        for update in self._early:
            is_queued = is_queued or (isinstance(update, Inserted) and update.item.id == item_id)
            if is_queued:
                self.observe(update)
        self._early = []

    def observe(self, update: Update) -> None:
        if self._id is None:
            self._early.append(update)
        elif self.done.is_set():
            return
        elif isinstance(update, Status) and update.value == "closed":
            self.done.set()
        elif self.is_claimed:
            if isinstance(update, TurnEnded):
                self.ended = update
                self.done.set()
            elif isinstance(update, Receipt):
                self._checks = update.checks
            elif isinstance(update, Delivered):
                self._answer = update.text
        elif isinstance(update, Claimed):
            self.is_claimed = self._id in update.ids
        elif isinstance(update, Parked) or (isinstance(update, Discarded) and self._id in update.ids):
            self.done.set()
