import signal

import pytest

from fc_core.wire import DIALECTS
from support.command import wait_until
from support.provider import Provider, call, cut, http_error, no_stop, raw, say, stall

POISON = say("Half a sen", call("write", file_path="poison", content="x"))
PAGE = "<html><body><h1>Bad Gateway</h1></body></html>"
IN_STREAM = (
    'event: error\ndata: {"type": "error", "error": {"type": "server_error", "code": 500, "message": "Oops"}}\n\n'
)
FAULTS = [
    (http_error(429, "Slow down", {"retry-after": "0"}), "rate_limit"),
    (http_error(500, "Oops"), "server"),
    (http_error(529, "Overloaded"), "overloaded"),
    (raw(PAGE, 502, {"content-type": "text/html"}), "server"),
    (raw(PAGE, 200, {"content-type": "text/html"}), "empty_response"),
    (raw(""), "empty_response"),
    (cut(POISON), "transport"),
    (stall(POISON), "timeout"),
    (raw(IN_STREAM), "server"),
    (no_stop(POISON), "transport"),
]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_passing_fault_ends_in_a_completed_turn_that_uses_nothing_from_it(cli, dialect):
    cli.settings(recovery={"first_wait_s": 0.001}, stall_timeout_s=1.5)
    script = [reply for number, (fault, _) in enumerate(FAULTS) for reply in (fault, call("glob", pattern=f"{number}"))]
    with Provider([*script, call("nonesuch"), "Done."]) as provider:
        done = cli.run(provider, "--mode", "danger", "Go.", dialect=dialect)
    assert [attempt["error"]["kind"] for attempt in done.events("assistant/attempt")] == [kind for _, kind in FAULTS]
    assert (done.returncode, done.result["text"], list(cli.workspace.iterdir())) == (0, "Done.", [])
    assert "Half a sen" not in provider.requests[-1].text
    assert all(provider.requests[at].raw == provider.requests[at + 1].raw for at in range(0, len(script), 2))
    provider.assert_prefix_stable()


@pytest.mark.parametrize("dialect", [each for each in DIALECTS if each != "gemini"])  # Gemini sends whole calls.
def test_arguments_that_the_cap_cut_off_are_never_guessed(cli, dialect):
    kept = cli.write("a.t", "kept")
    half = say(call("write", raw='{"content": "", "file_path": "a.t'), finish="length")
    with Provider([half, "Sorry."]) as provider:
        done = cli.run(provider, "--mode", "danger", "Go.", dialect=dialect)
    assert "smaller" in provider.requests[1].results[0]
    assert (done.returncode, kept.read_text()) == (0, "kept")


@pytest.mark.parametrize(
    ("reply", "kind", "said"),
    [
        (http_error(401, "Bad key"), "auth", "_API_KEY"),
        (http_error(429, "insufficient_quota"), "quota", "insufficient_quota"),
        (http_error(429, "Slow down", {"retry-after": "86400"}), "rate_limit", "resets in 24 h"),
    ],
)
def test_what_waiting_cannot_mend_ends_at_once(cli, reply, kind, said):
    with Provider([reply]) as provider:
        done = cli.run(provider, "Go.")
    assert (done.returncode, done.result["error"]["kind"], len(provider.requests)) == (1, kind, 1)
    assert said in done.result["error"]["message"]


def test_a_fallback_on_another_dialect_takes_over_in_mid_turn(cli):
    first = [say(call("glob", pattern="*"), reasoning="Private."), http_error(402, "No credit")]
    with Provider(first) as provider, Provider(["Done."]) as spare:
        cli.settings(recovery={"fallbacks": [{"provider": "anthropic", "model": "spare", "base_url": spare.url}]})
        done = cli.run(provider, "Go.", env={"OPENAI_API_KEY": "sk-first-0123456789"})
    (request,) = spare.requests
    assert (done.returncode, request.json["model"], len(request.results)) == (0, "spare", 1)
    assert b"Private." not in request.raw
    assert "sk-first" not in str(request.headers)
    assert "anthropic/spare" in done.stderr


def test_a_bare_model_name_falls_back_on_the_same_server(cli):
    cli.settings(recovery={"fallbacks": ["smaller"]})
    with Provider([http_error(404, "No such model"), "Done."]) as provider:
        assert cli.run(provider, "Go.").returncode == 0
    assert [request.json["model"] for request in provider.requests] == ["test", "smaller"]


def test_a_malformed_fallback_stops_the_run(cli):
    cli.settings(recovery={"fallbacks": [{"modle": "x"}]})
    with Provider() as provider:
        done = cli.run(provider, "Go.")
    assert done.returncode == 2
    assert "entry 1 of recovery.fallbacks" in done.stderr


def test_a_wait_is_visible_and_can_be_cancelled(cli):
    with Provider([http_error(429, "Slow down", {"retry-after": "50"})]) as provider:
        process = cli.start(*cli.run_arguments(provider, output="text"), "Go.")
        wait_until(lambda: "Trying again in 5" in process.stderr.readline() or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        assert (cli.finish(process).returncode, len(provider.requests)) == (130, 1)
