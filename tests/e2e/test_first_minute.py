"""Setting up, and the commands that show a session, on a real pty."""

import fcntl
import json
import os
import shutil
import stat
import struct
import termios
from contextlib import contextmanager

import pytest

from e2e.test_terminal import ENTER, Terminal, options, said
from support.provider import Provider, call, say

KEY = "sk-test-4f9a2c71d0b84e65"
QUIET = {"FC_AGENT_DISABLE_MEMORY": "1"}


@contextmanager
def started(cli, *arguments):
    master, slave = os.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 200, 100, 0, 0))
    process = cli.start(*arguments, env={"TERM": "xterm-256color", **QUIET}, stdin=slave, stdout=slave, stderr=slave)
    try:
        yield Terminal(master, process)
    finally:
        process.kill()
        process.wait()
        os.close(master)
        os.close(slave)


def serve_models(provider, *names):
    provider.get["/v1/models"], provider.get_key = {"data": [{"id": name} for name in names]}, KEY


def choose_before_the_screen(term, label, times=1):
    term.wait(lambda: term.text.count("Number:") == times)
    term.type(next(line for line in term.text.split("\n") if f". {label}" in line).split(".")[0].strip() + ENTER)


def send(term, line, shown):
    term.type(line + ENTER)
    term.see(shown)


def send_and_wait(term, line, shown):
    term.type(line + ENTER)
    term.see_idle(shown)


def test_from_no_key_to_a_conversation_and_back_to_it(cli):
    cli.home.mkdir()
    (cli.home / "settings.json").write_text('{\n  // Mine.\n  "max_steps": 9\n}\n')
    cli.write(".fc-agent/commands/review.md", "My own review.")
    with Provider(["Hello.", "Drafted.", "Reviewed.", "Printed.", "Resumed."]) as provider:
        serve_models(provider, "small-1", "large-2")
        with started(cli) as term:
            choose_before_the_screen(term, "Another server")
            term.see("Its base URL:")
            send(term, provider.url, "Paste the key")
            send(term, "sk-wrong-0123456789", "refuses that key")
            term.wait(lambda: term.text.count("Paste the key") == 2)
            assert not (cli.home / "logins.key").exists()
            term.type(KEY + ENTER)
            choose_before_the_screen(term, "small-1", times=2)
            term.see_idle("small-1 · build")
            send_and_wait(term, "hi there", "Hello.")

            send(term, "/model larg-2", "does not list larg-2")
            term.answer("1")
            term.see_idle("The model is large-2")
            send_and_wait(term, "/effort hihg", "no effort 'hihg'")
            send_and_wait(term, "/effort high", "The effort is now high")
            send_and_wait(term, "/init be brief", "Drafted.")
            send(term, "/model", "Change it to:")
            term.answer("1")
            term.see_idle("The model is small-1")
            send_and_wait(term, "/effort default", "The effort is now default")
            send_and_wait(term, "/review", "Reviewed.")
            send_and_wait(term, "/status", "from fc-agent login")
            assert "(3 turns)" in term.text
            send_and_wait(term, "/export notes.md", "The conversation is saved")
            send_and_wait(term, "/export notes.md", "File exists")
            term.leave()
            assert KEY.encode() not in term.raw

        printed = cli("-c", "-p", "and this", env=QUIET)
        assert (printed.returncode, printed.stdout) == (0, "Printed.\n")

        with started(cli, "--resume") as term:
            term.see("4 turns   hi there")
            term.see("Number:")
            term.type("1" + ENTER)
            term.see_idle("Printed.")
            send_and_wait(term, "more", "Resumed.")
            term.leave()

    first, init, review, _, last = provider.requests
    assert {each.headers["authorization"] for each in provider.requests} == {f"Bearer {KEY}"}
    assert [(each.model, each.json.get("reasoning_effort")) for each in (first, init, review)] == [
        ("small-1", None),
        ("large-2", "high"),
        ("small-1", None),
    ]
    assert any("AGENTS.md" in text and text.endswith("be brief") for text in said(init))
    assert {"hi there", "My own review.", "and this", "more"} <= set(said(last))
    assert len(cli.sessions) == 1 and provider.refused == []
    assert stat.S_IMODE((cli.home / "logins.key").stat().st_mode) == 0o600
    assert '// Mine.\n  "max_steps": 9\n}' in (cli.home / "settings.json").read_text()
    assert "Drafted." in (cli.workspace / "notes.md").read_text()


