"""Interleavings that a loop like this must survive, through the real driver."""

import errno

import pytest
import trio
import trio.testing
from attrs import frozen

from fc_agent import FileStore, Plugin, SessionError, Status, StorageError, tool
from fc_core import Policy
from fc_core import events as e
from fc_core.outcomes import Failed
from fc_core.testing import answer, call
from fc_core.verdicts import End, Pass, Retry
from support.embedding import Gate, Model, agent_for, harness_for, seen

pytestmark = pytest.mark.anyio


def endings(agent):
    return [event.stop_reason for event in seen(agent, e.TurnEnded)]


def cancel_at(agent, kind, **how):
    agent.subscribe(lambda update: isinstance(update, kind) and agent.cancel(**how))


class FlakyStore(FileStore):
    """A real store whose disk can be declared full."""

    is_full = False

    async def create(self, info):
        journal = await super().create(info)
        append = journal.append

        async def flaky(record, *, sync):
            if self.is_full:
                raise OSError(errno.ENOSPC, "No space left on device")
            await append(record, sync=sync)

        journal.append = flaky
        return journal


@frozen
class AlwaysRetry(Policy):
    name = "recovery"

    def request_failed(self, own, at):
        return Retry(1000)


async def test_a_burst_of_followups_gives_one_turn_each_in_order(tmp_path):
    async with agent_for(tmp_path, model := Model()) as agent:
        for text in "abc":
            await agent.followup(text)
        await agent.when_idle()
    assert model.prompts == [["a"], ["a", "b"], ["a", "b", "c"]]
    assert [event.turn for event in seen(agent, e.TurnEnded)] == [1, 2, 3]
    assert [status.value for status in seen(agent, Status)][-2:] == ["idle", "closed"]


async def test_inject_while_idle_is_journalled_and_opens_no_turn(tmp_path):
    store = FileStore(tmp_path / "sessions")
    async with agent_for(tmp_path, model := Model(), store=store) as agent:
        await agent.inject("context")
        await agent.when_idle()
    assert model.requests == []
    async with harness_for(tmp_path, model, store=store) as harness:
        await (await harness.resume(agent.session_id)).run("task")
    assert model.prompts == [["context", "task"]]


async def test_steering_lands_after_all_results_of_the_running_step(tmp_path):
    gate = Gate("waited")
    async with agent_for(tmp_path, model := Model(answer(call("wait"), call("wait"))), tools=[gate.tool()]) as agent:
        await agent.followup("task")
        await gate.reached.wait()
        kept, dropped = await agent.steer("left"), await agent.steer("never mind")
        assert await agent.edit(kept, "right")
        assert await agent.remove(dropped)
        gate.opened.set()
        await agent.when_idle()
        assert not await agent.edit(kept, "too late")
    assert [message.type for message in model.requests[1].messages[-3:]] == ["tool_result", "tool_result", "user"]
    assert (model.prompts[1], endings(agent)) == (["task", "right"], ["completed"])


async def test_steering_from_the_stopping_checkpoint_extends_the_same_turn(tmp_path):
    class OneMore(Plugin):
        async def stopping(self, at, agent):
            if at.state.turn.step == 1:
                await agent.steer("one more thing")

    async with agent_for(tmp_path, Model("First.", "Second."), plugins=[OneMore()]) as agent:
        result = await agent.run("task")
    assert (result.text, result.steps, endings(agent)) == ("Second.", 2, ["completed"])


async def test_a_rejected_turn_spends_no_call_and_keeps_the_prompts_behind_it(tmp_path):
    gate = Gate()

    class Censor(Plugin):
        async def turn_start(self, at, agent):
            await gate()
            return End("blocked", "Not that.") if at.prompts[0].text == "bad" else Pass()

    async with agent_for(tmp_path, model := Model(), plugins=[Censor()]) as agent:
        await agent.followup("bad")
        await agent.followup("good")
        gate.opened.set()
        await agent.when_idle()
    assert (endings(agent), model.prompts) == (["blocked", "completed"], [["good"]])


async def test_a_failed_append_leaves_the_inbox_as_it_was(tmp_path):
    async with agent_for(tmp_path, model := Model(), store=(store := FlakyStore(tmp_path / "s"))) as agent:
        queued = await agent.inject("kept")
        before, store.is_full = agent.state, True
        for attempt in (lambda: agent.followup("lost"), lambda: agent.remove(queued)):
            with pytest.raises(StorageError, match="No space left"):
                await attempt()
        assert agent.state is before
        store.is_full = False
        await agent.run("task")
    assert model.prompts == [["kept", "task"]]


