"""Decision replay: give the machine a journal's inputs again, and see whether it decides the same."""

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias, cast

from attrs import evolve, fields, frozen

from fc_core import events as e
from fc_core import inputs as i
from fc_core.config import Change, Config
from fc_core.jsonvalue import canonical
from fc_core.machine import apply, initial_state, step
from fc_core.policy import Policy
from fc_core.records import Record
from fc_core.serde import to_json

_Difference: TypeAlias = tuple[int, e.Event | str | None, e.Event | str | None]
"""How many of the replayed events agree, and then what was recorded and what happens now."""


@frozen(kw_only=True)
class Divergence:
    """The first place where a replay departs from its journal."""

    record: int
    """Counted from 1."""
    turn: int
    step: int
    input: i.Input
    recorded: e.Event | str | None
    """An event, an effect's label, or None if the record holds no more."""
    replayed: e.Event | str | None


def replay(
    records: Iterable[Record], policies: Sequence[Policy[Any]], *, vary: Callable[[Config], Change] | None = None
) -> Divergence | None:
    """None if every input causes what the journal says it did.

    The journal names the policies that decide and holds their settings, so `policies` may hold more. If it lacks one,
    this raises LookupError. `vary` gets each configuration that the session had and returns what to change in it. Then
    only decisions are compared, not the events that merely state the configuration.
    """
    state = initial_state(policies)
    variation = None if vary is None else _Variation(vary)
    for number, record in enumerate(records, 1):
        _require_policies(record, policies)
        transition = step(state, variation.input_for(record) if variation else record.input)
        now = transition.record
        if difference := variation.difference(record, now) if variation else _difference(record, now):
            agreeing, recorded, replayed = difference
            for event in now.events[:agreeing]:
                state = apply(state, event)
            turn = state.turn
            return Divergence(
                record=number,
                turn=turn.number,
                step=turn.step,
                input=record.input,
                recorded=recorded,
                replayed=replayed,
            )
        state = transition.state
    return None


def _require_policies(record: Record, policies: Sequence[Policy[Any]]) -> None:
    if isinstance(record.input, i.Configure | i.Recover):
        missing = set(record.input.change.policies or ()) - {policy.name for policy in policies}
        if missing:
            raise LookupError(f"The session used policies that were not given: {', '.join(sorted(missing))}.")


def _difference(then: Record, now: Record) -> _Difference | None:
    for index, (recorded, replayed) in enumerate(zip_longest(then.events, now.events)):
        if not _same(recorded, replayed):
            return index, recorded, replayed
    for recorded_label, replayed_label in zip_longest(then.effects, now.effects):
        if recorded_label != replayed_label:
            return len(now.events), recorded_label, replayed_label
    return None


def _same(recorded: e.Event | None, replayed: e.Event | None) -> bool:
    """A journal gives back lists for tuples, and `Unknown` for a class that nobody has imported."""
    return recorded == replayed or canonical(to_json(recorded)) == canonical(to_json(replayed))


class _Variation:
    """Another configuration may need fewer events to state. Ids are sequence numbers, so they have to be mapped."""

    def __init__(self, vary: Callable[[Config], Change]) -> None:
        self._vary = vary
        self._recorded = Config()
        self._effects: dict[int, int] = {}
        self._messages: dict[str, str] = {}

    def input_for(self, record: Record) -> i.Input:
        match given := record.input:
            case i.Configure() | i.Recover():
                self._recorded = self._recorded.changed(given.change)
                varied = self._recorded.changed(self._vary(self._recorded))
                return evolve(
                    given, change=Change(**{each.name: getattr(varied, each.name) for each in fields(Change)})
                )
            case i.Outcome() | i.Progress() if given.id is not None:
                return evolve(given, id=self._effects.get(given.id, given.id))
            case i.EditQueued():
                return evolve(given, id=self._messages.get(given.id, given.id))
            case _:
                return given

    def difference(self, then: Record, now: Record) -> _Difference | None:
        absent = (len(now.events), None)
        for (was_at, recorded), (index, replayed) in zip_longest(_decisions(then), _decisions(now), fillvalue=absent):
            self._effects[then.seq + was_at] = now.seq + index
            if not _same(self._renumbered(recorded, replayed), replayed):
                return index, recorded, replayed
        return None

    def _renumbered(self, recorded: e.Event | None, replayed: e.Event | None) -> e.Event | None:
        match recorded, replayed:
            case e.Inserted(item=item), e.Inserted(item=twin):
                self._messages[item.id] = twin.id
                return e.Inserted(evolve(item, id=twin.id))
            case e.Edited() as edited, _:
                return evolve(edited, id=self._messages[edited.id])
            case (e.Claimed() | e.Discarded()) as taken, _:
                return evolve(taken, ids=tuple(self._messages[each] for each in taken.ids))
            case e.RequestSent() as sent, e.RequestSent(digest=digest):
                # The digest also covers what states the configuration. All else in it has been compared.
                return evolve(sent, effect=self._effects[sent.effect], digest=digest)
            case _ if (effect := getattr(recorded, "effect", None)) in self._effects:
                return cast(e.Event, evolve(cast(Any, recorded), effect=self._effects[effect]))
            case _:
                return recorded


def _decisions(record: Record) -> list[tuple[int, e.Event]]:
    return [(index, event) for index, event in enumerate(record.events) if not _states_configuration(event)]


def _states_configuration(event: e.Event) -> bool:
    match event:
        case e.Configured() | e.HeaderSet() | e.SystemUpdated() | e.Reminded(source="mode_notice"):
            return True
        case e.Invalidated(cause="route" | "tools" | "system"):
            return True
        case _:
            return False
