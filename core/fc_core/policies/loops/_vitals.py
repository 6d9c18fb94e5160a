"""The counts that loop health judges, and what one step does to them."""

import re
from typing import NamedTuple

from fc_core.events import ToolFinished
from fc_core.jsonvalue import canonical, digest
from fc_core.messages import ToolCall
from fc_core.policies.loops._test_reports import without_noise
from fc_core.policies.loops.notes import Reason
from fc_core.seen import Seen

_PAUSE = "pause "
_SLEEP = re.compile(r"\s*sleep [\d.]+[smh]?\s*")


class Vitals(NamedTuple):
    """Of this turn, since the user last spoke."""

    calls: tuple[str, ...] = ()
    """Fingerprints of the latest calls since the last mutation."""
    repeats: int = 0
    repeated_tool: str = ""
    edits: tuple[str, ...] = ()
    """For each of the latest edits, a file that it took back to earlier contents, or ""."""
    contents: Seen = Seen()
    """Each version that each changed file has had."""
    results: Seen = Seen()
    rewrites: int = 0
    """How often history was pruned or compacted."""
    idle_steps: int = 0
    """In a row, without a mutation."""
    stale_steps: int = 0
    """In a row, with neither new contents nor a new result."""
    words: frozenset[str] = frozenset()
    """Of the last step's reasoning."""
    echoes: int = 0
    """Stale steps in a row that reasoned as the one before did."""
    warned: frozenset[tuple[Reason, bool]] = frozenset()
    """The warnings that still stand, each with whether the model was told."""

    @property
    def counts(self) -> dict[str, int]:
        return {
            "repeated_identical_tool": self.repeats,
            "oscillation_detected": len(self.edits) - self.edits.count(""),
            "repeated_reasoning": self.echoes,
            "no_progress": self.idle_steps,
        }


def is_waiting(call: ToolCall, result: ToolFinished) -> bool:
    asked_to_wait = call.name == "job" and call.arguments.get("action") == "output" and call.arguments.get("wait")
    return bool(asked_to_wait and re.match(r"\[Job \S+ is still running", result.output))


def after_call(own: Vitals, call: ToolCall, result: ToolFinished, window: int, rereads: int) -> Vitals:
    """A new result sets `stale_steps` to 0."""
    images = [image.data for image in result.images]
    is_command = call.name == "bash"
    said = result.full_digest or (without_noise(result.output) if is_command else result.output)
    outcome = digest(canonical([call.name, said, result.is_error, images]))
    fingerprint = digest(outcome.encode() + canonical(call.arguments))
    # "Done" says something new of each thing that it is said of. The same error does not.
    marks = _marks_if_new(own, outcome if result.is_error else fingerprint, rereads)
    if is_command and _SLEEP.fullmatch(str(call.arguments.get("command"))):
        fingerprint = _PAUSE + fingerprint
    # The pauses between polls are no loop, as long as the polls bring news.
    earlier = [each for each in own.calls if not (marks and each.startswith(_PAUSE))]
    repeats = earlier.count(fingerprint)
    return own._replace(
        calls=(*earlier, fingerprint)[-window:],
        repeats=max(repeats, own.repeats),
        repeated_tool=call.name if repeats > own.repeats else own.repeated_tool,
        results=own.results.adding(*marks) if marks else own.results,
        stale_steps=0 if marks else own.stale_steps,
    )


def _marks_if_new(own: Vitals, result: str, rereads: int) -> tuple[str, ...]:
    """A rewrite may have taken a result from the model, so it is new again: a few times, or no long cycle would end."""
    since_rewrite = f"{result}@{own.rewrites}"
    if since_rewrite not in own.results:
        for sighting in range(rereads + 1):
            if (mark := f"{result}#{sighting}") not in own.results:
                return since_rewrite, mark
    return ()


def after_changes(own: Vitals, result: ToolFinished, window: int) -> Vitals:
    """One call is one edit, however many files it changed. It goes back only if all of them do."""
    changes = [touch for touch in result.files if touch.is_mutation]
    if not changes:
        return own
    goes_back = all(f"{touch.after} {touch.path}" in own.contents for touch in changes)
    versions = (f"{version} {touch.path}" for touch in changes for version in (touch.before, touch.after))
    return own._replace(
        calls=(),
        repeats=0,
        edits=own.edits if result.is_error else (*own.edits, changes[0].path if goes_back else "")[-window:],
        contents=own.contents.adding(*versions),
        idle_steps=0,
        stale_steps=own.stale_steps if goes_back else 0,
    )


def after_reasoning(own: Vitals, reasoning: str, similarity: float) -> Vitals:
    if not reasoning and not own.words:
        return own
    words = frozenset(reasoning.casefold().split())
    is_echo = own.stale_steps and words and len(words & own.words) / len(words | own.words) >= similarity
    return own._replace(words=words, echoes=own.echoes + 1 if is_echo else 0)


def cleared(own: Vitals, reason: Reason) -> Vitals:
    """With one count and its window as at the start."""
    own = own._replace(warned=own.warned - {(reason, True), (reason, False)})
    match reason:
        case "repeated_identical_tool":
            return own._replace(calls=(), repeats=0)
        case "oscillation_detected":
            return own._replace(edits=())
        case "repeated_reasoning":
            return own._replace(words=frozenset(), echoes=0)
        case "no_progress":
            return own._replace(idle_steps=0, stale_steps=0)
