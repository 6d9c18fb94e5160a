"""What happened. Events are the only way that state changes, and the only thing that loading a session reads.

An event that starts an effect holds that effect's id, which is the event's own sequence number.
"""

from typing import Literal, TypeAlias

from attrs import field, frozen

from fc_core.config import CallOptions, Change, Route, ToolSpec
from fc_core.inbox import Item
from fc_core.inputs import Cause
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.messages import AssistantMessage, Image, Message, UserMessage
from fc_core.outcomes import Denial, Failed, FileTouch, Finish, Timing
from fc_core.payloads import Note, Request, Tagged
from fc_core.transcript import Edit
from fc_core.usage import NO_USAGE, Usage

StopReason: TypeAlias = Literal[
    "completed",
    "error",
    "refused",
    "max_steps",
    "budget",
    "max_tokens",
    "stuck",
    "blocked",
    "unverified",
    "aborted",
    "interrupted",
]


@frozen
class Ending:
    stop_reason: StopReason
    detail: str = field(default="", converter=clean_text)
    """Why, for people."""
    error: Failed | None = None


# The session


@frozen
class Configured(Tagged):
    type = "session/configured"
    change: Change


@frozen
class Seeded(Tagged):
    type = "session/seeded"
    messages: tuple[Message, ...]


@frozen
class Recovered(Tagged):
    type = "session/recovered"


@frozen
class MaintenanceStarted(Tagged):
    type = "maintenance/start"
    task: Request


@frozen
class MaintenanceEnded(Tagged):
    type = "maintenance/end"
    error: Failed | None = None


# The inbox


@frozen
class Inserted(Tagged):
    type = "inbox/inserted"
    item: Item


@frozen
class Edited(Tagged):
    type = "inbox/edited"
    id: str
    message: UserMessage


@frozen
class Claimed(Tagged):
    type = "inbox/claimed"
    ids: tuple[str, ...]


@frozen
class Discarded(Tagged):
    type = "inbox/discarded"
    ids: tuple[str, ...]


@frozen
class Parked(Tagged):
    """Queued messages, and claimed ones that the model never saw, now wait for a later wake."""

    type = "inbox/parked"


@frozen
class WakeScheduled(Tagged):
    type = "inbox/wake"
    effect: int


# The turn


@frozen
class TurnStarted(Tagged):
    type = "turn/start"
    turn: int
    at: float = 0.0


@frozen
class StepStarted(Tagged):
    """Claimed messages enter the transcript."""

    type = "step/start"
    step: int


@frozen
class StopProposed(Tagged):
    type = "turn/stopping"


@frozen
class Continued(Tagged):
    type = "turn/continued"
    policy: str


@frozen
class Cancelled(Tagged):
    type = "turn/cancelled"
    cause: Cause


@frozen
class Aborting(Tagged):
    type = "turn/aborting"
    ending: Ending


@frozen
class Closing(Tagged):
    type = "turn/closing"
    ending: Ending


@frozen(kw_only=True)
class TurnEnded(Tagged):
    """The turn's result."""

    type = "turn/end"
    turn: int
    stop_reason: StopReason
    text: str = ""
    """The last thing that the model said."""
    steps: int = 0
    usage: Usage = NO_USAGE
    files_changed: tuple[str, ...] = ()
    denials: tuple[Denial, ...] = ()
    error: Failed | None = None
    detail: str = ""
    cause: Cause | None = None


# Requests


@frozen
class HeaderSet(Tagged):
    """`system` and `tools` are None where they are as before."""

    type = "request/header"
    reason: Literal["initial", "resume", "change", "series"]
    route: Route
    call: CallOptions
    system: str | None = None
    tools: tuple[ToolSpec, ...] | None = None


@frozen
class Invalidated(Tagged):
    """The next request will not extend the last one, and this is why."""

    type = "history/invalidated"
    cause: Literal["prune", "compaction", "route", "tools", "system", "repair"]
    edit: Edit | None = None


@frozen
class SystemUpdated(Tagged):
    type = "history/system"
    text: str


@frozen
class Reminded(Tagged):
    type = "reminder"
    source: str
    text: str = field(converter=clean_text)


@frozen
class Adjusted(Tagged):
    """A policy has changed the request's settings for the rest of this turn."""

    type = "request/adjusted"
    policy: str
    route: Route | None = None
    call: CallOptions | None = None
    system: str | None = None


