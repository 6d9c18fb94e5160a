"""Tells the model its mode in a message, so that changing the mode leaves the cached prefix alone."""

from typing import NamedTuple

from attrs import frozen

from fc_core.checkpoints import BeforeRequest, TurnStart
from fc_core.config import READ_ONLY_MODES, Mode
from fc_core.events import Event, Invalidated, Reminded
from fc_core.policies.clipping import clipped
from fc_core.policies.context.compaction.partner import CompactionPartner
from fc_core.policies.permissions import judge_in
from fc_core.policy import set_by_host
from fc_core.state import State
from fc_core.verdicts import Pass, Remind

_NOTICES: dict[Mode, str] = {
    "build": "Mode: build. Edits and most commands need the user's approval.",
    "auto": "Mode: auto. You may edit the workspace.",
    "plan": "Mode: plan. Change nothing. Study the code, then answer with a plan for the user to approve.",
    "explore": "Mode: explore. Change nothing and stay in the workspace. Answer from what you read.",
    "danger": "Mode: danger. Nothing is confirmed or sandboxed, so take care with whatever cannot be undone.",
}
_UNATTENDED = "Nobody is here to approve"
_MAX_RULES_CHARS = 600


class _Told(NamedTuple):
    mode: Mode
    terms: object
    """What else the notice said that a resume may change: so far, whether the sandbox has a network."""
    text: str
    said_unattended: bool


@frozen
class ModeNotice(CompactionPartner[_Told | None]):
    """Its state is what the transcript last said."""

    name = "mode_notice"
    folds = (Reminded, Invalidated)

    has_sandbox: bool = set_by_host(False)
    has_network: bool = set_by_host(False)
    is_unattended: bool = set_by_host(False)

    def fold(self, own: _Told | None, event: Event, state: State) -> _Told | None:
        if isinstance(event, Reminded) and event.source == self.name:
            text = self._notice(state)
            return _Told(state.config.mode, self._terms(state), text, _UNATTENDED in text)
        if isinstance(event, Invalidated) and event.cause == "compaction":
            return None
        return own

    def before_request(self, own: _Told | None, at: BeforeRequest | TurnStart) -> Pass | Remind:
        is_told = own is not None and (own.mode, own.terms) == (at.state.config.mode, self._terms(at.state))
        if own is not None and own.said_unattended and not self.is_unattended:  # Resumed by a host that can ask.
            return Remind(f"{self._notice(at.state)} Calls that need approval can now get it.")
        return Pass() if is_told else Remind(self._notice(at.state))

    turn_start = before_request  # So that the user's request comes after the notice, and has the last word.

    def standing_reminder(self, own: _Told | None) -> str:
        return own.text if own else ""

    def _terms(self, state: State) -> object:
        return self.has_network and state.config.mode == "auto"

    def _notice(self, state: State) -> str:
        mode, judge = state.config.mode, judge_in(state)
        said = [_NOTICES[mode]]
        if judge.places.added:
            said.append(f"The workspace also includes {', '.join(judge.places.added)}.")
        if mode == "auto" and self.has_sandbox:
            network = "the network is open" if self.has_network else "no network, but one localhost shared with jobs"
            said.append(
                "Commands run in a sandbox: only the workspace, /tmp and package caches are writable; secret and "
                f"denied files are hidden; {network}."
            )
        elif mode == "auto":
            said.append("There is no sandbox, so most commands need the user's approval.")
        elif mode in READ_ONLY_MODES and self.has_sandbox:
            said.append("Commands, tests too, run in a read-only sandbox with no network. Only /tmp is writable.")
        if self.is_unattended and ((mode == "build" and judge.allow) or (mode == "auto" and not self.has_sandbox)):
            rules = clipped(", ".join(rule.text for rule in judge.allow), _MAX_RULES_CHARS, " ... ")
            more = f", and what these rules match: {rules}" if rules else ""
            said.append(f"{_UNATTENDED}. Allowed are read-only commands such as git diff{more}.")
        elif self.is_unattended and mode == "auto":
            said.append(f"{_UNATTENDED} outside_sandbox.")
        return " ".join(said)
