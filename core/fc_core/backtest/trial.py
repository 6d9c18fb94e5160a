"""The policies on trial: their state beside the recorded one, and their consultation at one checkpoint."""

from collections.abc import Callable
from typing import Any, TypeAlias, cast

from attrs import define, evolve, field

from fc_core import checkpoints as at
from fc_core import events as e
from fc_core import verdicts as v
from fc_core._batching import unrunnable
from fc_core._decisions import worded_as
from fc_core._draft import Draft, policy_failure
from fc_core._fold import changes_from
from fc_core.backtest.acts import MACHINE, Act, acts_in, final_act, is_rewrite
from fc_core.config import Config
from fc_core.machine import apply
from fc_core.messages import ToolCall
from fc_core.outcomes import Failed
from fc_core.payloads import Reply
from fc_core.policies import Access, Approval, Approve, AskUser, CallModel, Inspect, UserSaid
from fc_core.policies.memory import Recall, Recalled
from fc_core.policies.roles import role_of
from fc_core.policy import Policy
from fc_core.state import Stage, State

Inspector: TypeAlias = Callable[[State, ToolCall], Reply]

_OWN_FIELDS = ("config", "roster", "own", "fault")


class Shadow:
    """The parts of a state that depend on who decides. All else is taken from the recorded state."""

    def __init__(self, state: State) -> None:
        self.keep(state)
        self.resting: set[str] = set()
        """Policies whose wish was reported and not granted. They rest until they act in the journal."""

    @property
    def config(self) -> Config:
        config: Config = self._values["config"]
        return config

    def over(self, recorded: State) -> State:
        return State(*(vars(recorded) | self._values).values())

    def keep(self, state: State) -> None:
        self._values: dict[str, Any] = {name: getattr(state, name) for name in _OWN_FIELDS}

    def follow(self, before: State, event: e.Event) -> None:
        is_fresh_start = isinstance(event, e.TurnStarted) or is_rewrite(event)
        if is_fresh_start:
            self.resting.clear()
        if (
            is_fresh_start
            or isinstance(event, e.Configured | e.TurnEnded)
            or self._values["roster"].folding(type(event))
        ):
            self.keep(apply(self.over(before), event))


@define(kw_only=True)
class _Trying(Draft):
    rewrites: list[e.Event]
    """The recorded ones. History stays as the model saw it, so no other is made."""

    def emit(self, event: e.Event) -> None:
        if is_rewrite(event):
            self.state = self.apply(self.state, self.rewrites.pop(0)) if self.rewrites else self.state
        else:
            self.state = self.apply(self.state, event)
        self.events.append(event)


