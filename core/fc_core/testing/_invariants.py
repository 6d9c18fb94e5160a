"""What must hold of any journal, one small model a concern.

The models read inputs, events, effect labels and requests. They import nothing that decides, and repeat on purpose
some of what the machine knows: a rule that both took from one place could be wrong in both.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import Literal, TypeAlias

from attrs import define, evolve, field

from fc_core import events as e
from fc_core import inputs as i
from fc_core.config import Config, Header, ModelRequest, ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.messages import AssistantMessage, Message, ToolCall, ToolResult, UserMessage
from fc_core.outcomes import Deferred
from fc_core.policies import Approval, Approve
from fc_core.records import Record
from fc_core.usage import Usage
from fc_core.wire import DIALECTS, Codec, blocks

Invariant: TypeAlias = Literal[
    "nesting",
    "one outcome",
    "pairing",
    "permission",
    "scheduling",
    "no side effect twice",
    "cancellation",
    "usage",
    "inbox",
    "prefix",
    "fold",
    "durability",
    "progress",
    "no exception",
    "purity",
    "check",
]


class Violation(AssertionError):
    """An invariant does not hold. From the simulator, the message also has the seed and the end of the schedule."""

    def __init__(self, invariant: Invariant, detail: str) -> None:
        super().__init__(invariant, detail)
        self.invariant, self.detail = invariant, detail

    def __str__(self) -> str:
        return f"{self.invariant}: {self.detail}"


def require(holds: object, invariant: Invariant, detail: str) -> None:
    if not holds:
        raise Violation(invariant, detail)


_STEP_EVENTS = (e.RequestSent, e.Answered, e.AttemptFailed, e.ToolCalled, e.ToolStarted, e.ToolFinished, e.Continued)
_NEW_WORK = (e.StepStarted, e.RequestSent, e.RetryScheduled, e.ToolStarted)


@define
class Turns:
    """Steps lie inside turns, and a turn that is ending starts nothing."""

    number: int = 0
    step: int = 0
    open: Literal["", "turn", "task"] = ""
    ending: bool = False
    cause: str | None = None
    disposed: bool = False

    def see(self, event: e.Event, given: i.Input) -> None:
        if isinstance(event, _STEP_EVENTS):
            require(self.open == "turn" and self.step, "nesting", f"{event.type} outside a step")
        if isinstance(event, _NEW_WORK):
            require(not self.ending, "cancellation", f"{event.type} in a turn that is ending")
            require(not isinstance(given, i.Recover), "no side effect twice", f"{event.type} during recovery")
        match event:
            case e.TurnStarted():
                require(not self.open and event.turn == self.number + 1, "nesting", "a turn starts out of order")
                require(not self.disposed, "cancellation", "a turn starts after disposal")
                self.number, self.step, self.open, self.ending, self.cause = event.turn, 0, "turn", False, None
            case e.StepStarted():
                require(self.open == "turn" and event.step == self.step + 1, "nesting", "a step starts out of order")
                self.step = event.step
            case e.TurnEnded():
                require(self.open == "turn" and event.turn == self.number, "nesting", "an unopened turn ends")
                require(event.cause == self.cause, "cancellation", f"the first cause was {self.cause}")
                self.open = ""
            case e.MaintenanceStarted():
                require(not self.open, "nesting", "a task starts while the agent is busy")
                self.open = "task"
            case e.MaintenanceEnded():
                require(self.open == "task", "nesting", "an unopened task ends")
                self.open = ""
            case e.Cancelled():
                self.ending, self.cause = True, self.cause or event.cause
                self.disposed |= event.cause == "disposed"
            case e.Aborting() | e.Closing():
                self.ending = True
            case e.Recovered():
                self.disposed = False
            case _:
                pass


_LABELS: dict[type, str] = {
    e.RequestSent: "call_provider",
    e.ToolStarted: "run_tool_batch",
    e.Asked: "perform",
    e.RetryScheduled: "sleep",
    e.WakeScheduled: "sleep",
}
_Start: TypeAlias = e.RequestSent | e.ToolStarted | e.Asked | e.RetryScheduled | e.WakeScheduled
_BILLED = (e.Answered, e.AttemptFailed, e.UsageReported)
_NOTHING: tuple[int, ...] = (0, 0, 0, 0, 0)


@define
class Effects:
    """Each effect is journalled, ends once, and has all its usage counted once."""

    open: dict[int, _Start] = field(factory=dict)
    aborted: set[int] = field(factory=set)
    postponed: set[int] = field(factory=set)
    is_ending: bool = False
    told: dict[int, tuple[int, ...]] = field(factory=dict)
    turn_usage: tuple[int, ...] = _NOTHING

    @property
    def is_waiting(self) -> bool:
        return bool(self.open) and self.open.keys() <= self.postponed

    def begin(self, record: Record) -> None:
        given, gained = record.input, _NOTHING
        if isinstance(given, i.Progress) and given.id is None:
            gained = _tokens(given.usage)
        elif isinstance(given, i.Outcome | i.Progress) and given.id is not None:
            start = self.open.get(given.id)
            require(start or not record.events, "one outcome", f"effect {given.id} is not running, yet it is heard")
            if start and given.usage and (isinstance(given, i.Outcome) or not isinstance(start, e.RequestSent)):
                before = self.told.get(given.id, _NOTHING)
                self.told[given.id] = total = tuple(map(max, before, _tokens(given.usage)))
                gained = tuple(new - old for new, old in zip(total, before, strict=True))
        journalled = reduce(
            _sum, [_tokens(each.usage) for each in record.events if isinstance(each, _BILLED)], _NOTHING
        )
        if journalled != gained:
            raise Violation("usage", f"{gained} tokens were spent and {journalled} journalled")
        self.turn_usage = _sum(self.turn_usage, gained)

    def see(self, event: e.Event, given: i.Input) -> None:
        match event:
            case e.RequestSent() | e.ToolStarted() | e.Asked() | e.RetryScheduled() | e.WakeScheduled():
                require(not (self.open and isinstance(event, e.RequestSent)), "one outcome", "a request overlaps work")
                self.open[event.effect] = event
            case e.Answered() | e.AttemptFailed():
                attempts = [id for id, start in self.open.items() if isinstance(start, e.RequestSent)]
                require(attempts, "one outcome", "an outcome for no attempt")
                self._close(attempts[0], given)
            case e.ToolFinished():
                for id, start in list(self.open.items()):
                    if isinstance(start, e.ToolStarted) and start.id == event.id:
                        self._close(id, given)
            case e.Postponed():
                require(isinstance(self.open.get(event.effect), e.Asked), "one outcome", "only an open ask can wait")
                self.postponed.add(event.effect)
            case e.Aborting():
                crashed = isinstance(given, i.Recover)
                closed = isinstance(given, i.Cancel) and given.cause == "disposed"
                require(not (self.is_waiting and (crashed or closed)), "durability", "the wait ends with its host")
                self.is_ending = True
            case e.Settled() if self.is_ending and event.effect in self.postponed:
                require(self.open.pop(event.effect, None), "one outcome", f"effect {event.effect} is dropped twice")
            case e.Settled():
                self._close(event.effect, given)
            case e.Recovered() if self.is_ending or not self.is_waiting:
                lost = [start for start in self.open.values() if isinstance(start, e.RequestSent)]
                require(not lost, "one outcome", "the attempt that a crash cut short has no outcome")
                self.open.clear()
            case e.TurnStarted():
                self.turn_usage, self.is_ending = _NOTHING, False
            case e.TurnEnded() | e.MaintenanceEnded():
                require(not self.open, "nesting", f"{event.type} while effects {list(self.open)} run")
                if isinstance(event, e.TurnEnded):
                    require(_tokens(event.usage) == self.turn_usage, "usage", f"the turn spent {self.turn_usage}")
            case _:
                pass

    def end(self, record: Record) -> None:
        given, performed = record.input, []
        for label in record.effects:
            kind, _, ids = label.partition(" ")
            if kind == "abort":
                self.aborted.update(map(int, ids.split(",")))
            elif kind != "emit_reminder":
                performed += [(int(id), kind) for id in ids.split(",")]
        started = [(each.effect, _LABELS[type(each)]) for each in record.events if isinstance(each, _Start)]
        require(sorted(performed) == started, "no side effect twice", "the effects are not the journalled starts")
        if isinstance(given, i.Outcome):
            waits = isinstance(given.reply, Deferred) and given.id in self.postponed
            require(waits or given.id not in self.open, "one outcome", f"the outcome of effect {given.id} is lost")
        if isinstance(given, i.Cancel) and not (given.cause == "disposed" and self.is_waiting):
            spared = [id for id in self.open if id < record.seq and id not in self.aborted]
            require(not spared, "cancellation", f"effects {spared} are not aborted")

    def _close(self, id: int, given: i.Input) -> None:
        has_ended = isinstance(given, i.Recover) or (isinstance(given, i.Outcome) and given.id == id)
        require(self.open.pop(id, None) and has_ended, "one outcome", f"effect {id} is closed without its outcome")


def _tokens(usage: Usage) -> tuple[int, ...]:
    return usage.input, usage.output, usage.cache_read, usage.cache_write, usage.reasoning


def _sum(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(add, first, second))


@define
class _Queued:
    message: UserMessage
    for_step: bool
    wake: bool


@define
class Queue:
    """A message waits, is seen by the model, or is dropped on someone's word."""

    waiting: dict[str, _Queued] = field(factory=dict)
    claimed: dict[str, _Queued] = field(factory=dict)
    delivered: tuple[UserMessage, ...] = ()
    """By the last step to start."""
    first_claim: bool = False

    def see(self, event: e.Event, given: i.Input) -> None:
        match event:
            case e.Inserted(item=item):
                require(item.id not in self.waiting, "inbox", f"the id {item.id} is taken")
                self.waiting[item.id] = _Queued(item.message, item.target == "next_step", item.wake)
            case e.Edited():
                require(event.id in self.waiting, "inbox", f"{event.id} is edited but not queued")
                self.waiting[event.id].message = event.message
            case e.Discarded():
                clears = isinstance(given, i.Cancel | i.Recover) and not given.keep_inbox
                removes = isinstance(given, i.EditQueued) and event.ids == (given.id,)
                require(clears or removes, "inbox", f"nobody asked to discard {event.ids}")
                self.waiting = {id: item for id, item in self.waiting.items() if id not in event.ids}
            case e.Parked():
                self.waiting, self.claimed = self.claimed | self.waiting, {}
                self._set_wake(False)
            case e.TurnStarted():
                require(self.wakes, "inbox", "a turn starts that nothing woke")
                self.first_claim = True
                self._set_wake(True)
            case e.Claimed():
                followups = [id for id, item in self.waiting.items() if not item.for_step][: self.first_claim]
                due = tuple(id for id, item in self.waiting.items() if item.for_step or id in followups)
                require(event.ids == due, "inbox", f"{event.ids} are claimed where {due} are due")
                self.claimed, self.first_claim = {id: self.waiting.pop(id) for id in due}, False
            case e.StepStarted():
                left = [id for id, item in self.waiting.items() if item.for_step and event.step > 1]
                require(not left, "inbox", f"a step starts without {left}")
                self.delivered, self.claimed = tuple(item.message for item in self.claimed.values()), {}
            case e.Aborting() | e.Closing() | e.TurnEnded():
                keeps = isinstance(given, i.Cancel | i.Recover) and given.keep_inbox
                if not (isinstance(given, i.Recover) and isinstance(event, e.Aborting)):
                    require(not (keeps and self.claimed), "inbox", f"{list(self.claimed)} should have been kept")
                    self.claimed = {}
            case _:
                pass

    def end(self, record: Record) -> None:
        given = record.input
        if isinstance(given, i.Send) and (given.message.text.strip() or given.message.images):
            items = [each.item for each in record.events if isinstance(each, e.Inserted)]
            sent = [(item.message, item.target, item.wake) for item in items]
            require(sent == [(given.message, given.target, given.wake)], "inbox", "a message is not queued as sent")
        if isinstance(given, i.Cancel | i.Recover) and record.events:
            left = self.wakes if given.keep_inbox else self.waiting
            require(not left, "inbox", f"after {given.type}, {list(self.waiting)} are neither parked nor dropped")

    @property
    def wakes(self) -> bool:
        return any(item.wake for item in self.waiting.values())

    def _set_wake(self, wake: bool) -> None:
        for item in self.waiting.values():
            item.wake = wake


