import os
import re

import pytest
import trio
from attrs import evolve

from fc_agent import FileStore
from fc_agent.features.jobs import Jobs
from fc_core.events import UsageReported
from fc_core.messages import UserMessage
from fc_core.testing import call
from fc_core.usage import Usage
from support.embedding import Gate, Model, agent_for, feature, harness_for, said_by_user, seen

pytestmark = pytest.mark.anyio

DANGER = {"provider": "model", "model": "m", "mode": "danger", "verifier.enabled": False, "health.enabled": False}


def start(command):
    return call("bash", command=command, run_in_background=True)


def with_id(made, job_id):
    return evolve(made, arguments={**made.arguments, "id": job_id})


def job(action, tool="job", pattern_of_id=r"Started job (\w+)", **more):
    """Of the latest job."""
    made = call(tool, **({"action": action} if action else {}), **more)
    return lambda request, _: with_id(made, re.findall(pattern_of_id, str(request.messages))[-1])


async def test_output_is_read_in_parts_and_the_end_is_injected(tmp_path):
    model = Model(
        start("echo one; touch .up; until [ -e go ]; do sleep 0.01; done; seq 100000; echo a > made; exit 3"),
        call("bash", command="until [ -e .up ]; do sleep 0.01; done"),
        job("output", wait=True, timeout=50),
        call("write", file_path="go", content="."),
        job("output", wait=True),
        job(None, "output", 'id="(.+?)"', pattern="^50000$"),
    )
    async with agent_for(tmp_path, model, DANGER) as agent:
        result = await agent.run("Go.")
    first, _, last, stored = model.results[2:]
    assert re.fullmatch(r"\[Job \S+ is still running\]\none\n", first)
    assert re.match(r"\[Job \S+ has ended: Exit code 3\]\n1\n", last) and len(last) <= 30_000 and "50000" in stored
    (note,) = [
        each.text for each in model.requests[-1].messages if isinstance(each, UserMessage) and each.source == "job"
    ]
    assert "Exit code 3" in note and "made" in result.files_changed


async def test_ten_at_most_and_all_end_with_the_agent(tmp_path):
    commands = [start(f"echo $$ > {number}; exec sleep 100") for number in range(11)]
    ready = call("bash", command="for n in 0 1 2 3 4 5 6 7 8 9; do until [ -s $n ]; do sleep 0.01; done; done")
    model = Model(
        *commands, ready, job("kill"), call("job", action="list"), with_id(call("job", action="output"), "j1")
    )
    async with agent_for(tmp_path, model, DANGER) as agent:
        await agent.run("Go.")
    refused, _, killed, listed, unknown = model.results[10:]
    assert "10 jobs are running" in refused and "Killed" in killed and "before a resume" in unknown
    assert listed.count("is still running") == 9
    for number in range(10):
        with pytest.raises(ProcessLookupError):
            os.kill(int((tmp_path / "project" / str(number)).read_text()), 0)


async def test_only_jobs_that_the_model_takes_to_be_running_count_as_lost_and_only_once(tmp_path):
    def lost():
        return feature(agent, Jobs).lost()

    over = [start("true"), job("output", wait=True), start("sleep 100"), job("kill")]
    model = Model(*over, start("sleep 100"), job("output"))
    async with agent_for(tmp_path, model, DANGER) as agent:
        await agent.run("Go.")
        last = list(feature(agent, Jobs).all)[-1]
        assert lost() == [last]
        queued = await agent.inject(UserMessage(f"Job {last} is gone", source="job"))
        assert lost() == []
        await agent.remove(queued)
        assert lost() == [last]


async def test_a_resumed_model_is_told_once_of_the_jobs_that_it_takes_to_be_running(tmp_path):
    over = [start("true"), job("output", wait=True), start("sleep 100"), job("kill")]
    model = Model(*over, start("sleep 100"), job("output"))
    async with harness_for(tmp_path, model, DANGER, store=FileStore(tmp_path / "sessions")) as harness:
        (tmp_path / "project").mkdir()
        async with await harness.create(tmp_path / "project", session_id="s") as agent:
            await agent.run("Go.")
        for _ in range(2):
            async with await harness.resume("s") as agent:
                await agent.run("And?")
    last_job = re.findall(r"Started job (\w+)", str(model.results))[-1]
    assert re.findall(r"Job (\w+) is gone", str(model.requests[-1].messages)) == [last_job]


def family(parent, child):
    async def model(request, attempt):
        is_child = "You are a subagent" in said_by_user(request.messages)[-1]
        return await (child if is_child else parent)(request, attempt)

    return model


async def test_a_subagent_has_no_more_rights_and_reports_usage_to_an_idle_parent(tmp_path):
    gate = Gate(call("write", file_path="a", content="a"))
    parent = Model(call("agent", prompt="Write.", mode="danger", run_in_background=True), ".", job("output", wait=True))
    async with agent_for(tmp_path, family(parent, Model(gate, "Refused.")), DANGER | {"mode": "build"}) as agent:
        await agent.run("Go.")
        gate.opened.set()
        with trio.fail_after(20):
            while not agent.state.inbox:
                await trio.sleep(0.01)
        assert [(each.source, each.usage) for each in seen(agent, UsageReported)] == [("job", Usage(10, 1))] * 2
        await agent.run("And?")
    assert parent.results[-1].endswith("Refused.") and not (tmp_path / "project/a").exists()


async def test_a_subagent_spends_its_parents_budget_and_ends_with_it(tmp_path):
    waiting = Gate()

    async def spend(request, attempt):
        await waiting.reached.wait()
        attempt.usage = Usage(995)
        return call("glob", pattern="*")

    parent = Model(call("agent", prompt="Look.", run_in_background=True), waiting)
    async with agent_for(tmp_path, family(parent, Model(spend, Gate())), DANGER | {"max_turn_tokens": 1000}) as agent:
        with trio.fail_after(20):
            result = await agent.run("Go.")
            await next(iter(feature(agent, Jobs).all.values())).ended.wait()
    assert result.stop_reason == "budget" and result.usage.input >= 1005
    assert ["over its budget" in item.message.text for item in agent.state.inbox] == [True]


async def test_a_command_whose_end_is_never_read_is_still_verified(tmp_path):
    async def answer_once_it_has_ended(request, attempt):
        await next(iter(feature(agent, Jobs).all.values())).ended.wait()
        return "Done."

    model = Model(start("echo a > made"), answer_once_it_has_ended)
    async with agent_for(tmp_path, model, DANGER | {"verify.command": "test ! -e made"}) as agent:
        result = await agent.run("Go.")
    assert (result.stop_reason, result.files_changed) == ("unverified", ("made",))


async def test_the_changes_of_a_subagent_that_is_still_running_are_verified(tmp_path):
    stalled = Gate()

    async def answer_once_it_has_written(request, attempt):
        await stalled.reached.wait()
        return "Done."

    parent = Model(call("agent", prompt="Write.", run_in_background=True), answer_once_it_has_written)
    model = family(parent, Model(call("write", file_path="made", content="a"), stalled))
    async with agent_for(tmp_path, model, DANGER | {"verify.command": "test ! -e made"}) as agent:
        result = await agent.run("Go.")
    assert (result.stop_reason, result.files_changed) == ("unverified", ("made",))
