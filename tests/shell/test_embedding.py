import dataclasses
import enum
import threading
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
import trio
import trio.testing
from attrs import evolve, frozen

import fc_agent
from fc_agent import Frame, Plugin, SettingsError, Status, ToolContext, ToolError, tool
from fc_core import Policy
from fc_core import events as e
from fc_core.outcomes import ToolDone
from fc_core.payloads import Reply, Request
from fc_core.policies import Approval
from fc_core.testing import answer, call
from fc_core.verdicts import Amend, Ask, Continue, Deny, Pass, Remind, Revise
from support.embedding import Gate, Model, agent_for, harness_for, seen
from support.provider import Provider

pytestmark = pytest.mark.anyio


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    y: int = 0


class Extra(TypedDict):
    note: NotRequired[str]


async def results_of(tmp_path, tools, *calls, **options):
    async with agent_for(tmp_path, model := Model(answer(*calls)), tools=tools, **options) as agent:
        assert (await agent.run("Go.")).stop_reason == "completed"
    return model.results


async def test_a_typed_function_becomes_a_tool(tmp_path):
    @tool(read_only=True)
    def draw(
        points: list[Point],
        colour: Colour,
        context: ToolContext,
        to: Path | None = None,
        width: Annotated[int, "In pixels"] = 1,
        style: Literal["solid", "dashed"] = "solid",
        label: int | str = 0,
        extra: Extra | None = None,
    ):
        """Draw a line."""
        assert threading.current_thread() is not threading.main_thread()
        return repr((points, colour, to, width, label, extra, context.call_id))

    schema = draw.spec.parameters
    assert (draw.spec.description, schema["required"]) == ("Draw a line.", ["points", "colour"])
    assert schema["properties"]["width"] == {"type": "integer", "description": "In pixels"}
    good = call("draw", "c", points=[{"x": 1}], colour="red", to="a/b", width="3", label="7", extra={})
    drawn, refused = await results_of(tmp_path, [draw], good, call("draw", points=[], colour="blue"))
    assert drawn == repr(([Point(1)], Colour.RED, Path("a/b"), 3, "7", {}, "c"))
    assert "colour must be one of" in refused


@pytest.mark.parametrize("function", [lambda x: x, lambda *rest: rest])
def test_a_function_without_types_is_refused_at_once(function):
    with pytest.raises(TypeError, match="annotated"):
        tool(name="f")(function)


async def test_whatever_a_tool_does_the_model_gets_a_result(tmp_path):
    @tool(timeout_s=0.05)
    async def odd(how: str):
        if how == "refuse":
            raise ToolError("Not today.")
        if how == "exit":
            raise SystemExit(3)
        if how == "hang":
            await trio.sleep_forever()
        return {"data": Point(1), "half": "\ud83d", "none": None}[how]

    ways = ["refuse", "exit", "hang", "data", "half", "none", "other"]
    assert await results_of(tmp_path, [odd], *(call("odd", how=how) for how in ways)) == [
        "Not today.",
        "The tool failed: SystemExit: 3",
        "Timed out after 0.05 s. It may have done part of its work.",
        '{"x":1,"y":0}',
        "\ufffd",
        "Done.",
        "The tool failed: KeyError: 'other'",
    ]


async def test_a_hosts_tool_that_changes_files_is_tracked(tmp_path):
    @tool
    def generate(context: ToolContext):
        (context.workspace / "made.txt").write_text("x")

    async with agent_for(tmp_path, Model(call("generate")), tools=[generate]) as agent:
        assert (await agent.run("Go.")).files_changed == ("made.txt",)


async def test_the_approval_reaches_the_right_call_and_the_other_runs_once(tmp_path):
    ran, asked = [], []

    async def approve(call, reason):
        asked.append(call.id)
        await trio.testing.wait_all_tasks_blocked(0.01)
        return call.id == "c" or Approval("no", "Use c.")

    def recorder(context: ToolContext):
        ran.append(context.call_id)

    tools = [tool(name=name, read_only=True, needs_approval=name == "risky")(recorder) for name in ("safe", "risky")]
    results = await results_of(
        tmp_path, tools, call("safe", "a"), call("risky", "b"), call("risky", "c"), approve=approve
    )
    assert (asked, ran) == (["b", "c"], ["a", "c"])
    assert "Use c." in results[1]


async def test_plugins_wrap_revise_deny_and_amend_in_order(tmp_path):
    @tool(read_only=True)
    def echo(text: str):
        return text

    class First(Plugin):
        tools = (echo,)

        async def before_tool(self, at, agent):
            return Deny("Rude.") if at.call.id == "b" else Revise({"text": 5 if at.call.id == "c" else "revised"})

        async def around_tool(self, call, context, run):
            return ToolDone(f"<{(await run()).output}>")

    class Second(Plugin):
        async def around_tool(self, call, context, run):
            return evolve(done := await run(), output=done.output.upper())

        async def after_tool(self, at, agent):
            return (Amend(f"{at.result.output}!"), Remind("Noted.")) if at.call.id == "a" else None

    calls = [call("echo", each, text="hi") for each in "abc"]
    wrapped, denied, invalid = await results_of(tmp_path, [], *calls, plugins=[First(), Second()])
    assert (wrapped, denied) == ("<REVISED>!", "Rude.")
    assert "text must be string" in invalid


