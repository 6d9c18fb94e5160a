"""What each event does to the state, the phase aside. Nothing here decides anything."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, get_args

from attrs import evolve

from fc_core import events as e
from fc_core.config import Header
from fc_core.messages import AssistantMessage, Message, SystemMessage, ToolCall, ToolResult, UserMessage, reminder
from fc_core.outcomes import Denial
from fc_core.state import STAGES, Pending, Slot, State, Task, Turn
from fc_core.transcript import sendable

Changes: TypeAlias = dict[str, Any]
"""New values for fields of `State`. They are gathered so that one event makes one copy."""

_Reducer = TypeVar("_Reducer", bound=Callable[[State, Any], Changes])
_REDUCERS: dict[type, Callable[[State, Any], Changes]] = {}


def changes_from(state: State, event: e.Event) -> Changes:
    reducer = _REDUCERS.get(type(event))
    return {} if reducer is None else reducer(state, event)


def _reducer(function: _Reducer) -> _Reducer:
    """Registers `function` for the events that its annotation names."""
    kind = function.__annotations__["event"]
    _REDUCERS.update(dict.fromkeys(get_args(kind) or (kind,), function))
    return function


def _turn(state: State, **changes: Any) -> Changes:
    return {"turn": Turn(*(vars(state.turn) | changes).values())}  # Quicker than `evolve`.


def _appending(state: State, *messages: Message) -> Changes:
    return {"transcript": state.transcript.extended(messages)}


def _awaiting(state: State, pending: Pending) -> Changes:
    return {"pending": (*state.pending, pending)}


def _moved(slot: Slot, event: e.ToolEvent | e.FoundReadOnly, **changes: Any) -> Slot:
    return Slot(**{**vars(slot), **changes, "stage": STAGES[slot.stage].get(type(event), slot.stage)})


def _slot(state: State, event: e.ToolEvent | e.FoundReadOnly, **changes: Any) -> Changes:
    """Changes to the turn, for the call that `event` is about."""
    turn = state.turn
    if turn.nested is not None and turn.nested.call.id == event.id:
        return {"nested": _moved(turn.nested, event, **changes)}
    return {"slots": tuple([_moved(s, event, **changes) if s.call.id == event.id else s for s in turn.slots])}


# The session


@_reducer
def _configured(state: State, event: e.Configured) -> Changes:
    change, turn = event.change, state.turn
    return {
        "config": state.config.changed(change),
        "roster": state.roster if change.policies is None else state.roster.configured(change.policies),
        # The user's newer word beats a policy's adjustment.
        **_turn(state, route=None if change.route else turn.route, call=None if change.call else turn.call),
    }


@_reducer
def _seeded(state: State, event: e.Seeded) -> Changes:
    ids = [call.id for message in event.messages if isinstance(message, AssistantMessage) for call in message.calls]
    return {**_appending(state, *event.messages), "call_ids": state.call_ids.adding(*ids)}


@_reducer
def _recovered(state: State, event: e.Recovered) -> Changes:
    return {"pending": state.pending if state.is_waiting else (), "header_due": "resume", "disposed": False}


@_reducer
def _maintenance_started(state: State, event: e.MaintenanceStarted) -> Changes:
    return {"task": Task(event.task)}


@_reducer
def _maintenance_ended(state: State, event: e.MaintenanceEnded) -> Changes:
    return {"task": None}


# The inbox


@_reducer
def _inserted(state: State, event: e.Inserted) -> Changes:
    return {"inbox": (*state.inbox, event.item)}


@_reducer
def _edited(state: State, event: e.Edited) -> Changes:
    return {
        "inbox": tuple(evolve(item, message=event.message) if item.id == event.id else item for item in state.inbox)
    }


@_reducer
def _claimed(state: State, event: e.Claimed) -> Changes:
    claimed = tuple(item for item in state.inbox if item.id in event.ids)
    return {"inbox": tuple(item for item in state.inbox if item.id not in event.ids), **_turn(state, claimed=claimed)}


@_reducer
def _discarded(state: State, event: e.Discarded) -> Changes:
    return {"inbox": tuple(item for item in state.inbox if item.id not in event.ids)}


@_reducer
def _parked(state: State, event: e.Parked) -> Changes:
    inbox = tuple(evolve(item, wake=False) for item in state.turn.claimed + state.inbox)
    return {"inbox": inbox, **_turn(state, claimed=())}


# The turn


@_reducer
def _turn_started(state: State, event: e.TurnStarted) -> Changes:
    return {
        "turn": Turn(event.turn),
        "inbox": tuple(evolve(item, wake=True) for item in state.inbox),  # One wake drains all that was parked.
        # A fault from before the turn is this turn's to report, unless its policy has been switched off.
        "fault": state.fault if state.fault and state.fault.policy in state.roster.active else None,
    }


@_reducer
def _step_started(state: State, event: e.StepStarted) -> Changes:
    claimed = [item.message for item in state.turn.claimed]
    return {
        **(_appending(state, *claimed) if claimed else {}),
        **_turn(state, step=event.step, attempt=0, claimed=(), answer=None, failure=None, slots=(), nested=None),
    }


@_reducer
def _continued(state: State, event: e.Continued) -> Changes:
    return _turn(state, continuations=state.turn.continuations + 1)


@_reducer
def _cancelled(state: State, event: e.Cancelled) -> Changes:
    return {
        "disposed": state.disposed or event.cause == "disposed",
        "task": state.task and evolve(state.task, cancelled=True),
        **(_turn(state, cause=state.turn.cause or event.cause) if state.in_turn else {}),
    }


@_reducer
def _aborting(state: State, event: e.Aborting) -> Changes:
    # Only a crash leaves unseen prompts to be parked. After any other ending, nothing may bring them back.
    claimed = state.turn.claimed if event.ending.stop_reason == "interrupted" else ()
    return _turn(state, ending=event.ending, claimed=claimed)


@_reducer
def _closing(state: State, event: e.Closing) -> Changes:
    return _turn(state, ending=event.ending, claimed=())


@_reducer
def _turn_ended(state: State, event: e.TurnEnded) -> Changes:
    fault = None if state.turn.ending and state.turn.ending.error else state.fault
    return {"fault": fault, **_turn(state, claimed=(), route=None, call=None, system=None)}


# Requests


@_reducer
def _header_set(state: State, event: e.HeaderSet) -> Changes:
    last = state.header or Header(event.route, event.call, "", ())
    system = last.system if event.system is None else event.system
    tools = last.tools if event.tools is None else event.tools
    return {"header": Header(event.route, event.call, system, tools), "header_due": ""}


@_reducer
def _invalidated(state: State, event: e.Invalidated) -> Changes:
    if event.edit is None:
        return {}
    return {"transcript": state.transcript.edited(event.edit), "header_due": state.header_due or "series"}


@_reducer
def _system_updated(state: State, event: e.SystemUpdated) -> Changes:
    return _appending(state, SystemMessage(event.text))


@_reducer
def _reminded(state: State, event: e.Reminded) -> Changes:
    message = reminder(event.source, event.text)
    return _turn(state, held=(*state.turn.held, message)) if state.turn.has_open_calls else _appending(state, message)


@_reducer
def _adjusted(state: State, event: e.Adjusted) -> Changes:
    turn = state.turn
    system = turn.system if event.system is None else event.system
    return _turn(state, route=event.route or turn.route, call=event.call or turn.call, system=system)


@_reducer
def _request_sent(state: State, event: e.RequestSent) -> Changes:
    turn = state.turn
    return {
        **_awaiting(state, Pending(event.effect, is_request=True)),
        **_turn(state, attempt=turn.attempt + 1, steps_sent=turn.step),
    }


@_reducer
def _answered(state: State, event: e.Answered) -> Changes:
    message, calls, turn = sendable(event.message), event.message.calls, state.turn
    text = event.message.text
    return {
        **(_appending(state, message) if message else {}),
        "pending": (),
        "call_ids": state.call_ids.adding(*[call.id for call in calls]),
        **_turn(
            state,
            answer=event,
            slots=tuple(map(Slot, calls)),
            pool=state.config.max_parallel,
            text=text if text.strip() else turn.text,
            usage=turn.usage + event.usage,
        ),
    }


@_reducer
def _attempt_failed(state: State, event: e.AttemptFailed) -> Changes:
    return {"pending": (), **_turn(state, failure=event.error, usage=state.turn.usage + event.usage)}


@_reducer
def _sleep_scheduled(state: State, event: e.RetryScheduled | e.WakeScheduled) -> Changes:
    seconds = event.delay_s if isinstance(event, e.RetryScheduled) else 0.0
    return _awaiting(state, Pending(event.effect, seconds=seconds))


# Tool calls


@_reducer
def _tool_called(state: State, event: e.ToolCalled) -> Changes:
    if event.parent:
        nested = _moved(Slot(ToolCall(event.id, event.name, event.arguments), parent=event.parent), event)
        return {"call_ids": state.call_ids.adding(event.id), **_turn(state, nested=nested)}
    given = state.turn.slot(event.id).call
    if (given.name, given.arguments) == (event.name, event.arguments):
        return _turn(state, **_slot(state, event))
    call = evolve(given, name=event.name, arguments=event.arguments)
    return _turn(state, **_slot(state, event, call=call, called_as="" if given.name == call.name else given.name))


@_reducer
def _found_read_only(state: State, event: e.FoundReadOnly) -> Changes:
    return _turn(state, **_slot(state, event, found_read_only=True))


@_reducer
def _tool_revised(state: State, event: e.ToolRevised) -> Changes:
    call = evolve(state.turn.slot(event.id).call, arguments=event.arguments)
    return _turn(state, **_slot(state, event, call=call, found_read_only=False))


@_reducer
def _tool_cleared(state: State, event: e.ToolCleared) -> Changes:
    return _turn(state, **_slot(state, event))


@_reducer
def _tool_started(state: State, event: e.ToolStarted) -> Changes:
    slot, running = state.turn.slot(event.id), _slot(state, event)
    read_only = state.only_reads(slot)
    pending = Pending(event.effect, call_id=event.id, read_only=read_only, mode=state.config.mode)
    # A barrier stays one, even if its tool is replaced by a read-only one while it runs.
    pool = state.turn.pool if slot.parent or read_only else 1
    return {**_awaiting(state, pending), **_turn(state, **running, pool=pool)}


def _files_changed(state: State, event: e.ToolFinished | e.FilesReported) -> tuple[str, ...]:
    known, mutated = state.turn.files_changed, [touch.path for touch in event.files if touch.is_mutation]
    return tuple(dict.fromkeys([*known, *mutated])) if mutated else known


@_reducer
def _tool_finished(state: State, event: e.ToolFinished) -> Changes:
    turn = state.turn
    denials = (Denial(event.id, event.name, event.output, event.denial == "unattended"),) if event.denial else ()
    return {
        "pending": tuple(pending for pending in state.pending if pending.call_id != event.id),
        **_turn(
            state,
            **_slot(state, event, result=event),
            files_changed=_files_changed(state, event),
            denials=turn.denials + denials + event.denials_within,
        ),
    }


@_reducer
def _tool_amended(state: State, event: e.ToolAmended) -> Changes:
    return _turn(state, **_slot(state, event, amended=event.output))


@_reducer
def _tool_committed(state: State, event: e.ToolCommitted) -> Changes:
    turn, slot = state.turn, state.turn.slot(event.id)
    assert slot.result is not None
    result = ToolResult(event.id, slot.called_as or slot.call.name, slot.shown, slot.result.is_error)
    held = turn.held
    if slot.result.images:
        held += (UserMessage(f"From the {slot.call.name} call {event.id}:", slot.result.images, source="tool"),)
    if slot.parent:
        return _turn(state, **_slot(state, event), held=held)
    is_last = slot is turn.slots[-1]
    return {
        **_appending(state, result, *(held if is_last else ())),
        **_turn(
            state,
            **_slot(state, event),
            held=() if is_last else held,
            pool=turn.pool if state.only_reads(slot) else state.config.max_parallel,
        ),
    }


# Asks


@_reducer
def _asked(state: State, event: e.Asked) -> Changes:
    return _awaiting(state, Pending(event.effect, ask=event))


@_reducer
def _postponed(state: State, event: e.Postponed) -> Changes:
    pending = (
        evolve(each, is_postponed=True, needs=event.needs) if each.id == event.effect else each
        for each in state.pending
    )
    return {"pending": tuple(pending)}


@_reducer
def _settled(state: State, event: e.Settled) -> Changes:
    return {"pending": tuple(pending for pending in state.pending if pending.id != event.effect)}


@_reducer
def _files_reported(state: State, event: e.FilesReported) -> Changes:
    return _turn(state, files_changed=_files_changed(state, event))


@_reducer
def _usage_reported(state: State, event: e.UsageReported) -> Changes:
    pending = tuple(
        evolve(each, reported=each.reported + event.usage) if each.id == event.effect else each
        for each in state.pending
    )
    return {"pending": pending, **(_turn(state, usage=state.turn.usage + event.usage) if state.in_turn else {})}
