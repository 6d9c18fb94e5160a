"""A journal cut into turns, the unit in which most properties of a policy are stated."""

from collections.abc import Iterable
from typing import TypeVar

from attrs import define, field

from fc_core import events as e
from fc_core.config import ModelRequest
from fc_core.inputs import Outcome
from fc_core.machine import apply, initial_state
from fc_core.payloads import Reply, Request
from fc_core.records import Record
from fc_core.transcript import Transcript

E = TypeVar("E")


@define(repr=False)
class TurnLog:
    """All that happened in one turn."""

    events: list[e.Event] = field(factory=list)
    requests: list[ModelRequest] = field(factory=list)
    """What the model was sent, retries included."""
    rewrites: list[tuple[Transcript, Transcript]] = field(factory=list)
    """The history before and after each pruning or compaction."""
    asks: list[tuple[Request, Reply]] = field(factory=list)
    """What policies asked the host, each with its reply."""

    @property
    def result(self) -> e.TurnEnded:
        return self.seen(e.TurnEnded)[-1]

    def seen(self, kind: type[E]) -> list[E]:
        """The events of one class."""
        return [event for event in self.events if isinstance(event, kind)]

    def replies_to(self, kind: type[Request]) -> list[Reply]:
        """The replies to one class of request, `Failed` and `Aborted` among them."""
        return [reply for request, reply in self.asks if isinstance(request, kind)]

    def __repr__(self) -> str:
        return "".join(f"<turn {end.turn}, {end.stop_reason}>" for end in self.seen(e.TurnEnded)) or "<open turn>"


def turns(records: Iterable[Record]) -> list[TurnLog]:
    """The turns that have ended, given a session's records from the first."""
    ended: list[TurnLog] = []
    state, turn = initial_state(), TurnLog()
    for record in records:
        for event in record.events:
            before, state = state, apply(state, event)
            if not (before.in_turn or state.in_turn):
                continue
            turn.events.append(event)
            match event, record.input:
                case e.RequestSent(), _ if state.header:
                    turn.requests.append(ModelRequest(state.header, state.transcript.messages, state.config.session_id))
                case e.Invalidated(cause="prune" | "compaction"), _:
                    turn.rewrites.append((before.transcript, state.transcript))
                case e.Settled(effect), Outcome(reply=reply):
                    turn.asks += [(ask.request, reply) for ask in before.asks if ask.effect == effect]
                case e.TurnEnded(), _:
                    ended.append(turn)
                    turn = TurnLog()
                case _:
                    pass
    return ended
