import pytest
from hypothesis import given
from hypothesis import strategies as st

from fc_core.config import Route
from fc_core.events import Invalidated, RetryScheduled
from fc_core.inputs import Send
from fc_core.messages import Image, Reasoning, UserMessage
from fc_core.outcomes import Failed
from fc_core.policies.recovery import Recovery
from fc_core.testing import ScriptedHost, answer, call

SPARE, LAST = Route("spare", "anthropic", "m"), Route("last", "gemini", "m")


def played(replies, session_id="s", **settings):
    host = ScriptedHost([Recovery(**settings)], session_id=session_id)
    host.send("Go.")
    host.play(replies)
    return host


def waits(host):
    return [event.delay_s for event in host.seen(RetryScheduled)]


@pytest.mark.parametrize(
    ("kind", "planned"),
    [
        ("rate_limit", [5, 10, 20, 30]),
        *((kind, [0.5, 1, 2, 4]) for kind in ("overloaded", "server", "transport", "timeout", "empty_response")),
        *((kind, []) for kind in ("auth", "quota", "invalid_request", "not_found", "context_overflow")),
    ],
)
@given(session_id=st.text("abcdef", max_size=4))
def test_each_class_has_its_waits_within_a_tenth(kind, planned, session_id):
    host = played([Failed(kind, "No.")] * 9, session_id)
    assert waits(host) == pytest.approx(planned, rel=0.1001)
    assert (host.result.stop_reason, host.result.error.kind) == ("error", kind)
    assert all(request == host.requests[0] for request in host.requests)


def test_sessions_do_not_retry_in_step():
    assert len({waits(played([Failed("server", ""), "Ok."], session_id))[0] for session_id in "abcdefgh"}) > 4


def test_retrying_without_end_is_opt_in_and_its_wait_is_capped():
    host = played([Failed("server", "")] * 80 + ["At last."], attempts=0)
    assert host.result.text == "At last."
    assert waits(host)[-1] == pytest.approx(10, rel=0.1001)


def test_each_request_gets_its_own_attempts():
    host = played(([Failed("server", "")] * 4 + [call("read")]) * 3 + ["Done."])
    assert host.result.stop_reason == "completed"


def test_retry_after_wins_and_is_never_undercut():
    (wait,) = waits(played([Failed("rate_limit", "", retry_after_s=60), "Ok."]))
    assert 60 <= wait <= 66


@pytest.mark.parametrize("seconds", [86_400, 1e300])
def test_a_long_retry_after_fails_now_and_names_the_reset(seconds):
    host = played([Failed("rate_limit", "Slow down.", retry_after_s=seconds)])
    assert waits(host) == []
    assert ("resets in 24 h" if seconds == 86_400 else "1971-01-01") in host.result.error.message


@pytest.mark.parametrize(("kind", "should_retry"), [("rate_limit", False), ("invalid_request", True)])
def test_the_servers_word_on_retrying_is_obeyed(kind, should_retry):
    assert bool(waits(played([Failed(kind, "", should_retry=should_retry), "Ok."]))) == should_retry


def test_fallbacks_are_tried_in_order_and_last_for_the_turn():
    replies = [Failed("auth", ""), *[Failed("server", "")] * 5, call("read"), "Done."]
    host = played(replies, routes=(SPARE, LAST))
    host.send("Again.")
    assert [each.header.route.provider for each in host.requests] == [
        "scripted",
        *["spare"] * 5,
        "last",
        "last",
        "scripted",
    ]


def test_when_every_fallback_fails_the_error_says_so():
    assert "Every fallback failed" in played([Failed("quota", "")] * 2, routes=(SPARE,)).result.error.message


@pytest.mark.parametrize("rejected", ["images", "reasoning"])
def test_what_the_provider_rejects_is_removed_and_the_request_retried_once(rejected):
    host = ScriptedHost([Recovery()], route=Route("p", "anthropic", "m", vision=True))
    host.feed(Send(UserMessage("Look.", (Image("image/png", "AAAA"),))))
    refusal = Failed("invalid_request", "No.", rejected=rejected)
    host.play([answer(Reasoning("Hm.", "signature"), call("read")), refusal, refusal])
    prompt, reply, _ = host.requests[-1].messages
    assert (bool(prompt.images), bool(reply.reasoning)) == (rejected != "images", rejected != "reasoning")
    assert [event.cause for event in host.seen(Invalidated)] == ["repair"]
    assert (len(host.requests), host.result.stop_reason) == (3, "error")


def test_nothing_is_retried_if_there_is_nothing_to_remove():
    assert len(played([Failed("invalid_request", "image", rejected="images"), "Ok."]).requests) == 1
