"""Replaces old tool results with a marker, but only when that costs the provider's cache nothing.

A result is *replaced* (its marker is in the transcript, and stays), *frozen* (it is part of a live cached prefix) or
*fresh*. Every request sends the whole history, so all whole results freeze together and thaw together.
"""

from attrs import field, frozen
from attrs.validators import ge

from fc_core.checkpoints import BeforeRequest
from fc_core.events import Event, Invalidated, RequestSent
from fc_core.messages import ToolResult
from fc_core.policies.context.cache_watch import cache_lifetime_s, share_a_cache
from fc_core.policies.context.compaction.cut import newest_answer
from fc_core.policies.context.compaction.partner import CompactionPartner
from fc_core.policies.roles import tool_for
from fc_core.state import State
from fc_core.transcript import Edit
from fc_core.verdicts import Pass, Rewrite


@frozen(kw_only=True)
class Pruning(CompactionPartner[float | None]):
    """Its state is when the present prefix was last sent, or None if it never was."""

    name = "pruning"
    folds = (RequestSent, Invalidated)
    budget_chars: int = field(default=200_000, validator=ge(500))

    def fold(self, own: float | None, event: Event, state: State) -> float | None:
        if type(event) is RequestSent:
            return event.at
        return None if type(event) is Invalidated and event.cause == "compaction" else own

    def before_request(self, own: float | None, at: BeforeRequest) -> Pass | Rewrite:
        state = at.state
        if state.transcript.chars <= self.budget_chars or (own is not None and _is_cached(state, at.now - own)):
            return Pass()
        edit = _pruned(state, self.budget_chars)
        return Rewrite("prune", edit) if edit else Pass()

    def cheaper_edit(self, own: float | None, state: State, window: int) -> Edit | None:
        """A full window thaws the results too. They may keep `window` characters, which is about a quarter of it."""
        return _pruned(state, min(self.budget_chars, window))


def budget_of(state: State) -> int | None:
    """The session's budget, or None if it does not prune."""
    return pruning.budget_chars if (pruning := state.policy(Pruning)) else None


def _pruned(state: State, budget_chars: int) -> Edit | None:
    """Replaces results, the largest first, until they are within the budget. The newest step's are protected."""
    messages = state.transcript.messages
    newest = newest_answer(messages)
    excess = sum(len(each.output) for each in messages if isinstance(each, ToolResult)) - budget_chars
    older = [each for each in messages[:newest] if isinstance(each, ToolResult) and not is_replaced(each)]
    tool = tool_for(state.config, "output")
    advice = f". Read it with the {tool} tool" if tool else " to save space"
    outputs = {}
    for result in sorted(older, key=lambda each: -len(each.output)):
        if excess <= 0:
            break
        marker = f'[Pruned{advice}: id="{result.call_id}"]'
        if len(result.output) > len(marker):
            outputs[result.call_id] = marker
            excess -= len(result.output) - len(marker)
    return Edit(outputs=outputs) if outputs else None


def is_replaced(result: ToolResult) -> bool:
    return result.output.startswith("[Pruned") and result.output.endswith(f': id="{result.call_id}"]')


def _is_cached(state: State, idle_s: float) -> bool:
    """Whether the next request can still read the last one from the cache. In doubt, it can."""
    last, route = state.header, state.route
    if last is None or route is None:
        return False
    in_force = last.system if state.transcript.system is None else state.transcript.system
    return (
        idle_s < cache_lifetime_s(last)
        and share_a_cache(route, last.route)
        and [each.as_sent for each in state.config.tools] == [each.as_sent for each in last.tools]
        # A new system prompt spares the cache only where it can be told as a message.
        and (state.system == in_force or (last.route.system_in_history and state.turn.system is None))
    )
