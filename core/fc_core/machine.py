"""The agent loop, as a state machine. New here? docs/tour.md shows it at work, one input at a time.

    input --> step(state, input) --> Transition(state, events, effects)
      ^                                   | 1. the host makes the events durable
      +------------ outcome <-------------+ 2. then performs the effects

Theory of operation
-------------------
An ordinary agent loop keeps its place on the call stack, where nothing can store, inspect or interrupt it. This one
keeps its place in a value, `State`, and never waits. An *input* says what the world did. An *event* says what that
means, and is kept for good. An *effect* is work for the host, and ends in one more input: its outcome.

`step` decides which events happen. `apply` alone changes state, so loading a session is a fold that decides nothing
again. An effect leaves together with the event that announces it, and that event's number is the effect's id. So the
journal knows of all work that may have begun, and `State.pending` lists the work that is still owed an outcome.

There are two machines, each with one table, and only events move them. The session has a `Phase` (`TRANSITIONS`,
below). While it is ACTING, each tool call has a `Stage` (`STAGES`, in state.py). With no trouble they run:

    IDLE > STARTING > PREPARING > REQUESTING > ACTING > STOPPING > CLOSING > IDLE
                          ^                      | QUEUED > SCREENING > RUNNING > FINISHED > COMMITTED, for each call
                          +----------------------+

Two rules join them. Calls begin only in ACTING. And no step or turn ends before its last call is COMMITTED, since
providers refuse a call that has no result. That is why ABORTING is a phase: whatever cuts a turn short, be it a cancel,
a crash or a policy, the machine waits there for what still runs, and then answers each open call.

`step` has two halves. First the input is *accepted*: it is turned into the events that say what it means. An input that
means nothing now, such as a second outcome for one effect, has none. Then the machine *advances*: the handler of the
current phase emits events, which move the phase on, until a handler has to wait for the world. A handler keeps nothing
between inputs. It looks at the state and does what is due, so it does not matter which input woke it. That is why a
late outcome or a restart needs no special case.

The handlers hold no opinions. Whether to retry, allow, prune or stop is put to the policies, at a checkpoint
(`Draft.consult`). A policy that needs the world's help asks for it, the ask becomes an effect, and the handler gives up
for now. When the reply comes the same handler runs again, and the consultation goes on from that policy.

An ask can take days, as when a person must approve a call. The host then replies `Deferred`, and the ask is postponed.
Once nothing else runs the turn *is waiting*. All of it is in the journal, so neither closing nor a crash ends it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve, field, frozen

from fc_core import _batching, inbox
from fc_core import checkpoints as at
from fc_core import events as e
from fc_core import inputs as i
from fc_core import verdicts as v
from fc_core._draft import Draft, policy_failure
from fc_core._fold import changes_from
from fc_core._header import settle_header
from fc_core.config import Change, ModelRequest
from fc_core.effects import Abort, CallProvider, Effect, EmitReminder, RunToolBatch, Sleep
from fc_core.messages import AssistantMessage, ToolCall
from fc_core.outcomes import Aborted, Answer, Deferred, Failed
from fc_core.policy import Policy, Roster
from fc_core.records import Record, label
from fc_core.state import Fault, Pending, Phase, Slot, State
from fc_core.transcript import flaw_in

MAX_CONTINUATIONS = 32
"""Steps that policies may force in one turn, all together."""

_LEAVING: dict[type, Phase] = {e.Aborting: Phase.ABORTING, e.Closing: Phase.CLOSING}

TRANSITIONS: dict[Phase, dict[type, Phase]] = {
    Phase.IDLE: {e.TurnStarted: Phase.STARTING, e.MaintenanceStarted: Phase.MAINTAINING},
    Phase.STARTING: {e.StepStarted: Phase.PREPARING, **_LEAVING},
    Phase.PREPARING: {e.RequestSent: Phase.REQUESTING, **_LEAVING},
    Phase.REQUESTING: {e.Answered: Phase.ACTING, e.AttemptFailed: Phase.RECOVERING, e.Aborting: Phase.ABORTING},
    Phase.RECOVERING: {e.RetryScheduled: Phase.BACKING_OFF, **_LEAVING},
    Phase.BACKING_OFF: {e.RequestSent: Phase.REQUESTING, **_LEAVING},
    Phase.ACTING: {e.StepStarted: Phase.PREPARING, e.StopProposed: Phase.STOPPING, **_LEAVING},
    Phase.STOPPING: {e.StepStarted: Phase.PREPARING, **_LEAVING},
    Phase.ABORTING: {e.Closing: Phase.CLOSING},
    Phase.CLOSING: {e.TurnEnded: Phase.IDLE},
    Phase.MAINTAINING: {e.MaintenanceEnded: Phase.IDLE},
}
"""Any other event leaves the phase as it is."""


@frozen
class Transition:
    """What one input caused, and the host's duties, in order."""

    input: i.Input
    events: tuple[e.Event, ...]
    """1. Append `record` to the journal, and fsync if `needs_sync`. With no events the input was ignored."""
    state: State
    """2. Only then take this as the state."""
    effects: tuple[Effect, ...]
    """3. Start these, and feed back each one's outcome when it ends."""
    raised: tuple[tuple[str, Exception], ...] = field(default=(), eq=False, repr=False)
    """What policies raised while deciding, by name. The events tell of it; this is for a log with tracebacks."""
    was_waiting: bool = field(default=False, repr=False)
    """The turn waited for an answer when this input came."""

    @property
    def record(self) -> Record:
        return Record(self.state.seq - len(self.events) + 1, self.input, self.events, tuple(map(label, self.effects)))

    @property
    def needs_sync(self) -> bool:
        """The world is about to be changed or billed, or the user to be told that their work is safe.

        A wait's beginning and its end both count, or a power cut could bring back a question that has been answered.
        """
        return (
            any(map(_reaches_out, self.effects))
            or any(isinstance(event, e.TurnEnded | e.MaintenanceEnded | e.Inserted) for event in self.events)
            or (bool(self.events) and (self.was_waiting or self.state.is_waiting))
        )


