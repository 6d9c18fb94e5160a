"""An event does not hold its own number. For the events that a host was handed, this knows it while they live."""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from fc_core.events import Answered, Event
from fc_core.machine import apply, initial_state
from fc_core.policies.context.cache_watch import CacheWatch
from fc_core.state import State


class Place(NamedTuple):
    seq: int
    cache: str | None
    """For an answer: how the provider's cache did."""
    event: "weakref.ref[Event]"


_places: dict[int, Place] = {}


def number(event: Event, seq: int, state: State) -> None:
    if id(event) not in _places:
        watch = state.policy(CacheWatch) if isinstance(event, Answered) else None
        cache = state.state_of(watch).status if watch else None
        _places[id(event)] = Place(seq, cache, weakref.ref(event, partial(_places.pop, id(event))))


def numbered_after(since: int, events: Sequence[Event]) -> list[Event]:
    """`events` are all of a session's so far. How the cache did for an answer follows from those before it."""
    state = initial_state([CacheWatch()])
    for seq, event in enumerate(events, 1):
        state = apply(state, event)
        if seq > since:
            number(event, seq, state)
    return list(events[since:])


def place_of(event: Event) -> Place:
    if id(event) not in _places:
        raise ValueError("This event has no number. Pass one that came from stream, updates or subscribe.")
    return _places[id(event)]
