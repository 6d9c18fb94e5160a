"""The calls of one step, from the model's answer to their results in the transcript.

Adjacent read-only calls share a rolling pool; any other call is a barrier and runs alone. Calls are screened one at a
time and committed one at a time, both in the model's order, so no decision depends on who finished first.
"""

from attrs import evolve

from fc_core import events as e
from fc_core import verdicts as v
from fc_core._draft import Draft
from fc_core._spelling import understood
from fc_core.checkpoints import AfterTool, BeforeTool, Guard
from fc_core.effects import Dispatch, RunToolBatch
from fc_core.messages import AssistantMessage, Part, ToolCall
from fc_core.outcomes import ABORTED, OUTCOME_UNKNOWN, Aborted, Failed, ToolDone
from fc_core.payloads import Reply
from fc_core.state import Phase, Slot, Stage, State

NOT_DISPATCHED = "ABORTED_BEFORE_DISPATCH: The turn ended before this call started. It did nothing."
NOT_STARTED = "TOOL_NOT_STARTED: The session was interrupted before this call started. It did nothing."


def with_unique_ids(message: AssistantMessage, state: State) -> AssistantMessage:
    """Some servers omit call ids, and some number every call 0."""
    used: set[str] = set()
    parts: list[Part] = []
    for index, part in enumerate(message.parts):
        if isinstance(part, ToolCall):
            call_id, suffix = part.id, index
            while not call_id or call_id in used or call_id in state.call_ids:
                call_id, suffix = f"call_{state.seq + 1}_{suffix}", suffix + 1
            used.add(call_id)
            part = part if call_id == part.id else evolve(part, id=call_id)
        parts.append(part)
    return AssistantMessage(tuple(parts), message.origin)


def result_of(call: ToolCall, reply: Reply) -> e.ToolFinished:
    match reply:
        case ToolDone():
            return e.ToolFinished(
                call.id,
                call.name,
                reply.output,
                reply.is_error,
                reply.images,
                reply.files,
                reply.full_digest,
                denials_within=reply.denials,
                details=reply.details,
            )
        case Aborted():
            return _error(call, ABORTED if reply.started else NOT_DISPATCHED)
        case Failed():
            return _error(call, reply.message)
        case _:
            return _error(call, f"The host answered this call with {reply.type!r}.")


def nest(draft: Draft, parent: str, call: ToolCall) -> None:
    """Take in a call that a running call makes. From here on it passes every checkpoint that the model's own do."""
    state = draft.state
    is_free = _first_before(Stage.COMMITTED, _nested(state)) is None
    if state.phase is Phase.ACTING and is_free and any(slot.call.id == parent for slot in state.turn.slots):
        (unique,) = with_unique_ids(AssistantMessage((call,)), state).calls
        draft.emit(e.ToolCalled(unique.id, call.name, call.arguments, parent))


def schedule(draft: Draft) -> v.End | None:
    """Commit and start all that can be, now. Returns a policy's wish to end the turn."""
    before = None
    while draft.state is not before and draft.state.turn.has_open_calls:
        before = draft.state
        for group in (_nested, _top_level) if before.turn.nested else (_top_level,):
            if end := _commit_next(draft, group(draft.state)) or _start_next(draft, group(draft.state)):
                return end
    return None


def answer_the_rest(draft: Draft, unstarted: str) -> None:
    """Give every open call its result, without consulting anyone."""
    for slot in draft.state.turn.all_slots:
        call = slot.call
        if slot.stage is Stage.QUEUED:
            draft.emit(e.ToolCalled(call.id, call.name, call.arguments))
        if slot.stage < Stage.FINISHED:
            draft.emit(_error(call, OUTCOME_UNKNOWN if slot.stage is Stage.RUNNING else unstarted))
        if slot.stage < Stage.COMMITTED:
            draft.emit(e.ToolCommitted(call.id))


def _nested(state: State) -> tuple[Slot, ...]:
    return () if state.turn.nested is None else (state.turn.nested,)


def _top_level(state: State) -> tuple[Slot, ...]:
    return state.turn.slots


def _first_before(stage: Stage, slots: tuple[Slot, ...]) -> Slot | None:
    for slot in slots:
        if slot.stage < stage:
            return slot
    return None


