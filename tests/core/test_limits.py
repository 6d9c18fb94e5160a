import pytest
from hypothesis import given
from hypothesis import strategies as st

from fc_core.config import Route
from fc_core.events import Reminded
from fc_core.inputs import Progress
from fc_core.outcomes import Failed
from fc_core.policies.limits import Limits
from fc_core.policies.recovery import Recovery
from fc_core.policies.requests import UserSaid
from fc_core.testing import ScriptedHost, call
from fc_core.usage import Price, Usage


def started(price=None, **limits):
    host = ScriptedHost([Limits(**limits), Recovery(attempts=0)], route=Route("p", "anthropic", "m", price=price))
    host.send("Go.")
    return host


@pytest.mark.parametrize(("last", "text"), [("Half done.", "Half done."), (call("read"), "")])
def test_the_last_step_is_told_to_sum_up_and_the_result_is_marked(last, text):
    host = started(max_steps=3)
    host.play([call("read"), call("read"), last, "Unreached."])
    assert (host.result.stop_reason, host.result.text, host.result.steps) == ("max_steps", text, 3)
    assert len(host.seen(Reminded)) == 1
    assert "last step" in host.requests[2].messages[-1].text


@given(st.lists(st.tuples(st.sampled_from(["answer", "failure", "subagent"]), st.integers(1, 400)), min_size=1))
def test_the_budget_sees_every_token_and_nothing_is_sent_past_it(spending):
    host, total = started(max_turn_tokens=1000), 0
    for how, tokens in spending:
        if host.state.is_idle:
            break
        assert total < 1000
        total += tokens
        if how == "subagent":
            host.respond(call("read"))
            host.feed(Progress(min(host.running), Usage(tokens)))
        else:
            host.respond(Failed("server", "") if how == "failure" else call("read"), Usage(output=tokens))
        host.play([], perform=lambda request: UserSaid(None))
    assert host.state.is_idle == (total >= 1000)
    assert host.state.turn.usage.input + host.state.turn.usage.output == total
    assert total < 1000 or host.result.stop_reason == "budget"


def test_cache_reads_count_a_tenth_and_each_turn_starts_afresh():
    host = started(max_turn_tokens=1000)
    for _ in range(2):
        host.respond(call("read", "a"), Usage(9000, cache_read=9000))
        host.play(["Done."])
        assert host.result.stop_reason == "completed"
        host.send("Again.")


def test_the_user_can_grant_the_budget_once_more():
    host, answers = started(max_turn_tokens=100), iter(["Go on", "Stop"])
    while not host.state.is_idle:
        host.respond(call("read"), Usage(60))
        host.play([], perform=lambda request: UserSaid(next(answers)))
    assert (host.result.stop_reason, host.result.steps) == ("budget", 4)


def test_the_cost_cap_is_the_same_in_money_and_needs_a_price():
    host = started(Price(input=10, output=50), max_cost=1.0)
    while not host.state.is_idle:
        host.respond(call("read"), Usage(30_000, 2_000))
        host.play([], perform=lambda request: UserSaid(None))
    assert (host.result.stop_reason, host.result.steps) == ("budget", 3)
    assert started(max_cost=1.0).requests == []