@define
class _Call:
    name: str
    arguments: JsonObject
    unreadable: bool
    parent: str = ""
    announced: bool = False
    refused: bool = False
    started: bool = False
    safe: bool = False
    finished: bool = False


@define
class Calls:
    """Each call gets one result, in the model's order, and runs at most once: when it is allowed and there is room."""

    tools: Mapping[str, ToolSpec] = field(factory=dict)
    inner: Mapping[str, ToolSpec] = field(factory=dict)
    limit: int = Config().max_parallel
    step_limit: int = 0
    """The highest limit in force during this step, since a new one need not apply at once."""
    open: dict[str, _Call] = field(factory=dict)
    used: set[str] = field(factory=set)
    asks: dict[int, e.Asked] = field(factory=dict)

    def see(self, event: e.Event, given: i.Input) -> None:
        match event:
            case e.Configured(change=change):
                self.tools = self.tools if change.tools is None else {tool.name: tool for tool in change.tools}
                if change.inner_tools is not None:
                    self.inner = {tool.name: tool for tool in change.inner_tools}
                self.limit = change.max_parallel or self.limit
                self.step_limit = max(self.step_limit, self.limit)
            case e.Answered():
                self.step_limit = self.limit
                for call in event.message.calls:
                    self._expect(call)
            case e.Asked(checkpoint="before_tool"):
                self.asks[event.effect] = event
            case e.Settled() if ask := self.asks.pop(event.effect, None):
                reply = given.reply if isinstance(given, i.Outcome) else None
                agreed = isinstance(reply, Approval) and reply.answer not in ("no", "nobody")
                self._call(ask.call_id).refused |= isinstance(ask.request, Approve) and not agreed
            case e.ToolCalled():
                if event.parent:
                    self._nest(event)
                require(not self._call(event.id).announced, "pairing", f"call {event.id} is announced twice")
                self._call(event.id).announced = True
                self._call(event.id).name, self._call(event.id).arguments = event.name, event.arguments
            case e.FoundReadOnly():
                self._call(event.id).safe = True
            case e.ToolRevised():
                self._call(event.id).arguments, self._call(event.id).safe = event.arguments, False
            case e.ToolStarted():
                self._start(event.id)
            case e.ToolFinished():
                self._finish(event, given)
            case e.ToolCommitted():
                require(self._call(event.id).finished, "pairing", f"call {event.id} is committed without a result")
                first = not self._ahead(event.id) and all(each.parent != event.id for each in self.open.values())
                require(first, "pairing", f"call {event.id} is committed out of order")
                del self.open[event.id]
            case e.StepStarted() | e.RequestSent() | e.TurnEnded():
                require(not self.open, "pairing", f"calls {list(self.open)} have no result at {event.type}")
            case _:
                pass

    def _call(self, id: str) -> _Call:
        require(id in self.open, "pairing", f"call {id} is not open")
        return self.open[id]

    def _expect(self, call: ToolCall) -> None:
        require(call.id and call.id not in self.used, "pairing", f"the id {call.id!r} is empty or used")
        self.used.add(call.id)
        self.open[call.id] = _Call(call.name, call.arguments, bool(call.fault))

    def _nest(self, event: e.ToolCalled) -> None:
        parent = self._call(event.parent)
        require(parent.started and not parent.finished, "nesting", f"call {event.id} has no running parent")
        require(not any(each.parent for each in self.open.values()), "nesting", "two nested calls are open")
        self._expect(ToolCall(event.id, event.name, event.arguments))
        self.open[event.id].parent = event.parent

    def _ahead(self, id: str) -> list[_Call]:
        """A nested call is part of its parent, and so waits for nobody."""
        return [] if self.open[id].parent else list(self.open.values())[: list(self.open).index(id)]

    def _start(self, id: str) -> None:
        call = self._call(id)
        require(not call.started, "no side effect twice", f"call {id} starts twice")
        require(call.announced and not call.refused and not call.finished, "permission", f"call {id} is not allowed")
        require(all(ask.call_id != id for ask in self.asks.values()), "permission", f"call {id} is still in question")
        tools = {**self.inner, **self.tools}
        require(call.name in tools and not call.unreadable, "permission", f"call {id} cannot be run")
        ahead = self._ahead(id)
        require(all(each.started or each.finished for each in ahead), "scheduling", f"call {id} jumps the queue")
        running = [each for each in ahead if not each.finished]
        call.started, call.safe = True, call.safe or tools[call.name].is_read_only(call.arguments)
        require(not running or all(each.safe for each in (call, *running)), "scheduling", f"{id} crosses a barrier")
        require(len(running) < self.step_limit, "scheduling", f"call {id} overfills a pool of {self.step_limit}")

    def _finish(self, result: e.ToolFinished, given: i.Input) -> None:
        call = self._call(result.id)
        require(call.announced and not call.finished, "pairing", f"call {result.id} gets a result out of turn")
        if isinstance(given, i.Recover):
            warned = result.output.startswith("TOOL_OUTCOME_UNKNOWN")
            require(warned == call.started, "no side effect twice", f"the model is misled on whether {result.id} ran")
        call.finished = True


