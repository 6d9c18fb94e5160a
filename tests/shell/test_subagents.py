from itertools import product

import pytest
import trio
import trio.testing

from fc_agent import FileStore, Frame
from fc_core import events as e
from fc_core.config import MODES, lesser_mode
from fc_core.messages import ToolResult
from fc_core.testing import answer, call
from support.embedding import Gate, Model, agent_for, said_by_user

pytestmark = pytest.mark.anyio
WRITE = call("write", file_path="made.txt", content="x")


async def test_a_subagent_has_its_own_linked_journal_and_reports_text_usage_and_changes(tmp_path):
    store, model = FileStore(tmp_path / "s"), Model(call("agent", prompt="Make it."), WRITE, "Made.", "Good.")
    async with agent_for(tmp_path, model, {"mode": "auto"}, store=store) as agent:
        result = await agent.run("Delegate.")
    assert len(model.prompts[1]) == 1
    assert model.prompts[1][0].endswith("Make it.")
    assert (model.results, result.files_changed, result.usage.input) == (["Made."], ("made.txt",), 40)
    (child,) = (info for info in store.sessions() if info.depth)
    (start,) = (update for update in agent.seen if isinstance(update, e.ToolStarted))
    assert (child.parent, child.depth, child.parent_effect) == (agent.session_id, 1, start.effect)


async def test_a_subagents_progress_is_one_short_line_for_each_call(tmp_path):
    model = Model(call("agent", prompt="Work."), WRITE, call("bash", command="echo a\necho " + "b" * 300))
    async with agent_for(tmp_path, model) as agent:
        await agent.run("Go.")
    lines = [each.text for each in agent.seen if isinstance(each, Frame) and each.kind == "output"]
    assert lines == ["write made.txt\n", f"bash echo a echo {'b' * 183}\n"]


async def test_a_fork_extends_the_parents_request(tmp_path):
    async with agent_for(tmp_path, model := Model(call("agent", prompt="Look.", fork=True))) as agent:
        await agent.run("Delegate.")
    parent, child, _ = model.requests
    assert child.messages[: len(parent.messages)] == parent.messages
    assert (child.header.system, child.header.tools) == (parent.header.system, parent.header.tools)


@pytest.mark.parametrize(("parent", "asked"), list(product(MODES, [*MODES, None])))
async def test_a_subagent_never_has_more_rights_than_its_parent(tmp_path, parent, asked):
    delegation = call("agent", prompt="Write.", **({"mode": asked} if asked else {}))
    async with agent_for(tmp_path, Model(delegation, WRITE), {"mode": parent}) as agent:
        result = await agent.run("Go.")
    effective = lesser_mode(parent, asked or parent)
    assert (agent.cwd / "made.txt").exists() == ({parent, asked or parent} <= {"auto", "danger"})
    assert [denial.unattended for denial in result.denials] == {"auto": [], "danger": []}.get(
        effective, [effective == "build"]
    )


async def test_a_running_subagent_loses_the_rights_that_its_parent_loses(tmp_path):
    async with agent_for(
        tmp_path, Model(call("agent", prompt="Write."), gate := Gate(WRITE)), {"mode": "auto"}
    ) as agent:
        await agent.followup("Go.")
        await gate.reached.wait()
        await agent.configure({"mode": "plan"})
        gate.opened.set()
        await agent.when_idle()
    assert not (agent.cwd / "made.txt").exists()


@pytest.mark.parametrize(("mode", "most"), [("explore", 3), ("build", 1)])
async def test_only_read_only_subagents_run_in_parallel(tmp_path, mode, most):
    active = peak = 0

    async def work(*_):
        nonlocal active, peak
        peak = max(peak, active := active + 1)
        await (trio.testing.wait_all_tasks_blocked(0.01) if mode == "build" else everyone(3))
        active -= 1
        return "Found."

    async def everyone(count):
        while peak < count:
            await trio.sleep(0.001)

    model = Model(answer(*[call("agent", prompt="Look.", mode=mode)] * 3), work, work, work)
    async with agent_for(tmp_path, model) as agent:
        await agent.run("Go.")
    assert (peak, model.results) == (most, ["Found."] * 3)


async def test_a_subagent_is_cancelled_with_its_parent_and_its_changes_are_kept(tmp_path):
    store, model = FileStore(tmp_path / "s"), Model(call("agent", prompt="Work."), WRITE, gate := Gate())
    async with agent_for(tmp_path, model, {"mode": "auto"}, store=store) as agent:
        await agent.followup("Go.")
        await gate.reached.wait()
        agent.cancel()
        await agent.when_idle()
        assert (agent.state.turn.files_changed, agent.state.turn.usage.input) == (("made.txt",), 30)
    _, records = await store.read(next(info.id for info in store.sessions() if info.depth))
    assert [event.cause for record in records for event in record.events if isinstance(event, e.TurnEnded)] == [
        "parent"
    ]


async def test_depth_and_steps_are_bounded(tmp_path):
    def delegate(request, attempt):
        last = request.messages[-1]
        return last.output if isinstance(last, ToolResult) else call("agent", prompt="Deeper.")

    async with agent_for(tmp_path, model := Model(*[delegate] * 20)) as agent:
        assert "at most 3 deep" in (await agent.run("Go.")).text
    assert len(model.requests) == 8

    model = Model(call("agent", prompt="Look."), call("glob", pattern="*"), "Half way.")
    async with agent_for(tmp_path, model, {"subagent_max_steps": 2}) as agent:
        await agent.run("Go.")
    assert "did not finish (max_steps). It reached its limit of steps (subagent_max_steps)" in model.results[0]
    assert model.results[0].endswith("Half way.")
    assert said_by_user(model.requests[-1].messages) == ["Go."]
