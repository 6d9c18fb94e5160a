"""A user's gate and pruner, written from public names, and eleven bugs in them that the tools must find."""

import inspect
import random

import pytest
from attrs import frozen
from hypothesis import Phase, given, settings

from fc_core import Edit, Policy, Span
from fc_core.events import Continued, Invalidated, TurnStarted
from fc_core.messages import AssistantMessage, ToolResult, UserMessage
from fc_core.outcomes import FileTouch, ToolDone
from fc_core.payloads import Reply, Request
from fc_core.testing import simulate, turns
from fc_core.testing.strategies import stories
from fc_core.verdicts import Ask, Continue, End, Pass, Rewrite


@frozen
class RunTests(Request):
    pass


@frozen
class Ran(Reply):
    passed: bool


REPLIES = {RunTests: [Ran(passed=True), Ran(passed=False)]}
ROUNDS, BUDGET, MARKER = 2, 2_000, "[pruned]"


class Gate(Policy):
    name = "gate"

    def initial(self):
        return 0

    def fold(self, own, event, state):
        return 0 if isinstance(event, TurnStarted) else own + (event == Continued(self.name))

    def stopping(self, own, at):
        if at.reply is None:
            return Ask(RunTests()) if at.state.turn.files_changed else Pass()
        if self.is_pass(at.reply):
            return Pass()
        return self.object() if own < ROUNDS else self.give_up()

    def is_pass(self, reply):
        return reply == Ran(passed=True)

    def object(self):
        return Continue("Make the tests pass.")

    def give_up(self):
        return End("unverified", "The tests fail.")


class NeverObjects(Gate):
    def stopping(self, own, at):
        return Pass()


class GivesUpAsSuccess(Gate):
    def give_up(self):
        return Pass()


class TakesFailureForPass(Gate):
    def is_pass(self, reply):
        return reply != Ran(passed=False)


class NeverCounts(Gate):
    def fold(self, own, event, state):
        return own


class NeverResets(Gate):
    def fold(self, own, event, state):
        return own + (event == Continued(self.name))


class RollsDice(Gate):
    def object(self):
        return Continue("Make the tests pass." if random.random() < 0.5 else "Please make the tests pass.")


class Pruner(Policy):
    """Over its budget, it replaces all the results that the model has answered."""

    name = "pruner"

    def before_request(self, own, at):
        transcript = at.state.transcript
        return Rewrite("prune", self.edit(transcript.messages)) if self.is_due(transcript) else Pass()

    def is_due(self, transcript):
        return transcript.chars > BUDGET

    def edit(self, messages):
        return Edit(outputs={each.call_id: MARKER for each in answered(messages) if len(each.output) > len(MARKER)})


def results(messages):
    return [each for each in messages if isinstance(each, ToolResult)]


def answered(messages):
    last = max((n for n, each in enumerate(messages) if isinstance(each, AssistantMessage)), default=0)
    return results(messages[:last])


class TakesUnseenResults(Pruner):
    def edit(self, messages):
        return Edit(outputs={each.call_id: MARKER for each in results(messages) if len(each.output) > len(MARKER)})


class DropsFirstRequest(Pruner):
    def edit(self, messages):
        span = Span(0, 1, (UserMessage(MARKER),))
        return Edit(span=span, outputs=super().edit(messages).outputs)


class RewritesMarkers(Pruner):
    def edit(self, messages):
        old = [each for each in answered(messages) if len(each.output) > len(MARKER)]
        return Edit(outputs={each.call_id: f"[pruned at message {len(messages)}]" for each in old})


class PrunesEveryStep(Pruner):
    def is_due(self, transcript):
        return True


class ChangesNothing(Pruner):
    def edit(self, messages):
        return Edit(outputs={each.name: MARKER for each in answered(messages)})  # It should be `call_id`.


def success_means_that_the_tests_passed(records, state):
    for turn in turns(records):
        if turn.result.stop_reason == "completed" and turn.result.files_changed:
            assert turn.replies_to(RunTests)[-1:] == [Ran(passed=True)]


