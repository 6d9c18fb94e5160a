"""What other settings or policies would have decided in a recorded session.

The session itself stays as it was: the model's answers, the tools' results and the history. The machine is run over
the journal only to find the checkpoints, and takes its verdicts from the recorded events (`_Playing`). At each
checkpoint the policies on trial are consulted beside it (`trial`), and the two sides' acts are compared (`acts`).

So the policies on trial remember what they did themselves, as a warning that was given, and no difference sets off
others merely by shifting the events that follow it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from attrs import define, evolve, field, frozen

from fc_core import checkpoints as at
from fc_core import events as e
from fc_core import verdicts as v
from fc_core._draft import Draft
from fc_core.backtest.acts import MACHINE, Act, Kind, acts_in, compared, final_act, is_by_a_policy, is_rewrite
from fc_core.backtest.trial import Inspector, Shadow, Trial
from fc_core.config import Change, Config
from fc_core.machine import apply, decide, initial_state
from fc_core.messages import ToolCall
from fc_core.policy import Policy
from fc_core.records import Record
from fc_core.replay import require_policies, varied
from fc_core.state import Stage, State


@frozen(kw_only=True)
class Found:
    """One policy decides otherwise at one checkpoint."""

    turn: int
    step: int
    policy: str
    kind: Kind
    call: ToolCall | None
    recorded: tuple[Act, ...]
    now: tuple[Act, ...]


def differences(
    records: Iterable[Record], policies: Sequence[Policy[Any]], vary: Callable[[Config], Change], inspect: Inspector
) -> Iterator[Found]:
    """The arguments are those of `replay`. `inspect` says what a call touches, where the journal does not."""
    state = initial_state(policies)
    comparison = _Comparison(Shadow(state), vary, inspect)
    for record in records:
        require_policies(record, policies)
        draft = _Playing(state, record.input.at, apply, recorded=record.events, comparison=comparison)
        try:
            decide(draft, record.input)
        except _Lost:
            is_lost = True
        else:
            is_lost = draft.upcoming is not None
        if is_lost:
            comparison.lost(draft.state, draft.upcoming)
            while draft.upcoming:
                draft.emit(draft.upcoming)
        state = draft.state
        yield from comparison.found
        comparison.found.clear()
    comparison.close_all()
    yield from comparison.found


class _Lost(Exception):
    """Given the recorded verdicts, the machine does something else than the journal says."""


@define
class _Visit:
    """One consultation, which lasts over several records if a policy asks something."""

    turn: int
    step: int
    call: ToolCall | None
    trial: Trial
    recorded: list[Act] = field(factory=list)


@define
class _Comparison:
    shadow: Shadow
    vary: Callable[[Config], Change]
    inspect: Inspector
    visits: dict[tuple[type[at.Checkpoint], str], _Visit] = field(factory=dict)
    found: list[Found] = field(factory=list)
    is_stopped: bool = False
    """The running turn would have ended by now, so the rest of it is not judged."""

    def follow(self, before: State, event: e.Event) -> None:
        """Takes in an event that happens whoever decides."""
        if isinstance(event, e.Configured):
            event = e.Configured(self.shadow.config.news_in(varied(before.config.changed(event.change), self.vary)))
        elif isinstance(event, e.Aborting | e.Closing | e.MaintenanceEnded) or (
            isinstance(event, e.Recovered) and not before.is_waiting
        ):
            self.close_all()
        elif isinstance(event, e.TurnEnded):
            self.is_stopped = False
        self.shadow.follow(before, event)

    def visit(self, state: State, checkpoint: type[at.Checkpoint], call_id: str) -> _Visit:
        if (key := (checkpoint, call_id)) not in self.visits:
            call = state.turn.slot(call_id).call if call_id else None
            trial = Trial(self.shadow, checkpoint, call_id, self.inspect)
            self.visits[key] = _Visit(state.turn.number, state.turn.step, call, trial)
        return self.visits[key]

    def close(self, key: tuple[type[at.Checkpoint], str]) -> None:
        visit = self.visits.pop(key)
        if self.is_stopped:
            return
        for policy, kind, recorded, now in compared(visit.recorded, visit.trial.acts):
            self.found.append(
                Found(
                    policy=policy,
                    kind=kind,
                    recorded=recorded,
                    now=now,
                    turn=visit.turn,
                    step=visit.step,
                    call=visit.call,
                )
            )
            self.is_stopped |= kind == "stopped"
            if key[0] is at.BeforeRequest and any(act.stays_due for act in now):
                self.shadow.resting.add(policy)

    def close_all(self) -> None:
        for key in list(self.visits):
            self.close(key)

    def lost(self, state: State, recorded: e.Event | None) -> None:
        self.close_all()
        was = (Act(MACHINE, "other", recorded.type),) if recorded else ()
        now = (Act(MACHINE, "other", "something else: fc-agent replay says what"),)
        turn = state.turn
        self.found.append(
            Found(turn=turn.number, step=turn.step, policy=MACHINE, kind="other", call=None, recorded=was, now=now)
        )


@define(kw_only=True)
class _Playing(Draft):
    """Emits the recorded events, and gives the recorded verdicts."""

    recorded: Sequence[e.Event]
    comparison: _Comparison

    @property
    def upcoming(self) -> e.Event | None:
        return self.recorded[len(self.events)] if len(self.events) < len(self.recorded) else None

    def emit(self, event: e.Event) -> None:
        if (recorded := self.upcoming) is None or type(recorded) is not type(event):
            raise _Lost
        if not is_by_a_policy(recorded):
            self.comparison.follow(self.state, recorded)
        Draft.emit(self, recorded)

    def consult(self, checkpoint: type[at.Checkpoint], call_id: str = "") -> v.Final | v.Pass | None:
        if self.is_suspended(checkpoint, call_id):
            return None
        if checkpoint is at.Guard and self.state.turn.slot(call_id).stage is not Stage.CLEARED:
            return v.Pass()  # It follows `before_tool` at once, and was judged with it.
        comparison, before, resumed = self.comparison, self.state, self.resumed
        visit = comparison.visit(before, checkpoint, call_id)
        if resumed and (resumed[0].checkpoint, resumed[0].call_id) == (checkpoint.name, call_id):
            visit.trial.replies.append(resumed)
            self.resumed = None
        said = self._play_passing_verdicts()
        verdict = None if said and isinstance(said[-1], e.Asked) else self._final_verdict(checkpoint, call_id)
        acts = [*acts_in(said), *final_act(verdict, before, self.upcoming)]
        if not all(act.policy for act in acts):
            acts = _attributed(acts, _Witness(before, self.now, apply, resumed=resumed), checkpoint, call_id)
        visit.recorded += acts
        comparison.shadow.resting -= {act.policy for act in acts}
        rewrites = [event for event in said if is_rewrite(event)]
        if not comparison.is_stopped:
            visit.trial.go_on(before, self.now, rewrites, None if verdict is None else self.upcoming, verdict is None)
        for rewrite in rewrites:  # Those that the trial did not make. The history has them all the same.
            comparison.follow(before, rewrite)
        if verdict is not None:
            comparison.close((checkpoint, call_id))
        return verdict

    def _play_passing_verdicts(self) -> list[e.Event]:
        said: list[e.Event] = []
        while (event := self.upcoming) and is_by_a_policy(event) and not isinstance(event, e.Continued):
            said.append(event)
            Draft.emit(self, event)
            if isinstance(event, e.Asked):
                break
        return said

    def _final_verdict(self, checkpoint: type[at.Checkpoint], call_id: str) -> v.Final | v.Pass:
        """The event that follows shows it."""
        match event := self.upcoming:
            case e.Aborting(ending=ending) | e.Closing(ending=ending):
                return v.End(ending.stop_reason, ending.detail, ending.error)
            case e.ToolFinished() if checkpoint in (at.BeforeTool, at.Guard) and event.id == call_id:
                return v.Deny(event.output, event.denial == "unattended") if event.denial else v.Reject(event.output)
            case e.Continued(policy=policy):
                reminder = self.recorded[len(self.events) + 1]
                self.decider = policy
                return v.Continue(reminder.text if isinstance(reminder, e.Reminded) else "")
            case e.RetryScheduled(delay_s=delay_s):
                return v.Retry(delay_s)
            case e.MaintenanceEnded(error=error):
                return v.Handled(error)
            case _:
                return v.Pass()


@define
class _Witness(Draft):
    """Not every event names its policy. Consulting the session's own policies again shows who acted."""

    acts: list[Act] = field(factory=list)

    def emit(self, event: e.Event) -> None:
        self.acts += acts_in([event], self.decider)
        Draft.emit(self, event)


def _attributed(acts: list[Act], witness: _Witness, checkpoint: type[at.Checkpoint], call_id: str) -> list[Act]:
    state, verdict = witness.state, witness.consult(checkpoint, call_id)
    if checkpoint is at.BeforeTool and isinstance(verdict, v.Pass):
        verdict = witness.consult(at.Guard, call_id)
    authors = {act.verb: act.policy for act in (*witness.acts, *final_act(verdict, state, None, witness.decider))}
    return [act if act.policy else evolve(act, policy=authors.get(act.verb, "")) for act in acts]
