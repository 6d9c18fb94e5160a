import pytest
from hypothesis import given
from hypothesis import strategies as st

from fc_core.config import ToolSpec
from fc_core.events import Continued, Reminded
from fc_core.outcomes import Aborted, Failed, FileTouch, ToolDone
from fc_core.policies.gates.todos import Todos
from fc_core.policies.gates.verifier import Judged, Verifier
from fc_core.policies.gates.verify import Checked, RunCheck, Verify
from fc_core.policies.requests import RunSubagent, SubagentEnded
from fc_core.testing import ScriptedHost, call

TOOLS = tuple(ToolSpec(name, "", {"type": "object"}) for name in ("read", "write", "todowrite"))
GREEN, RED = Checked("passed", "make"), Checked("failed", "make", "exited with code 2", "a.c:1: oops")
PASS, FAIL = SubagentEnded("Fine.\nVERDICT: PASS"), SubagentEnded("b is a stub.\nVERDICT: FAIL")
PARTIAL, GARBLED, BROKEN = SubagentEnded("VERDICT: PARTIAL"), SubagentEnded("Looks good!"), Failed("internal", "Boom.")
UNSURE = (PARTIAL, GARBLED, SubagentEnded("VERDICT: PASS", "max_steps"))
READ, EDIT, WIDE = call("read"), call("write", paths="a"), call("write", paths="abc")


def todos(*statuses):
    return call("todowrite", todos=[{"content": f"item {n}", "status": each} for n, each in enumerate(statuses)])


class Host(ScriptedHost):
    def __init__(self, checks=(), reports=(), verifier=None, **config):
        super().__init__([Todos(), Verify(), verifier or Verifier()], tools=TOOLS)
        self.configure(**config)
        self.replies, self.asked = {RunCheck: list(checks), RunSubagent: list(reports)}, []
        self.send("Rename it.")

    def run(self, *answers):
        self.play(answers, self._tool, self._perform)
        return self

    def _tool(self, call):
        return ToolDone("ok", files=tuple(FileTouch(path, "old", "new") for path in call.arguments.get("paths", "")))

    def _perform(self, request):
        self.asked.append(request)
        left = self.replies[type(request)]
        return left.pop(0) if left else GREEN if isinstance(request, RunCheck) else PASS

    @property
    def forced(self):
        return [event.policy for event in self.seen(Continued)]


@pytest.mark.parametrize(
    ("answers", "config", "forced"),
    [
        ([todos("pending"), ".", todos("completed"), "."], {}, 1),
        ([todos("pending"), ".", todos("pending"), "."], {}, 1),
        ([each for n in range(1, 5) for each in (todos(*["pending"] * n), ".")], {}, 3),
        ([todos("pending"), "."], {"mode": "plan"}, 0),
        ([todos("pending"), "."], {"tools": TOOLS[:2]}, 0),
        ([todos("pending"), "."], {"policies": {"todo_gate": {"enabled": False}}}, 0),
    ],
)
def test_the_todo_gate_holds_only_the_turn_that_wrote_the_list(answers, config, forced):
    host = Host(**config).run(*answers)
    assert host.result.stop_reason == "completed"
    host.send("Something else.")
    assert (host.run(".").result.turn, len(host.forced)) == (2, forced)


def test_the_nudge_comes_after_three_steps_and_then_every_fifth():
    host = Host().run(todos("pending"), *[READ] * 14)
    counts = [sum(getattr(each, "is_reminder", False) for each in sent.messages) for sent in host.requests]
    assert [counts.index(n) + 1 for n in range(1, counts[-1] + 1)] == [5, 10, 15]


@pytest.mark.parametrize(
    ("answers", "checks", "rounds", "detail"),
    [
        ([READ, "."], [], 0, ""),
        ([EDIT, "."], [Checked("skipped")], 0, ""),
        ([EDIT, "."] * 3, [RED, RED, GREEN], 2, ""),
        ([EDIT, "."] * 3, [RED] * 3, 2, "No round"),
        ([EDIT, ".", "Not mine."], [RED], 1, "No file has changed"),
        ([EDIT, "."] * 2, [RED, Checked("skipped")], 1, "could not be run again"),
        ([EDIT, "."], [BROKEN], 0, "Boom"),
        ([EDIT, "."], [Aborted()], 0, "stopped"),
    ],
)
def test_verify(answers, checks, rounds, detail):
    host = Host(checks).run(*answers)
    assert (len(host.asked), len(host.forced)) == (len(checks), rounds)
    assert host.result.stop_reason == ("unverified" if detail else "completed")
    assert detail in host.result.detail
    host.send("Thanks.")
    assert host.run(".").result.stop_reason == "completed"


