"""What a person's answer about a call means, whether it comes at once or days later."""

from typing import TYPE_CHECKING, Final, Self

import trio

from fc_agent.base.errors import SessionError, SettingsError
from fc_agent.settings.sources import remember
from fc_core.messages import ToolCall
from fc_core.outcomes import Deferred
from fc_core.policies import Approval, Approve
from fc_core.serde import storable
from fc_core.state import State

if TYPE_CHECKING:
    from fc_agent.runtime.context import PluginContext


class Defer:
    """The type of `DEFER`, which is both an answer and the approver that always gives it."""

    def __call__(self, call: ToolCall, reason: str) -> Self:
        return self

    def __repr__(self) -> str:
        return "fc_agent.DEFER"


DEFER: Final = Defer()


class Reason(str):
    """Why a call needs approval. An approver that shows `rules` to a person may put them in its `Approval`."""

    rules: tuple[str, ...] = ()
    """Allow rules for this call and others of its kind."""
    is_subagents = False
    """The call is a subagent's, whose session is its own."""


def deferral(context: "PluginContext") -> Deferred:
    """No journal holds `deps`, but it can say that there were some."""
    return Deferred(() if context.deps is None else ("deps",))


def check_can_go_on(state: State, effect: int, call_id: str, deps: object, is_approved: bool) -> None:
    """A call is answered once, so an answer that could only lead to a failure must not count."""
    call = state.turn.slot(call_id).call
    if deps is None and any("deps" in each.needs for each in state.pending if each.id == effect):
        raise TypeError(
            f"This turn was started with deps. Give them to resume or answer. The call {call.id} still waits."
        )
    if is_approved and state.config.tool(call.name) is None:
        raise SessionError(
            f"This agent has no tool {call.name!r}. Pass it in tools=, or decline. The call {call.id} still waits."
        )


def deferred_in(state: State) -> dict[int, Approve]:
    """By the id of the effect that an answer ends."""
    asks = (each.ask for each in state.pending if each.is_postponed and each.ask)
    return {ask.effect: ask.request for ask in asks if isinstance(ask.request, Approve)}


def deferred_calls(state: State) -> tuple[ToolCall, ...]:
    return tuple(state.turn.slot(each.call_id).call for each in deferred_in(state).values())


def as_approval(answer: object) -> Approval:
    return storable(answer) if isinstance(answer, Approval) else Approval("once" if answer is True else "no")


async def remember_approval(context: "PluginContext", approval: Approval, rules: tuple[str, ...]) -> Approval:
    if approval.answer not in ("session", "project"):
        return approval
    if not (rules := approval.rules or rules):
        context.notify("Allowed once: no allow rule can cover this call.")
        return Approval("once")
    if approval.answer == "project":
        try:
            await trio.to_thread.run_sync(remember, context.homes, context.workspace, rules)
        except (OSError, SettingsError) as error:
            context.notify(f"The answer could not be saved for the project: {error}")
            approval = Approval("session", rules=approval.rules)
    context.notify(f"Allowed for this {approval.answer}: {', '.join(rules)}")
    return approval
