"""A transition under construction, and how policies are consulted into it."""

from collections.abc import Callable
from typing import Any, cast

from attrs import define, field

from fc_core import events as e
from fc_core import verdicts as v
from fc_core.checkpoints import Checkpoint
from fc_core.effects import Abort, Effect, EmitReminder, Perform
from fc_core.outcomes import Failed
from fc_core.payloads import Note, Reply, Request
from fc_core.policy import Policy
from fc_core.serde import storable
from fc_core.state import State
from fc_core.transcript import flaw_in

MAX_ASKS = 32
"""By one policy in one visit to a checkpoint."""


@define
class Draft:
    """Local to one call of `step`, which is why it may be mutable."""

    state: State
    now: float
    apply: Callable[[State, e.Event], State]
    events: list[e.Event] = field(factory=list)
    effects: list[Effect] = field(factory=list)
    resumed: tuple[e.Asked, Reply] | None = None
    """The ask that this input answers."""
    decider: str = ""
    """The policy that gave the last final verdict."""
    raised: list[tuple[str, Exception]] = field(factory=list)

    @property
    def next_id(self) -> int:
        return self.state.seq + 1

    def emit(self, event: e.Event) -> None:
        was_sound, self.state = self.state.fault is None, self.apply(self.state, event)
        if was_sound and (fault := self.state.fault) and fault.raised:
            self.raised.append((fault.policy, fault.raised))
        self.events.append(event)

    def remind(self, source: str, text: str) -> None:
        self.emit(e.Reminded(source, text))
        self.effects.append(EmitReminder(source, text))

    def ask(self, policy: str, checkpoint: str, request: Request, call_id: str = "", round: int = 1) -> None:
        self.effects.append(Perform(self.next_id, request))
        self.emit(e.Asked(self.next_id, policy, checkpoint, request, call_id, round))

    def abort_effects(self) -> None:
        if self.state.pending:
            self.effects.append(Abort(tuple(pending.id for pending in self.state.pending)))

    def is_suspended(self, checkpoint: type[Checkpoint], call_id: str) -> bool:
        pending = self.state.pending
        return bool(pending) and any(_is_at(each.ask, checkpoint, call_id) for each in pending)

    def consult(self, checkpoint: type[Checkpoint], call_id: str = "") -> v.Final | v.Pass | None:
        """Take the policies in order, from the one that was suspended here. None means that one still is."""
        if self.is_suspended(checkpoint, call_id):
            return None
        deciding = self.state.roster.deciding(checkpoint)
        asked, reply = None, None
        if self.resumed is not None and _is_at(self.resumed[0], checkpoint, call_id):
            names = [policy.name for _, policy in deciding]
            if self.resumed[0].policy in names:
                asked, reply = self.resumed
                deciding = deciding[names.index(asked.policy) :]
            self.resumed = None
        at = checkpoint(self.state, self.now, call_id, asked.request if asked else None, reply)
        for index, policy in deciding:
            try:
                said = getattr(policy, at.name)(self.state.own[index], at)
                if not isinstance(said, v.Pass):
                    self.decider = policy.name
                    verdict = self.hear(policy, said, at, asked.round if asked else 0)
                    if not isinstance(verdict, v.Pass):
                        return verdict
            except Exception as error:
                self.raised.append((policy.name, error))
                return v.End("error", error=policy_failure(policy.name, error))
            if asked or at.state is not self.state:
                at, asked = checkpoint(self.state, self.now, call_id), None
        return v.Pass()

    def hear(self, policy: Policy[Any], said: object, at: Checkpoint, rounds: int) -> v.Final | v.Pass | None:
        for verdict in said if isinstance(said, tuple) else (said,):
            if not isinstance(verdict, at.takes):
                raise TypeError(f"{at.name} cannot return {verdict!r:.80}")
            if isinstance(verdict, v.Ask):
                if rounds >= MAX_ASKS:
                    raise RuntimeError(f"it asked {MAX_ASKS} times in a row at {at.name}")
                self.ask(policy.name, at.name, storable(verdict.request), at.call_id, rounds + 1)
                return None
            if isinstance(verdict, v.Final):
                return storable(verdict)
            self._carry_out(storable(cast(v.Passing, verdict)), policy.name, at.call_id)
        return v.Pass()

    def _carry_out(self, verdict: v.Passing, policy: str, call_id: str) -> None:
        match verdict:
            case v.Pass():
                pass
            case Note():
                self.emit(verdict)
            case v.Remind():
                self.remind(policy, verdict.text)
            case v.Adjust():
                self.emit(e.Adjusted(policy, verdict.route, verdict.call, verdict.system))
            case v.Revise():
                self.emit(e.ToolRevised(call_id, verdict.arguments))
            case v.Amend():
                self.emit(e.ToolAmended(call_id, verdict.output))
            case v.Rewrite():
                edited = self.state.transcript.edited(verdict.edit)
                if flaw := flaw_in(edited.messages):
                    raise ValueError(f"after its rewrite, {flaw}")
                if edited.digest != self.state.transcript.digest:
                    self.emit(e.Invalidated(verdict.cause, verdict.edit))


def policy_failure(policy: str, error: Exception) -> Failed:
    return Failed("internal", f"The policy {policy!r} failed: {type(error).__name__}: {error}")


def _is_at(ask: e.Asked | None, checkpoint: type[Checkpoint], call_id: str) -> bool:
    return ask is not None and ask.checkpoint == checkpoint.name and ask.call_id == call_id
