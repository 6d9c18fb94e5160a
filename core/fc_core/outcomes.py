"""What a host reports when one of the machine's own effects ends."""

from typing import Literal, TypeAlias

from attrs import field, frozen

from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.messages import AssistantMessage, Image
from fc_core.payloads import Reply

Finish: TypeAlias = Literal["stop", "tool_calls", "length", "refusal"]
ErrorKind: TypeAlias = Literal[
    "auth",
    "quota",
    "rate_limit",
    "overloaded",
    "context_overflow",
    "invalid_request",
    "not_found",
    "server",
    "transport",
    "timeout",
    "empty_response",
    "storage",
    "internal",
]

ABORTED = "ABORTED: This call was stopped while it ran. It may have done part of its work."
OUTCOME_UNKNOWN = (
    "TOOL_OUTCOME_UNKNOWN: The session was interrupted while this call ran. It may have done all, some or none of its "
    "work. Check before you repeat it."
)
"""The result of a call that was lost with the process that ran it."""


@frozen
class Timing:
    """Milliseconds from sending a request."""

    first_byte_ms: int = 0
    total_ms: int = 0


@frozen
class Stream:
    """How a response arrived. Nothing is decided by it: it is kept so that a playback streams as the original did."""

    deltas: str
    """Each delta's kind, length and time, packed as docs/machine.md describes."""
    text: str = ""
    """`text`, `reasoning` and `tool` hold what was streamed only if the reply does not, as after a failure."""
    reasoning: str = ""
    tool: str = ""


@frozen
class Answer(Reply):
    type = "answer"
    message: AssistantMessage
    finish: Finish = "stop"
    interrupted: bool = False
    """The stream was cancelled, and this is what had arrived."""
    timing: Timing = Timing()


@frozen
class Failed(Reply):
    """Any effect can end this way. Recovery sees only the provider's failures, never `internal` or `storage`."""

    type = "failed"
    kind: ErrorKind
    message: str = field(converter=clean_text)
    status: int | None = None
    retry_after_s: float | None = None
    should_retry: bool | None = None
    """The server's own word on it, if it gave one."""
    window: int | None = None
    """The context window that an overflow revealed."""
    rejected: Literal["images", "reasoning"] | None = None
    """The part of the history that the provider refused."""
    looped: bool = False
    """The model kept repeating one passage, so the host cut the response off."""


UNKNOWN_PATH = "."
"""The path of a `FileTouch` that stands for changes which the host could not find out."""


@frozen
class FileTouch:
    """A file that a tool saw or changed. The digests are `jsonvalue.digest` of its bytes; "" means no file."""

    path: str = field(converter=clean_text)
    """Relative to the workspace if inside it, else absolute."""
    before: str
    after: str
    tracked: bool = True
    """It lies in the workspace and git does not ignore it."""

    @property
    def is_mutation(self) -> bool:
        return self.tracked and self.before != self.after


@frozen
class Denial:
    id: str
    name: str
    reason: str
    unattended: bool = False
    """The call needed approval, and nobody could be asked."""


@frozen
class ToolDone(Reply):
    type = "tool_done"
    output: str = field(converter=clean_text)
    is_error: bool = False
    images: tuple[Image, ...] = ()
    files: tuple[FileTouch, ...] = ()
    full_digest: str = ""
    """The digest of the whole output, if `output` is only a part of it."""
    denials: tuple[Denial, ...] = ()
    """The denied calls that were made on this one's behalf, as by a subagent."""
    details: JsonObject = field(factory=dict, hash=False)
    """Facts for policies and views, such as a command's `exit_code`. The model does not see them."""


@frozen
class Done(Reply):
    """The effect ended and has nothing to tell, as a `Sleep` does."""

    type = "done"


@frozen
class Deferred(Reply):
    """The real reply to this ask comes later, perhaps from another process, as a second `Outcome` with the same id.

    Only an ask at `before_tool`, about one of the model's own calls, can wait so. Any other gets this as its reply.
    """

    type = "deferred"
    needs: tuple[str, ...] = ()
    """The host's names for what it holds outside the journal, and whoever replies must have too. See `Pending`."""


@frozen
class Aborted(Reply):
    """The host stopped the effect after an `Abort`."""

    type = "aborted"
    started: bool = True
