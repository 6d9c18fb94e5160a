"""What loop health and redirection journal. Each folds the other's notes, and knows nothing else of it."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import field, frozen

from fc_core.payloads import WORDING, Note, Wording
from fc_core.usage import Usage

Reason: TypeAlias = Literal[
    "repeated_identical_tool",
    "oscillation_detected",
    "repeated_reasoning",
    "no_progress",
    "edits_without_effect",
    "rereading",
    "long_wait",
]
Skip: TypeAlias = Literal[
    "disabled", "cap_reached", "reason_used", "debounced", "no_evidence", "timeout", "provider_error", "unparseable"
]


@frozen
class LoopWarned(Note):
    type = "health/warning"
    reason: Reason
    counts: Mapping[str, int]
    """The count for each reason. The last three reasons are left out at 0."""
    detail: str = field(metadata=WORDING)
    reminded: bool
    """False while the model changes nothing but still learns something. It is not told then."""

    def for_people(self) -> Wording:
        notice = f"The model may be going round in circles, and has been told so. {self.detail}"
        return Wording("loop warning", notice if self.reminded else "", {"reason": self.reason}, self.detail, True)


@frozen
class Redirected(Note):
    type = "redirect/triggered"
    reason: Reason
    counts: Mapping[str, int]
    latency_ms: int
    usage: Usage
    evidence: tuple[int, ...]
    """The sequence numbers of the events that the supervisor was told of."""

    def for_people(self) -> Wording:
        notice = "A supervisor suggested other directions to the model."
        return Wording("redirected", notice, {"reason": self.reason}, is_warning=True)


@frozen
class RedirectSkipped(Note):
    type = "redirect/skipped"
    reason: Skip
    warning: Reason

    def for_people(self) -> Wording:
        was_asked = self.reason in ("timeout", "provider_error", "unparseable")
        notice = f"The supervisor gave no advice ({self.reason}). The turn goes on without it."
        return Wording("not redirected", notice if was_asked else "", {"reason": self.reason})