def _reaches_out(effect: Effect) -> bool:
    match effect:
        case CallProvider():
            return True
        case RunToolBatch():
            return not all(call.read_only for call in effect.calls)
        case Sleep() | Abort() | EmitReminder():
            return False
        case _:
            return not effect.request.read_only


def initial_state(policies: Sequence[Policy[Any]] = ()) -> State:
    """A new session. Policies decide in the order given."""
    return State(Roster.of(policies), tuple(policy.initial() for policy in policies))


def apply(state: State, event: e.Event) -> State:
    """The state after `event`."""
    phase = TRANSITIONS[state.phase].get(type(event), state.phase)
    values = {**vars(state), **changes_from(state, event), "seq": state.seq + 1, "phase": phase}
    state = State(*values.values())  # The fields are in order, and `evolve` would take three times as long.
    own, fault = state.own, state.fault
    for index, policy in state.roster.folding(type(event)):
        try:
            if (folded := policy.fold(own[index], event, state)) is not own[index]:
                own = (*own[:index], folded, *own[index + 1 :])
        except Exception as error:
            if policy.name in state.roster.active:
                fault = Fault(policy.name, policy_failure(policy.name, error), error)
    return state if own is state.own and fault is state.fault else State(**{**values, "own": own, "fault": fault})


def step(state: State, given: i.Input) -> Transition:
    """Decide what `given` causes."""
    return decide(Draft(state, given.at, apply), given)


def decide(draft: Draft, given: i.Input) -> Transition:
    """`step`, into a draft of the caller's. Replay's draft follows a journal."""
    was_waiting = draft.state.is_waiting
    _accept(draft, given)
    phase = None
    while draft.events and phase is not draft.state.phase:
        phase = draft.state.phase
        if draft.state.fault and _can_end(draft.state):
            _end(draft, v.End("error", error=draft.state.fault.error))
        else:
            _HANDLERS[phase](draft)
    return Transition(given, tuple(draft.events), draft.state, tuple(draft.effects), tuple(draft.raised), was_waiting)


# Accepting an input


