"""Cassettes of a service: ids that vary, users who say the same, and approvals that wait."""

import asyncio
import re
import subprocess
import sys
import uuid

import pytest

from fc_agent import DEFER, FileStore, ToolContext, aio, tool
from fc_agent.testing import Cassette, CassetteMismatch, ScriptedModel
from fc_core.messages import ToolCall, ToolResult
from fc_core.outcomes import Failed
from fc_core.policies import Approval
from fc_core.testing import answer

BARE = {"profile": "bare", "system_prompt": "You book rooms."}
ID = r"H-[0-9a-f]{32}"


class Rooms:
    def __init__(self, cli):
        self.cli, self.held, self.booked = cli, [], []

        @tool(read_only=True)
        def hold(context: ToolContext) -> str:
            """Hold a room."""
            self.held.append(f"H-{uuid.uuid4().hex}")
            return f"{self.held[-1]} for {context.deps}"

        @tool(needs_approval=True)
        def book(hold: str) -> str:
            """Book it."""
            self.booked.append(hold)
            return f"Booked {hold}."

        self.tools = [hold, book]

    def run(self, story, model=None, settings=BARE, **parts):
        async def main():
            providers = {"model": model} if model else None
            async with aio.open_harness(
                settings, tools=self.tools, providers=providers, environ=self.cli.env, **{"approve": DEFER} | parts
            ) as harness:
                return await story(harness)

        return asyncio.run(main())


async def holds_and_books(request, attempt):
    results = [each.output for each in request.messages if isinstance(each, ToolResult)]
    if not results:
        return answer(ToolCall("c0", "hold", {}))
    if len(results) < 3:
        return answer(ToolCall(f"c{len(results)}", "book", {"hold": results[0].split()[0]}))
    return answer(results[0])


async def approves(harness):
    agent = await harness.create(deps="ann")
    result = await agent.run("Book.")
    while result.pending:
        result = await agent.answer(result.pending[0].id, True)
    return result


@pytest.fixture
def rooms(cli):
    return Rooms(cli)


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "tape"


@pytest.mark.parametrize("approve", [DEFER, lambda call, reason: True], ids=["deferred", "at once"])
def test_a_tool_that_has_lost_its_approval_fails_playback(rooms, tape, approve):
    rooms.run(approves, holds_and_books, approve=approve, cassette=Cassette(tape, "once", scrub=[ID]))
    rooms.run(approves, approve=approve, cassette=Cassette(tape, scrub=[ID]))

    @tool
    def book(hold: str) -> str:
        """Book it."""
        return f"Booked {hold}."

    rooms.tools[1] = book
    with pytest.raises(CassetteMismatch, match="call of book needed approval"):
        rooms.run(approves, approve=approve, cassette=Cassette(tape, scrub=[ID]))


def test_recording_an_error_leaves_a_note(rooms, tape):
    async def refuses(request, attempt):
        return Failed("auth", "No such key.")

    rooms.run(approves, holds_and_books, cassette=(good := Cassette(tape, "rewrite")))
    rooms.run(approves, refuses, cassette=(bad := Cassette(tape, "rewrite")))
    assert good.notes == () and "ended in an error" in bad.notes[0]


@pytest.mark.parametrize("made", ["recorded", "exported"])
def test_scrub_works_on_a_cassette_that_was_made_without_it(cli, rooms, tape, made):
    def today(day):
        return BARE | {"system_prompt": f"It is day {day}."}

    if made == "recorded":
        rooms.run(approves, holds_and_books, today(1), cassette=Cassette(tape, "once"))
    else:
        stored = rooms.run(approves, holds_and_books, today(1), store=FileStore(cli.home / "sessions"))
        assert cli("sessions", "export", stored.session_id, "--format", "cassette", "-o", tape).returncode == 0
    with pytest.raises(CassetteMismatch, match=r"Only numbers or ids differ.*scrub="):
        rooms.run(approves, None, today(1), cassette=Cassette(tape))
    scrub = [ID, r"day \d"]
    assert rooms.run(approves, None, today(2), cassette=Cassette(tape, scrub=scrub)).text == f"{rooms.held[2]} for ann"
    assert rooms.booked[2:] == [rooms.held[2]] * 2
    played = rooms.run(approves, None, today(2), cassette=Cassette(tape, scrub=scrub, live="none"))
    assert played.text == f"{rooms.held[0]} for ann"
    with pytest.raises(CassetteMismatch, match="You book rooms"):
        rooms.run(approves, cassette=Cassette(tape, scrub=scrub))


