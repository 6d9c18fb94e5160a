"""Tells the model its mode in a message, so that changing the mode leaves the cached prefix alone."""

from attrs import frozen

from fc_core.checkpoints import BeforeRequest, TurnStart
from fc_core.config import Mode
from fc_core.events import Event, Invalidated, Reminded
from fc_core.policy import Policy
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
class ModeNotice(Policy[Mode | None]):
    """Its state is the mode that the transcript last named."""

    name = "mode_notice"
    folds = (Reminded, Invalidated)

    def fold(self, own: Mode | None, event: Event, state: State) -> Mode | None:
        if isinstance(event, Reminded) and event.source == self.name:
            return state.config.mode
        if isinstance(event, Invalidated) and event.cause == "compaction":
            return None
        return own

    def turn_start(self, own: Mode | None, at: TurnStart) -> Pass | Remind:
        """Here too, so that the user's request comes after the notice and has the last word."""
        return _notice(own, at.state)

    def before_request(self, own: Mode | None, at: BeforeRequest) -> Pass | Remind:
        return _notice(own, at.state)


def _notice(told: Mode | None, state: State) -> Pass | Remind:
    return Pass() if told == state.config.mode else Remind(_NOTICES[state.config.mode])