def _accept(draft: Draft, given: i.Input) -> None:
    state = draft.state
    match given:
        case i.Send():
            if not given.message.is_empty:
                draft.emit(e.Inserted(inbox.Item(f"m{draft.next_id}", given.message, given.target, given.wake)))
        case i.EditQueued(message=message):
            if any(item.id == given.id for item in state.inbox):
                draft.emit(
                    e.Edited(given.id, message) if message and not message.is_empty else e.Discarded((given.id,))
                )
        case i.Cancel():
            if not state.is_idle and not (state.is_waiting and given.cause == "disposed"):
                _cancel(draft, given)
        case i.Progress(id=None):
            if given.files and state.in_turn:
                draft.emit(e.FilesReported(given.source, given.files))
            if given.usage:
                draft.emit(e.UsageReported(0, given.source, given.usage))
                _check_spending(draft)
        case i.Outcome() | i.Progress():
            if pending := next((each for each in state.pending if each.id == given.id), None):
                _report(draft, pending, given)
        case i.Configure():
            _configure(draft, given.change)
            if given.history and state.is_idle and not state.transcript.messages and not flaw_in(given.history):
                draft.emit(e.Seeded(given.history))
        case i.Recover():
            _recover(draft, given)
        case i.Maintain():
            if state.is_idle:
                draft.emit(e.MaintenanceStarted(given.task))


def _configure(draft: Draft, change: Change) -> None:
    if (news := draft.state.config.news_in(change)) != Change():
        draft.emit(e.Configured(news))


def _cancel(draft: Draft, cancel: i.Cancel) -> None:
    draft.emit(e.Cancelled(cancel.cause))
    _shelve_inbox(draft, cancel.keep_inbox)
    if _can_end(draft.state):
        _abort(draft, e.Ending("error", error=cancel.error) if cancel.error else e.Ending("aborted"))
    else:
        draft.abort_effects()


def _shelve_inbox(draft: Draft, keep: bool) -> None:
    queued = draft.state.inbox
    if keep and (inbox.wakes(queued) or draft.state.turn.claimed):
        draft.emit(e.Parked())
    elif queued and not keep:
        draft.emit(e.Discarded(tuple(item.id for item in queued)))


def _report(draft: Draft, pending: Pending, report: i.Outcome | i.Progress) -> None:
    turn = draft.state.turn
    if pending.is_request:
        if isinstance(report, i.Outcome):
            draft.emit(_attempt(draft.state, report))
        return
    if spent := report.usage and report.usage.since(pending.reported):
        source = pending.ask.policy if pending.ask else turn.slot(pending.call_id).call.name if pending.call_id else ""
        draft.emit(e.UsageReported(pending.id, source, spent))
    if isinstance(report, i.Progress):
        if spent:
            _check_spending(draft)
        if report.call is not None:
            _batching.nest(draft, pending.call_id, report.call)
    elif pending.call_id:
        draft.emit(_batching.result_of(turn.slot(pending.call_id).call, report.reply))
    elif isinstance(report.reply, Deferred) and _can_wait(draft.state, pending.ask):
        if not pending.is_postponed:
            draft.emit(e.Postponed(pending.id, report.reply.needs))
    else:
        draft.emit(e.Settled(pending.id))
        draft.resumed = (pending.ask, report.reply) if pending.ask else None


def _can_wait(state: State, ask: e.Asked | None) -> bool:
    """A nested call cannot: the call that made it is running, and would not survive the wait."""
    is_screening = ask is not None and ask.checkpoint == at.BeforeTool.name and state.phase is Phase.ACTING
    return ask is not None and is_screening and not state.turn.slot(ask.call_id).parent


def _attempt(state: State, outcome: i.Outcome) -> e.Answered | e.AttemptFailed:
    reply = Answer(AssistantMessage(), interrupted=True) if isinstance(outcome.reply, Aborted) else outcome.reply
    if isinstance(reply, Failed):
        return e.AttemptFailed(reply, outcome.usage)
    if not isinstance(reply, Answer):
        return e.AttemptFailed(Failed("internal", f"The host answered a request with {reply.type!r}."), outcome.usage)
    message = reply.message
    if reply.interrupted:
        message = evolve(message, parts=tuple(part for part in message.parts if not isinstance(part, ToolCall)))
    message = _batching.with_unique_ids(message, state)
    return e.Answered(message, reply.finish, outcome.usage, reply.interrupted, reply.timing)


