from itertools import accumulate, count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fc_core.config import ToolSpec
from fc_core.events import Reminded
from fc_core.messages import Reasoning, ToolResult
from fc_core.outcomes import FileTouch, ToolDone
from fc_core.policies.loops.health import Health
from fc_core.policies.loops.notes import LoopWarned
from fc_core.policy import Policy
from fc_core.testing import ScriptedHost, answer, call
from fc_core.transcript import Edit
from fc_core.verdicts import Rewrite
from support.loops import TOOLS, Files, read, run, warnings, write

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
        [pause, pause, poll] * 40 + ["Built."],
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
    [
        "12:00:@ not ready",
        "[2026-03-01T12:00:@.123Z] refused",
        "Tue Mar  3 12:@:07 UTC 2026: refused",
        "17700000@.123456 refused",
        "17700000001234567@ refused",
        "Failed after @.5s: error 503",
        "gave up after 1m@s (pid 4@)",
        "request 123e4567-e89b-12d3-a456-4266141740@ was refused",
    ],
)
def test_a_failure_is_the_same_whenever_it_happens(printed):
    host = rerun(printed, is_error=True)
    assert_stopped(host, "repeated_identical_tool", 7)
    assert warnings(host) == ["repeated_identical_tool", "no_progress"]


def test_a_cut_failure_is_compared_by_what_was_shown():
    def cut(call):
        return ToolDone(f'12:00:{next(seconds)} [id="{call.id}"] refused', is_error=True, full_digest=call.id)

    seconds = count(10)
    assert_stopped(run([Health()], [read("a")] * 9, tools=cut), "repeated_identical_tool", 7)


def test_a_failure_is_known_by_its_last_line_if_a_pipe_hides_the_exit_code():
    assert_stopped(rerun("12:00:@ Error: refused\nExit code 0", is_error=False), "repeated_identical_tool", 7)


@pytest.mark.parametrize(
    ("printed", "is_error"),
    [("@ failed in 0.12s", True), ("a.c:10:@: error", True), ("12:00:00 at @%", True), ("12:00:@ up, 0 errors", False)],
)
def test_any_other_change_is_news(printed, is_error):
    assert_undisturbed(rerun(printed, is_error))


def bash(command, says="", fails=False):
    """What it says is no argument, so that one call can have many results."""
    return call("bash", command=command), ToolDone(f"{says}\nExit code {fails:d}", fails)


def edit(n):
    return call("write", n=n), ToolDone("written", files=(FileTouch("a.py", str(n), str(n + 1)),))


def page(first, length, through="read", lines=300):
    numbers = range(first, min(first + length, lines + 1))
    if through == "sed":
        return bash(f"sed -n '{first},{first + length - 1}p' a.py", "\n".join(f"x = {n}" for n in numbers))
    text = "".join(f"{n}\tpass\n" for n in numbers) + f"[Lines {first}-{numbers[-1]}. Read on.]"
    return call("read", path="a.py", offset=first, limit=length), ToolDone(text, files=(FileTouch("a.py", "0", "0"),))


def perform(moves, policies=None, mode="auto"):
    host = ScriptedHost(policies or [Health()], mode=mode, tools=(*TOOLS, ToolSpec("bash", "", {}, role="command")))
    host.send("Go.")
    results = (result for _, result in moves)
    host.play([*(made for made, _ in moves), "Done."], lambda call: next(results))
    assert host.reloaded().own == host.state.own
    return host


def edits_and(check, times):
    return [move for n in range(times) for move in (edit(n), check(n))]


@pytest.mark.parametrize(
    "check",
    [
        lambda n: bash("python total.py", "total: 41"),
        lambda n: bash("make", fails=True),
        lambda n: bash(f"python try{n}.py", f'debug {n}\n  File "a.py", line {n}\nKeyError: 3', fails=True),
        lambda n: bash("pytest | tail", f"a.py:{n}: KeyError\n1 failed in 0.{n}s"),
    ],
)
def test_edits_that_change_nothing_get_one_warning_and_no_stop(check):
    assert_undisturbed(perform(edits_and(check, 5)))
    for times in (6, 30):
        host = perform(edits_and(check, times))
        assert (host.result.stop_reason, warnings(host)) == ("completed", ["edits_without_effect"])