@pytest.mark.parametrize("told_by", ["deps", "the turn's deps", "metadata", "nothing"])
def test_users_who_say_the_same_get_their_own_recording(rooms, tape, told_by):
    def in_order(*users):
        async def story(harness):
            texts = {}
            for user in users:
                deps = {"deps": user, "the turn's deps": None}.get(told_by, Opaque(user))
                agent = await harness.create(deps=deps, metadata={"owner": user} if told_by == "metadata" else {})
                texts[user] = (await agent.run("Book.", deps=user if deps is None else None)).text.split()[-1]
            return texts

        return story

    class Opaque:
        def __init__(self, name):
            self.name = name

        def __str__(self):
            return self.name

    def run(*users, model=None):
        return rooms.run(in_order(*users), model, approve=lambda *_: True, cassette=Cassette(tape, "once", scrub=ID))

    assert run("ann", "bob", model=holds_and_books) == run("ann", "bob") == {"ann": "ann", "bob": "bob"}
    if told_by == "nothing":
        with pytest.raises(CassetteMismatch, match=r"(?s)-output: '{{@scrubbed}} for ann'.*its own metadata="):
            run("bob", "ann")
    else:
        assert run("bob", "ann") == {"ann": "ann", "bob": "bob"}


def test_a_scrubbed_value_that_the_model_made_up_is_explained(rooms, tape):
    @tool
    def remind(day: str) -> str:
        """Set a reminder."""
        return f"In {int(day[:4]) - 2000} years."

    rooms.tools = [remind]
    model = ScriptedModel([ToolCall("a", "remind", {"day": "2030-05-02"}), "Set."])
    rooms.run(approves, model, cassette=Cassette(tape, "once", scrub=r"\d+-\d+-\d+"))
    assert "marks" not in (tape / "conversation.yaml").read_text()
    with pytest.raises(CassetteMismatch, match="Narrow the pattern"):
        rooms.run(approves, cassette=Cassette(tape, scrub=r"\d+-\d+-\d+"))


@pytest.mark.parametrize(
    "answers",
    [
        [True, Approval("no", "Too dear. Ask again in May.")],
        [Approval("session")],
        [False, Approval("no", "Stop.", ends_turn=True)],
        [True, "cancel"],
        [True],
    ],
    ids=["declined", "for the session", "blocked", "cancelled", "still waiting"],
)
def test_the_command_replays_approvals_that_waited(cli, rooms, tape, answers):
    async def story(harness):
        agent = await harness.create(deps="ann")
        await agent.run("Book.")
        for each in answers:
            if each == "cancel":
                agent.cancel()
                await agent.when_idle()
            else:
                await agent.answer(agent.pending[0].id, each)

    rooms.run(story, holds_and_books, cassette=Cassette(tape, "once"))
    done = cli("replay", tape)
    assert (done.returncode, "Note:" in done.stdout) == (0, False), done.stdout + done.stderr


def test_a_mismatch_is_shown_at_the_tests_own_line(cli):
    (cli.workspace / "test_app.py").write_text(
        "import fc_agent\n"
        "from fc_agent.testing import Cassette, ScriptedModel\n"
        "def test_app(fc_cassette):\n"
        "    parts = {'settings': {'profile': 'bare'}, 'providers': {'m': ScriptedModel(['Hello.'])}}\n"
        "    fc_agent.run('Hi.', cassette=Cassette(fc_cassette.path, 'once'), **parts)\n"
        "    fc_agent.run('Bye.', cassette=fc_cassette, **parts)\n"
    )
    command = [sys.executable, "-m", "pytest", "--tb=short", "-p", "no:hypothesispytest"]
    done = subprocess.run(command, cwd=cli.workspace, env=cli.env, capture_output=True, text=True, check=False)
    assert "+text: Bye." in done.stdout, done.stdout + done.stderr
    assert re.findall(r"^(\S+:\d+): in ", done.stdout, re.MULTILINE) == ["test_app.py:6"]
