"""What the machine wants done. Each `id` is owed exactly one `Outcome`, also after an `Abort`.

The reply `Deferred` puts that outcome off.
"""

from typing import TypeAlias

from attrs import frozen

from fc_core.config import Mode, ModelRequest
from fc_core.messages import ToolCall
from fc_core.payloads import Request


@frozen
class CallProvider:
    """Reply with `Answer` or `Failed`."""

    id: int
    request: ModelRequest


@frozen
class Dispatch:
    """Reply with `ToolDone`."""

    id: int
    call: ToolCall
    read_only: bool
    mode: Mode
    """The one in which it was permitted. In `auto`, a command counts on the sandbox."""


@frozen
class RunToolBatch:
    """Start these calls side by side. Each reports on its own."""

    calls: tuple[Dispatch, ...]


@frozen
class Sleep:
    """Reply with `Done`."""

    id: int
    seconds: float


@frozen
class Perform:
    """A policy's request. Reply as its class says, or with `Failed` if you do not know it."""

    id: int
    request: Request


@frozen
class EmitReminder:
    """A reminder is on its way to the model; show it if you like. No outcome."""

    source: str
    text: str


@frozen
class Abort:
    """Stop these effects soon. Each then replies with what it has, or with `Aborted`."""

    ids: tuple[int, ...]


Effect: TypeAlias = CallProvider | RunToolBatch | Sleep | Perform | EmitReminder | Abort
