"""Replaces old tool results with a marker, but only when that costs the provider's cache nothing.

A result is *replaced* (its marker is in the transcript, and stays), *frozen* (it is part of a live cached prefix) or
*fresh*. Every request sends the whole history, so all whole results freeze together and thaw together.
"""

from attrs import field, frozen
from attrs.validators import ge

from fc_core.checkpoints import BeforeRequest
from fc_core.config import Header
from fc_core.events import Event, Invalidated, RequestSent
from fc_core.messages import ToolResult
from fc_core.policies.context._cut import newest_answer
from fc_core.policies.context.cache_watch import cache_lifetime_s, share_a_cache
from fc_core.policy import Policy
from fc_core.state import State
from fc_core.transcript import Edit
from fc_core.verdicts import Pass, Rewrite


@frozen(kw_only=True)
class Pruning(Policy[float | None]):
    """Its state is when the present prefix was last sent, or None if it never was."""

    name = "pruning"
    folds = (RequestSent, Invalidated)
    budget_chars: int = field(default=200_000, validator=ge(500))

    def fold(self, own: float | None, event: Event, state: State) -> float | None:
        if type(event) is RequestSent:
            return event.at
        return None if type(event) is Invalidated and event.cause == "compaction" else own

    def before_request(self, own: float | None, at: BeforeRequest) -> Pass | Rewrite:
        """The other thaw, a window that is nearly full, is for compaction to call: it has the gauge."""
        state = at.state
        if state.transcript.chars <= self.budget_chars or (own is not None and _is_cached(state, at.now - own)):
            return Pass()
        outputs = markers(state, self.budget_chars)
        return Rewrite("prune", Edit(outputs=outputs)) if outputs else Pass()


def budget_of(state: State) -> int | None:
    """The session's budget, or None if it does not prune."""
    found = (each for each in state.roster.policies if isinstance(each, Pruning) and each.name in state.roster.active)
    return next((each.budget_chars for each in found), None)


def markers(state: State, budget_chars: int) -> dict[str, str]:
    """What to replace, largest first, to bring thawed results within the budget. The newest step's are protected."""
    messages = state.transcript.messages
    newest = newest_answer(messages)
    excess = sum(len(each.output) for each in messages if isinstance(each, ToolResult)) - budget_chars
    older = [each for each in messages[:newest] if isinstance(each, ToolResult) and not is_replaced(each)]
    can_fetch = state.config.tool("output") is not None
    outputs = {}
    for result in sorted(older, key=lambda each: -len(each.output)):
        if excess <= 0:
            break
        marker = _marker(result.call_id, can_fetch)
        if len(result.output) > len(marker):
            outputs[result.call_id] = marker
            excess -= len(result.output) - len(marker)
    return outputs


def is_replaced(result: ToolResult) -> bool:
    return result.output in (_marker(result.call_id, True), _marker(result.call_id, False))


def _marker(call_id: str, can_fetch: bool) -> str:
    if can_fetch:
        return f'[Pruned. Read it with the output tool: id="{call_id}"]'
    return f'[Pruned to save space: id="{call_id}"]'


def _is_cached(state: State, idle_s: float) -> bool:
    """Whether the next request can still read the last one from the cache. In doubt, it can."""
    last, route = state.header, state.route
    if last is None or route is None:
        return False
    return (
        idle_s < cache_lifetime_s(last)
        and share_a_cache(route, last.route)
        and [each.as_sent for each in state.config.tools] == [each.as_sent for each in last.tools]
        and _keeps_head(state, last)
    )


def _keeps_head(state: State, last: Header) -> bool:
    in_force = last.system if state.transcript.system is None else state.transcript.system
    return state.system == in_force or (last.route.system_in_history and state.turn.system is None)
