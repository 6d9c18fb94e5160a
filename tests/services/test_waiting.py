"""An approval that is deferred outlives its agent, and is acted on once."""

import asyncio

import pytest
import trio

import fc_agent
from fc_agent import DEFER, FileStore, SessionError, Status, StorageError, aio, tool
from fc_agent.testing import ScriptedModel
from fc_core import replay
from fc_core.policies import Approval, default_policies
from fc_core.testing import answer, call, check_journal
from support.embedding import Gate, Model, agent_for, harness_for, seen

BARE = {"profile": "bare", "model": "m", "models": {"m": {"price": {"input": 1000, "output": 1000}}}}
REFUND = call("refund", "c1", order=7)


class Shop:
    def __init__(self):
        self.done = []

        @tool
        def note(text: str) -> str:
            self.done.append(text)
            return "Noted."

        @tool(needs_approval=True)
        def refund(order: int) -> str:
            self.done.append(order)
            return "Refunded."

        self.tools = [note, refund]


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def server(tmp_path, shop):
    """Each call gives a harness that shares nothing with the last but its store."""
    options = {"tools": shop.tools, "approve": DEFER}
    return lambda model, **more: harness_for(tmp_path, model, BARE, store=FileStore(tmp_path / "s"), **options | more)


@pytest.mark.anyio
async def test_another_harness_answers_and_finished_calls_stay_finished(tmp_path, server, shop):
    model = Model(
        answer("On it.", call("note", "c0", text="asked"), REFUND, call("refund", "c2", order=8)), "All done."
    )
    async with server(model) as harness:
        agent = await harness.create(session_id="s")
        result = await agent.run("Refund 7 and 8.")
        assert (result.stop_reason, result.pending, result.text) == ("waiting", (REFUND,), "On it.")
        assert (agent.status, shop.done) == ("waiting", ["asked"]) and result.detail
    async with server(model) as harness:
        await (await harness.resume("s")).aclose()  # Looking changes nothing.
        agent = await harness.resume("s")
        assert (agent.status, agent.pending) == ("waiting", (REFUND,))
        assert [each.id for each in (await agent.answer("c1", True)).pending] == ["c2"]
    async with server(model) as harness:
        result = await (await harness.resume("s")).answer("c2", Approval("no", "Too late."))
    assert (result.stop_reason, result.text, result.pending, result.steps) == ("completed", "All done.", (), 2)
    assert shop.done == ["asked", 7] and len(model.requests) == 2
    assert model.results == ["Noted.", "Refunded.", "The user declined this call. Too late."]
    assert result.usage.input == 20 and result.cost_usd == pytest.approx(0.022)

    _, records = await FileStore(tmp_path / "s").read("s")
    check_journal(records, default_policies())
    assert replay(records, default_policies()) is None
    tried = await trio.to_thread.run_sync(lambda: fc_agent.backtest(store=FileStore(tmp_path / "s")))
    assert (tried.sessions, tried.differences) == (1, ())


@pytest.mark.anyio
async def test_of_two_answers_one_counts(server, shop):
    outcomes = []

    async def approve(agent):
        try:
            outcomes.append((await agent.answer("c1", True)).stop_reason)
        except SessionError as error:
            outcomes.append(str(error))

    async with server(Model(REFUND)) as harness:
        agent = await harness.create()
        await agent.run("Refund 7.")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(approve, agent)
            nursery.start_soon(approve, agent)
        await approve(agent)
    assert shop.done == [7] and outcomes.count("completed") == 1
    assert sum("does not wait for an answer" in each for each in outcomes) == 2


@pytest.mark.anyio
async def test_mistakes_leave_the_call_waiting(server, shop):
    async with server(Model(REFUND)) as harness:
        agent = await harness.create()
        await agent.run("Refund 7.")
        with pytest.raises(SessionError, match="Calls that wait: c1"):
            await agent.answer("c9", True)
        with pytest.raises(TypeError, match="An answer is True, False"):
            await agent.answer("c1", "yes")
        with pytest.raises(SessionError, match=r"waits for the approval of refund \(c1\)"):
            await agent.run("Hello?")
        with pytest.raises(SessionError, match="the prompt was not sent"):
            async with agent.stream("Hello?"):
                pass
        assert (await agent.answer("c1", DEFER)).pending == (REFUND,)
        assert not agent.state.inbox and not shop.done
        assert (await agent.answer("c1", True)).stop_reason == "completed"


