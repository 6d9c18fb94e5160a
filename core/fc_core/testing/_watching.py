"""Watches policies at work: what each decides, what it raises, and whether it decides the same a second time.

The journal cannot tell. It holds what came of a verdict but not always who gave it, and of an exception only the text.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from attrs import asdict, define, evolve, field, fields, frozen

from fc_core._draft import policy_failure
from fc_core.checkpoints import Checkpoint
from fc_core.config import Change
from fc_core.events import Event, MaintenanceEnded, TurnEnded
from fc_core.inputs import Input
from fc_core.jsonvalue import JsonObject
from fc_core.machine import Transition, initial_state, step
from fc_core.policies.listeners import Listeners
from fc_core.policy import Policy, Roster
from fc_core.state import State
from fc_core.testing._invariants import Violation, require
from fc_core.testing._scripted_host import ScriptedHost
from fc_core.verdicts import Pass, Rewrite

_PURE = "A policy may use only its settings, `own` and `at`: no clock, randomness, files or other state."


class _Decision(NamedTuple):
    policy: str
    checkpoint: str
    verdicts: tuple[object, ...]
    """Those that did something."""


@define
class _Log:
    decisions: list[_Decision] = field(factory=list)
    errors: dict[str, Exception] = field(factory=dict)
    """By the words in which the machine reports them."""


class _Spy:
    """Stands in for a policy where the machine calls it."""

    def __init__(self, policy: Policy[Any], log: _Log) -> None:
        self.name, self._policy, self._log = policy.name, policy, log

    def fold(self, own: object, event: Event, state: State) -> object:
        try:
            return self._policy.fold(own, event, state)
        except Exception as error:
            self._log.errors[policy_failure(self.name, error).message] = error
            raise

    def __getattr__(self, checkpoint: str) -> Any:
        return self._decide

    def _decide(self, own: object, at: Checkpoint) -> object:
        try:
            said = getattr(self._policy, at.name)(own, at)
        except Exception as error:
            self._log.errors[policy_failure(self.name, error).message] = error
            raise
        verdicts = tuple(each for each in (said if isinstance(said, tuple) else (said,)) if _acts(each, at.state))
        self._log.decisions.append(_Decision(self.name, at.name, verdicts))
        return said


def _acts(verdict: object, state: State) -> bool:
    if isinstance(verdict, Rewrite):
        return state.transcript.edited(verdict.edit).digest != state.transcript.digest
    return not isinstance(verdict, Pass)


@frozen(eq=False)
class _WatchedRoster(Roster):
    """Only the machine meets the spies. `state.policies` and `state.policy` still give the policies themselves."""

    log: _Log = field(kw_only=True, repr=False)
    _spies: dict[type, Any] = field(factory=dict, init=False, repr=False)

    @classmethod
    def around(cls, roster: Roster, log: _Log) -> "_WatchedRoster":
        return cls(*(getattr(roster, each.name) for each in fields(Roster)), log=log)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Roster) and (self.policies, self.active) == (other.policies, other.active)

    def configured(self, settings: Mapping[str, JsonObject]) -> Roster:
        return self.around(super().configured(settings), self.log)

    def folding(self, event: type) -> Any:
        return self._spies[event] if event in self._spies else self._spy_on(event, super().folding(event))

    def deciding(self, checkpoint: type[Checkpoint]) -> Any:
        spies = self._spies
        return spies[checkpoint] if checkpoint in spies else self._spy_on(checkpoint, super().deciding(checkpoint))

    def _spy_on(self, occasion: type, policies: Sequence[tuple[int, Policy[Any]]]) -> Any:
        return self._spies.setdefault(occasion, tuple((index, _Spy(each, self.log)) for index, each in policies))


def _watched(state: State, log: _Log) -> State:
    if isinstance(state.roster, _WatchedRoster):
        return state
    return evolve(state, roster=_WatchedRoster.around(state.roster, log))


def given_in(change: Change) -> dict[str, Any]:
    return {name: value for name, value in asdict(change, recurse=False).items() if value is not None}


class WatchedHost(ScriptedHost):
    """What the simulator's schedules and the strategies' stories share."""

    def __init__(self, policies: Sequence[Policy[Any]], config: Change, may_raise: Collection[str]) -> None:
        self._log = _Log()
        self._decided: dict[int, list[_Decision]] = {}
        """By the number of the record."""
        # Listeners raises to end a turn whose plugin gave no answer.
        self._excused = tuple(f"The policy {name!r}" for name in (Listeners.name, *may_raise))
        super().__init__(policies, **given_in(evolve(config, policies=None)))
        if config.policies:
            self.configure(policies=config.policies)

    def feed(self, given: Input) -> Transition:
        self.state, self._log.decisions = _watched(self.state, self._log), []
        first = self.state.seq + 1
        transition = super().feed(given)
        self._decided[first], self._log.decisions = self._log.decisions, []
        return transition

    def acts(self, first: int = 0) -> Iterator[tuple[str, str]]:
        """Each policy's name and verdict, in the records from index `first` on."""
        for record in self.records[first:]:
            for decision in self._decided[record.seq]:
                yield from ((decision.policy, type(verdict).__name__) for verdict in decision.verdicts)

    def check_exceptions(self, events: Sequence[Event]) -> None:
        """The machine turns a policy's exception into an ending. Here it is raised again, with its traceback."""
        for event in events:
            text = event.error.message if isinstance(event, TurnEnded | MaintenanceEnded) and event.error else ""
            if text.startswith("The policy ") and not text.startswith(self._excused):
                raise Violation("no exception", text) from self._log.errors.get(text)

    def check_purity(self) -> None:
        """Gives the inputs to a new machine. Unlike `fc_core.replay`, it lets no difference pass, not even a word."""
        log = _Log()
        state = _watched(initial_state(self._policies), log)
        for record in self.records:
            log.decisions = []
            again = step(state, record.input)
            for first, second in zip_longest(self._decided[record.seq], log.decisions):
                if first != second:
                    name, checkpoint, _ = first or second
                    raise Violation(
                        "purity",
                        f"at {checkpoint} in record {record.seq}, the policy {name!r} said {_said(first)}, "
                        f"and given the same inputs again, {_said(second)}. {_PURE}",
                    )
            require(again.record == record, "purity", f"record {record.seq} comes out otherwise in a replay. {_PURE}")
            state = again.state
        for policy, own, replayed in zip(self._policies, self.state.own, state.own, strict=True):
            require(own == replayed, "purity", f"the policy {policy.name!r} folds another state in a replay. {_PURE}")


def _said(decision: _Decision | None) -> str:
    return "nothing" if decision is None else f"{', '.join(map(repr, decision.verdicts)) or 'Pass()':.300}"
