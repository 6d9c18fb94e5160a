"""Tells the model its mode in a message, so that changing the mode leaves the cached prefix alone."""

from attrs import frozen

from fc_core.checkpoints import BeforeRequest, TurnStart
from fc_core.config import Mode
from fc_core.events import Event, Invalidated, Reminded
from fc_core.policies.context.compaction.partner import CompactionPartner
from fc_core.state import State
from fc_core.verdicts import Pass, Remind

_NOTICES: dict[Mode, str] = {
    "build": "Mode: build. Edits and most commands need the user's approval.",
    "auto": "Mode: auto. You may edit the workspace and run commands, which are sandboxed and have no network.",
    "plan": "Mode: plan. Change nothing. Study the code, then answer with a plan for the user to approve.",
    "explore": "Mode: explore. Change nothing and stay in the workspace. Answer from what you read.",
    "danger": "Mode: danger. Nothing is confirmed or sandboxed, so take care with whatever cannot be undone.",
}


@frozen
class ModeNotice(CompactionPartner[Mode | None]):
    """Its state is the mode that the transcript last named."""

    name = "mode_notice"
    folds = (Reminded, Invalidated)

    def fold(self, own: Mode | None, event: Event, state: State) -> Mode | None:
        if isinstance(event, Reminded) and event.source == self.name:
            return state.config.mode
        if isinstance(event, Invalidated) and event.cause == "compaction":
            return None
        return own

    def before_request(self, own: Mode | None, at: BeforeRequest | TurnStart) -> Pass | Remind:
        return Pass() if own == at.state.config.mode else Remind(_NOTICES[at.state.config.mode])

    turn_start = before_request  # So that the user's request comes after the notice, and has the last word.

    def standing_reminder(self, own: Mode | None) -> str:
        return _NOTICES[own] if own else ""
