"""Notices a model that goes round in circles: warns it, and ends the turn if it goes on.

Each step updates the `Vitals`: a count for each way of being stuck. Each count has a level at which the model is
warned, and most have one at which the turn ends.
"""

import re
from math import inf
from typing import NamedTuple

from attrs import field, frozen
from attrs.validators import ge, gt, le

from fc_core.checkpoints import BeforeRequest, BeforeRequestVerdict, Some
from fc_core.config import READ_ONLY_MODES, Config
from fc_core.events import Claimed, Event, Invalidated, ToolCommitted, ToolFinished, TurnStarted
from fc_core.jsonvalue import canonical, digest
from fc_core.messages import ToolCall
from fc_core.policies.loops._outputs import (
    ends_in_failure,
    error_lines,
    looks_well,
    printed,
    without_noise,
    without_times,
)
from fc_core.policies.loops._paging import Pages, after_page
from fc_core.policies.loops._waiting import Wait, seconds_slept
from fc_core.policies.loops.notes import LoopWarned, Reason, Redirected
from fc_core.policies.roles import details_of, role_of
from fc_core.policy import Policy, added_setting
from fc_core.seen import Seen
from fc_core.state import State, Turn
from fc_core.verdicts import End, Pass, Remind

_ADVICE = (
    "More of the same will get this turn stopped. Work out what these results tell you and take another approach. "
    "If there is none, tell the user what is in your way."
)
_ADVICE_FOR = {
    "edits_without_effect": (
        "If you expected it to change, check that it runs the code you are editing, and find the cause before you "
        "edit again."
    ),
    "long_wait": (
        "Check that what you are waiting for is still running. Waiting on without news will get this turn stopped."
    ),
}
_PAUSE = "pause "
_SLEEP = re.compile(r"\s*sleep [\d.]+[smh]?\s*")
_SYMPTOMS_KEPT = 32


