"""`fc-agent sessions`, mostly on copies of the journal in fixtures/."""

import json
import re
from pathlib import Path

import pytest

from fc_agent import SessionInfo
from fc_agent.storage.journal_format import header_line
from support.provider import Provider, call, say

FIXTURE = Path(__file__).parents[2] / "fixtures" / "journals" / "format-1" / "journal.jsonl"
PROMPTS = ["What is in this project?", "Fix the typo.", "Run the slow check.", "Try it again."]


def install(cli, session_id="old", change=lambda data: data):
    cli.replays = False  # Its decisions are an earlier version's, and some copies are damaged.
    journal = cli.journal(session_id)
    journal.parent.mkdir(parents=True)
    journal.write_bytes(change(FIXTURE.read_bytes()))
    return journal


def damage_turn_three(data):
    return data.replace(b"slow check", b"slow chuck")


def make_newer(data):
    return data.replace(b'"format":1', b'"format":2')


def document(cli, *arguments):
    done = cli("sessions", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def prompts_in(shown):
    return [each["text"] for each in shown["messages"] if each["role"] == "user"]


def test_a_journal_of_format_1_opens_and_resumes(cli):
    journal = install(cli)
    shown = document(cli, "show", "old")
    assert (prompts_in(shown), shown["turns"], shown["stop_reason"]) == (PROMPTS, 4, None)
    assert [each["id"] for each in shown["messages"][2:4]] == ["call_1_0", "call_1_1"]  # They finished the other way.
    with Provider(["Resumed."]) as provider:
        done = cli.run(provider, "--resume", "old", "-C", ".", "Go on.", dialect="anthropic")
    (request,) = provider.requests
    assert [each["text"] for each in request.messages if each["text"] in PROMPTS] == PROMPTS
    assert "TOOL_OUTCOME_UNKNOWN" in request.results[-2]
    assert "TOOL_NOT_STARTED" in request.results[-1]
    assert [(each["turn"], each["text"]) for each in done.events("turn/end")] == [(5, "Resumed.")]
    assert journal.read_bytes().startswith(FIXTURE.read_bytes())


def test_the_list_is_newest_first_whatever_state_its_sessions_are_in(cli):
    assert document(cli, "list") == []
    install(cli, "a-packed")
    install(cli, "b-newer", make_newer)
    install(cli, "c-junk", lambda data: b"\xff\x1b[2J\n" * 9)
    install(cli, "d-child", lambda data: header_line(SessionInfo(id="d-child", depth=1)))
    install(cli, "e-done", lambda data: data[: data.index(b"\n", data.index(b'"turn/end"')) + 9])
    assert cli("sessions", "archive", "a-").stdout == "Archived a-packed\n"
    listed = document(cli, "list")
    assert [(each["id"], each["turns"], each["stop_reason"], each["problem"], each["archived"]) for each in listed] == [
        ("e-done", 1, "completed", None, False),
        ("c-junk", 0, None, "damaged", False),
        ("b-newer", 0, None, "too new", False),
        ("a-packed", 4, None, None, True),
    ]
    assert listed[0] | {"session_id": "e-done", "cwd": "/tmp/project", "first_prompt": PROMPTS[0]} == listed[0]
    _, done, child = cli("sessions", "list", "--all", "-n", "2").stdout.splitlines()
    assert re.fullmatch(r"e-done +[\d: -]+ 1 +completed +/tmp/project +What is in this project\?", done)
    assert child.startswith("d-child")


def test_a_conversation_stays_text_in_every_form(cli):
    tricky = "a\n```\n# out\n`````\n<b>out</b>\r```\x1b[2J"
    cli.write("f", tricky)
    with Provider([say(tricky, call("read", id="```", file_path="f")), "Done."]) as provider:
        session = cli.run(provider, "--mode", "plan", tricky).result["session_id"]
    text = cli("sessions", "show", session).stdout
    assert "  > read f\n" in text
    assert cli("sessions", "export", session, "-o", "out.md").returncode == 0
    markdown = (cli.workspace / "out.md").read_bytes().decode()
    for form in (text, markdown):
        assert not re.search("\x1b|\r|<project>|system-reminder", form)
        assert form.count("<b>out</b>") == 3
    outside = re.sub(r"(?ms)^(`{3,})text\n.*?^ {0,3}\1`* *$", "", markdown)
    titles = ["User", "Assistant", "Tool call", "Tool result", "Assistant"]
    assert list(filter(None, outside.splitlines()))[1:] == ["## Turn 1", *(f"### {title}" for title in titles)]
    exported = json.loads(cli("sessions", "export", session, "--format", "json").stdout)
    assert [each["text"] for each in exported["messages"][:2]] == [tricky] * 2


def test_a_fork_needs_no_provider_and_outlives_its_parent(cli):
    install(cli)
    fork = cli("sessions", "fork", "old", "--turn", "2").stdout.strip()
    install(cli, "sub", lambda data: header_line(SessionInfo(id="sub", parent="old", depth=1)))
    assert cli("sessions", "delete", "old").stdout == "Deleted old\nThe sessions of its subagents are kept: sub\n"
    assert (cli.sessions, document(cli, "show", fork)["parent"]) == ([fork, "sub"], "old")
    with Provider(["Ok."]) as provider:
        cli.run(provider, "--resume", fork, "-C", ".", "Go on.")
    assert [prompt for prompt in PROMPTS if prompt in provider.requests[0].text] == PROMPTS[:2]


def test_a_fork_salvages_the_turns_before_damage(cli):
    journal = install(cli, change=damage_turn_three)
    done = cli("sessions", "fork", "old")
    assert "damaged" in done.stderr
    assert prompts_in(document(cli, "show", done.stdout.strip())) == PROMPTS[:2]
    assert journal.read_bytes() == damage_turn_three(FIXTURE.read_bytes())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["delete", "gone"], "no session gone"),
        (["delete", "old"], "fits 2 sessions"),
        (["show", "old-damaged"], "damaged at line"),
        (["fork", "newer"], "Upgrade"),
        (["fork", "old-whole", "--turn", "4"], "from 0 to 3"),
        (["export", "old-whole", "-o", "no/such/file"], "Cannot write"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(cli, arguments, said):
    install(cli, "old-whole")
    install(cli, "old-damaged", damage_turn_three)
    install(cli, "newer", make_newer)
    done = cli("sessions", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n"), len(cli.sessions)) == (2, "", 1, 3)
    assert said in done.stderr
