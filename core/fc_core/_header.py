"""Keeps the prefix invariant: a request extends the last one, unless a journalled invalidation names the cause."""

from typing import Literal

from fc_core import events as e
from fc_core._draft import Draft
from fc_core.config import Header, Route
from fc_core.messages import AssistantMessage, SystemMessage
from fc_core.state import State
from fc_core.transcript import Edit


def settle_header(draft: Draft, route: Route) -> Header:
    """Journal how the next request's header differs from the last one's, and return it."""
    state, last = draft.state, draft.state.header
    call, tools, system = state.call.for_route(route), state.config.tools, state.system
    if last is None:
        draft.emit(e.HeaderSet("initial", route, call, system, tools))
        return Header(route, call, system, tools)

    if _encodes_differently(route, last.route):
        draft.emit(e.Invalidated("route"))
    new_tools = tools != last.tools
    if new_tools and [each.as_sent for each in tools] != [each.as_sent for each in last.tools]:
        draft.emit(e.Invalidated("tools", Edit(drop=("bound_reasoning",))))
    if new_head := _needs_new_head(state, last, route):
        draft.emit(e.Invalidated("system", Edit(drop=("system", "bound_reasoning"))))
    elif system != _system_in_force(state, last):
        draft.emit(e.SystemUpdated(system))

    changed = new_tools or new_head or (route, call) != (last.route, last.call)
    if changed or state.header_due:
        reason: Literal["resume", "change", "series"]
        reason = "resume" if state.header_due == "resume" else "change" if changed else "series"
        draft.emit(e.HeaderSet(reason, route, call, system if new_head else None, tools if new_tools else None))
    assert draft.state.header is not None
    return draft.state.header


def _encodes_differently(route: Route, last: Route) -> bool:
    return route is not last and any(
        getattr(route, name) != getattr(last, name) for name in ("key", "system_in_history", "vision", "quirks")
    )


def _system_in_force(state: State, last: Header) -> str:
    return last.system if state.transcript.system is None else state.transcript.system


def _needs_new_head(state: State, last: Header, route: Route) -> bool:
    transcript = state.transcript
    if transcript.system is not None and (transcript.system_stranded or not route.system_in_history):
        return True
    if state.system == _system_in_force(state, last):
        return False
    follows_the_user = bool(transcript.messages) and not isinstance(
        transcript.messages[-1], AssistantMessage | SystemMessage
    )
    # A policy's prompt is a rewrite: it may be there to take something away from the model.
    by_policy = state.turn.system is not None
    return by_policy or not (route.system_in_history and follows_the_user and state.system.strip())
