"""What a service needs beside its agents' answers: streams, its own asyncio parts, tracebacks and no starving."""

import asyncio
import json
import sys
import threading

import pytest
import trio

import fc_agent
from fc_agent import aio
from fc_agent.testing import ScriptedModel
from fc_core import Policy
from fc_core.events import TurnEnded
from fc_core.messages import AssistantMessage, Text, ToolCall, ToolResult
from fc_core.outcomes import Answer

BARE = {"profile": "bare"}


def parts(tmp_path, model, **others):
    return {"providers": {"model": model}, "environ": {"FC_AGENT_HOME": str(tmp_path), "HOME": str(tmp_path)}, **others}


async def echo(request, attempt):
    """Calls the tool that the prompt names, with the arguments that follow, and then repeats the result."""
    last = request.messages[-1]
    if isinstance(last, ToolResult):
        attempt.stream(last.output)
        return Answer(AssistantMessage((Text(last.output),)))
    name, _, arguments = last.text.partition(" ")
    return Answer(AssistantMessage((ToolCall("", name, json.loads(arguments or "{}")),)), "tool_calls")


@fc_agent.tool(read_only=True)
async def whoami(context: fc_agent.ToolContext[str]) -> str:
    """Who is asking."""
    await asyncio.sleep(0)
    return f"{context.deps} in {context.session_id}"


class LoopStore:
    """Fails anywhere but on the loop that made it."""

    directory = None

    def __init__(self):
        self.loop, self.kept = asyncio.get_running_loop(), {}

    async def on_loop(self):
        await asyncio.sleep(0)
        assert asyncio.get_running_loop() is self.loop

    async def create(self, info):
        self.kept[info.id] = info, []
        return (await self.open(info.id))[0]

    async def open(self, session_id):
        return LoopJournal(self, self.kept[session_id][1]), *await self.read(session_id)

    async def read(self, session_id):
        await self.on_loop()
        return self.kept[session_id][0], list(self.kept[session_id][1])

    async def delete(self, session_id):
        del self.kept[session_id]


class LoopJournal:
    directory = None

    def __init__(self, store, records):
        self.records, self.sync, self.close = records, store.on_loop, store.on_loop

    async def append(self, record, *, sync):
        await self.sync()
        self.records.append(record)


def test_each_stream_has_its_own_turn_and_a_lost_one_is_caught_up_after_a_resume(tmp_path):
    async def streamed(agent, user):
        async with agent.stream("whoami", deps=user) as updates:
            views = [fc_agent.as_json(update) async for update in updates]
        return json.loads(json.dumps(views)), updates.result

    async def main():
        given = parts(tmp_path, echo, tools=[whoami], store=LoopStore())
        async with aio.open_harness(BARE, **given) as harness:
            agent = await harness.create(session_id="s")
            both = await asyncio.gather(streamed(agent, "ann"), streamed(agent, "bob"))
        for (views, result), user, other in zip(both, ("ann", "bob"), ("bob", "ann"), strict=True):
            assert result.text == f"{user} in s" and f"{other} in s" not in str(views)
            assert {"type": "frame", "kind": "text", "text": result.text, "call_id": ""} in views
        events = [each for each in both[1][0] if "seq" in each]
        async with aio.open_harness(**given) as harness:
            agent, caught = await harness.resume("s", deps="cy"), []
            with agent.updates(since=events[1]["seq"]) as updates:
                await agent.followup("whoami")
                async for update in updates:
                    caught += [view] if "seq" in (view := fc_agent.as_json(update)) else []
                    if isinstance(update, TurnEnded) and update.turn == 3:
                        break
        assert all(each in caught for each in events[2:]) and caught[-1]["text"] == "cy in s"
        assert [each["seq"] for each in caught] == list(range(events[1]["seq"] + 1, caught[-1]["seq"] + 1))

    asyncio.run(main())


@pytest.mark.anyio
async def test_leaving_a_stream_early_ends_its_turn_and_no_other(tmp_path):
    @fc_agent.tool(read_only=True)
    async def hang(context: fc_agent.ToolContext) -> None:
        context.show("waiting")
        await trio.sleep_forever()

    async with fc_agent.open_harness(BARE, **parts(tmp_path, echo, tools=[hang])) as harness:
        agent = await harness.create()
        with pytest.raises(KeyError):
            async with agent.stream("hang") as updates:
                async for update in updates:
                    if isinstance(update, fc_agent.Frame) and update.text == "waiting":
                        raise KeyError
        assert updates.result.stop_reason == "aborted"
        with pytest.raises(ValueError, match="empty"):
            async with agent.stream(""):
                pass
        assert (await agent.run("nothing")).stop_reason == "completed"
        with agent.updates(since=0) as everything:
            assert fc_agent.as_json(await anext(everything))["seq"] == 1


