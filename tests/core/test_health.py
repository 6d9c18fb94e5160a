from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fc_core.config import ToolSpec
from fc_core.events import Reminded
from fc_core.messages import Reasoning, ToolResult
from fc_core.outcomes import ToolDone
from fc_core.policies.loops.health import Health
from fc_core.policies.loops.notes import LoopWarned
from fc_core.policy import Policy
from fc_core.testing import ScriptedHost, answer, call
from fc_core.transcript import Edit
from fc_core.verdicts import Rewrite
from support.loops import Files, read, run, warnings, write

MODES = st.sampled_from(["auto", "plan"])


def assert_stopped(host, reason, steps):
    assert (host.result.stop_reason, host.result.steps) == ("stuck", steps)
    assert reason in host.result.detail


def assert_undisturbed(host):
    assert host.result.stop_reason == "completed"
    assert host.seen(Reminded) == []


def test_one_call_is_warned_after_its_4th_and_stopped_after_its_7th():
    host = run([Health()], [read("a")] * 20, mode="plan")
    assert_stopped(host, "repeated_identical_tool", 7)
    assert [sum(getattr(m, "is_reminder", 0) for m in r.messages) for r in host.requests] == [0, 0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("steps", "warned", "reason", "sent"),
    [
        ([read("a"), read("b")] * 20, ["no_progress", "repeated_identical_tool"], "no_progress", 12),
        ([write("a", 1), read("t", fails=True)] * 20, ["no_progress", "repeated_identical_tool"], "no_progress", 12),
        ([write("a", 1), write("a", 0)] * 20, ["oscillation_detected"], "oscillation_detected", 9),
        ([write("a", n % 3) for n in range(1, 40)], ["oscillation_detected"], "oscillation_detected", 10),
        ([write("a", n % 2, fails=True) for n in range(1, 40)], [], "no_progress", 11),
        ([read(str(n), "Denied.", fails=True) for n in range(40)], ["no_progress"], "no_progress", 11),
        ([answer(*[read("a")] * 7)], [], "repeated_identical_tool", 1),
    ],
)
def test_loops_are_stopped(steps, warned, reason, sent):
    host = run([Health()], steps)
    assert_stopped(host, reason, sent)
    assert warnings(host) == warned


@pytest.mark.parametrize(("shared", "reason", "sent"), [(18, "repeated_reasoning", 9), (17, "no_progress", 13)])
def test_reasoning_repeats_from_a_similarity_of_nine_tenths(shared, reason, sent):
    words = " ".join(f"w{n}" for n in range(shared))
    steps = [answer(Reasoning(f"{words} try{n}"), read(str(n % 3))) for n in range(20)]
    assert_stopped(run([Health()], steps), reason, sent)


@given(st.lists(st.sampled_from(["read", "edit", "edit and test", "poll", "wait"]), max_size=40), MODES)
def test_healthy_runs_are_never_disturbed(kinds, mode):
    moves = {
        "read": lambda n: [read(str(n))],
        "edit": lambda n: [write("a", n)],
        "edit and test": lambda n: [write("a", n), read("test", "1 failed", fails=True)],
        "poll": lambda n: [read("log", f"{n}%")],
        "wait": lambda n: [call("job", action="output", wait=True, says="[Job j1 is still running]")] * 3,
    }
    steps = [answer(Reasoning("Go on."), each) for n, kind in enumerate(kinds, 1) for each in moves[kind](n)]
    assert_undisturbed(run([Health()], steps, mode))


CALLS = st.builds(read, st.sampled_from("abcdef"), fails=st.booleans()) | st.builds(
    write, st.sampled_from("ab"), st.integers(0, 4), fails=st.booleans()
)


@given(st.lists(st.lists(CALLS, min_size=1, max_size=3), min_size=1, max_size=8), MODES)
def test_cycles_are_always_stopped(cycle, mode):
    steps = [answer(*calls) for calls in cycle] * 12
    assert run([Health()], steps[: len(cycle) + 10], mode).result.stop_reason == "stuck"


def test_an_edit_cycle_is_stopped_even_if_its_tests_print_something_new():
    steps = [each for n in range(1, 40) for each in (write("a", n % 3), read("test", f"failed in {n} ms"))]
    assert_stopped(run([Health()], steps), "oscillation_detected", 19)


@given(st.integers(1, 7))
def test_a_recovered_runs_oscillation_score_returns_to_0(returns):
    flips = [write("a", n % 2) for n in range(1, returns + 2)]
    assert run([Health()], flips).state.own[0].counts["oscillation_detected"] == returns
    host = run([Health()], flips + [write("a", n) for n in range(2, 32)])
    assert (host.result.stop_reason, host.state.own[0].counts["oscillation_detected"]) == ("completed", 0)


def test_long_reading_is_journalled_once_and_a_second_look_is_no_loop():
    host = run([Health()], [read(str(n)) for n in (*range(20), 3, 4, *range(20, 40))])
    assert_undisturbed(host)
    assert [(note.reason, note.reminded) for note in host.seen(LoopWarned)] == [("no_progress", False)]


