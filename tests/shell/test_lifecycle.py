import os

import pytest
import trio

from fc_agent import FileStore, Plugin, SessionError, SettingsError, tool
from fc_core.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from support.embedding import Gate, Model, harness_for

pytestmark = pytest.mark.anyio


@pytest.fixture
def store(tmp_path):
    return FileStore(tmp_path / "sessions")


class Listener(Plugin):
    def __init__(self, failing_at=None):
        self.heard, self.failing_at = [], failing_at

    async def announce(self, what, agent):
        self.heard.append(what)
        if what == self.failing_at:
            raise RuntimeError(what)


async def test_announcements_come_in_order_and_each_gets_its_disposal(tmp_path):
    async with harness_for(tmp_path, Model(), plugins=[listener := Listener("agent/disposed")]) as harness:
        agent = await harness.create(tmp_path)
        assert harness.agents == {agent.session_id: agent}
    assert listener.heard == ["session/created", "agent/created", "session/start", "agent/disposed", "session/disposed"]
    assert (harness.agents, agent.status) == ({}, "closed")
    with pytest.raises(SessionError, match="closed"):
        await agent.followup("late")
    with pytest.raises(SessionError, match="closed"):
        await harness.create(tmp_path)


@pytest.mark.parametrize(
    "failing_at", ["setup", "check", "cancel", "session/created", "agent/created", "session/start"]
)
async def test_a_failed_creation_leaves_nothing_behind(tmp_path, store, failing_at):
    listener, scope = Listener(failing_at), trio.CancelScope()

    def fail_at(moment):
        if failing_at == moment:
            raise RuntimeError(moment)

    async def setup(parts):
        fail_at("setup")
        if failing_at == "cancel":
            scope.cancel()
        parts.plugins.append(listener)
        return lambda: fail_at("check")

    async with harness_for(tmp_path, Model(), store=store) as harness:
        with pytest.raises(RuntimeError, match=failing_at):
            with scope:
                await harness.create(tmp_path, session_id="one", setup=setup)
            raise RuntimeError("cancel" if scope.cancelled_caught else "created")
        assert (harness.agents, list(store.root.iterdir())) == ({}, [])
        for kind in ("session", "agent"):
            assert listener.heard.count(f"{kind}/created") == listener.heard.count(f"{kind}/disposed")
        assert (await (await harness.create(tmp_path, session_id="one")).run("Hi.")).stop_reason == "completed"


async def test_a_failed_resume_keeps_the_session_and_frees_its_lock(tmp_path, store):
    async with harness_for(tmp_path, model := Model(), store=store) as harness:
        async with await harness.create(tmp_path, session_id="one") as agent:
            await agent.run("a")
        before = (store.root / "one" / "journal.jsonl").read_bytes()
        with pytest.raises(SessionError, match="last check"):
            await harness.resume("one", setup=lambda parts: lambda: False)
        assert (store.root / "one" / "journal.jsonl").read_bytes() == before
        await (await harness.resume("one")).run("b")
    assert model.prompts[-1] == ["a", "b"]


async def test_cancelling_the_creation_has_no_effect_once_the_agent_is_published(tmp_path):
    async with harness_for(tmp_path, Model()) as harness:
        with trio.CancelScope() as scope:
            agent = await harness.create(tmp_path)
            scope.cancel()
            await trio.sleep_forever()
        assert (await agent.run("Hi.")).stop_reason == "completed"


@pytest.mark.parametrize("stored", [True, False])
async def test_of_two_racing_for_one_id_one_wins(tmp_path, store, stored):
    outcomes = []

    async def create(harness):
        try:
            outcomes.append((await harness.create(tmp_path, session_id="one")).status)
        except SessionError:
            outcomes.append("refused")

    async with harness_for(tmp_path, Model(), store=store if stored else None) as harness:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(create, harness)
            nursery.start_soon(create, harness)
        assert sorted(outcomes) == ["idle", "refused"]
        assert (await harness.agents["one"].run("Hi.")).stop_reason == "completed"


async def test_a_stale_handle_cannot_dispose_its_replacement(tmp_path, store):
    async with harness_for(tmp_path, Model(), store=store) as harness:
        stale = await harness.create(tmp_path, session_id="one")
        await stale.aclose()
        fresh = await harness.resume("one")
        await stale.aclose()
        stale.cancel()
        assert harness.agents["one"] is fresh
        assert (await fresh.run("Hi.")).stop_reason == "completed"


async def test_what_setup_adds_belongs_to_that_agent_alone(tmp_path):
    def setup(parts):
        parts.tools.append(tool(name="mine")(lambda: "ok"))
        parts.settings["system_prompt"] = "You are special."

    async with harness_for(tmp_path, model := Model()) as harness:
        await (await harness.create(tmp_path, setup=setup)).run("a")
        await (await harness.create(tmp_path)).run("b")
    special, plain = (request.header for request in model.requests)
    assert {each.name for each in special.tools} - {each.name for each in plain.tools} == {"mine"}
    assert special.system == "You are special." != plain.system