@frozen
class RequestSent(Tagged):
    type = "request/sent"
    effect: int
    digest: str
    at: float = 0.0


@frozen
class Answered(Tagged):
    type = "assistant/message"
    message: AssistantMessage
    finish: Finish = "stop"
    usage: Usage = NO_USAGE
    interrupted: bool = False
    timing: Timing = Timing()


@frozen
class AttemptFailed(Tagged):
    type = "assistant/attempt"
    error: Failed
    usage: Usage = NO_USAGE


@frozen
class RetryScheduled(Tagged):
    type = "request/retry"
    effect: int
    delay_s: float


# Tool calls. Each gets one `ToolCalled`, one `ToolFinished` and one `ToolCommitted`, whether it runs or not.


@frozen
class ToolCalled(Tagged):
    type = "tool/call"
    id: str
    name: str
    arguments: JsonObject
    parent: str = ""
    """The running call that makes this one. Its result goes there, and not into the transcript."""


@frozen
class ToolRevised(Tagged):
    type = "tool/revised"
    id: str
    arguments: JsonObject


@frozen
class FoundReadOnly(Note):
    """A policy's word that this call changes nothing. It is the one note that the scheduler heeds."""

    type = "tool/read_only"
    id: str


@frozen
class ToolCleared(Tagged):
    """Allowed, but it has to wait for the calls in front of it."""

    type = "tool/cleared"
    id: str


@frozen
class ToolStarted(Tagged):
    type = "tool/start"
    effect: int
    id: str


@frozen
class ToolFinished(Tagged):
    type = "tool/result"
    id: str
    name: str
    output: str = field(converter=clean_text)
    is_error: bool = False
    images: tuple[Image, ...] = ()
    files: tuple[FileTouch, ...] = ()
    full_digest: str = ""
    denial: Literal["denied", "unattended"] | None = None
    denials_within: tuple[Denial, ...] = ()
    details: JsonObject = field(factory=dict, hash=False)


@frozen
class ToolCommitted(Tagged):
    """The result enters the transcript."""

    type = "tool/committed"
    id: str


@frozen
class ToolAmended(Tagged):
    """The model will see this in place of the tool's own output."""

    type = "tool/amended"
    id: str
    output: str = field(converter=clean_text)


# Asks


@frozen
class Asked(Tagged):
    """The whole continuation of a suspended policy."""

    type = "policy/asked"
    effect: int
    policy: str
    checkpoint: str
    request: Request
    call_id: str = ""
    round: int = 1


@frozen
class Postponed(Tagged):
    """The ask stays open with no host at work on it, so the end of a host does not end it."""

    type = "policy/postponed"
    effect: int
    needs: tuple[str, ...] = ()


@frozen
class Settled(Tagged):
    """An ask or a sleep has its outcome, or a postponed ask is dropped with its turn."""

    type = "effect/settled"
    effect: int


@frozen
class UsageReported(Tagged):
    """Tokens spent beside the turn's own requests, by a tool or a policy."""

    type = "usage/reported"
    effect: int
    source: str
    usage: Usage


@frozen
class FilesReported(Tagged):
    """Files changed beside the turn's own calls, as by a background job."""

    type = "files/reported"
    source: str
    files: tuple[FileTouch, ...]


SessionEvent: TypeAlias = Configured | Seeded | Recovered | MaintenanceStarted | MaintenanceEnded
InboxEvent: TypeAlias = Inserted | Edited | Claimed | Discarded | Parked | WakeScheduled
TurnEvent: TypeAlias = TurnStarted | StepStarted | StopProposed | Continued | Cancelled | Aborting | Closing | TurnEnded
HistoryEvent: TypeAlias = HeaderSet | Invalidated | SystemUpdated | Reminded | Adjusted
RequestEvent: TypeAlias = RequestSent | Answered | AttemptFailed | RetryScheduled
ToolEvent: TypeAlias = ToolCalled | ToolRevised | ToolCleared | ToolStarted | ToolFinished | ToolAmended | ToolCommitted
AskEvent: TypeAlias = Asked | Postponed | Settled | UsageReported | FilesReported
Event: TypeAlias = SessionEvent | InboxEvent | TurnEvent | HistoryEvent | RequestEvent | ToolEvent | AskEvent | Note