def _recover(draft: Draft, recover: i.Recover) -> None:
    """Close whatever the last host left open. Nothing is run again. A waiting turn has lost nothing, and waits on."""
    crashed = draft.state
    if crashed.in_turn and crashed.phase is not Phase.CLOSING and not crashed.is_waiting:
        draft.emit(e.Aborting(e.Ending("interrupted")))
    if any(pending.is_request for pending in crashed.pending):
        draft.emit(e.AttemptFailed(Failed("internal", "The session was interrupted during this request.")))
    draft.emit(e.Recovered())
    _configure(draft, recover.change)
    _shelve_inbox(draft, recover.keep_inbox)
    if draft.state.phase is Phase.ABORTING:
        _batching.answer_the_rest(draft, _batching.NOT_STARTED)
    elif draft.state.phase is Phase.CLOSING:
        _finish_turn(draft, v.Pass())
    elif draft.state.phase is Phase.MAINTAINING:
        draft.emit(e.MaintenanceEnded(Failed("internal", "The session was interrupted during this task.")))


# Advancing: one handler a phase


def _idle(draft: Draft) -> None:
    state = draft.state
    if state.pending or state.disposed or not inbox.wakes(state.inbox):
        return
    if isinstance(draft.events[-1], e.TurnEnded | e.MaintenanceEnded):
        # The next turn gets a record of its own, so that a journal can be cut between any two turns.
        draft.effects.append(Sleep(draft.next_id, 0.0))
        draft.emit(e.WakeScheduled(draft.next_id))
        return
    draft.emit(e.TurnStarted(state.turn.number + 1, draft.now))
    draft.emit(e.Claimed(inbox.claim_for_turn(draft.state.inbox)))


def _starting(draft: Draft) -> None:
    if _may_go_on(draft, at.TurnStart):
        draft.emit(e.StepStarted(1))


def _preparing(draft: Draft) -> None:
    if _may_go_on(draft, at.BeforeRequest):
        _send_request(draft)


def _requesting(draft: Draft) -> None:
    """Only the attempt's outcome, or a cancel, moves on from here."""


def _recovering(draft: Draft) -> None:
    failure = draft.state.turn.failure
    assert failure is not None
    match v.Pass() if failure.kind in ("internal", "storage") else draft.consult(at.RequestFailed):
        case v.Retry(delay_s):
            draft.effects.append(Sleep(draft.next_id, delay_s))
            draft.emit(e.RetryScheduled(draft.next_id, delay_s))
        case v.End() as verdict:
            _end(draft, verdict)
        case v.Pass():
            _end(draft, v.End("error", error=failure))
        case _:
            pass


def _backing_off(draft: Draft) -> None:
    if not draft.state.pending:
        _send_request(draft)


def _acting(draft: Draft) -> None:
    answer = draft.state.turn.answer
    assert answer is not None
    if answer.interrupted:
        _end(draft, v.End("aborted"))
    elif answer.finish == "refusal":
        _end(draft, v.End("refused", "The model declined to answer."))
    elif not draft.state.turn.slots and answer.finish == "length":
        _end(draft, v.End("max_tokens", "The answer was cut off by the output cap."))
    elif not draft.state.turn.slots:
        draft.emit(e.StopProposed())
    elif verdict := _batching.schedule(draft):
        _end(draft, verdict)
    elif draft.state.turn.has_open_calls:
        return
    elif all(_has_concluded(draft.state, slot) for slot in draft.state.turn.slots):
        draft.emit(e.StopProposed())
    else:
        _next_step(draft)


def _has_concluded(state: State, slot: Slot) -> bool:
    tool = state.config.tool(slot.call.name)
    return tool is not None and tool.concludes and slot.result is not None and not slot.result.is_error


def _stopping(draft: Draft) -> None:
    match draft.consult(at.Stopping):
        case v.Continue() if draft.state.turn.continuations >= MAX_CONTINUATIONS:
            _end(draft, v.End("stuck", f"The policy {draft.decider!r} kept the turn from ending."))
        case v.Continue(reminder):
            draft.emit(e.Continued(draft.decider))
            draft.remind(draft.decider, reminder)
            _next_step(draft)
        case v.End() as verdict:
            _end(draft, verdict)
        case v.Pass() if inbox.claim_for_step(draft.state.inbox):
            _next_step(draft)
        case v.Pass():
            _end(draft, v.End("completed"))
        case _:
            pass