@define
class Trial:
    """It waits where the recorded consultation waits, so that each reply meets the state that it met then."""

    shadow: Shadow
    checkpoint: type[at.Checkpoint]
    call_id: str
    inspect: Inspector
    replies: list[tuple[e.Asked, Reply]] = field(factory=list)
    """Those of the recorded consultation that are still unused."""
    acts: list[Act] = field(factory=list)
    _heard: set[tuple[type, str]] = field(factory=set)
    _asked: e.Asked | None = None
    _to_the_call: list[e.Event] = field(factory=list)
    _is_over: bool = False

    def go_on(self, recorded: State, now: float, rewrites: list[e.Event], then: e.Event | None, may_wait: bool) -> None:
        """`then` is the event that follows the recorded consultation. Takes from `rewrites` those that it makes."""
        if self._is_over:
            return
        state = self.shadow.over(recorded)
        for event in self._to_the_call:
            state = evolve(state, **changes_from(state, event))
        draft = _Trying(state, now, apply, rewrites=rewrites)
        verdict = self._consult(draft, recorded, then, may_wait)
        self.shadow.keep(draft.state)
        self._to_the_call += [each for each in draft.events if isinstance(each, e.ToolRevised | e.ToolAmended)]
        if isinstance(verdict, v.Final):
            self._is_over = True
            self.acts += final_act(verdict, state, None, draft.decider)
        elif isinstance(then, e.ToolStarted) and _must_wait(state, recorded):
            self.acts.append(Act(MACHINE, "other", "waits for the calls that run"))

    def _consult(
        self, draft: _Trying, recorded: State, then: e.Event | None, may_wait: bool
    ) -> v.Final | v.Pass | None:
        state, checkpoints = draft.state, [self.checkpoint]
        if state.fault and not recorded.fault and state.in_turn:
            draft.decider = state.fault.policy
            return v.End("error", error=state.fault.error)
        if self.checkpoint is at.BeforeTool:
            if refusal := unrunnable(state, state.turn.slot(self.call_id).call):
                draft.decider = MACHINE
                return refusal
            checkpoints += [] if may_wait or isinstance(then, e.ToolCleared) else [at.Guard]
        resting = self.shadow.resting if self.checkpoint is at.BeforeRequest else ()
        for checkpoint in checkpoints:
            for index, policy in state.roster.deciding(checkpoint):
                if (checkpoint, policy.name) in self._heard or policy.name in resting:
                    continue
                verdict = self._hear(draft, recorded, checkpoint, index, policy, may_wait)
                if isinstance(verdict, v.Continue):
                    draft.emit(e.Continued(policy.name))
                    draft.remind(policy.name, verdict.reminder)
                if not isinstance(verdict, v.Pass):
                    return verdict
                self._heard.add((checkpoint, policy.name))
        return v.Pass()

    def _hear(
        self, draft: Draft, recorded: State, kind: type[at.Checkpoint], index: int, policy: Policy[Any], may_wait: bool
    ) -> v.Final | v.Pass | None:
        """One policy, through all its asks. None means that it waits for a recorded reply."""
        draft.decider = policy.name
        while True:
            asked, reply = self._asked, None
            if asked:
                reply = self._recorded_reply(asked)
                if reply is None and may_wait:
                    return None
                self._asked = None
                if (reply := reply or self._stand_in(asked, draft.state)) is None:
                    what = f"its answer to {asked.request.type} is not known"
                    self.acts.append(Act(policy.name, "other", what, stays_due=True))
                    return v.Pass()
                reply = _in_the_sandbox(reply, draft.state, recorded, self.call_id)
                draft.emit(e.Settled(asked.effect))
            moment = kind(draft.state, draft.now, self.call_id, asked.request if asked else None, reply)
            start = len(draft.events)
            try:
                said = getattr(policy, kind.name)(draft.state.own[index], moment)
                if isinstance(said, v.Pass):
                    return said
                verdict = draft.hear(policy, said, moment, asked.round if asked else 0)
            except Exception as error:
                verdict = v.End("error", error=policy_failure(policy.name, error))
            self.acts += acts_in(draft.events[start:], policy.name)
            if verdict is not None:
                return verdict
            self._asked = cast(e.Asked, draft.events[-1])

    def _recorded_reply(self, asked: e.Asked) -> Reply | None:
        for index, (then, reply) in enumerate(self.replies):
            # A person approves the call, whichever rules are offered with it.
            is_approval = isinstance(asked.request, Approve) and isinstance(then.request, Approve)
            if then.policy == asked.policy and (is_approval or then.request == worded_as(then.request, asked.request)):
                del self.replies[index]
                return reply
        return None

    def _stand_in(self, asked: e.Asked, state: State) -> Reply | None:
        """For what nobody asked at the time."""
        match asked.request:
            case Inspect(call_id=call_id):
                return self.inspect(state, state.turn.slot(call_id).call)
            case Approve():
                return Approval("once")
            case AskUser():
                return UserSaid(None)
            case Recall():
                return Recalled()
            case CallModel():
                return Failed("internal", "A backtest calls no model.")
            case _:
                return None


def _in_the_sandbox(reply: Reply, state: State, recorded: State, call_id: str) -> Reply:
    """Only auto mode looks for the sandbox, so a session in another mode does not say whether there was one."""
    if not isinstance(reply, Access) or state.config.mode != "auto" or recorded.config.mode == "auto":
        return reply
    return evolve(reply, sandboxed=role_of(state.config, state.turn.slot(call_id).call.name) == "command")


def _must_wait(state: State, recorded: State) -> bool:
    running = sum(slot.stage is Stage.RUNNING for slot in state.turn.slots)
    return state.config.max_parallel <= running < recorded.config.max_parallel and state.turn.nested is None
