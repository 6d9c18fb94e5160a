"""Watches policies at work: what each decides, what it raises, and whether it decides the same a second time.

The journal cannot tell. It holds what came of a verdict but not always who gave it, and of an exception only the text.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from attrs import asdict, define, evolve, field

from fc_core._draft import Draft, policy_failure
from fc_core.checkpoints import Checkpoint
from fc_core.config import Change
from fc_core.events import Event, Invalidated, MaintenanceEnded, TurnEnded
from fc_core.inputs import Input
from fc_core.machine import Transition, apply, decide, initial_state
from fc_core.messages import UserMessage
from fc_core.policies import CompactionPartner
from fc_core.policies.listeners import Listeners
from fc_core.policy import Policy
from fc_core.state import State
from fc_core.testing._invariants import Violation, require
from fc_core.testing._scripted_host import ScriptedHost
from fc_core.verdicts import Final, Pass, Rewrite

OUTCOMES_TO_REST = 1_000
"""Once the faults stop, a session must be idle within so many outcomes."""
_PURE = "A policy may use only its settings, `own` and `at`: no clock, randomness, files or other state."


class _Place(NamedTuple):
    """Where in one transition a policy spoke."""

    visit: int
    """Counts the transition's visits to checkpoints."""
    checkpoint: str
    policy: str


_Decisions: TypeAlias = dict[_Place, tuple[object, ...]]
"""The verdicts that did something, in the order in which they were given."""


@define
class _Overheard(Draft):
    """A draft that notes each verdict as the machine hears it. A policy that passes costs nothing here."""

    visits: int = 0
    decisions: _Decisions = field(factory=dict)

    def consult(self, checkpoint: type[Checkpoint], call_id: str = "") -> Final | Pass | None:
        self.visits += 1
        return Draft.consult(self, checkpoint, call_id)

    def hear(self, policy: Policy[Any], said: object, at: Checkpoint, rounds: int) -> Final | Pass | None:
        if verdicts := tuple(each for each in (said if isinstance(said, tuple) else (said,)) if _acts(each, at.state)):
            self.decisions[_Place(self.visits, at.name, policy.name)] = verdicts
        return Draft.hear(self, policy, said, at, rounds)


def _acts(verdict: object, state: State) -> bool:
    if isinstance(verdict, Rewrite):
        return state.transcript.edited(verdict.edit).digest != state.transcript.digest
    return not isinstance(verdict, Pass)


def _restaters(state: State, event: Invalidated) -> Iterator[str]:
    """The partners whose texts a compaction carries over. They give no verdict of their own."""
    span = event.edit.span if event.edit else None
    carried = "\n".join(each.text for each in (span.replacement if span else ()) if isinstance(each, UserMessage))
    for policy in state.policies:
        texts = policy.restated(state.state_of(policy), "") if isinstance(policy, CompactionPartner) else ()
        if any(text.strip().partition("\n")[0] in carried for text in texts):  # The rest of a text may be cut.
            yield policy.name


def given_in(change: Change) -> dict[str, Any]:
    return {name: value for name, value in asdict(change, recurse=False).items() if value is not None}


class WatchedHost(ScriptedHost):
    """What the simulator's schedules and the strategies' stories share."""

    def __init__(self, policies: Sequence[Policy[Any]], config: Change, may_raise: Collection[str]) -> None:
        self._decided: dict[int, _Decisions] = {}
        """By the number of the record, like `_restated`."""
        self._restated: dict[int, list[str]] = {}
        self._errors: dict[str, Exception] = {}
        """By the words in which the machine reports them."""
        # Listeners raises to end a turn whose plugin gave no answer.
        self._excused = tuple(f"The policy {name!r}" for name in (Listeners.name, *may_raise))
        super().__init__(policies, **given_in(evolve(config, policies=None)))
        if config.policies:
            self.configure(policies=config.policies)

    def _step(self, given: Input) -> Transition:
        draft, first = _Overheard(self.state, given.at, self._apply), self.state.seq + 1
        self._decided[first], self._restated[first] = draft.decisions, []
        transition = decide(draft, given)
        for name, error in transition.raised:
            self._errors[policy_failure(name, error).message] = error
        return transition

    def _apply(self, state: State, event: Event) -> State:
        if isinstance(event, Invalidated) and event.cause == "compaction":
            self._restated[self.state.seq + 1] += _restaters(state, event)
        state = apply(state, event)
        if state.fault and state.fault.raised:  # A transition reports only the first fold that raises.
            self._errors[state.fault.error.message] = state.fault.raised
        return state

    def acts(self, first: int = 0) -> Iterator[tuple[str, str]]:
        """Each policy's name and verdict, in the records from index `first` on."""
        for record in self.records[first:]:
            for place, verdicts in self._decided[record.seq].items():
                yield from ((place.policy, type(verdict).__name__) for verdict in verdicts)
            yield from ((name, "restated") for name in self._restated[record.seq])

    def check_exceptions(self, events: Sequence[Event]) -> None:
        """The machine turns a policy's exception into an ending. Here it is raised again, with its traceback."""
        for event in events:
            text = event.error.message if isinstance(event, (TurnEnded, MaintenanceEnded)) and event.error else ""
            if text.startswith("The policy ") and not text.startswith(self._excused):
                raise Violation("no exception", text) from self._errors.get(text)

    def check_purity(self) -> None:
        """Gives the inputs to a new machine. Unlike `fc_core.replay`, it lets no difference pass, not even a word."""
        state = initial_state(self._policies)
        for record in self.records:
            draft = _Overheard(state, record.input.at, apply)
            again = decide(draft, record.input)
            if draft.decisions != self._decided[record.seq]:
                raise Violation("purity", self._first_difference(record.seq, draft.decisions))
            require(again.record == record, "purity", f"record {record.seq} comes out otherwise in a replay. {_PURE}")
            state = again.state
        for policy, own, replayed in zip(self._policies, self.state.own, state.own, strict=True):
            require(own == replayed, "purity", f"the policy {policy.name!r} folds another state in a replay. {_PURE}")

    def _first_difference(self, seq: int, second: _Decisions) -> str:
        first, order = self._decided[seq], [policy.name for policy in self._policies]
        differing = (place for place in first | second if first.get(place) != second.get(place))
        place = min(differing, key=lambda place: (place.visit, order.index(place.policy)))
        said, again = (", ".join(map(repr, each.get(place, [Pass()]))) for each in (first, second))
        return (
            f"at {place.checkpoint} in record {seq}, the policy {place.policy!r} said {said:.300}, "
            f"and given the same inputs again, {again:.300}. {_PURE}"
        )
