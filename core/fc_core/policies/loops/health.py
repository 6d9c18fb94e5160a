"""Notices a model that goes round in circles: warns it, and ends the turn if it goes on.

Each step updates the `Vitals`: four counts, one for each way of being stuck. Each count has a level at which the model
is warned, and one at which the turn ends.
"""

import re
from typing import NamedTuple

from attrs import field, frozen
from attrs.validators import ge, gt, le

from fc_core.checkpoints import BeforeRequest, BeforeRequestVerdict, Some
from fc_core.config import READ_ONLY_MODES, Config
from fc_core.events import Claimed, Event, Invalidated, ToolCommitted, ToolFinished, TurnStarted
from fc_core.jsonvalue import canonical, digest
from fc_core.messages import ToolCall
from fc_core.policies.loops.notes import LoopWarned, Reason, Redirected
from fc_core.policies.roles import details_of, role_of
from fc_core.policy import Policy
from fc_core.seen import Seen
from fc_core.state import State, Turn
from fc_core.verdicts import End, Pass, Remind

_ADVICE = (
    "More of the same will get this turn stopped. Work out what these results tell you and take another approach. "
    "If there is none, tell the user what is in your way."
)
_PAUSE = "pause "
_SLEEP = re.compile(r"\s*sleep [\d.]+[smh]?\s*")
_TAIL_CHARS = 1_000
# Each is found by its first characters, which is faster than one pattern for all.
_CLOSING_LINES = (
    r" (?<=\d )(?:failed|errors?)\b.* in \d+\.\d+s",  # pytest
    r"\nFAILED \(",  # unittest
    r"\ntest result: FAILED",  # cargo
    r"\nFAIL\t",  # go
    r"\n *Tests:? +\d+ failed",  # jest, vitest
    r"\n +\d+ failing\n",  # mocha
    r"\n. fail [1-9]",  # node
)
_NOISE = (
    r"\d(?<!\w\d)\d*(?:\.\d+ ?m?s| ?ms)\b",  # 0.12s, 3 ms
    r"duration_ms:? [\d.]+",
    r"\(\d+:\d\d:\d\d\)",
    r"Start at +[\d:]+",
    r" at 0x[0-9a-f]+>",  # Python's address of an object
    r"/pytest-\d+/",  # A temporary folder
    r"' \(\d+\) panicked",  # Rust's id of a thread
    r"===+",  # A rule, which is shorter around a longer time
)


class Vitals(NamedTuple):
    """What the model has done since the turn began, or the user last spoke."""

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
    """Steps in a row that changed no file."""
    stale_steps: int = 0
    """Steps in a row that brought neither new file contents nor a new result."""
    words: frozenset[str] = frozenset()
    """The words of the last step's reasoning."""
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


