"""Just past each limit in docs/bounds.md, and control characters on their way to a terminal."""

import json
import re
from dataclasses import replace

import pytest

from support.provider import Provider, call, http_error, raw, say

MB = 2**20


def event(**delta):
    return b"data: %b\n\n" % json.dumps({"choices": [{"index": 0, "delta": delta}]}).encode()


def arguments(text):
    return event(tool_calls=[{"index": 0, "id": "c", "function": {"name": "write", "arguments": text}}])


@pytest.mark.parametrize(
    ("body", "told"),
    [
        (lambda: b"data: " + b"x" * 32 * MB, "One event of the response passed the limit of 32 MB"),
        (lambda: arguments("x" * MB) * 32 + arguments("x"), "one tool call passed the limit of 32 MB"),
        (lambda: b"data: {}\n\n" * 500_001, "limit of 500,000 events"),
        (lambda: (b":" + b"x" * (MB - 2) + b"\n") * 256 + b"\n", "limit of 256 MB"),
        (
            lambda: event(tool_calls=[{"index": n, "id": f"c{n}", "function": {"name": "glob"}} for n in range(513)]),
            "limit of 512 tool calls",
        ),
    ],
    ids=["event", "arguments", "events", "response", "calls"],
)
def test_a_response_past_a_limit_is_dropped_without_waiting_for_its_end(cli, body, told):
    endless = replace(raw(body() * 2, chunk=MB), ending="stall")  # The first half is sent, and the rest never.
    with Provider([endless, "Fine."]) as provider:
        refused = cli.run(provider, "go", output="text")
        assert refused.returncode == 1 and told in refused.stderr
        assert cli.run(provider, "--continue", "again", output="text").stdout == "Fine.\n"


def test_deep_arguments_and_huge_output_are_explained_to_the_model(cli):
    deep = [call("glob", raw='{"pattern":' + "[" * depth + "]" * depth + "}") for depth in (65, 100_000)]
    flood = call("bash", command="yes 0123456789012345678901234567890123456789 | head -c 64000001")
    with Provider([say(*deep, flood), "Done."]) as provider:
        assert cli.run(provider, "--mode", "danger", "go").returncode == 0
    *nested, output = provider.requests[-1].results
    assert all("nested more than 64 levels" in each for each in nested)
    assert "Only the start was stored" in output
    stored = max(cli.home.glob("sessions/*/outputs/*"), key=lambda path: path.stat().st_size).read_bytes()
    assert stored[64_000_000:].lstrip().startswith(b"[")  # Only a note follows the limit.


def test_oversized_settings_stop_the_run_and_oversized_instructions_are_cut(cli):
    cli.write("AGENTS.md", "x" * 40_001)
    cli.home.mkdir()
    with Provider(["Done."]) as provider:
        for text, told in [("{}".ljust(1_000_001), "1,000,000 bytes"), ('{"a":' * 65 + "1" + "}" * 65, "64 levels")]:
            (cli.home / "settings.json").write_text(text)
            refused = cli.run(provider, "go")
            assert refused.returncode == 2 and told in refused.stderr
        cli.settings()
        assert "40,000 characters" in cli.run(provider, "go", output="text").stderr


def test_no_command_passes_on_an_escape_sequence(cli):
    nasty = "MARK\x1b]0;title\x07\x1b[2J\x9b1m\x08"
    cli.workspace = cli.workspace / nasty
    cli.settings(**{"verify.enabled": False})
    cli.write("AGENTS.md", b"\0\1\2\0\0\0\7")
    calls = call("write", file_path=nasty, content=nasty), call("bash", command="cat MARK*"), call("read", **{nasty: 1})
    with Provider([say(nasty, *calls, reasoning=nasty), nasty, http_error(400, nasty), nasty]) as provider:
        shown = [cli.run(provider, "--mode", "danger", nasty, output="text")]
        shown += [cli.run(provider, "--continue", "go", output=form) for form in ("text", "jsonl")]
        provider.get["/v1/models"] = {"data": [{"id": nasty}]}
        shown.append(cli("doctor", "--provider", "openai-chat", "--model", nasty, "--base-url", provider.url))
    [session] = cli.sessions
    for command in (["list"], ["show", session], ["export", session], ["rewind", session, "--turn", 0]):
        shown.append(cli("sessions", *command))
    shown += [cli("replay", nasty), cli("sessions", "list", nasty)]
    assert all("MARK" in each.stdout + each.stderr for each in shown)
    shown.append(cli("replay", session, "--set", "mode=plan"))
    for each in shown:
        assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", each.stdout + each.stderr), each.args
