"""Decision replay: give the machine a journal's inputs again, and see whether it decides the same.

The replay never leaves the journal. Where an event is only worded differently, the recorded one is taken in its place,
so the sizes and digests that later decisions go by are the recorded ones too. After a divergence it goes on from the
recorded events.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, cast

from attrs import define, evolve, field, fields, frozen

from fc_core import events as e
from fc_core import inputs as i
from fc_core._decisions import decides_the_same, is_same, states_configuration
from fc_core._draft import Draft
from fc_core.config import Change, Config
from fc_core.machine import apply, decide, initial_state
from fc_core.policy import Policy
from fc_core.records import Record
from fc_core.state import State


@frozen(kw_only=True)
class Divergence:
    """A place where a replay departs from its journal."""

    record: int
    """Counted from 1."""
    turn: int
    step: int
    input: i.Input
    recorded: e.Event | str | None
    """An event, an effect's label, or None if the record holds no more."""
    replayed: e.Event | str | None


class Reworded(NamedTuple):
    """The same decision in other words."""

    record: int
    recorded: e.Event
    replayed: e.Event


def replay(
    records: Iterable[Record], policies: Sequence[Policy[Any]], *, vary: Callable[[Config], Change] | None = None
) -> Divergence | None:
    """The first divergence, or None if every input causes the decisions that the journal says it did.

    The journal names the policies that decide and holds their settings, so `policies` may hold more. If it lacks one,
    this raises LookupError. `vary` gets each configuration that the session had and returns what to change in it. Then
    only decisions are compared, not the events that merely state the configuration.
    """
    return next((each for each in departures(records, policies, vary) if isinstance(each, Divergence)), None)


def departures(
    records: Iterable[Record], policies: Sequence[Policy[Any]], vary: Callable[[Config], Change] | None = None
) -> Iterator[Divergence | Reworded]:
    """All that `replay` meets, in order. A record has one divergence at most."""
    state, config = initial_state(policies), Config()
    for number, record in enumerate(records, 1):
        require_policies(record, policies)
        given = record.input
        if vary and isinstance(given, i.Configure | i.Recover):
            config = config.changed(given.change)
            given = evolve(given, change=varied(config, vary))
        draft = _Following(state, given.at, apply, record=record, is_varied=vary is not None)
        effects = decide(draft, given).record.effects
        draft.finish(effects)
        yield from (Reworded(number, *pair) for pair in draft.reworded)
        state = draft.state
        if draft.parting:
            state, recorded, replayed = draft.parting
            turn = state.turn
            yield Divergence(
                record=number,
                turn=turn.number,
                step=turn.step,
                input=record.input,
                recorded=recorded,
                replayed=replayed,
            )
            for event in record.events[draft.followed :]:
                state = apply(state, event)


def require_policies(record: Record, policies: Sequence[Policy[Any]]) -> None:
    if isinstance(record.input, i.Configure | i.Recover):
        missing = set(record.input.change.policies or ()) - {policy.name for policy in policies}
        if missing:
            raise LookupError(f"The session used policies that were not given: {', '.join(sorted(missing))}.")


def varied(config: Config, vary: Callable[[Config], Change]) -> Change:
    """The whole configuration, so that what is pinned stays so whatever the session changed."""
    changed = config.changed(vary(config))
    return Change(**{each.name: getattr(changed, each.name) for each in fields(Change)})


@define(kw_only=True)
class _Following(Draft):
    """Checks each event against the record as it is emitted."""

    record: Record
    is_varied: bool
    followed: int = 0
    """How many of the record's events the state holds."""
    reworded: list[tuple[e.Event, e.Event]] = field(factory=list)
    parting: tuple[State, e.Event | str | None, e.Event | str | None] | None = None
    """The last state that agrees, what was recorded there and what happens now."""

    def emit(self, event: e.Event) -> None:
        if self.parting:
            Draft.emit(self, event)
        elif self.is_varied and states_configuration(event):
            # Ids are sequence numbers, so these events are counted as the journal has them, however many there are now.
            seq = self.state.seq
            Draft.emit(self, event)
            self.state = evolve(self.state, seq=seq)
        else:
            Draft.emit(self, self._checked(event))

    def finish(self, effects: Sequence[str]) -> None:
        if self.parting:
            return
        if left := self._next_recorded():
            self.parting = (self.state, left, None)
        elif not self.is_varied and tuple(effects) != tuple(self.record.effects):
            recorded, replayed = next(pair for pair in zip_longest(self.record.effects, effects) if pair[0] != pair[1])
            self.parting = (self.state, recorded, replayed)

    def _checked(self, event: e.Event) -> e.Event:
        recorded = self._next_recorded()
        if self.is_varied and type(recorded) is type(event) and hasattr(event, "effect"):
            event = evolve(cast(Any, event), effect=cast(Any, recorded).effect)
        if is_same(recorded, event):
            self.followed += 1
            return event
        if recorded is None or not decides_the_same(recorded, event, self.record.input):
            self.parting = (self.state, recorded, event)
            return event
        self.followed += 1
        self.reworded.append((recorded, event))
        return recorded

    def _next_recorded(self) -> e.Event | None:
        while self.followed < len(self.record.events):
            event = self.record.events[self.followed]
            if not (self.is_varied and states_configuration(event)):
                return event
            self.followed += 1
            self.state = evolve(self.state, seq=self.state.seq + 1)
        return None
