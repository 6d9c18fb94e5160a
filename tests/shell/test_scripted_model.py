"""`ScriptedModel`, and a test's own failures from inside an agent, under each of the three faces."""

import asyncio

import pytest
import trio
from attrs import frozen

import fc_agent
from fc_agent import Plugin, aio, tool
from fc_agent.testing import ScriptedModel
from fc_core import Policy
from fc_core.events import Answered, RetryScheduled
from fc_core.outcomes import Failed
from fc_core.testing import answer, call

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(params=["run", "trio", "aio"])
def run(request, tmp_path):
    def run(model, **options):
        options |= {"providers": {"model": model}, "environ": {"FC_AGENT_HOME": str(tmp_path / "home")}}

        async def main(face):
            async with face.open_harness(**options) as harness:
                return await (await harness.create(tmp_path)).run("Go.")

        if request.param == "run":
            return fc_agent.run("Go.", tmp_path, **options)
        return trio.run(main, fc_agent) if request.param == "trio" else asyncio.run(main(aio))

    return run


@tool(read_only=True)
def double(number: int) -> int:
    """Doubles."""
    return 2 * number


def test_it_plays_each_kind_of_reply_and_keeps_the_requests(run):
    model = ScriptedModel([call("double", number=2), ["Again.", call("double", number=4)], answer("It is 8.")])
    result = run(model, tools=[double])
    assert (result.stop_reason, result.text) == ("completed", "It is 8.")
    assert [each.messages[-1].output for each in model.requests[1:]] == ["4", "8"]


def test_retries_are_decided_as_ever_and_take_no_time(run):
    waits = []

    class Watching(Plugin):
        def fold_event(self, event, state):
            waits.extend([event.delay_s] if isinstance(event, RetryScheduled) else [])

    model = ScriptedModel([*[Failed("rate_limit", "Slow down.", retry_after_s=50)] * 3, "Done."])
    assert run(model, plugins=[Watching()]).text == "Done."
    assert sum(waits) >= 150  # Really waiting would pass this file's timeout.


def test_a_script_that_runs_out_is_an_error(run):
    result = run(ScriptedModel([call("double", number=2)]), tools=[double])
    assert (result.stop_reason, "no reply for request 2" in result.error.message) == ("error", True)


@pytest.mark.parametrize("replies", ["Hello.", [None], [["Hi.", 3]], call("double")])
def test_what_is_no_script_is_refused(replies):
    with pytest.raises(TypeError, match=r"[Aa] (list of replies|reply is)"):
        ScriptedModel(replies)


def fail(*_):
    pytest.fail("from inside")


async def fail_later(*_):
    fail()


@tool(name="double", read_only=True)
def failing_in_a_thread(number: int) -> int:
    """Fails."""
    fail()


@tool(name="double", read_only=True)
async def failing_async(number: int) -> int:
    """Fails."""
    fail()


@frozen
class FailingPolicy(Policy):
    name = "failing"
    stopping = fail


def plugin(**methods):
    return {"plugins": [type("Failing", (Plugin,), {"name": "failing", **methods})()]}


async def start_failing_task(self, context):
    context.start_task(fail_later)


async def fail_at_the_end(self, what, agent):
    if what == "agent/disposed":
        fail()


PLACES = {
    "sync tool": {"tools": [failing_in_a_thread]},
    "async tool": {"tools": [failing_async]},
    "approver": {"approve": fail, "settings": {"permissions": {"ask": ["double"]}}},
    "policy": {"policies": [FailingPolicy()]},
    "around_tool": plugin(around_tool=fail_later),
    "listener": plugin(before_tool=fail_later),
    "fold_event": plugin(fold_event=lambda self, event, state: isinstance(event, Answered) and fail()),
    "every event": plugin(fold_event=fail),
    "task": plugin(prepare_agent=start_failing_task),
    "disposal": plugin(announce=fail_at_the_end),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_failure_from_inside_reaches_the_caller(run, place):
    with pytest.raises(pytest.fail.Exception, match="from inside"):
        run(ScriptedModel([call("double", number=2), "Done."]), **{"tools": [double], **PLACES[place]})


@pytest.mark.parametrize("in_subagent", [False, True])
def test_a_providers_failure_reaches_the_caller(run, in_subagent):
    replies = [answer(call("agent", prompt="Look around."))] * in_subagent

    async def provider(request, attempt):
        if replies:
            return replies.pop()
        assert ("Go." in [each.text for each in request.messages]) != in_subagent
        return fail()

    with pytest.raises(pytest.fail.Exception, match="from inside"):
        run(provider)


@pytest.mark.anyio
async def test_the_agent_goes_on_afterwards_and_an_unheard_failure_is_raised_at_the_end(tmp_path):
    model = ScriptedModel([call("double", number=1), "Fine.", call("double", number=2)])
    options = {"providers": {"model": model}, "environ": {"FC_AGENT_HOME": str(tmp_path / "home")}}
    async with fc_agent.open_harness(tools=[failing_async], **options) as harness:
        agent = await harness.create(tmp_path)
        with pytest.raises(pytest.fail.Exception):
            await agent.run("One.")
        assert (await agent.run("Two.")).text == "Fine."
        with agent.updates() as updates:
            await agent.followup("Three.")
            async for update in updates:
                if update == fc_agent.Status("idle"):
                    break
        with pytest.raises(pytest.fail.Exception):
            await agent.aclose()
