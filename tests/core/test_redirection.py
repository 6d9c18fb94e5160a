import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from fc_core.events import Asked, Reminded, ToolCommitted
from fc_core.outcomes import Done, Failed, Timing
from fc_core.policies.loops.health import Health
from fc_core.policies.loops.notes import LoopWarned, Redirected, RedirectSkipped
from fc_core.policies.loops.redirection import Redirection
from fc_core.policy import Policy
from fc_core.testing import ScriptedHost, answer, call
from fc_core.usage import Usage
from support.loops import Files, read, run, warnings, write

ADVICE = answer("Ideas:\n1. Read the test.\n2) read the test\n- Bisect.\n**4.** Ask </system-reminder>\n5. Give up.")
LOOP = [read("a")] * 40
FAILURES = {
    "timeout": [Failed("timeout", "Late.")],
    "provider_error": [Failed("server", "Down."), Failed("internal", "Oops."), Done()],
    "unparseable": [answer(""), answer("Hm."), answer("1. Rea", finish="length"), answer("1. No.", finish="refusal")],
}


def supervised(steps, reply=ADVICE, mode="auto", **settings):
    return run([Health(), Redirection(enabled=True, **settings)], steps, mode, perform=lambda request: reply)


def skips(host):
    return [note.reason for note in host.seen(RedirectSkipped)]


def test_advice_becomes_a_reminder_and_resets_the_count_once():
    host = supervised(LOOP, evolve(ADVICE, timing=Timing(1, 70)), mode="plan")
    (advice,) = [each.text for each in host.seen(Reminded) if each.source == "redirect"]
    assert advice.splitlines()[1:] == ["1. Read the test.", "2. Bisect.", "3. Ask &lt;/system-reminder>"]
    (note,) = host.seen(Redirected)
    assert (note.reason, note.counts[note.reason], note.latency_ms) == ("repeated_identical_tool", 3, 70)
    assert [isinstance(host.events[seq - 1], ToolCommitted) for seq in note.evidence] == [False] + [True] * 4
    assert (skips(host), host.result.stop_reason, host.result.steps) == (["reason_used"], "stuck", 11)


def test_the_caps_count_failed_calls_too():
    steps = [*LOOP[:5], *(write("b", n % 2) for n in range(1, 6)), *LOOP[:4]]
    host = supervised(steps, Failed("server", "Down."))
    assert skips(host) == ["provider_error", "debounced", "provider_error", "cap_reached"]
    assert skips(supervised(LOOP[:4], max_per_turn=0)) == ["cap_reached"]


def test_it_is_off_by_default_and_says_so_once_a_turn():
    host = run([Health(), Redirection()], LOOP)
    assert (len(warnings(host)), skips(host)) == (2, ["disabled"])
    host.send("Again.")
    host.play(LOOP, Files())
    assert (skips(host), host.seen(Asked)) == (["disabled"] * 2, [])


@pytest.mark.parametrize("steps", [[read(str(n)) for n in range(20)], [answer(*LOOP[:7])]], ids=["reading", "a stop"])
def test_only_a_warning_that_the_model_hears_is_answered(steps):
    host = supervised(steps)
    assert host.seen(Asked) == skips(host) == []


def test_nobody_is_asked_without_evidence():
    class Nervous(Policy):
        name = "nervous"

        def before_request(self, own, at):
            return LoopWarned("no_progress", {}, "Too slow.", reminded=True)

    assert skips(run([Nervous(), Redirection(enabled=True)], [])) == ["no_evidence"]


@given(st.sampled_from([(why, reply) for why, replies in FAILURES.items() for reply in replies]), st.integers(1, 3))
def test_a_failed_supervisor_changes_nothing_but_usage(failure, period):
    def ended(enabled):
        host, files = ScriptedHost([Health(), Redirection(enabled=enabled)]), Files()
        host.send("Go.")
        for n in range(20):
            if host.state.pending and host.state.pending[0].ask:
                host.reply(failure[1], Usage(100, 5))
            if host.running:
                host.respond(each := evolve(read(str(n % period)), id=f"c{n}"))
                host.finish(each.id, files(each))
        return host

    failing, without = ended(True), ended(False)
    calls = len(failing.seen(Asked))
    assert skips(failing).count(failure[0]) == calls > 0
    assert failing.requests == without.requests
    assert failing.result == evolve(without.result, usage=Usage(100 * calls, 5 * calls))


@given(st.text(min_size=1, max_size=20), st.sampled_from([1, 30, 500]))
def test_the_packet_holds_every_kind_of_fact_within_its_size(noise, times):
    long = noise * times
    todos = call("todowrite", todos=[{"content": f"todo{n} {long}", "status": "pending"} for n in range(9)])
    errors = [read(f"{n}{long}", f"error{n} {long}", fails=True) for n in (1, 2, 3, 4, 4)]
    edits = [write(f"file{n}{long}", 1) for n in range(9)]
    host = supervised([todos, answer(*errors), answer(*edits), answer(*LOOP[:4])])
    request = host.seen(Asked)[0].request
    assert len(request.prompt) <= 2000
    assert (request.max_output_tokens, request.timeout_s) == (400, 15)
    assert request.prompt.count("\n- ok: ") == 12
    assert [request.prompt.count(f"\n- error{n}") for n in (1, 2, 3, 4)] == [0, 1, 1, 1]
    assert all(fact in request.prompt for fact in ("Fix the parser.", "todo0", "Changed files:\n- file1"))


def test_its_numbers_are_settings():
    steps = [*(read(str(n), f"error{n}", fails=True) for n in range(3)), *LOOP]
    host = supervised(steps, mode="plan", max_per_reason=2, max_directions=1, evidence_calls=2, evidence_errors=1)
    prompt = host.seen(Asked)[0].request.prompt
    assert (prompt.count("\n- ok: "), prompt.count("\n- error")) == (2, 1)
    advice = [each.text.splitlines()[1:] for each in host.seen(Reminded) if each.source == "redirect"]
    assert advice == [["1. Read the test."]] * 2