async def test_a_disk_that_fills_in_mid_turn_stops_the_next_action_and_loses_nothing(tmp_path):
    store, ran = FlakyStore(tmp_path / "s"), []

    def fill(request, attempt):
        store.is_full = True
        return answer("Acting.", call("act"))

    act = tool(name="act")(lambda: ran.append(True))
    async with agent_for(tmp_path, Model(fill), store=store, tools=[act]) as agent:
        result = await agent.run("task")
        assert (result.stop_reason, result.error.kind, ran) == ("error", "storage", [])
        store.is_full = False
        assert (await agent.run("again")).stop_reason == "completed"
    _, records = await store.read(agent.session_id)
    assert [event for record in records[1:] for event in record.events] == [
        update for update in agent.seen if hasattr(update, "type")
    ]


async def test_keep_inbox_parks_work_and_a_later_wake_drains_it_in_order(tmp_path):
    async with agent_for(tmp_path, model := Model(gate := Gate())) as agent:
        for text in "abc":
            await agent.followup(text)
        await gate.reached.wait()
        agent.cancel(keep_inbox=True)
        await agent.when_idle()
        assert (len(model.requests), len(agent.state.inbox)) == (1, 2)
        await agent.followup("d")
        await agent.when_idle()
    assert [prompts[-1] for prompts in model.prompts] == list("abcd")


async def test_cancel_clears_the_queues_and_does_nothing_while_idle(tmp_path):
    async with agent_for(tmp_path, Model(gate := Gate())) as agent:
        await agent.inject("stays")
        agent.cancel()
        await agent.when_idle()
        assert (len(agent.state.inbox), seen(agent, e.Cancelled)) == (1, [])
        await agent.followup("a")
        await gate.reached.wait()
        queued = await agent.followup("b")
        agent.cancel()
        await agent.when_idle()
    assert (seen(agent, e.Discarded), endings(agent)) == ([e.Discarded((queued,))], ["aborted"])


@pytest.mark.parametrize(("then", "turns"), [("wait", 2), ("remove", 1), ("close", 1)])
async def test_a_wake_between_abort_and_idle_is_latched(tmp_path, then, turns):
    gate = Gate("cleaned up")

    @tool
    async def stubborn():
        with trio.CancelScope(shield=True):
            return await gate()

    async with agent_for(tmp_path, Model(call("stubborn")), tools=[stubborn]) as agent, trio.open_nursery() as nursery:
        await agent.followup("a")
        await gate.reached.wait()
        agent.cancel()
        latched = await agent.followup("b")
        if then == "remove":
            await agent.remove(latched)
        if then == "close":
            nursery.start_soon(agent.aclose)
            await trio.testing.wait_all_tasks_blocked()
        gate.opened.set()
        await agent.when_idle()
    assert endings(agent) == ["aborted", "completed"][:turns]
    assert seen(agent, e.ToolFinished)[0].output == "cleaned up"


async def test_a_users_cancel_that_races_disposal_keeps_its_cause(tmp_path):
    async with agent_for(tmp_path, Model(gate := Gate())) as agent:
        await agent.followup("a")
        await gate.reached.wait()
        agent.cancel()
    assert seen(agent, e.TurnEnded)[0].cause == "user"


async def test_cancelling_just_after_the_answer_pairs_every_call_and_runs_none(tmp_path):
    gate, model = Gate(), Model(answer(call("wait"), call("wait")))
    async with agent_for(tmp_path, model, {"mode": "danger"}, tools=[gate.tool(read_only=True)]) as agent:
        cancel_at(agent, e.Answered)
        await agent.run("a")
    assert not gate.reached.is_set()
    assert [event.output.split(":")[0] for event in seen(agent, e.ToolFinished)] == ["ABORTED_BEFORE_DISPATCH"] * 2


async def test_cancelling_during_approval_never_dispatches(tmp_path):
    def approve(call, reason):
        agent.cancel()
        return True

    async with agent_for(tmp_path, Model(call("write", file_path="a", content="")), approve=approve) as agent:
        assert (await agent.run("a")).stop_reason == "aborted"
    assert (seen(agent, e.ToolStarted), list(agent.cwd.iterdir())) == ([], [])


@pytest.mark.parametrize("moment", [e.AttemptFailed, e.RetryScheduled])
async def test_cancelling_beats_a_retry(tmp_path, moment):
    async with agent_for(tmp_path, model := Model(Failed("server", "Oops.")), policies=[AlwaysRetry()]) as agent:
        cancel_at(agent, moment)
        assert (await agent.run("a")).stop_reason == "aborted"
    assert len(model.requests) == 1