class _Symptom(NamedTuple):
    key: str
    """A failure's error lines, whichever command gave them. Otherwise the command and its whole output."""
    command: str
    times: int
    """How often it was seen, each time after another edit."""
    edit: int
    """`Vitals.edits_made` as it was last seen."""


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
    edits_made: int = 0
    symptoms: tuple[_Symptom, ...] = ()
    """The latest results of commands that did not look well. Edits do not clear them."""
    reruns: int = 0
    """The highest `times` among the last step's commands."""
    pages: Pages = ()
    known_pages: int = 0
    """Steps since the last news that read another range of lines which the model had read before."""
    wait: Wait = Wait()
    warned: frozenset[tuple[Reason, bool]] = frozenset()
    """The warnings that still stand, each with whether the model was told."""

    @property
    def counts(self) -> dict[str, int]:
        """The three newer counts are left out while they are 0, so that older journals replay the same."""
        newer = {"edits_without_effect": self.reruns, "rereading": self.known_pages, "long_wait": self.wait.counted_s}
        return {
            "repeated_identical_tool": self.repeats,
            "oscillation_detected": len(self.edits) - self.edits.count(""),
            "repeated_reasoning": self.echoes,
            "no_progress": self.idle_steps,
        } | {reason: count for reason, count in newer.items() if count}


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
    rerun_warn: int = added_setting(6, before=0, validator=ge(0))
    """Times that a command gives the same errors or output, each after an edit. Here and below, 0 means never."""
    paging_warn: int = added_setting(5, before=0, validator=ge(0))
    paging_stop: int = added_setting(12, before=0, validator=ge(0))
    wait_warn_s: int = added_setting(600, before=0, validator=ge(0))
    wait_stop_s: int = added_setting(1_800, before=0, validator=ge(0))
    """With 0 for both, a poll after a `sleep` counts as any other call does."""
    ignore_times: bool = added_setting(True, before=False)
    """Failures that differ only in times and one-off ids are the same."""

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
        counts, tiers = own.counts, self._tiers(own)
        for reason, (_, stop) in tiers.items():
            if (own.stale_steps if reason == "no_progress" else counts.get(reason, 0)) >= stop:
                return End("stuck", f"The model was going round in circles ({reason}). {_finding(own, reason)}")
        for reason, (warn, _) in tiers.items():
            if counts.get(reason, 0) < warn or (reason == "no_progress" and at.state.config.mode in READ_ONLY_MODES):
                continue
            reminded = reason != "no_progress" or own.stale_steps >= self.no_progress_remind
            if (reason, reminded) not in own.warned:
                note = LoopWarned(reason, counts, _finding(own, reason), reminded)
                return (note, Remind(f"{note.detail} {_ADVICE_FOR.get(reason, _ADVICE)}")) if reminded else note
        return Pass()

    def _tiers(self, own: Vitals) -> dict[Reason, tuple[float, float]]:
        """Where to warn and where to stop, the most telling reason first."""
        # However long a few sleeps were, they are no loop.
        may_warn, may_stop = own.wait.polls > self.repeat_warn, own.wait.polls > 2 * self.repeat_stop
        return {
            "repeated_identical_tool": (self.repeat_warn, self.repeat_stop),
            "oscillation_detected": (self.oscillation_warn, self.oscillation_stop),
            "repeated_reasoning": (self.reasoning_warn, self.reasoning_stop),
            "edits_without_effect": (self.rerun_warn or inf, inf),
            "rereading": (self.paging_warn or inf, self.paging_stop or inf),
            "long_wait": ((may_warn and self.wait_warn_s) or inf, (may_stop and self.wait_stop_s) or inf),
            "no_progress": (self.no_progress_warn, self.no_progress_stop),
        }

    def _after_step(self, own: Vitals, turn: Turn, config: Config) -> Vitals:
        """The calls are taken in the model's order, so it does not matter which finished first."""
        done = [(slot.call, slot.result) for slot in turn.slots if slot.result]
        work = [(call, result) for call, result in done if not _is_waiting(config, call, result)]
        if not work or turn.answer is None:
            return own
        before = own
        # The step counts as idle and stale until one of its calls shows otherwise.
        own = own._replace(repeats=0, reruns=0, idle_steps=own.idle_steps + 1, stale_steps=own.stale_steps + 1)
        slept, known_pages, has_news = 0.0, False, False
        for call, result in work:
            role = role_of(config, call.name)
            command = str(call.arguments.get("command", "")) if role == "command" else ""
            outcome = self._outcome(call, result, role == "command")
            earlier = own
            own = _after_call(own, call, result, outcome, role == "command", self.repeat_window, self.rereads)
            own = _after_changes(own, result, self.oscillation_window)
            is_known = False
            if (self.paging_warn or self.paging_stop) and own.edits_made == earlier.edits_made:
                pages, is_known = after_page(own.pages, call, result, role, own.rewrites, self.rereads)
                own = own._replace(pages=pages)
            if self.rerun_warn and role == "command":
                own = _after_command(own, call, result, outcome)
            if self.wait_warn_s or self.wait_stop_s:
                slept += seconds_slept(command)
            is_new = own.results is not earlier.results and not _SLEEP.fullmatch(command)
            has_news |= (is_new and not is_known) or own.edits_made > earlier.edits_made
            known_pages |= is_new and is_known  # The very same page again is for the other counts.
        if has_news:
            own = own._replace(known_pages=0, wait=Wait())
        elif slept or before.wait.is_poll_due:
            # Waiting is bounded by time, so the other counts stand still.
            wait = before.wait.after(slept, is_poll_due=slept > 0 and all(_is_sleep(call) for call, _ in work))
            return before._replace(results=own.results, wait=wait)
        elif known_pages:
            own = own._replace(known_pages=own.known_pages + 1)
        own = _after_reasoning(own, turn.answer.message.reasoning, self.reasoning_similarity)
        return self._recovered(own) if own.warned and not own.stale_steps else own

    def _outcome(self, call: ToolCall, result: ToolFinished, is_command: bool) -> str:
        """A digest of what the result says, without what differs by chance."""
        said = result.full_digest or (without_noise(result.output) if is_command else result.output)
        if self.ignore_times and (result.is_error or (is_command and ends_in_failure(printed(result)))):
            # The digest of a cut result covers its times too, so the part that was shown has to do.
            said = without_times(
                without_noise(result.output.replace(f'"{call.id}"', "")) if result.full_digest else said
            )
        return digest(canonical([call.name, said, result.is_error, [image.data for image in result.images]]))

    def _recovered(self, own: Vitals) -> Vitals:
        """After a step that got somewhere, a warning whose count has fallen may be given again."""
        counts, tiers = own.counts, self._tiers(own)
        counts["edits_without_effect"] = max((each.times for each in own.symptoms), default=0)
        standing = (each for each in own.warned if counts.get(each[0], 0) >= tiers[each[0]][0])
        return own._replace(warned=frozenset(standing))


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
        case "edits_without_effect":
            return f"A command gave the same errors or output {own.reruns} times, with edits in between."
        case "rereading":
            return f"{own.known_pages} steps went over lines that had been read before, and brought nothing new."
        case "long_wait":
            return f"{own.wait.polls} steps of waiting, with {own.wait.slept_s:.0f} s of sleep, brought nothing new."
        case "no_progress" if own.stale_steps > 1:
            return f"The last {own.stale_steps} steps brought no new result and no new file contents."
        case "no_progress":
            return f"The last {own.idle_steps} steps changed no file."


