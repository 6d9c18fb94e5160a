"""Interrupts, crashes and odd answers, after each of which a strict provider must still take the history."""

import json
import resource
import signal
import subprocess

import pytest

from fc_core.wire import DIALECTS
from support.command import FC_AGENT, wait_until
from support.provider import Provider, call, say

DANGER = ("--mode", "danger")


def start_three_commands(cli, provider, dialect):
    """Returns while the second is running."""
    provider.script += [
        say(
            call("bash", command="echo A | tee -a log"),
            call("bash", command="echo B >> log; for _ in $(seq 600); do [ -e stop ] && break; sleep 0.1; done"),
            call("bash", command="echo C >> log"),
        ),
        "Next.",
    ]
    log = cli.write("log", "")
    process = cli.start(*cli.run_arguments(provider, dialect), *DANGER, "Go.")
    wait_until(lambda: "B" in log.read_text())
    return process


@pytest.mark.parametrize(
    ("number", "dialect", "code", "second", "third", "stop_reason"),
    [
        (signal.SIGINT, "anthropic", 130, "aborted before it finished", "ABORTED_BEFORE_DISPATCH", "aborted"),
        (signal.SIGKILL, "openai-chat", -9, "TOOL_OUTCOME_UNKNOWN", "TOOL_NOT_STARTED", "interrupted"),
    ],
)
def test_a_signal_during_the_second_of_three_commands(cli, number, dialect, code, second, third, stop_reason):
    with Provider() as provider:
        process = start_three_commands(cli, provider, dialect)
        process.send_signal(number)
        assert cli.finish(process).returncode == code
        done = cli.run(provider, *DANGER, "--continue", "And now?", dialect=dialect)
        cli.write("stop", "")  # A command that outlived a SIGKILL did not keep the session's lock.
    a, b, c = provider.requests[1].results
    assert (a, done.returncode) == ("A\n[Exit code 0]", 0)
    assert second in b
    assert third in c
    assert (cli.workspace / "log").read_text() == "A\nB\n"
    assert f'"stop_reason":"{stop_reason}"' in cli.journal(cli.sessions[0]).read_text()
    provider.assert_prefix_stable()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_broken_characters_and_empty_texts_leave_a_history_that_is_taken(cli, dialect):
    half = call("bash", command=r"printf 'x\xed\xa0\xbdy\xe2\x82'")
    replies = iter([say("half \ud83d pair", half, call("bash", command="true"))])
    cli.settings(recovery={"attempts": 1})
    with Provider(lambda request: next(replies, "Fine." if "Again." in request.text else "")) as provider:
        first = cli.run(provider, *DANGER, "Go.", dialect=dialect)
        second = cli.run(provider, *DANGER, "--continue", "Again.", dialect=dialect)
    broken, empty = provider.requests[-1].results
    assert broken.startswith("x\ufffd")
    assert "y\ufffd" in broken
    assert empty.strip()
    assert first.events("tool/result")[0]["output"] == broken
    assert first.events("assistant/message")[0]["text"] == "half \ufffd pair"
    assert "half \ufffd pair" in provider.requests[-1].text
    assert "half \ufffd pair" in cli.journal(cli.sessions[0]).read_text()
    assert second.result["text"] == "Fine."
    provider.assert_prefix_stable()


def test_a_disk_that_fills_during_an_append_stops_the_action_and_loses_nothing(cli):
    with Provider(["One.", say("Long. " * 5000, call("bash", command="touch ran")), "Three."]) as provider:
        cli.run(provider, *DANGER, "First.")
        journal = cli.journal(cli.sessions[0])
        before = journal.read_bytes()
        limit = len(before) + 10_000
        full = subprocess.run(
            [FC_AGENT, *cli.run_arguments(provider, output="json"), *DANGER, "--continue", "Second."],
            cwd=cli.workspace,
            env=cli.env | {"PYTHONDONTWRITEBYTECODE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        )
        assert (full.returncode, json.loads(full.stdout)["error"]["kind"]) == (1, "storage")
        assert "Free some space" in full.stderr
        assert "Traceback" not in full.stderr
        assert journal.read_bytes().startswith(before)
        assert journal.read_bytes().endswith(b"}\n")
        assert cli.run(provider, *DANGER, "--continue", "Third.").result["text"] == "Three."
    assert not (cli.workspace / "ran").exists()
    provider.assert_prefix_stable()