@frozen(kw_only=True)
class Health(Policy[Vitals]):
    name = "health"
    folds = (ToolCommitted, TurnStarted, Claimed, Invalidated, LoopWarned, Redirected)
    enabled: bool = True
    repeat_warn: int = field(default=3, validator=ge(1))
    repeat_stop: int = field(default=6, validator=ge(1))
    repeat_window: int = field(default=10, validator=ge(1))
    oscillation_warn: int = field(default=4, validator=ge(1))
    oscillation_stop: int = field(default=8, validator=ge(1))
    oscillation_window: int = field(default=30, validator=ge(1))
    reasoning_warn: int = field(default=3, validator=ge(1))
    reasoning_stop: int = field(default=6, validator=ge(1))
    reasoning_similarity: float = field(default=0.9, validator=[gt(0), le(1)])
    no_progress_warn: int = field(default=5, validator=ge(1))
    no_progress_remind: int = field(default=3, validator=ge(1))
    """Steps without a new result before the model hears of that warning. One second look at a file is no loop."""
    no_progress_stop: int = field(default=10, validator=ge(1))
    rereads: int = field(default=2, validator=ge(0))
    """How often one result may count as new again after history was pruned or compacted."""

    def initial(self) -> Vitals:
        return Vitals()

    def fold(self, own: Vitals, event: Event, state: State) -> Vitals:
        match event:
            case ToolCommitted() if self.enabled and not state.turn.has_open_calls:
                return self._after_step(own, state.turn, state.config)
            case TurnStarted():
                return Vitals()
            case Claimed() if any(item.message.source == "user" for item in state.turn.claimed):
                return Vitals()
            case Invalidated(cause="prune" | "compaction"):
                return own._replace(rewrites=own.rewrites + 1)
            case LoopWarned():
                return own._replace(warned=own.warned | {(event.reason, event.reminded), (event.reason, False)})
            case Redirected():
                return _cleared(own, event.reason)
            case _:
                return own

    def before_request(self, own: Vitals, at: BeforeRequest) -> Some[BeforeRequestVerdict]:
        if not self.enabled:
            return Pass()
        counts, tiers = own.counts, self._tiers()
        for reason, (_, stop) in tiers.items():
            if (own.stale_steps if reason == "no_progress" else counts[reason]) >= stop:
                return End("stuck", f"The model was going round in circles ({reason}). {_finding(own, reason)}")
        for reason, (warn, _) in tiers.items():
            if counts[reason] < warn or (reason == "no_progress" and at.state.config.mode in READ_ONLY_MODES):
                continue
            reminded = reason != "no_progress" or own.stale_steps >= self.no_progress_remind
            if (reason, reminded) not in own.warned:
                note = LoopWarned(reason, counts, _finding(own, reason), reminded)
                return (note, Remind(f"{note.detail} {_ADVICE}")) if reminded else note
        return Pass()

    def _tiers(self) -> dict[Reason, tuple[int, int]]:
        """Where to warn and where to stop, the most telling reason first."""
        return {
            "repeated_identical_tool": (self.repeat_warn, self.repeat_stop),
            "oscillation_detected": (self.oscillation_warn, self.oscillation_stop),
            "repeated_reasoning": (self.reasoning_warn, self.reasoning_stop),
            "no_progress": (self.no_progress_warn, self.no_progress_stop),
        }

    def _after_step(self, own: Vitals, turn: Turn, config: Config) -> Vitals:
        """The calls are taken in the model's order, so it does not matter which finished first."""
        done = [(slot.call, slot.result) for slot in turn.slots if slot.result]
        work = [(call, result) for call, result in done if not _is_waiting(config, call, result)]
        if not work or turn.answer is None:
            return own
        # The step counts as idle and stale until one of its calls shows otherwise.
        own = own._replace(repeats=0, idle_steps=own.idle_steps + 1, stale_steps=own.stale_steps + 1)
        for call, result in work:
            own = _after_call(
                own, call, result, role_of(config, call.name) == "command", self.repeat_window, self.rereads
            )
            own = _after_changes(own, result, self.oscillation_window)
        own = _after_reasoning(own, turn.answer.message.reasoning, self.reasoning_similarity)
        return self._recovered(own) if own.warned and not own.stale_steps else own

    def _recovered(self, own: Vitals) -> Vitals:
        """After a step that got somewhere, a warning whose count has fallen may be given again."""
        counts, tiers = own.counts, self._tiers()
        return own._replace(warned=frozenset(each for each in own.warned if counts[each[0]] >= tiers[each[0]][0]))


def _finding(own: Vitals, reason: Reason) -> str:
    """In words that suit both the model and the user."""
    match reason:
        case "repeated_identical_tool":
            return f"The same {own.repeated_tool!r:.80} call gave the same result {own.repeats + 1} times."
        case "oscillation_detected":
            path = next(path for path in reversed(own.edits) if path)
            return f"{own.counts[reason]} recent edits took a file back to earlier contents, most lately {path!r:.200}."
        case "repeated_reasoning":
            return f"The reasoning was nearly the same {own.echoes + 1} steps in a row, with no new result."
        case "no_progress" if own.stale_steps > 1:
            return f"The last {own.stale_steps} steps brought no new result and no new file contents."
        case "no_progress":
            return f"The last {own.idle_steps} steps changed no file."


def _is_waiting(config: Config, call: ToolCall, result: ToolFinished) -> bool:
    asked_to_wait = call.arguments.get("wait") and call.arguments.get("action") == "output"
    return bool(asked_to_wait and role_of(config, call.name) == "job" and details_of(config, result).get("running"))


def _after_call(
    own: Vitals, call: ToolCall, result: ToolFinished, is_command: bool, window: int, rereads: int
) -> Vitals:
    """A new result sets `stale_steps` to 0."""
    images = [image.data for image in result.images]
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


def _after_changes(own: Vitals, result: ToolFinished, window: int) -> Vitals:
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


def _after_reasoning(own: Vitals, reasoning: str, similarity: float) -> Vitals:
    if not reasoning and not own.words:
        return own
    words = frozenset(reasoning.casefold().split())
    is_echo = own.stale_steps and words and len(words & own.words) / len(words | own.words) >= similarity
    return own._replace(words=words, echoes=own.echoes + 1 if is_echo else 0)


def _cleared(own: Vitals, reason: Reason) -> Vitals:
    """Starts one of the four counts afresh."""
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


def without_noise(output: str) -> str:
    """Removes what differs by chance between two reports of failed tests. Elsewhere a changing time may be news."""
    tail = output[-_TAIL_CHARS:]
    may_have_failed = "fail" in tail or "FAIL" in tail or "error" in tail  # Spares most commands the search.
    if may_have_failed and any(re.search(line, "\n" + tail) for line in _CLOSING_LINES):
        for pattern in _NOISE:
            output = re.sub(pattern, "", output)
    return output
