"""All that a host can tell the machine. `at` is the host's clock, in seconds since the epoch."""

from typing import Literal, TypeAlias

from attrs import field, frozen

from fc_core.config import Change
from fc_core.inbox import Target
from fc_core.messages import Message, ToolCall, UserMessage
from fc_core.outcomes import Failed, FileTouch, Stream
from fc_core.payloads import Reply, Request, Tagged
from fc_core.usage import NO_USAGE, Usage

Cause: TypeAlias = Literal["user", "parent", "hook", "disposed", "host"]


@frozen
class _Timed(Tagged):
    at: float = field(default=0.0, kw_only=True)


@frozen
class Send(_Timed):
    """A followup by default. Steering is `next_step`; injecting is `next_step` without `wake`."""

    type = "send"
    message: UserMessage
    target: Target = "next_turn"
    wake: bool = True


@frozen
class EditQueued(_Timed):
    """Replace a message that is not yet claimed, or remove it with None."""

    type = "edit_queued"
    id: str
    message: UserMessage | None


@frozen
class Cancel(_Timed):
    type = "cancel"
    cause: Cause = "user"
    keep_inbox: bool = False
    error: Failed | None = None
    """Set by a host that cannot go on, as when its disk is full. The turn then ends with this error."""


@frozen
class Outcome(_Timed):
    """An effect has ended. `usage` is all that it spent, including what `Progress` told."""

    type = "outcome"
    id: int
    reply: Reply
    usage: Usage = NO_USAGE
    stream: Stream | None = field(default=None, kw_only=True)
    """How the model's response arrived, if any of it was streamed."""


@frozen
class Progress(_Timed):
    """What a running effect has spent so far. With no `id`: a fresh amount, spent by `source`, which is no effect."""

    type = "progress"
    id: int | None
    usage: Usage
    source: str = ""
    call: ToolCall | None = None
    """A running tool makes this call of its own. It is ignored while another such call is open."""
    files: tuple[FileTouch, ...] = ()
    """With no `id`: what `source` has changed. It counts for the turn that is running, if one is."""


@frozen
class Configure(_Timed):
    type = "configure"
    change: Change
    history: tuple[Message, ...] = ()
    """Messages to start from. Ignored once the session has any."""


@frozen
class Recover(_Timed):
    """The first input after loading a journal whose effects died with their host."""

    type = "recover"
    change: Change = Change()
    keep_inbox: bool = True


@frozen
class Maintain(_Timed):
    """Do one task outside any turn. Ignored unless the machine is idle."""

    type = "maintain"
    task: Request


Input: TypeAlias = Send | EditQueued | Cancel | Outcome | Progress | Configure | Recover | Maintain