@pytest.mark.anyio
async def test_a_prompt_behind_a_turn_that_begins_to_wait_does_not_hang(server):
    async with server(Model(gate := Gate(REFUND))) as harness, trio.open_nursery() as nursery:
        agent = await harness.create()
        nursery.start_soon(agent.run, "Refund 7.")
        await gate.reached.wait()
        agent.subscribe(lambda update: gate.opened.set())
        with pytest.raises(SessionError, match="the prompt was not sent"):
            await agent.run("And 8.")
        assert agent.pending == (REFUND,) and not agent.state.inbox


@pytest.mark.anyio
async def test_cancel_ends_a_waiting_turn(tmp_path, shop):
    async def approve(call, reason):
        return DEFER

    async with agent_for(tmp_path, Model(REFUND), tools=shop.tools, approve=approve) as agent:
        await agent.run("Refund 7.")
        agent.cancel()
        await agent.when_idle()
        assert [each.value for each in seen(agent, Status)] == ["running", "waiting", "idle"]
        assert (await agent.run("Never mind.")).stop_reason == "completed" and not shop.done


@pytest.mark.anyio
async def test_a_rule_that_came_during_the_wait_beats_the_answer(server, shop):
    async with server(Model(REFUND)) as harness:
        await (await harness.create(session_id="s")).run("Refund 7.")
    async with server(Model()) as harness:
        result = await (await harness.resume("s", settings={"permissions.deny": ["refund"]})).answer("c1", True)
    assert len(result.denials) == 1 and not shop.done


@pytest.mark.anyio
async def test_an_answer_that_cannot_be_stored_can_be_given_again(server, shop, monkeypatch):
    async def full(self, record, *, sync):
        raise OSError(28, "No space left on device")

    async with server(Model(REFUND)) as harness:
        agent = await harness.create()
        await agent.run("Refund 7.")
        with monkeypatch.context() as patch, pytest.raises(StorageError):
            patch.setattr("fc_agent.storage.files.FileJournal.append", full)
            await agent.answer("c1", True)
        assert not shop.done
        assert (await agent.answer("c1", True)).stop_reason == "completed" and shop.done == [7]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("first", "settings"),
    [
        ([call("agent", prompt="Refund 7."), REFUND], {}),
        ([call("run_code", code="await refund(order=7)")], {"tool_presentation": "both"}),
    ],
    ids=["a subagent", "a program"],
)
async def test_a_call_inside_a_running_call_is_denied_as_unattended(tmp_path, shop, first, settings):
    async with agent_for(tmp_path, Model(*first), settings, tools=shop.tools, approve=DEFER) as agent:
        result = await agent.run("Delegate it.")
    assert [(each.name, each.unattended) for each in result.denials] == [("refund", True)]
    assert not result.pending and not shop.done


def test_blocking_code_and_asyncio_answer_too(tmp_path, shop):
    model = ScriptedModel([REFUND, call("refund", "c2", order=8), "Both refunded."])
    parts = {
        "settings": BARE,
        "tools": shop.tools,
        "providers": {"model": model},
        "store": fc_agent.SqlStore(f"sqlite:///{tmp_path}/s.db"),
        "approve": DEFER,
        "environ": {"FC_AGENT_HOME": str(tmp_path)},
    }

    async def finish(session_id):
        async with aio.open_harness(**parts) as harness:
            assert [each.id for each in await harness.sessions()] == [session_id]
            agent = await harness.resume(session_id)
            return await agent.answer(agent.pending[0].id, True)

    first = fc_agent.run("Refund 7 and 8.", **parts)
    assert fc_agent.answer(first.session_id, first.pending[0].id, True, **parts).stop_reason == "waiting"
    assert asyncio.run(finish(first.session_id)).text == "Both refunded." and shop.done == [7, 8]


@pytest.mark.anyio
@pytest.mark.parametrize("given_to", ["create", "run"])
async def test_an_answer_that_lacks_the_turns_deps_or_tool_is_not_spent(tmp_path, server, shop, given_to):
    model = Model(REFUND)
    async with server(model) as harness:
        agent = await harness.create(session_id="s", deps="ann" if given_to == "create" else None)
        await agent.run("Refund 7.", deps="ann" if given_to == "run" else None)
    async with server(model, tools=[]) as harness:
        with pytest.raises(SessionError, match="no tool 'refund'"):
            await (await harness.resume("s", deps="ann")).answer("c1", True)
    async with server(model) as harness:
        agent = await harness.resume("s")
        for approval in (True, False):
            with pytest.raises(TypeError, match="started with deps"):
                await agent.answer("c1", approval)
        assert (agent.pending, shop.done) == ((REFUND,), [])
        assert (await agent.answer("c1", True, deps="ann")).stop_reason == "completed"
    assert shop.done == [7]
    assert replay((await FileStore(tmp_path / "s").read("s"))[1], default_policies()) is None