@pytest.mark.parametrize(
    ("reports", "ending"),
    [
        *(([first], "completed") for first in (PASS, PARTIAL, GARBLED)),
        *(([first], "completed") for first in (BROKEN, Aborted(), SubagentEnded("VERDICT: PASS", "error"))),
        ([FAIL, PASS], "completed"),
        *(([FAIL, second], "unverified") for second in (FAIL, BROKEN, *UNSURE)),
    ],
)
def test_the_verifier(reports, ending):
    host = Host(reports=reports).run(WIDE, ".", EDIT, ".")
    assert host.result.stop_reason == ending
    assert [type(each) for each in host.asked] == [RunCheck, RunSubagent] * len(reports)
    assert ("b is a stub." in host.result.detail) == (ending == "unverified")


@pytest.mark.parametrize("second", UNSURE)
def test_a_journal_from_before_only_a_pass_cleared_a_fail_keeps_its_ending(second):
    host = Host(reports=[FAIL, second], verifier=Verifier().as_journalled({})).run(WIDE, ".", EDIT, ".")
    assert host.result.stop_reason == "completed"


def test_the_verifier_is_told_the_requests_the_paths_and_its_report():
    host = Host(reports=[FAIL]).run("Shall I?")
    host.send("Yes.")
    host.run(WIDE, ".", ".")
    first, second = (each for each in host.asked if isinstance(each, RunSubagent))
    assert (first.mode, first.max_steps) == ("explore", 15)
    assert all(part in first.prompt for part in ("Rename it.", "<request>\nYes.\n", "\na\nb\nc\n"))
    assert "b is a stub." in second.prompt
    assert "b is a stub." in host.seen(Reminded)[0].text


@pytest.mark.parametrize(("then", "ending"), [([EDIT, "."], "completed"), (["."], "unverified")])
def test_steering_during_the_last_check_extends_the_turn_and_forgets_no_failure(then, ending):
    host = Host([RED, RED]).run(EDIT, ".", EDIT, ".", EDIT)
    host.respond(".")
    host.send("Try the other header.", "next_step")
    host.reply(RED)
    assert (host.run(*then).result.turn, host.result.stop_reason) == (1, ending)


def test_a_check_that_passes_after_a_cancel_completes_nothing():
    host = Host().run(EDIT)
    host.respond(".")
    host.cancel()
    host.reply(GREEN)
    assert host.result.stop_reason == "aborted"


GARBLINGS = ["VERDICT: PASS, FAIL or PARTIAL", "VERDICT: PASSED", "verdict: pass", "Not VERDICT: PASS", "PASS", "```"]


@given(
    st.lists(st.sampled_from(["VERDICT: PASS", "VERDICT: FAIL"]) | st.text(max_size=9), max_size=3),
    st.sampled_from([*GARBLINGS, "VERDICT: FAIL\nVERDICT: PASS"])
    | st.text("VERDICT: PAS", max_size=11).map("{}.".format),
)
def test_no_garbled_verdict_passes(before, last):
    host = Host(reports=[SubagentEnded("\n".join([*before, last]))]).run(WIDE, ".")
    assert [each.finding for each in host.seen(Judged)] == ["garbled"]


@given(
    st.lists(st.sampled_from([READ, EDIT, WIDE, todos("pending"), todos("in_progress"), None]), max_size=12),
    st.lists(st.sampled_from([GREEN, RED, RED, BROKEN, Checked("skipped")])),
    st.lists(st.sampled_from([PASS, FAIL, FAIL, GARBLED, BROKEN])),
)
def test_gates_force_a_bounded_number_of_steps_and_complete_no_failing_turn(moves, checks, reports):
    host = Host(checks, reports).run(WIDE, *(each for move in moves for each in (move, ".") if each), *["."] * 7)
    assert host.state.is_idle
    assert all(host.forced.count(gate) <= cap for gate, cap in {"todo_gate": 3, "verify": 2, "verifier": 1}.items())
    statuses = [each.status for each in host.seen(Checked) if each.status != "skipped"]
    findings = [each.finding for each in host.seen(Judged) if each.finding in ("pass", "fail")]
    is_clean = statuses[-1:] in ([], ["passed"]) and findings[-1:] in ([], ["pass"])
    assert host.result.stop_reason == ("completed" if is_clean else "unverified")
    assert host.reloaded().own == host.state.own