def _is_waiting(config: Config, call: ToolCall, result: ToolFinished) -> bool:
    asked_to_wait = call.arguments.get("wait") and call.arguments.get("action") == "output"
    return bool(asked_to_wait and role_of(config, call.name) == "job" and details_of(config, result).get("running"))


def _is_sleep(call: ToolCall) -> bool:
    return bool(_SLEEP.fullmatch(str(call.arguments.get("command"))))


def _after_call(
    own: Vitals, call: ToolCall, result: ToolFinished, outcome: str, is_command: bool, window: int, rereads: int
) -> Vitals:
    """A new result sets `stale_steps` to 0."""
    fingerprint = digest(outcome.encode() + canonical(call.arguments))
    # The same "Done" for other arguments is news. The same error is not.
    marks = _marks_if_new(own, outcome if result.is_error else fingerprint, rereads)
    if is_command and _is_sleep(call):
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
    """What to add to `Vitals.results` if this result is new, or nothing.

    A rewrite may have taken a result from the model, so it is new again. That holds only `rereads` times, or a loop
    long enough to cause a compaction would never be stopped.
    """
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
        edits_made=own.edits_made + 1,
        pages=(),
    )


def _after_command(own: Vitals, call: ToolCall, result: ToolFinished, outcome: str) -> Vitals:
    """A check that passes after every edit is as it should be, and ends what that command complained of."""
    command = digest(canonical(call.arguments.get("command", call.arguments)))
    output = printed(result)
    if not result.is_error and looks_well(output):
        return own._replace(symptoms=tuple(each for each in own.symptoms if each.command != command))
    errors = error_lines(output) if result.is_error or ends_in_failure(output) else ""
    key = errors or command + outcome
    last = next((each for each in own.symptoms if each.key == key), None)
    times = last.times + (own.edits_made > last.edit) if last else 1
    others = (each for each in own.symptoms if each is not last)
    symptoms = (*others, _Symptom(key, command, times, own.edits_made))[-_SYMPTOMS_KEPT:]
    return own._replace(symptoms=symptoms, reruns=max(own.reruns, times if times > 1 else 0))


def _after_reasoning(own: Vitals, reasoning: str, similarity: float) -> Vitals:
    if not reasoning and not own.words:
        return own
    words = frozenset(reasoning.casefold().split())
    is_echo = own.stale_steps and words and len(words & own.words) / len(words | own.words) >= similarity
    return own._replace(words=words, echoes=own.echoes + 1 if is_echo else 0)


def _cleared(own: Vitals, reason: Reason) -> Vitals:
    """Starts one of the counts afresh."""
    own = own._replace(warned=own.warned - {(reason, True), (reason, False)})
    match reason:
        case "repeated_identical_tool":
            return own._replace(calls=(), repeats=0)
        case "oscillation_detected":
            return own._replace(edits=())
        case "repeated_reasoning":
            return own._replace(words=frozenset(), echoes=0)
        case "edits_without_effect":
            return own._replace(symptoms=(), reruns=0)
        case "rereading":
            return own._replace(known_pages=0)
        case "long_wait":
            return own._replace(wait=Wait())
        case "no_progress":
            return own._replace(idle_steps=0, stale_steps=0)
