"""PreCompact and PostCompact. Only the compaction policy knows when they are due, so it asks for them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from fc_core.checkpoints import Checkpoint, Maintenance, RequestFailed
from fc_core.outcomes import Failed
from fc_core.policies.hooks import RunHooks, commands_for, halted, reminders, said_at
from fc_core.verdicts import Ask, Handled, Pass, Retry, Rewrite

_At = TypeVar("_At", bound=Checkpoint)
_Said = TypeVar("_Said")


def between_hooks(at: _At, decide: Callable[[_At], _Said], wishes: str = "") -> _Said:
    """What `decide` says, with PreCompact before its first move and PostCompact after its rewrite."""
    return cast(_Said, _between_hooks(at, decide, wishes))


def _between_hooks(at: _At, decide: Callable[[_At], Any], wishes: str) -> object:
    trigger = "manual" if isinstance(at, Maintenance) else "auto"
    before = RunHooks("PreCompact", (trigger,), details={"trigger": trigger, "custom_instructions": wishes})
    after = RunHooks("PostCompact", (trigger,), details={"trigger": trigger})
    if isinstance(at.asked, RunHooks):
        event, said = at.asked.event, said_at(at)
        if event == after.event and isinstance(at, Maintenance):
            return Handled()
        if said.halt is not None and not isinstance(at, Maintenance):
            return halted(event, said)
        if event == after.event:
            return *reminders(said), Retry() if isinstance(at, RequestFailed) else Pass()
        if said.halt is not None or said.decision == "block":
            refusal = Failed("invalid_request", f"A PreCompact hook blocked the compaction: {said.halt or said.reason}")
            return Handled(refusal) if isinstance(at, Maintenance) else Pass()
        verdicts = decide(type(at)(at.state, at.now))
    else:
        verdicts = decide(at)
        if at.reply is None and _holds(verdicts, Ask, Rewrite) and commands_for(before, at.state):
            return Ask(before)
    if _holds(verdicts, Rewrite) and commands_for(after, at.state):
        return *(each for each in verdicts if not isinstance(each, Retry | Handled)), Ask(after)
    return verdicts


def _holds(verdicts: object, *kinds: type) -> bool:
    return isinstance(verdicts, tuple) and any(isinstance(each, kinds) for each in verdicts)
