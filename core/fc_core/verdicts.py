"""What a policy can decide.

`Remind`, `Adjust`, `Rewrite`, `Revise`, `Amend` and a policy's notes take effect at once, and the next policy sees
them. The others end the checkpoint. A policy may return several verdicts in a tuple; none follows one that ends it.
"""

from typing import Literal, TypeAlias

from attrs import field, frozen, validators

from fc_core.config import CallOptions, Route
from fc_core.events import StopReason
from fc_core.jsonvalue import JsonObject, clean_json
from fc_core.outcomes import Failed
from fc_core.payloads import Note, Request, Tagged
from fc_core.transcript import Edit


@frozen(init=False)  # Most verdicts are this one, and an empty `__init__` would still cost a call.
class Pass(Tagged):
    """No objection."""

    type = "verdict/pass"


@frozen
class Ask(Tagged):
    """Suspend. The host performs the request, and the same method is called again with the reply."""

    type = "verdict/ask"
    request: Request


@frozen
class End(Tagged):
    """End the turn."""

    type = "verdict/end"
    stop_reason: StopReason
    detail: str = ""
    error: Failed | None = None


@frozen
class Remind(Tagged):
    """Tell the model something, once, with the next request."""

    type = "verdict/remind"
    text: str


@frozen(kw_only=True)
class Adjust(Tagged):
    """Use these for the rest of the turn."""

    type = "verdict/adjust"
    route: Route | None = None
    call: CallOptions | None = None
    system: str | None = None


@frozen
class Rewrite(Tagged):
    """Edit history, at the price of the cache. The edit must keep every call with its result."""

    type = "verdict/rewrite"
    cause: Literal["prune", "compaction", "repair"]
    edit: Edit


def _seconds(given: float) -> float:
    """attrs reads a converter's signature, and that of a built-in takes milliseconds to parse at every start."""
    return float(given)


@frozen
class Retry(Tagged):
    """Send the failed request again."""

    type = "verdict/retry"
    delay_s: float = field(default=0.0, converter=_seconds, validator=[validators.ge(0), validators.lt(float("inf"))])


@frozen
class Revise(Tagged):
    """Run the call with these arguments."""

    type = "verdict/revise"
    arguments: JsonObject = field(converter=clean_json)


@frozen
class Reject(Tagged):
    """The call makes no sense. The model gets `reason` as an error result."""

    type = "verdict/reject"
    reason: str


@frozen
class Deny(Tagged):
    """The call is not permitted. The model gets `reason`, and the turn's result lists the denial."""

    type = "verdict/deny"
    reason: str
    unattended: bool = False
    """It needed approval, and nobody could be asked."""


@frozen
class Amend(Tagged):
    """Show the model this in place of the tool's output."""

    type = "verdict/amend"
    output: str


@frozen
class Continue(Tagged):
    """Do not stop yet: take another step, with this reminder."""

    type = "verdict/continue"
    reminder: str


@frozen
class Handled(Tagged):
    """The maintenance task was this policy's, and it is over."""

    type = "verdict/handled"
    error: Failed | None = None


Passing: TypeAlias = Pass | Note | Remind | Adjust | Rewrite | Revise | Amend
Final: TypeAlias = End | Retry | Reject | Deny | Continue | Handled