def check_pairing(messages: Sequence[Message]) -> None:
    due: list[str] = []
    for index, message in enumerate(messages):
        answers = [message.call_id] if isinstance(message, ToolResult) else []
        if answers != due[:1]:
            raise Violation("pairing", f"message {index} answers {answers} where {due[:1]} is due")
        if isinstance(message, AssistantMessage):
            require(message.text.strip() or message.calls, "pairing", f"message {index} is empty")
            due = [call.id for call in message.calls]
        else:
            due = due[1:]
    require(not due, "pairing", f"the history ends without results for {due}")


class Prefix:
    """Encodes each request in every dialect, whichever the session used, and compares it with the one before."""

    def __init__(self) -> None:
        self._codecs = {dialect: Codec() for dialect in DIALECTS}
        self._blocks: dict[str, list[bytes]] = {dialect: [] for dialect in DIALECTS}
        self._header: Header | None = None
        self._spoken: dict[str, Header] = {}
        """The header as it would be in each dialect."""

    def see(self, request: ModelRequest, invalidations: Sequence[tuple[str, bool]]) -> None:
        """`invalidations` holds each cause named since the last request, and whether it edited the history."""
        header, last = request.header, self._header or request.header
        for cause, edited in invalidations:
            changed = edited or _part(header, cause) != _part(last, cause)
            require(changed, "prefix", f"an invalidation for {cause} changed nothing")
        require(invalidations or header.route.key == last.route.key, "prefix", "the route changed unannounced")
        if header is not self._header:
            self._spoken = {each: evolve(header, route=evolve(header.route, dialect=each)) for each in DIALECTS}
        for dialect, codec in self._codecs.items():
            spoken = ModelRequest(self._spoken[dialect], request.messages, request.cache_key)
            old, new = self._blocks[dialect], blocks(dialect, codec.encode(spoken).body)
            # Where roles must alternate, text joins the end of an unanswered message. A cache keeps all before it.
            grown = new[len(old) - 1] if old and len(new) >= len(old) else None
            if header.route.quirks.get("alternate_roles") and grown and grown.startswith(old[-1].rstrip(b'"}]')):
                old = [*old[:-1], grown]
            if not invalidations and new[: len(old)] != old:
                index = next(index for index, block in enumerate(old) if new[index : index + 1] != [block])
                raise Violation("prefix", f"in {dialect}, block {index} changed unannounced from {old[index]!r:.200}")
            self._blocks[dialect] = new
        self._header = header


def _part(header: Header, cause: str) -> object:
    """What an invalidation for `cause` may have changed in a header."""
    match cause:
        case "route":
            return header.route.key, header.route.system_in_history, header.route.quirks
        case "tools":
            return [(tool.name, tool.description, tool.parameters) for tool in header.tools]
        case "system":
            return header.system
        case _:
            return None