def _aborting(draft: Draft) -> None:
    if not draft.state.pending:
        _batching.answer_the_rest(draft, _batching.NOT_DISPATCHED)
        assert draft.state.turn.ending is not None
        draft.emit(e.Closing(draft.state.turn.ending))


def _closing(draft: Draft) -> None:
    if (verdict := draft.consult(at.TurnEnd)) is not None:
        _finish_turn(draft, verdict)


def _maintaining(draft: Draft) -> None:
    task, resumed = draft.state.task, draft.resumed
    assert task is not None
    if draft.state.pending:
        return
    if task.cancelled:
        draft.emit(e.MaintenanceEnded(Failed("internal", "The task was cancelled.")))
    elif resumed is not None and not resumed[0].policy:
        draft.emit(e.MaintenanceEnded(resumed[1] if isinstance(resumed[1], Failed) else None))
    elif isinstance(verdict := draft.consult(at.Maintenance), v.Handled | v.End):
        draft.emit(e.MaintenanceEnded(verdict.error))
    elif verdict is not None:
        draft.ask("", at.Maintenance.name, task.request)


_HANDLERS: dict[Phase, Callable[[Draft], None]] = {
    Phase.IDLE: _idle,
    Phase.STARTING: _starting,
    Phase.PREPARING: _preparing,
    Phase.REQUESTING: _requesting,
    Phase.RECOVERING: _recovering,
    Phase.BACKING_OFF: _backing_off,
    Phase.ACTING: _acting,
    Phase.STOPPING: _stopping,
    Phase.ABORTING: _aborting,
    Phase.CLOSING: _closing,
    Phase.MAINTAINING: _maintaining,
}


# Moves that several phases share


def _may_go_on(draft: Draft, checkpoint: type[at.Checkpoint]) -> bool:
    """Whether every policy has passed. If not, one is suspended or has ended the turn."""
    if isinstance(verdict := draft.consult(checkpoint), v.End):
        _end(draft, verdict)
    return isinstance(verdict, v.Pass)


def _check_spending(draft: Draft) -> None:
    if _can_end(draft.state):
        _may_go_on(draft, at.Spending)


def _next_step(draft: Draft) -> None:
    if steering := inbox.claim_for_step(draft.state.inbox):
        draft.emit(e.Claimed(steering))
    draft.emit(e.StepStarted(draft.state.turn.step + 1))


def _send_request(draft: Draft) -> None:
    if draft.state.route is None:
        _end(draft, v.End("error", error=Failed("invalid_request", "No model is set. Configure a route first.")))
        return
    header = settle_header(draft, draft.state.route)
    transcript = draft.state.transcript
    request = ModelRequest(header, transcript.messages, draft.state.config.session_id)
    draft.effects.append(CallProvider(draft.next_id, request))
    draft.emit(e.RequestSent(draft.next_id, transcript.digest, draft.now))


def _can_end(state: State) -> bool:
    return state.in_turn and state.turn.ending is None


def _end(draft: Draft, verdict: v.End) -> None:
    ending = e.Ending(verdict.stop_reason, verdict.detail, verdict.error)
    if draft.state.pending or draft.state.turn.has_open_calls:
        _abort(draft, ending)
    else:
        draft.emit(e.Closing(ending))


def _abort(draft: Draft, ending: e.Ending) -> None:
    draft.emit(e.Aborting(ending))
    for pending in draft.state.pending:
        if pending.is_postponed:  # No host is at work on it, so none would report.
            draft.emit(e.Settled(pending.id))
    draft.abort_effects()


def _finish_turn(draft: Draft, verdict: v.Final | v.Pass) -> None:
    turn = draft.state.turn
    ending = verdict if isinstance(verdict, v.End) else turn.ending
    assert ending is not None
    draft.emit(
        e.TurnEnded(
            turn=turn.number,
            stop_reason=ending.stop_reason,
            text=turn.text,
            steps=turn.steps_sent,
            usage=turn.usage,
            files_changed=turn.files_changed,
            denials=turn.denials,
            error=ending.error,
            detail=ending.detail,
            cause=turn.cause,
        )
    )
