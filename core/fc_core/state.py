"""All that the machine knows. Policies may read any of it; only `apply` makes a new one."""

from enum import Enum, IntEnum
from typing import TYPE_CHECKING, Any, TypeVar, cast

from attrs import field, frozen

from fc_core import events as e
from fc_core.config import CallOptions, Config, Header, Mode, ModelRequest, Route
from fc_core.effects import CallProvider, Dispatch, Perform, Sleep
from fc_core.inbox import Inbox
from fc_core.inputs import Cause
from fc_core.messages import ToolCall, UserMessage
from fc_core.outcomes import Denial, Failed
from fc_core.payloads import Request
from fc_core.seen import Seen
from fc_core.transcript import Transcript
from fc_core.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from fc_core.policy import Policy, Roster

_Own = TypeVar("_Own")
_Kind = TypeVar("_Kind", bound="Policy[Any]")


class Phase(Enum):
    __hash__ = object.__hash__  # Enum's own is written in Python, and every event looks its phase up.

    IDLE = "idle"
    STARTING = "starting"
    PREPARING = "preparing"
    REQUESTING = "requesting"
    RECOVERING = "recovering"
    BACKING_OFF = "backing_off"
    ACTING = "acting"
    STOPPING = "stopping"
    ABORTING = "aborting"
    CLOSING = "closing"
    MAINTAINING = "maintaining"


class Stage(IntEnum):
    """How far a tool call has come."""

    QUEUED = 0
    SCREENING = 1
    CLEARED = 2
    RUNNING = 3
    FINISHED = 4
    COMMITTED = 5


STAGES: dict[Stage, dict[type, Stage]] = {
    Stage.QUEUED: {e.ToolCalled: Stage.SCREENING},
    Stage.SCREENING: {e.ToolStarted: Stage.RUNNING, e.ToolCleared: Stage.CLEARED, e.ToolFinished: Stage.FINISHED},
    Stage.CLEARED: {e.ToolStarted: Stage.RUNNING, e.ToolFinished: Stage.FINISHED},
    Stage.RUNNING: {e.ToolFinished: Stage.FINISHED},
    Stage.FINISHED: {e.ToolCommitted: Stage.COMMITTED},
    Stage.COMMITTED: {},
}
"""Any other event about a call leaves its stage as it is."""


@frozen(slots=False)
class Slot:
    """One call of the current step."""

    call: ToolCall
    """With the arguments that will run. History keeps the model's own."""
    stage: Stage = Stage.QUEUED
    result: e.ToolFinished | None = None
    amended: str | None = None
    parent: str = ""
    called_as: str = ""
    """The model's name for the tool, if that is not its real one."""
    found_read_only: bool = False

    @property
    def shown(self) -> str:
        """The result as the model gets it, after any `Amend`."""
        assert self.result is not None
        return self.result.output if self.amended is None else self.amended


@frozen
class Pending:
    """An effect that is owed an outcome."""

    id: int
    is_request: bool = False
    call_id: str = ""
    """Set for a running tool."""
    ask: e.Asked | None = None
    reported: Usage = NO_USAGE
    is_postponed: bool = False
    seconds: float = 0.0
    """How long a sleep lasts."""
    needs: tuple[str, ...] = ()
    """What the host said it needs to answer a postponed ask. See `Deferred.needs`."""
    read_only: bool = False
    mode: Mode = "build"
    """For a running tool, `read_only` and `mode` stay as they were when the call was permitted."""