@pytest.mark.parametrize(
    "check",
    [
        lambda n: bash("tsc"),
        lambda n: bash("ruff check", "All checks passed!"),
        lambda n: bash("pyright", "0 errors, 0 warnings"),
        lambda n: bash("pytest", f"E  assert {n} == 40\n1 failed in 0.1s", fails=True),
        lambda n: bash("pytest", "1 failed", fails=True) if n % 2 else bash("pytest", "1 passed"),
    ],
)
def test_checks_that_pass_or_move_on_are_left_alone(check):
    assert_undisturbed(perform(edits_and(check, 20)))


VIEWERS = st.sampled_from(["read", "sed"])


@given(
    st.lists(st.tuples(st.integers(1, 290), st.integers(5, 99)), min_size=12, max_size=12, unique=True), VIEWERS, MODES
)
def test_paging_through_known_lines_is_warned_then_stopped(ranges, through, mode):
    host = perform([page(1, 300, through), *(page(*each, through) for each in ranges)], mode=mode)
    assert_stopped(host, "rereading", 13)
    assert warnings(host) == ["rereading"]


def test_creeping_through_a_file_is_paging_too():
    assert_stopped(perform([page(n, 100) for n in range(1, 99)]), "rereading", 13)


@given(st.lists(st.integers(10, 60), max_size=30), VIEWERS)
def test_reading_on_with_some_overlap_is_left_alone(strides, through):
    assert_undisturbed(perform([page(first, 60, through, 9999) for first in accumulate(strides, initial=1)]))


def test_known_lines_may_be_read_again_after_an_edit_or_a_rewrite_but_not_for_ever():
    assert_undisturbed(perform([move for n in range(20) for move in (edit(n), page(1, 99), page(2 + n, 20))]))
    pages = [page(1, 300 - n) for n in range(40)]
    assert_stopped(perform(pages, [Health(), Forgetful()]), "rereading", 17)


@given(st.sampled_from([0.01, 5, 20, 90, 900]), st.sampled_from(["sleep {}; ls m", "cd out && sleep {}s && ls m", ""]))
@settings(max_examples=15)
def test_waiting_is_bounded_by_the_time_waited(seconds, form):
    poll = (
        [bash(form.format(seconds), "No m", True)] if form else [bash(f"sleep {seconds}"), bash("ls m", "No m", True)]
    )
    if seconds <= 20:
        assert_undisturbed(perform(poll * 10))
    host = perform(poll * 130)
    assert (host.result.stop_reason, warnings(host)) == ("stuck", ["long_wait"])
    assert host.state.own[0].wait.polls == max(13, 1800 / max(seconds, 15))


def test_news_starts_the_wait_afresh():
    assert_undisturbed(perform([bash("sleep 60; tail log", f"epoch {n // 8}") for n in range(80)]))


@pytest.mark.parametrize("command", ["sleep 0; ls m", "serve & sleep 2; curl localhost", "grep 'sleep 5' a.py"])
def test_not_every_sleep_is_a_wait(command):
    assert_stopped(perform([bash(command, "No", True)] * 20), "repeated_identical_tool", 7)


def test_with_the_settings_of_older_journals_the_newer_patterns_are_off():
    old = [Health().as_journalled({})]
    assert_undisturbed(perform(edits_and(lambda n: bash("make", fails=True), 9), old))
    assert_undisturbed(perform([page(n, 100) for n in range(1, 30)], old))
    assert_undisturbed(perform([bash("curl", f"12:00:{n} refused", True) for n in range(10, 40)], old))
    host = perform([bash("sleep 20; ls m", "No m", True)] * 10, old)
    assert_stopped(host, "repeated_identical_tool", 7)
    assert [len(note.counts) for note in host.seen(LoopWarned)] == [4, 4]
