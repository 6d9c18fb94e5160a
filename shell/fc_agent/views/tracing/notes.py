"""The events that take no time but explain a session. A policy's note words itself; the machine's are worded here."""

from fc_core import events as ev
from fc_core.payloads import Note, Wording


def describe(event: ev.Event) -> Wording | None:
    match event:
        case Note():
            return event.for_people()
        case ev.Reminded():
            return Wording("reminder", facts={"source": event.source}, detail=event.text)
        case ev.Continued():
            return Wording("continued", facts={"policy": event.policy})
        case ev.Invalidated():
            return Wording("prefix changed", facts={"cause": event.cause})
        case ev.Cancelled():
            return Wording("cancelled", facts={"cause": event.cause})
        case ev.Recovered():
            return Wording("resumed")
        case _:
            return None