def test_an_asyncio_plugin_runs_on_the_loop_and_a_trio_one_still_under_trio(tmp_path):
    heard = []

    class Audit(fc_agent.Plugin):
        tools = (whoami,)

        async def prepare_agent(self, context):
            self.context = context
            await asyncio.sleep(0)

        async def turn_start(self, at, agent):
            heard.append(agent is self.context.agent and isinstance(agent, aio.Agent))
            await self.context.run_process(["/bin/echo", "ran"], heard.append)

        async def around_tool(self, call, context, run):
            async with asyncio.timeout(30):
                heard.append((done := await run()).output)
            return done

    class Old(fc_agent.Plugin):
        async def turn_end(self, at, agent):
            await trio.sleep(0)
            heard.append(type(agent))

    async def main():
        plugins = [Audit(), Old()]
        async with aio.open_harness(BARE, **parts(tmp_path, echo, plugins=plugins)) as harness:
            agent = await harness.create(session_id="s", setup=lambda own: heard.append(own.plugins == plugins))
            assert (await agent.run("whoami", deps="ann")).stop_reason == "completed"

    asyncio.run(main())
    assert heard == [True, True, "ran\n", "ann in s", fc_agent.Agent]


def not_async(request, attempt):
    return Answer(AssistantMessage((Text("Done."),)))


@pytest.mark.parametrize(
    ("wrong", "advice"),
    [
        ({"approve": True}, "must be a function"),
        ({"store": "sessions"}, "not a store"),
        ({"store": fc_agent.FileStore}, "not a store"),
        ({"providers": {"model": "gpt"}}, "must be async"),
        ({"providers": {"model": not_async}}, "must be async"),
        ({"providers": {"model": lambda *given: not_async(*given)}}, "must be async"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_a_type_error(tmp_path, wrong, advice):
    async def under_asyncio():
        async with aio.open_harness(BARE, **parts(tmp_path, echo) | wrong):
            pass

    with pytest.raises(TypeError, match=advice):
        fc_agent.run("Go.", settings=BARE, **parts(tmp_path, echo) | wrong)
    if not callable(wrong.get("providers", {}).get("model")):
        with pytest.raises(TypeError, match=advice):
            asyncio.run(under_asyncio())


def test_a_plain_function_may_hand_on_a_providers_coroutine(tmp_path):
    assert fc_agent.run("nothing", settings=BARE, **parts(tmp_path, lambda *given: echo(*given))).steps == 2


def broken(*_) -> None:
    raise KeyError("missing")


def policy_with(method):
    return type("Broken", (Policy,), {"name": "broken", method: broken})()


@fc_agent.tool(needs_approval=True)
def fails() -> None:
    broken()


@pytest.mark.parametrize(
    "given", [{}, {"approve": broken}, {"policies": [policy_with("stopping")]}, {"policies": [policy_with("fold")]}]
)
def test_an_exception_in_the_hosts_code_is_logged_with_its_traceback(tmp_path, caplog, given):
    model = ScriptedModel(["Done."] if "policies" in given else [ToolCall("", "fails"), "Done."])
    fc_agent.run(
        "Go.", settings=BARE, **parts(tmp_path, model, **{"tools": [fails], "approve": lambda *_: True} | given)
    )
    assert {each.name for each in caplog.records} == {"fc_agent"}
    assert 'raise KeyError("missing")' in caplog.text


@pytest.mark.anyio
@pytest.mark.parametrize("prompt", ["wait", 'run_code {"code": "wait()"}'])
async def test_more_waiting_tools_and_programs_than_trio_has_threads_hold_up_nobody(tmp_path, prompt):
    trio.to_thread.current_default_thread_limiter().total_tokens = 3
    arrived, ended = threading.Barrier(9), []

    @fc_agent.tool(read_only=True)
    def wait() -> str:
        arrived.wait(30)
        arrived.wait(30)
        return "released"

    async def run(prompt):
        ended.append((await (await harness.create()).run(prompt)).text)

    given = parts(tmp_path, echo, tools=[wait], store=fc_agent.FileStore(tmp_path))
    async with (
        fc_agent.open_harness(BARE | {"tool_presentation": "both"}, **given) as harness,
        trio.open_nursery() as tasks,
    ):
        for _ in range(8):
            tasks.start_soon(run, prompt)
        await trio.to_thread.run_sync(arrived.wait, 30)
        await run("unrelated")
        assert len(ended) == 1
        await trio.to_thread.run_sync(arrived.wait, 30)
    assert ended[1:] == ["released"] * 8


@pytest.mark.parametrize(
    "body", ["await trio.sleep(0); asyncio.iscoroutine(at)", "await own_helpers.pause()", "await pause()"]
)
def test_a_plugin_that_uses_trio_in_any_way_stays_under_trio(tmp_path, monkeypatch, body):
    (tmp_path / "own_helpers.py").write_text("import trio\nasync def pause(): await trio.sleep(0)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "own_helpers", raising=False)
    program = {"__name__": "own_app"}
    exec(
        "import asyncio, trio, fc_agent, own_helpers\nfrom own_helpers import pause\n"
        f"class Old(fc_agent.Plugin):\n    async def turn_start(self, at, agent): {body}",
        program,
    )

    async def main():
        given = parts(tmp_path, ScriptedModel(["Done."]), plugins=[program["Old"]()])
        async with aio.open_harness(BARE, **given) as harness:
            return await (await harness.create()).run("Go.")

    assert asyncio.run(main()).stop_reason == "completed"
