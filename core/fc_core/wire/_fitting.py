"""Cutting a request down to what its route takes, before any dialect spells it."""

from collections.abc import Sequence

from attrs import evolve

from fc_core.config import Header, Route
from fc_core.messages import Message, UserMessage
from fc_core.wire._quirks import EFFORTS, Quirks

_UNSEEN_IMAGE = "[An image was here, but this model cannot see images.]"


def fit_header(header: Header, quirks: Quirks) -> Header:
    effort = _nearest(header.call.effort, quirks.efforts)
    takes_temperature = quirks.temperature and (quirks.temperature_with_effort or effort in (None, "none"))
    temperature = header.call.temperature if takes_temperature else None
    return evolve(header, call=evolve(header.call, effort=effort, temperature=temperature))


def fit_message(message: Message, route: Route) -> Message:
    if route.vision or not isinstance(message, UserMessage) or not message.images:
        return message
    return evolve(message, text=(f"{_UNSEEN_IMAGE}\n" * len(message.images) + message.text).rstrip(), images=())


def _nearest(effort: str | None, taken: Sequence[str]) -> str | None:
    if not (effort and taken):
        return None
    if effort in taken or effort not in EFFORTS:  # A word that is new to us is for the vendor to judge.
        return effort
    # The higher of two that are equally near, so that a little reasoning never becomes none.
    wanted = EFFORTS.index(effort)
    return min(taken, key=lambda level: (abs(EFFORTS.index(level) - wanted), -EFFORTS.index(level)))