async def test_a_cancelled_stream_keeps_its_text_and_usage(tmp_path):
    async def half(request, attempt):
        attempt.stream("Hm", "reasoning")
        attempt.stream("Half a sen")
        agent.cancel()
        await trio.sleep_forever()

    async with agent_for(tmp_path, model := Model(half)) as agent:
        result = await agent.run("a")
        await agent.run("b")
    assert (result.stop_reason, result.text, result.usage.input) == ("aborted", "Half a sen", 10)
    assert seen(agent, e.Answered)[0].interrupted
    assert model.requests[1].messages[-2].text == "Half a sen"


async def test_a_plugins_exception_never_reaches_recovery_and_an_observers_changes_nothing(tmp_path, caplog):
    class Broken(Plugin):
        async def before_request(self, at, agent):
            if at.state.turn.number == 1:
                raise ConnectionError("not the provider's")

    async with agent_for(tmp_path, Model(lambda *_: 1 / 0), plugins=[Broken()], policies=[AlwaysRetry()]) as agent:
        agent.subscribe(lambda update: 1 / 0)
        first, second, third = [await agent.run(text) for text in "abc"]
    assert (first.error.kind, second.error.kind, third.stop_reason) == ("internal", "internal", "completed")
    assert "not the provider's" in first.error.message
    assert seen(agent, e.RetryScheduled) == []
    assert "ZeroDivisionError" in caplog.text


async def test_resume_cannot_repair_the_open_turn_of_a_live_agent(tmp_path):
    store = FileStore(tmp_path / "s")
    async with agent_for(tmp_path, Model(gate := Gate()), store=store) as agent:
        await agent.followup("a")
        await gate.reached.wait()
        async with harness_for(tmp_path, Model(), store=FileStore(store.root)) as other:
            with pytest.raises(SessionError, match="in use"):
                await other.resume(agent.session_id)
        gate.opened.set()
        await agent.when_idle()
    assert endings(agent) == ["completed"]


@pytest.mark.parametrize("around", ["run", "harness"])
async def test_cancelling_the_embedding_task_journals_the_result_and_reaches_the_caller(tmp_path, around):
    store, outer, inner = FileStore(tmp_path / "s"), trio.CancelScope(), trio.CancelScope()
    scope = inner if around == "run" else outer

    @tool
    async def wait():
        scope.cancel()
        await trio.sleep_forever()

    with outer:
        async with agent_for(tmp_path, Model(call("wait")), store=store, tools=[wait]) as agent:
            with inner:
                await agent.run("a")
    assert scope.cancelled_caught
    async with harness_for(tmp_path, model := Model(), store=store) as harness:
        await (await harness.resume(agent.session_id)).run("b")
    assert model.results[0].startswith("ABORTED:")


def test_a_call_that_will_not_stop_is_given_up_after_three_seconds(tmp_path):
    @tool(read_only=True)
    async def stuck():
        agent.cancel()
        with trio.CancelScope(shield=True):
            await trio.sleep(60)

    async def main():
        nonlocal agent
        async with agent_for(tmp_path, Model(call("stuck")), tools=[stuck]) as agent:
            await agent.run("a")
            assert trio.current_time() == 3
            assert (await agent.run("b")).stop_reason == "completed"

    agent = None
    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    assert len(seen(agent, e.ToolFinished)) == 1


async def test_maintenance_runs_from_idle_and_wakes_wait_for_it(tmp_path):
    async with agent_for(tmp_path, model := Model(gate := Gate())) as agent:

        async def task():
            await agent.followup("a")
            await trio.testing.wait_all_tasks_blocked()
            return len(model.requests)

        assert await agent.run_maintenance(task) == 0
        await gate.reached.wait()
        with pytest.raises(SessionError, match="busy"):
            await agent.run_maintenance(task)
        gate.opened.set()
        await agent.when_idle()

        async def failing():
            raise KeyError("mine")

        with pytest.raises(KeyError, match="mine"):
            await agent.run_maintenance(failing)
        assert (await agent.run("b")).stop_reason == "completed"


async def test_a_prompt_whose_caller_left_before_the_model_saw_it_never_runs(tmp_path):
    scope = trio.CancelScope()

    class Slow(Plugin):
        async def turn_start(self, at, agent):
            if at.state.turn.number == 1:
                scope.cancel()
                await trio.sleep_forever()

    async with agent_for(tmp_path, model := Model(), plugins=[Slow()]) as agent:
        with scope:
            await agent.run("withdrawn")
        await agent.run("wanted")
    assert model.prompts == [["wanted"]]