@frozen(slots=False)
class Turn:
    """The running turn, or the last one while idle."""

    number: int = 0
    step: int = 0
    steps_sent: int = 0
    attempt: int = 0
    """How often this step's request has been sent."""
    continuations: int = 0
    claimed: Inbox = ()
    answer: e.Answered | None = None
    failure: Failed | None = None
    slots: tuple[Slot, ...] = ()
    nested: Slot | None = None
    """The latest call made by a running call. There is one at a time."""
    pool: int = 1
    """The parallel limit as the current batch began."""
    held: tuple[UserMessage, ...] = ()
    """Reminders and images that wait for the step's last result."""
    route: Route | None = None
    call: CallOptions | None = None
    system: str | None = None
    text: str = ""
    usage: Usage = NO_USAGE
    files_changed: tuple[str, ...] = ()
    denials: tuple[Denial, ...] = ()
    ending: e.Ending | None = None
    cause: Cause | None = None

    @property
    def has_open_calls(self) -> bool:
        return bool(self.slots) and self.slots[-1].stage is not Stage.COMMITTED

    @property
    def all_slots(self) -> tuple[Slot, ...]:
        """The nested one comes first, since its parent waits for it."""
        return self.slots if self.nested is None else (self.nested, *self.slots)

    def slot(self, call_id: str) -> Slot:
        for slot in self.all_slots:
            if slot.call.id == call_id:
                return slot
        raise KeyError(call_id)


@frozen
class Task:
    """The running maintenance task."""

    request: Request
    cancelled: bool = False


@frozen
class Fault:
    """A policy raised while folding. This stands until a turn has ended with an error."""

    policy: str
    error: Failed
    raised: Exception | None = field(default=None, eq=False, repr=False)


@frozen(slots=False)
class State:
    roster: "Roster"
    own: tuple[Any, ...]
    """Each policy's state, in the roster's order."""
    seq: int = 0
    phase: Phase = Phase.IDLE
    config: Config = Config()
    header: Header | None = None
    """The header that the last request had."""
    header_due: str = ""
    inbox: Inbox = ()
    transcript: Transcript = Transcript()
    call_ids: Seen = Seen()
    turn: Turn = Turn()
    task: Task | None = None
    pending: tuple[Pending, ...] = ()
    disposed: bool = False
    fault: Fault | None = None

    @property
    def is_idle(self) -> bool:
        """Nothing will happen until the next send."""
        return self.phase is Phase.IDLE and not self.pending

    @property
    def is_waiting(self) -> bool:
        """The turn is open, but nothing runs: it goes on when a postponed ask is answered."""
        return self.phase is Phase.ACTING and bool(self.pending) and all(each.is_postponed for each in self.pending)

    @property
    def open_effects(self) -> tuple[CallProvider | Dispatch | Sleep | Perform, ...]:
        """Those that are owed an outcome, oldest first, each as `step` gave it."""
        return tuple(map(self._effect_of, self.pending))

    def _effect_of(self, pending: Pending) -> CallProvider | Dispatch | Sleep | Perform:
        if pending.ask:
            return Perform(pending.id, pending.ask.request)
        if pending.call_id:
            return Dispatch(pending.id, self.turn.slot(pending.call_id).call, pending.read_only, pending.mode)
        if pending.is_request:
            assert self.header is not None
            return CallProvider(pending.id, ModelRequest(self.header, self.transcript.messages, self.config.session_id))
        return Sleep(pending.id, pending.seconds)

    @property
    def in_turn(self) -> bool:
        return self.phase not in (Phase.IDLE, Phase.MAINTAINING)

    @property
    def route(self) -> Route | None:
        """Where the next request goes."""
        return self.turn.route or self.config.route

    @property
    def call(self) -> CallOptions:
        return self.turn.call or self.config.call

    @property
    def system(self) -> str:
        return self.config.system if self.turn.system is None else self.turn.system

    @property
    def asks(self) -> tuple[e.Asked, ...]:
        """What policies have asked the host, and still wait for."""
        return tuple(each.ask for each in self.pending if each.ask)

    @property
    def policies(self) -> "tuple[Policy[Any], ...]":
        """Those that decide, in their order and with the settings in force."""
        return tuple(each for each in self.roster.policies if each.name in self.roster.active)

    def only_reads(self, slot: Slot) -> bool:
        return slot.found_read_only or self.config.is_read_only(slot.call)

    def policy(self, kind: type[_Kind]) -> _Kind | None:
        found = (each for each in self.roster.policies if isinstance(each, kind) and each.name in self.roster.active)
        return next(found, None)

    def state_of(self, policy: "Policy[_Own]") -> _Own:
        """What one of the session's policies has folded so far."""
        return cast(_Own, self.own[[each.name for each in self.roster.policies].index(policy.name)])