def _commit_next(draft: Draft, slots: tuple[Slot, ...]) -> v.End | None:
    head = _first_before(Stage.COMMITTED, slots)
    if head is None or head.stage is not Stage.FINISHED:
        return None
    if (inner := _first_before(Stage.COMMITTED, _nested(draft.state))) and inner.parent == head.call.id:
        return None
    verdict = draft.consult(AfterTool, head.call.id)
    if isinstance(verdict, v.Pass):
        draft.emit(e.ToolCommitted(head.call.id))
    return verdict if isinstance(verdict, v.End) else None


def _start_next(draft: Draft, slots: tuple[Slot, ...]) -> v.End | None:
    slot = _first_before(Stage.RUNNING, slots)
    if slot is None:
        return None
    call = understood(draft.state.config, slot.call) if slot.stage is Stage.QUEUED else slot.call
    if slot.stage is not Stage.SCREENING and not _has_room(draft.state, slot, _may_share(draft.state, slot, call)):
        return None
    if draft.is_suspended(BeforeTool, call.id):
        return None
    if slot.stage is Stage.QUEUED:
        draft.emit(e.ToolCalled(call.id, call.name, call.arguments))
    verdict = unrunnable(draft.state, call)
    if verdict is None and slot.stage is not Stage.CLEARED:
        screened = draft.consult(BeforeTool, call.id)
        if not isinstance(screened, v.Pass):
            return _refuse(draft, call, screened)
        # A policy may have revised the arguments or looked into them, and so changed whether the call is a barrier.
        slot = draft.state.turn.slot(call.id)
        if not _has_room(draft.state, slot, draft.state.only_reads(slot)):
            draft.emit(e.ToolCleared(call.id))
            return None
    guarded = verdict or draft.consult(Guard, call.id)
    if not isinstance(guarded, v.Pass):
        return _refuse(draft, call, guarded)
    _dispatch(draft, draft.state.turn.slot(call.id))
    return None


def _may_share(state: State, slot: Slot, call: ToolCall) -> bool:
    """Until it is screened, a call that may turn out to be read-only is given the benefit of the doubt."""
    if slot.stage is not Stage.QUEUED:
        return state.only_reads(slot)
    tool = state.config.tool(call.name)
    return tool is not None and (tool.may_be_read_only or tool.is_read_only(call.arguments))


def _has_room(state: State, slot: Slot, shares: bool) -> bool:
    ahead = [each for each in state.turn.slots if each.stage in (Stage.RUNNING, Stage.FINISHED)]
    if slot.parent or not ahead:
        return True
    running = sum(each.stage is Stage.RUNNING for each in ahead)
    return running < state.turn.pool and shares and all(map(state.only_reads, ahead))


def unrunnable(state: State, call: ToolCall) -> v.Reject | None:
    if call.fault:
        return v.Reject(call.fault)
    if state.config.tool(call.name) is None:
        names = ", ".join(tool.name for tool in state.config.tools) or "none"
        return v.Reject(f"Unknown tool {call.name[:80]!r}. The tools are: {names}.")
    return None


def _refuse(draft: Draft, call: ToolCall, verdict: v.Final | None) -> v.End | None:
    if isinstance(verdict, v.Reject):
        draft.emit(_error(call, verdict.reason))
    if isinstance(verdict, v.Deny):
        draft.emit(evolve(_error(call, verdict.reason), denial="unattended" if verdict.unattended else "denied"))
    return verdict if isinstance(verdict, v.End) else None


def _dispatch(draft: Draft, slot: Slot) -> None:
    dispatch = Dispatch(draft.next_id, slot.call, draft.state.only_reads(slot), draft.state.config.mode)
    draft.emit(e.ToolStarted(dispatch.id, slot.call.id))
    for index, effect in enumerate(draft.effects):
        if isinstance(effect, RunToolBatch):
            draft.effects[index] = RunToolBatch((*effect.calls, dispatch))
            return
    draft.effects.append(RunToolBatch((dispatch,)))


def _error(call: ToolCall, text: str) -> e.ToolFinished:
    return e.ToolFinished(call.id, call.name, text, is_error=True)
