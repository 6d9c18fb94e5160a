"""What passes through Temporal. State never does, and neither does a key."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import orjson

from fc_core.effects import CallProvider, Dispatch, Perform, Sleep
from fc_core.serde import from_json, to_json

T = TypeVar("T")

WORKFLOW = "fc-agent-session"
REFUSED = "Refused"
"""The type of a failure that no retry can mend. Its message is for the user."""


def journal_queue(queue: str) -> str:
    """A running effect may wait for the journal to be written, so the two never share a queue's slots."""
    return f"{queue}/journal"


@dataclass(frozen=True)
class Session:
    id: str
    cwd: str
    settings: dict[str, Any] = field(default_factory=dict)
    opening: str = ""
    """Differs each time the session is opened, so that no worker uses what it kept from an earlier time."""
    wait_for_approval: bool = False
    heartbeat_s: float = 30.0
    max_history: int = 10_000


@dataclass(frozen=True)
class Job:
    """An effect that is owed an outcome. A model request is only named: the journal has all that it is made from."""

    id: int
    seq: int
    """How far the journal must be read before it starts."""
    dispatch: str | None = None
    perform: str | None = None
    sleep_s: float | None = None
    read_only: bool = False
    approval: str | None = None
    """A person's answer to `perform`, which is left to be remembered."""

    @classmethod
    def of(cls, work: CallProvider | Dispatch | Sleep | Perform, seq: int) -> "Job":
        match work:
            case CallProvider():
                return cls(work.id, seq)
            case Dispatch():
                return cls(work.id, seq, dispatch=dump(work), read_only=work.read_only)
            case Sleep():
                return cls(work.id, seq, sleep_s=work.seconds)
            case Perform():
                return cls(work.id, seq, perform=dump(work), read_only=work.request.read_only)


@dataclass(frozen=True)
class Start:
    session: Session
    due: list[Job] | None = None
    """After continue-as-new: the effects that are journalled and have not started."""


def dump(value: object) -> str:
    return orjson.dumps(to_json(value)).decode()


def load(text: str, kind: type[T]) -> T:
    return from_json(orjson.loads(text), kind).unwrap()