def repairs_are_bounded(records, state):
    for turn in turns(records):
        assert len(turn.seen(Continued)) <= ROUNDS


def each_turn_gets_all_its_rounds(records, state):
    for turn in turns(records):
        if turn.result.stop_reason == "unverified":
            assert len(turn.seen(Continued)) == ROUNDS


def nothing_more(records, state):
    """For what the tools find by themselves."""


def unseen_results_stay(records, state):
    for turn in turns(records):
        for before, after in turn.rewrites:
            seen = len(answered(before.messages))
            assert results(after.messages)[seen:] == results(before.messages)[seen:]


def the_first_request_stays(records, state):
    for turn in turns(records):
        for before, after in turn.rewrites:
            assert after.messages[0] == before.messages[0]


def a_result_is_pruned_once(records, state):
    edits = [event.edit for turn in turns(records) for event in turn.seen(Invalidated) if event.edit]
    pruned = [call_id for edit in edits for call_id in edit.outputs]
    assert len(pruned) == len(set(pruned))


def the_cache_is_kept_under_the_budget(records, state):
    for turn in turns(records):
        assert all(before.chars > BUDGET for before, _ in turn.rewrites)


def old_results_fit_the_budget(records, state):
    for turn in turns(records):
        for request in turn.requests:
            assert all(len(each.output) <= BUDGET for each in answered(request.messages))


BUGS = {
    NeverObjects: success_means_that_the_tests_passed,
    GivesUpAsSuccess: success_means_that_the_tests_passed,
    TakesFailureForPass: success_means_that_the_tests_passed,
    NeverCounts: repairs_are_bounded,
    NeverResets: each_turn_gets_all_its_rounds,
    RollsDice: nothing_more,
    TakesUnseenResults: unseen_results_stay,
    DropsFirstRequest: the_first_request_stays,
    RewritesMarkers: a_result_is_pruned_once,
    PrunesEveryStep: the_cache_is_kept_under_the_budget,
    ChangesNothing: old_results_fit_the_budget,
}


def in_stories(policy, check, examples=100, phases=(Phase.generate,)):
    @settings(max_examples=examples, phases=phases, report_multiple_bugs=False)
    @given(stories([policy], replies=REPLIES))
    def holds(story):
        check(story.records, story.state)

    holds()


def in_the_simulator(policy, check, seeds=200):
    def write(call, dice):
        return ToolDone("a line\n" * dice.pick((5, 500)), files=(FileTouch("a.py", "old", "new"),))

    simulate([policy], seeds, moves=60, replies=REPLIES, run_tool=write, check=check)


DEEP = (GivesUpAsSuccess, TakesFailureForPass, NeverCounts, NeverResets)
"""The simulator takes seconds to reach these, since its faults cut most turns short."""
RUNS = [(bug, in_stories) for bug in BUGS] + [(bug, in_the_simulator) for bug in BUGS if bug not in DEEP]


@pytest.mark.parametrize(("bug", "run"), RUNS)
def test_the_bug_is_found(bug, run):
    assert len(inspect.getsourcelines(BUGS[bug])[0]) <= 10
    with pytest.raises(AssertionError) as caught:
        run(bug(), BUGS[bug])
    expected = "purity" if bug is RollsDice else "check" if run is in_the_simulator else None
    assert getattr(caught.value, "invariant", None) == expected


@pytest.mark.parametrize("correct", [Gate, Pruner])
def test_the_correct_policy_passes_the_same_checks(correct):
    def all_of_them(records, state):
        for check in {check for bug, check in BUGS.items() if issubclass(bug, correct)}:
            check(records, state)

    in_stories(correct(), all_of_them, examples=50)
    in_the_simulator(correct(), all_of_them, seeds=5)


@pytest.mark.parametrize(("bug", "most"), [(NeverObjects, 4), (TakesUnseenResults, 4)])
def test_a_failure_shrinks_to_a_few_lines(bug, most):
    with pytest.raises(AssertionError) as caught:
        in_stories(bug(), BUGS[bug], phases=(Phase.generate, Phase.shrink))
    assert 3 <= "".join(caught.value.__notes__).count("host.") <= most
