"""Holds a session to its invariants, record by record.

The rules are in `_invariants`. The machine's `apply` is used only to load the journal as a host would:
the state that it gives is one of the things under test.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from attrs import fields, frozen
from returns.functions import raise_exception

from fc_core import events as e
from fc_core.checkpoints import Guard
from fc_core.config import ModelRequest
from fc_core.effects import CallProvider, Effect, RunToolBatch
from fc_core.machine import apply, initial_state
from fc_core.policy import Policy
from fc_core.records import Record, decode_record, encode_record
from fc_core.state import State
from fc_core.testing._invariants import Calls, Effects, Prefix, Queue, Turns, Violation, check_pairing, require
from fc_core.verdicts import Deny


@frozen
class _Entry:
    record: Record
    state_before: State
    invalidations_before: tuple[tuple[str, bool], ...]
    must_last: bool


class Checker:
    """Give it every record of a session, from the first. It raises `Violation`.

    With the session's `policies` it also puts each dispatch to their guards again.
    """

    def __init__(self, policies: Sequence[Policy[Any]] = ()) -> None:
        self.state = initial_state(policies)
        """What loading the records so far gives."""
        self._entries: list[_Entry] = []
        self._invalidations: tuple[tuple[str, bool], ...] = ()
        self._prefix = Prefix()
        self._reset_models()

    def observe(self, record: Record, effects: Sequence[Effect] = ()) -> None:
        """A live host can add the `effects`, to have them compared with the journal."""
        require(record.seq == self.state.seq + 1, "nesting", f"record {record.seq} follows event {self.state.seq}")
        before, invalidations = self.state, self._invalidations
        must_last = self._effects.is_waiting
        self._effects.begin(record)
        for event in _stored(record).events if record.events else ():
            self._model(event, record)
            self._load(event, record, effects)
            must_last |= self._must_last(event)
        self._end(record)
        must_last |= self._effects.is_waiting
        queued = [item.id for item in self.state.inbox]
        if queued != list(self._queue.waiting):
            raise Violation("inbox", f"{queued} are queued, not {list(self._queue.waiting)}")
        if record.events:
            self._entries.append(_Entry(record, before, invalidations, must_last))

    def compare(self, live: State) -> None:
        """The state that a host holds must be the one that it would load."""
        if live != self.state:
            names = [each.name for each in fields(State) if getattr(live, each.name) != getattr(self.state, each.name)]
            raise Violation("fold", f"the live state and the loaded one differ in {', '.join(names)}")

    def truncate(self, records: int) -> None:
        """A power cut left only the first `records` records."""
        self._entries, lost = self._entries[:records], self._entries[records:]
        if not lost:
            return
        for entry in lost:
            require(not entry.must_last, "durability", f"record {entry.record.seq} was acted on but not synced")
        self.state, self._invalidations = lost[0].state_before, lost[0].invalidations_before
        self._reset_models()
        for entry in self._entries:
            self._effects.begin(entry.record)
            for event in entry.record.events:
                self._model(event, entry.record)
            self._end(entry.record)

    def _reset_models(self) -> None:
        self._turns, self._effects, self._calls, self._queue = Turns(), Effects(), Calls(), Queue()

    def _model(self, event: e.Event, record: Record) -> None:
        self._turns.see(event, record.input)
        self._calls.see(event, record.input)
        self._effects.see(event, record.input)
        self._queue.see(event, record.input)

    def _end(self, record: Record) -> None:
        self._effects.end(record)
        self._queue.end(record)
        if not self._effects.open:
            require(not self._turns.open, "progress", f"the {self._turns.open} is open and waits for nothing")
            require(self._turns.disposed or not self._queue.wakes, "inbox", "a waking message is stranded")

    def _load(self, event: e.Event, record: Record, effects: Sequence[Effect]) -> None:
        before, self.state = self.state, apply(self.state, event)
        messages = self.state.transcript.messages
        match event:
            case e.StepStarted():
                added = messages[len(before.transcript.messages) :]
                require(added == self._queue.delivered, "inbox", "the model does not see the claimed messages")
            case e.Invalidated():
                self._invalidations += ((event.cause, messages != before.transcript.messages),)
            case e.RequestSent():
                self._check_request(event, effects)
            case e.ToolStarted():
                self._check_dispatch(event, Guard(before, record.input.at, event.id), effects)
            case e.TurnEnded():
                check_pairing(messages)
            case _:
                pass

    def _check_request(self, event: e.RequestSent, effects: Sequence[Effect]) -> None:
        state = self.state
        if state.header is None or event.digest != state.transcript.digest:
            raise Violation("fold", "the journal does not hold what the model was sent")
        request = ModelRequest(state.header, state.transcript.messages, state.config.session_id)
        sent = [effect.request for effect in effects if isinstance(effect, CallProvider)]
        require(not effects or sent == [request], "fold", "the request cannot be rebuilt from the journal")
        told = state.header.system if state.transcript.system is None else state.transcript.system
        offered = (state.header.route, state.header.tools, told)
        require(offered == (state.route, state.config.tools, state.system), "fold", "the request's header is stale")
        check_pairing(request.messages)
        self._prefix.see(request, self._invalidations)
        self._invalidations = ()

    def _check_dispatch(self, event: e.ToolStarted, at: Guard, effects: Sequence[Effect]) -> None:
        for index, policy in at.state.roster.deciding(Guard):
            denies = isinstance(policy.guard(at.state.own[index], at), Deny)
            require(not denies, "permission", f"call {event.id} starts although {policy.name!r} denies it")
        call = self._calls.open[event.id]
        batches = [effect for effect in effects if isinstance(effect, RunToolBatch)]
        for dispatch in (each for batch in batches for each in batch.calls if each.id == event.effect):
            runs = (dispatch.call.name, dispatch.call.arguments, dispatch.read_only)
            require(runs == (call.name, call.arguments, call.safe), "permission", f"{event.id} is not what was cleared")

    def _must_last(self, event: e.Event) -> bool:
        match event:
            case e.ToolStarted():
                return not self._calls.open[event.id].safe
            case e.Asked():
                return not event.request.read_only
            case _:
                return isinstance(event, (e.RequestSent, e.Inserted, e.TurnEnded))


def _stored(record: Record) -> Record:
    failure = f"record {record.seq} does not load"
    decoded = decode_record(encode_record(record))
    loaded = decoded.alt(lambda why: raise_exception(Violation("fold", f"{failure}: {why}"))).unwrap()
    require(loaded == record, "fold", f"record {record.seq} loads as something else")
    return loaded


def check_journal(records: Iterable[Record], policies: Sequence[Policy[Any]] = ()) -> None:
    """Raises `Violation`, naming the first record that breaks an invariant."""
    checker = Checker(policies)
    for record in records:
        try:
            checker.observe(record)
        except Violation as violation:
            raise Violation(violation.invariant, f"{violation.detail} (record {record.seq})") from None
