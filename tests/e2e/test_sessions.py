"""The options of `run` that choose a session."""

import json

import pytest

from fc_core.wire import DIALECTS
from support.command import wait_until
from support.provider import Provider, call, say, stall


def prompts(request):
    return [each["text"] for each in request.messages if each["role"] == "user" and not each["text"].startswith("<")]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_resume_keeps_the_model_and_extends_the_last_request(cli, dialect):
    with Provider([say("Looking.", call("glob", pattern="*"), reasoning="Hm."), "One.", "Two."]) as provider:
        session = cli.run(provider, "--max-output-tokens", "777", "First.", dialect=dialect).result["session_id"]
        cli.write("appeared.txt", "")
        done = cli("run", "--base-url", provider.url, "--resume", session[:-3], "--mode", "plan", "Second.")
    assert (done.stdout, cli.sessions, provider.refused) == ("Two.\n", [session], [])
    last = provider.requests[-1]
    assert (last.dialect, last.model, prompts(last)) == (dialect, "test", ["First.", "Second."])
    assert 777 in last.json.get("generationConfig", last.json).values()
    provider.assert_prefix_stable()


def test_continue_takes_this_directorys_latest_session(cli):
    cli.write("other/file", "")
    with Provider(lambda request: "Ok.") as provider:
        cli.run(provider, "Older.")
        cli.run(provider, "Newer.")
        cli.run(provider, "-C", "other", "Elsewhere.")
        cli.run(provider, "--continue", "More.")
    assert prompts(provider.requests[-1]) == ["Newer.", "More."]


def test_a_session_in_use_is_refused_but_can_be_forked(cli):
    with Provider(["One.", stall("Busy"), "Forked."]) as provider:
        session = cli.run(provider, "First.").result["session_id"]
        busy = cli.start(*cli.run_arguments(provider), "--resume", session, "Second.")
        try:
            wait_until(lambda: len(provider.requests) == 2)
            before = cli.journal(session).read_bytes()
            refusals = [cli.run(provider, "--resume", session, "Me too."), cli("sessions", "delete", session)]
            fork = cli.run(provider, "--fork", session, "Aside.").result["session_id"]
            assert cli.journal(session).read_bytes() == before
        finally:
            busy.terminate()
            cli.finish(busy)
    assert [(each.returncode, each.stdout, "in use" in each.stderr) for each in refusals] == [(2, "", True)] * 2
    assert prompts(provider.requests[-1]) == ["First.", "Aside."]
    assert json.loads(cli.journal(fork).read_text().splitlines()[0])["parent"] == session
    provider.assert_prefix_stable(provider.requests[::2])


def test_no_session_stores_nothing(cli):
    with Provider([call("bash", command="seq 100000"), "Ok."]) as provider:
        assert cli.run(provider, "--mode", "danger", "--no-session", "Go.").result["text"] == "Ok."
    assert not (cli.home / "sessions").exists()


def test_a_declared_agent_is_created_once_and_then_resumed(cli):
    cli.write("docs/guide.md", "")
    own = {"provider": "anthropic", "model": "scribe", "max_output_tokens": 555, "cwd": "docs"}
    cli.settings(agents=[{"id": "writer", "session_id": "book", **own}, {"id": "idle", "session_id": "unused"}])
    with Provider(lambda request: "Ok.") as provider:
        run = ("run", "--base-url", provider.url, "--agent")
        cli(*run, "writer", "First.")
        cli(*run, "writer", "--model", "other", "Second.")
        cli.settings(agents=[{"id": "reader", "resume_session_id": "book"}])
        cli(*run, "reader", "Third.")
    first, second, third = provider.requests
    assert (first.dialect, first.json["model"], first.json["max_tokens"]) == ("anthropic", "scribe", 555)
    assert f"Path: {cli.workspace / 'docs'}" in first.text
    assert second.json["model"] == "other"
    assert (prompts(third), cli.sessions) == (["First.", "Second.", "Third."], ["book"])


@pytest.mark.parametrize(
    ("agents", "options", "said"),
    [
        ([], ["--continue"], "No session has run"),
        ([], ["--resume", "../x"], "not a session id"),
        ([], ["--fork", "gone"], "no session gone"),
        ([], ["--continue", "--no-session"], "cannot be used together"),
        ([{"id": "b"}], ["--agent", "a"], "They declare: b"),
        ([{"id": "a", "resume_session_id": "gone"}], ["--agent", "a"], "no session gone"),
        ([{"id": "a"}, {"id": "b", "session_id": "s", "resume_session_id": "t"}], ["--agent", "a"], "both"),
        ([{"id": "a", "session_id": "s"}, {"id": "b", "resume_session_id": "s"}], ["--agent", "a"], "session 's'"),
        ([{"id": "a"}, {"id": "a"}], ["--agent", "a"], "the id 'a'"),
    ],
)
def test_a_bad_choice_runs_nothing(cli, agents, options, said):
    cli.settings(agents=agents)
    with Provider() as provider:
        done = cli.run(provider, *options, "Go.")
    assert (done.returncode, done.stdout, cli.sessions) == (2, "", [])
    assert said in done.stderr