async def test_a_history_is_validated_and_copied(tmp_path, store):
    arguments = {"file_path": "a"}
    calling = AssistantMessage((Text("Reading."), ToolCall("c", "read", arguments)))
    history = [UserMessage("earlier"), calling, ToolResult("c", "read", "text")]
    async with harness_for(tmp_path, model := Model(), store=store) as harness:
        with pytest.raises(SessionError, match="'c' is not followed by its result"):
            await harness.create(tmp_path, history=history[:2])
        agent = await harness.create(tmp_path, history=history, parent="elder", depth=2)
        arguments["file_path"] = "changed"
        await agent.run("now")
    assert model.prompts == [["earlier", "now"]]
    assert model.requests[0].messages[2].calls[0].arguments == {"file_path": "a"}
    (info,) = store.sessions()
    assert (info.parent, info.depth) == ("elder", 2)


@pytest.mark.parametrize("stored", [True, False])
async def test_a_fork_stops_at_a_turn_boundary_and_takes_no_queued_input(tmp_path, store, stored):
    model = Model("1", "2", gate := Gate())
    async with harness_for(tmp_path, model, store=store if stored else None) as harness:
        source = await harness.create(tmp_path)
        for text in "abcd":
            await source.followup(text)
        await gate.reached.wait()
        latest, early = await harness.fork(source.session_id), await harness.fork(source.session_id, turn=1)
        await latest.run("x")
        await early.run("y")
        with pytest.raises(SessionError, match="from 0 to 2"):
            await harness.fork(source.session_id, turn=3)
    assert model.prompts[-2:] == [["a", "b", "x"], ["a", "y"]]
    assert (latest.state.turn.number, early.state.turn.number) == (3, 2)


async def test_without_a_store_nothing_is_written_and_resume_says_why(tmp_path):
    async with harness_for(tmp_path, Model()) as harness:
        async with await harness.create(tmp_path) as agent:
            await agent.run("a")
            await agent.flush()
        with pytest.raises(SessionError, match="no store"):
            await harness.resume(agent.session_id)
    assert list(tmp_path.iterdir()) == []


async def test_declared_agents_start_with_the_harness_and_resume_after(tmp_path, store):
    settings = {"agents": [{"id": "scribe", "session_id": "notes", "effort": "low", "cwd": str(tmp_path)}]}
    model = Model()
    for text in "ab":
        async with harness_for(tmp_path, model, settings, store=store) as harness:
            await harness.declared["scribe"].run(text)
    assert (model.prompts[-1], model.requests[-1].header.call.effort) == (["a", "b"], "low")
    async with harness_for(tmp_path, model, settings, store=store, declared=False) as harness:
        assert (harness.declared, harness.agents) == ({}, {})
        await harness.resume("notes")


@pytest.mark.parametrize(
    "second", [{"session_id": "x", "resume_session_id": "y"}, {"resume_session_id": "one"}, {"id": "a"}]
)
async def test_contradictory_declarations_are_refused_before_anything_starts(tmp_path, store, second):
    settings = {"agents": [{"id": "a", "session_id": "one"}, {"id": "b", **second}]}
    with pytest.raises(SettingsError):
        async with harness_for(tmp_path, Model(), settings, store=store):
            pass
    assert not store.root.exists()


async def test_the_callers_exception_comes_out_as_it_went_in(tmp_path):
    with pytest.raises(KeyError):
        async with harness_for(tmp_path, Model(gate := Gate())) as harness:
            agent = await harness.create(tmp_path)
            await agent.followup("a")
            await gate.reached.wait()
            raise KeyError
    assert agent.state.turn.cause == "disposed"


async def test_other_tasks_run_while_the_snapshot_waits_for_a_program(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "main.rb").touch()
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "ruby").write_text(f"#!/bin/sh\nread version < {pipe}\necho $version\n")
    (tmp_path / "ruby").chmod(0o755)
    monkeypatch.setattr("fc_agent.workspace.probes._PATIENCE_S", 10)

    async def tell_the_version():
        # Opening waits for the program. Writing then takes a turn of the event loop.
        with await trio.to_thread.run_sync(open, pipe, "w", abandon_on_cancel=True) as opened:
            opened.write("9.8.7\n")

    async with (
        harness_for(tmp_path, Model(), variables={"PATH": str(tmp_path)}) as harness,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(tell_the_version)
        agent = await harness.create(project)
        nursery.cancel_scope.cancel()
    assert "ruby 9.8.7" in agent.state.transcript.messages[0].text