@frozen
class Review(Request):
    text: str


@frozen
class Reviewed(Reply):
    ok: bool


async def test_a_policy_asks_and_a_plugin_performs(tmp_path):
    @frozen
    class Reviewer(Policy):
        name = "reviewer"
        complaint: str = "Again."

        def stopping(self, own, at):
            if at.reply is None:
                return Ask(Review(at.state.turn.text))
            return Pass() if at.reply.ok else Continue(self.complaint)

    class Performer(Plugin):
        policies = (Reviewer(),)

        async def perform(self, request, agent):
            return Reviewed(request.text == "Good.")

    model = Model("Bad.", "Good.")
    async with agent_for(tmp_path, model, {"reviewer": {"complaint": "Better!"}}, plugins=[Performer()]) as agent:
        assert (await agent.run("Go.")).text == "Good."
    assert "Better!" in model.requests[1].messages[-1].text


async def test_a_reader_that_falls_behind_misses_frames_and_no_event(tmp_path):
    def flood(request, attempt):
        for _ in range(5_000):
            attempt.stream("x")
        return "Done."

    async with agent_for(tmp_path, Model(flood)) as agent:
        with agent.updates() as updates:
            await agent.run("Go.")
            await agent.aclose()
            read = [update async for update in updates]
    assert [each for each in read if not isinstance(each, Frame)] == [
        each for each in agent.seen if not isinstance(each, Frame)
    ]
    assert 0 < sum(isinstance(each, Frame) for each in read) < 5_000
    assert [each.value for each in read if isinstance(each, Status)] == ["running", "idle", "closed"]


async def test_concurrent_runs_each_get_their_own_turn(tmp_path):
    texts = {}

    async def ask(agent, prompt):
        texts[prompt] = (await agent.run(prompt)).text

    model = Model(*[lambda request, attempt: request.messages[-1].text.upper()] * 5)
    async with agent_for(tmp_path, model) as agent, trio.open_nursery() as nursery:
        for prompt in "abcde":
            nursery.start_soon(ask, agent, prompt)
    assert texts == {prompt: prompt.upper() for prompt in "abcde"}


async def test_settings_and_tools_change_between_two_steps(tmp_path):
    gate, model = Gate(), Model(call("wait"), call("write", file_path="a", content=""))
    async with agent_for(tmp_path, model, {"mode": "auto", "effort": "low"}, tools=[gate.tool()]) as agent:
        await agent.followup("Go.")
        await gate.reached.wait()
        with pytest.raises(SettingsError, match="max_parallel_tool_calls"):
            await agent.configure({"max_parallel_tool_calls": 0})
        await agent.configure({"mode": "plan", "model": "other"}, tools=[])
        gate.opened.set()
        await agent.when_idle()
    header = model.requests[1].header
    assert (header.route.model, header.call.effort) == ("other", "low")
    assert [event.cause for event in seen(agent, e.Invalidated)] == ["route", "tools"]
    assert "plan mode" in model.results[1]


async def test_a_custom_store_gets_every_record_and_flush_is_a_barrier(tmp_path):
    class SlowStore:
        directory, written, synced = None, 0, 0

        async def create(self, info):
            return self

        async def append(self, record, *, sync):
            await trio.sleep(0.001)
            self.written += len(record.events)

        async def sync(self):
            self.synced = self.written

        async def close(self):
            pass

        async def delete(self, session_id):
            raise AssertionError("the creation was rolled back")

    async with agent_for(tmp_path, Model(), store=(store := SlowStore())) as agent:
        await agent.run("Go.")
        await agent.flush()
        assert store.synced == agent.state.seq > 0


def test_the_blocking_helper(tmp_path):
    with Provider(["Hello."]) as provider:
        settings = {"base_url": provider.url, "model": "test"}
        result = fc_agent.run("Hi.", tmp_path, settings=settings, environ={"FC_AGENT_HOME": str(tmp_path)})
    assert (result.text, result.stop_reason) == ("Hello.", "completed")


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"tools": [print]}, "@fc_agent.tool"),
        ({"policies": [Policy]}, "an instance of a Policy"),
        ({"policies": [Policy()]}, "has a name"),
        ({"plugins": [Plugin]}, "not a plugin"),
    ],
)
async def test_a_part_of_the_wrong_kind_is_refused_with_advice(tmp_path, parts, said):
    with pytest.raises(TypeError, match=said):
        async with agent_for(tmp_path, Model(), **parts):
            pass


async def test_so_is_a_wrong_argument_and_the_agent_goes_on(tmp_path):
    async with harness_for(tmp_path, Model()) as harness:
        agent = await harness.create(tmp_path)
        mistakes = {
            "text or a": lambda: agent.run(["Hello."]),
            "not a tool": lambda: agent.configure(tools=[print]),
            "not a plugin": lambda: harness.create(tmp_path, setup=lambda parts: parts.plugins.append(Plugin)),
            "setup returned": lambda: harness.create(tmp_path, setup=lambda parts: parts),
            "not dict": lambda: harness.create(tmp_path, history=[{"role": "user", "content": "Hello."}]),
        }
        for said, mistake in mistakes.items():
            with pytest.raises(TypeError, match=said):
                await mistake()
        assert (list(harness.agents.values()), (await agent.run("Go.")).text) == ([agent], "Done.")