def test_a_stored_key_reaches_its_server_and_no_tool_or_other_server(cli):
    keys = cli.home / "logins.key"
    script = [
        call("read", file_path=str(keys)),
        call("read", file_path="link"),
        call("bash", command=f"cd '{cli.home}' && cat log*y"),
        "Done.",
    ]
    with Provider(script) as provider, Provider(["Elsewhere."]) as other:
        serve_models(provider, "test")
        with started(cli, "login", "openai-chat", "--base-url", provider.url) as term:
            term.see("Paste the key")
            term.leave(KEY + ENTER)
            assert "goes only to http://127.0.0.1" in term.text and KEY not in term.text
        (cli.workspace / "link").symlink_to(keys)
        finished = cli.run(provider, "--mode", "danger", "look", env=QUIET)
        cli.run(other, "hello you", env=QUIET)
    direct, linked, printed = (event["output"] for event in finished.events("tool/result"))
    assert "no tool may open it" in direct and "no tool may open it" in linked
    assert "[key hidden by fc-agent]" in printed
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in json.dumps(other.requests[0].headers)
    assert [path for path in cli.home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == [keys]


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_the_sandbox_and_searches_hide_a_stored_key_even_inside_the_workspace(cli):
    cli.home = cli.workspace
    cli.env["FC_AGENT_HOME"] = str(cli.home)
    cli.write("size.py", "print(len(open('logins.key').read()))")
    script = [
        call("bash", command="python size.py"),
        call("grep", pattern="sk-test-4", output_mode="content"),
        "Done.",
    ]
    with Provider(script) as provider:
        assert cli("login", "--base-url", provider.url, stdin=f"\ufeff{KEY}\r\n").returncode == 0
        finished = cli.run(provider, "--mode", "auto", "look", env=QUIET)
    opened, searched = (event["output"] for event in finished.events("tool/result"))
    assert "PermissionError" in opened or opened.startswith("0\n")
    assert "key hidden" not in searched and KEY not in searched
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_config_set_keeps_the_rest_of_the_file(cli):
    cli.home.mkdir()
    (path := cli.home / "settings.json").write_text('{"model": "old", /* why */ "max_steps": 9}')
    with started(cli, "config", "set", "model", "4") as term:
        term.leave("")
        assert "Saved model" in term.text
    refused = cli("config", "set", "modell", "x")
    assert refused.returncode == 2 and "Did you mean 'model'?" in refused.stderr
    assert path.read_text() == '{"model": "4", /* why */ "max_steps": 9}'


def test_context_and_the_search_of_what_compaction_dropped(cli):
    cli.write("big.txt", "".join(f"line {number} of the file\n" for number in range(600)) + "the port is 7431\n")
    cached = {"input": 9_000, "output": 5, "cache_read": 8_000}
    script = [
        say(call("read", file_path="big.txt"), usage={"input": 5_000, "output": 5, "cache_write": 5_000}),
        say("Read it.", usage=cached),
        say("Reviewed.", usage=cached),
        "The file big.txt was read, and nothing else has happened so far.",
        say(call("output", raw='{"id": "history", "pattern": "port is"}'), usage=(5_000, 5)),
        say("Found.", usage={"input": 5_100, "output": 5, "cache_read": 5_000}),
    ]
    with Provider(script) as provider, started(cli, *options(provider), "read the file") as term:
        term.see_idle("Read it.")
        send_and_wait(term, "/context", "The cache has not missed.")
        assert term.text.index("Results of read") < term.text.index("Tool definitions") < term.text.index("Answers")
        assert "The provider counted 9,000" in term.text and "Nothing has been pruned" in term.text
        send_and_wait(term, "/review the parser", "Reviewed.")
        send_and_wait(term, "/compact", "Compacted")
        send_and_wait(term, "which port?", "Found.")
        send_and_wait(term, "/context", "The cache last missed in turn 3, step 1")
        assert "the history was compacted" in " ".join(term.text.split()) and "Turn 2: compacted" in term.text
        term.leave()
    review, _, before, after = provider.requests[2:]
    assert any(text.startswith("Review ") and text.endswith("the parser") for text in said(review))
    assert b"the port is" not in before.raw and "the port is 7431" in after.messages[-1]["text"]
    assert before.tools == provider.requests[0].tools
    provider.assert_prefix_stable([before, after])