def test_a_second_loop_gets_a_second_warning():
    host = run([Health()], [*[read("a")] * 4, write("a", 1), *[read("a")] * 4])
    assert warnings(host) == ["repeated_identical_tool"] * 2


def test_a_cut_result_is_compared_by_its_whole():
    def cut(whole):
        return lambda call: ToolDone(f"[see {call.id}]", full_digest=whole())

    assert_stopped(run([Health()], [read("a")] * 9, tools=cut(lambda: "same")), "repeated_identical_tool", 7)
    numbers = count()
    assert_undisturbed(run([Health()], [read("a")] * 20, tools=cut(lambda: str(next(numbers)))))


@given(st.permutations(range(4)))
def test_the_order_in_which_calls_finish_does_not_matter(order):
    def vitals(order):
        host = ScriptedHost([Health()])
        host.send("Go.")
        host.respond(answer(*(call("read", id=f"c{n}", path=n % 3) for n in range(4))))
        for n in order:
            host.finish(f"c{n}")
        return host.state.own

    assert vitals(order) == vitals(range(4))


class Forgetful(Policy):
    name = "forgetful"

    def before_request(self, own, at):
        ids = [each.call_id for each in at.state.transcript.messages if isinstance(each, ToolResult)]
        return Rewrite("prune", Edit(outputs=dict.fromkeys(ids[:-2], "[pruned]")))


def test_what_was_pruned_may_be_read_again_but_not_for_ever():
    files = [read(str(n)) for n in range(12)]
    assert_stopped(run([Health()], files * 3), "no_progress", 22)
    assert_undisturbed(run([Health(), Forgetful()], files * 3))
    assert_stopped(run([Health(), Forgetful()], files * 5), "no_progress", 46)


def test_steering_and_a_new_turn_start_the_counts_afresh():
    host = ScriptedHost([Health()])
    host.send("Go.")
    host.play([read("a")] * 5, Files())
    host.send("Keep looking at it.", "next_step")
    host.play([read("a")] * 20, Files())
    assert_stopped(host, "repeated_identical_tool", 13)
    host.send("Again.")
    host.play([read("a")] * 20, Files())
    assert_stopped(host, "repeated_identical_tool", 7)


def test_it_can_be_switched_off():
    assert_undisturbed(run([Health(enabled=False)], [read("a")] * 20))


@pytest.mark.parametrize(("is_changing", "ending"), [(True, "completed"), (False, "stuck")])
def test_pauses_between_polls_are_no_loop_while_the_polls_bring_news(is_changing, ending):
    host, polls = ScriptedHost([Health()], tools=(ToolSpec("bash", "", {}),)), count()
    host.send("Wait for the build.")
    pause, poll = call("bash", command="sleep 30"), call("bash", command="status")
    host.play(
        [pause, pause, poll] * 15 + ["Built."],
        lambda call: str(next(polls) * is_changing) if call.arguments == poll.arguments else "",
    )
    assert (host.result.stop_reason, bool(host.seen(Reminded))) == (ending, not is_changing)


def rerun(printed, is_error):
    host, numbers = ScriptedHost([Health()], tools=(ToolSpec("bash", "", {}),)), count(10)
    host.send("Go.")
    host.play(
        [call("bash", command="check")] * 20 + ["Done."],
        lambda call: ToolDone(printed.replace("@", str(next(numbers))), is_error=is_error),
    )
    return host


@pytest.mark.parametrize("is_error", [True, False], ids=["alone", "piped"])
@pytest.mark.parametrize(
    "report",
    [
        "cart = <Cart object at 0x7f@>, path = '/tmp/pytest-of-me/pytest-@/a'\n=== 1 failed, 2 passed in 0.@s ===",
        "1 error in 1@.50s (0:01:@)",
        "Ran 3 tests in 0.0@s\n\nFAILED (failures=1)",
        "thread 'sums' (4@) panicked at a.rs\ntest result: FAILED. 0 passed; 1 failed; finished in 0.@s",
        "--- FAIL: TestSum (0.@s)\nFAIL\nFAIL\tcart\t0.0@s\nFAIL",
        "  x sums (@ ms)\nTests:       1 failed, 1 total\nTime:        0.@ s",
        "      Tests  1 failed (1)\n   Start at  10:11:@\n   Duration  3@ms (transform @ms)",
        "  0 passing (@ms)\n  1 failing\n",
        "  duration_ms: 1.@\n# fail 1\n# duration_ms 40.@",
    ],
)
def test_a_failing_test_is_the_same_however_long_it_took(report, is_error):
    assert_stopped(rerun(report, is_error), "repeated_identical_tool", 7)


@pytest.mark.parametrize(
    "printed",
    ["12:00:@ not ready", "Failed after @.5s: error 503", "1 failed so far, @.5s elapsed", "@ failed in 0.12s"],
)
def test_any_other_change_is_news(printed):
    assert_undisturbed(rerun(printed, is_error=True))
