"""The moments at which policies decide: what each one shows, and which verdicts it takes."""

from typing import ClassVar, TypeAlias, TypeVar, get_args

from attrs import frozen

from fc_core.events import Ending, ToolFinished
from fc_core.messages import ToolCall, UserMessage
from fc_core.outcomes import Failed
from fc_core.payloads import Note, Reply, Request
from fc_core.state import State
from fc_core.verdicts import (
    Adjust,
    Amend,
    Ask,
    Continue,
    Deny,
    End,
    Handled,
    Pass,
    Reject,
    Remind,
    Retry,
    Revise,
    Rewrite,
)

_V = TypeVar("_V")
Some: TypeAlias = _V | tuple[_V, ...]
"""One verdict, or several in order."""

TurnStartVerdict: TypeAlias = Pass | Note | Ask | End | Remind | Adjust
BeforeRequestVerdict: TypeAlias = Pass | Note | Ask | End | Remind | Adjust | Rewrite
RequestFailedVerdict: TypeAlias = Pass | Note | Ask | End | Remind | Adjust | Rewrite | Retry
BeforeToolVerdict: TypeAlias = Pass | Note | Ask | End | Remind | Revise | Reject | Deny
AfterToolVerdict: TypeAlias = Pass | Note | Ask | End | Remind | Amend
StoppingVerdict: TypeAlias = Pass | Note | Ask | End | Continue
TurnEndVerdict: TypeAlias = Pass | Note | Ask
GuardVerdict: TypeAlias = Pass | Deny
SpendingVerdict: TypeAlias = Pass | Note | End
MaintenanceVerdict: TypeAlias = Pass | Note | Ask | Rewrite | Handled


@frozen
class Checkpoint:
    name: ClassVar[str]
    """The name of the policy's method that is called here."""
    takes: ClassVar[tuple[type, ...]]

    state: State
    now: float = 0.0
    call_id: str = ""
    asked: Request | None = None
    """What this policy last asked here, when it is called again with `reply`."""
    reply: Reply | None = None
    """None on the first call. Any request can end in `Failed`."""


class TurnStart(Checkpoint):
    """Ending the turn here drops its prompts unseen."""

    __slots__ = ()
    name, takes = "turn_start", get_args(TurnStartVerdict)

    @property
    def prompts(self) -> tuple[UserMessage, ...]:
        return tuple(item.message for item in self.state.turn.claimed)


class BeforeRequest(Checkpoint):
    """Once a step. A retry does not pass here again."""

    __slots__ = ()
    name, takes = "before_request", get_args(BeforeRequestVerdict)


class RequestFailed(Checkpoint):
    """If every policy passes, the turn ends with the error."""

    __slots__ = ()
    name, takes = "request_failed", get_args(RequestFailedVerdict)

    @property
    def failure(self) -> Failed:
        assert self.state.turn.failure is not None
        return self.state.turn.failure


class _AtCall(Checkpoint):
    __slots__ = ()

    @property
    def call(self) -> ToolCall:
        return self.state.turn.slot(self.call_id).call


class BeforeTool(_AtCall):
    """One call at a time, in the model's order."""

    __slots__ = ()
    name, takes = "before_tool", get_args(BeforeToolVerdict)


class Guard(_AtCall):
    """In the same transition as the dispatch, so nothing can change in between."""

    __slots__ = ()
    name, takes = "guard", get_args(GuardVerdict)


class AfterTool(_AtCall):
    """In the model's order, for refused calls too."""

    __slots__ = ()
    name, takes = "after_tool", get_args(AfterToolVerdict)

    @property
    def result(self) -> ToolFinished:
        result = self.state.turn.slot(self.call_id).result
        assert result is not None
        return result


class Stopping(Checkpoint):
    """The model answered without calls, or with one that concludes."""

    __slots__ = ()
    name, takes = "stopping", get_args(StoppingVerdict)


class TurnEnd(Checkpoint):
    """Every ending passes here, bad ones too."""

    __slots__ = ()
    name, takes = "turn_end", get_args(TurnEndVerdict)

    @property
    def ending(self) -> Ending:
        assert self.state.turn.ending is not None
        return self.state.turn.ending


class Spending(Checkpoint):
    """A running effect, such as a subagent, reported usage."""

    __slots__ = ()
    name, takes = "spending", get_args(SpendingVerdict)


class Maintenance(Checkpoint):
    """A task outside any turn. If every policy passes, the host is asked to perform it."""

    __slots__ = ()
    name, takes = "maintenance", get_args(MaintenanceVerdict)

    @property
    def task(self) -> Request:
        assert self.state.task is not None
        return self.state.task.request
