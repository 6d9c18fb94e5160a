"""The same conversations in every dialect, streamed and not, with a provider that refuses what real ones refuse."""

from contextlib import asynccontextmanager

import pytest
import trio

from fc_agent import tool
from fc_core import wire
from fc_core.messages import ToolResult
from support.embedding import Gate
from support.provider import Provider, call, cut, no_stop, say, stall
from support.provider_agents import DIALECTS, agent_on, complete, route_to

pytestmark = pytest.mark.anyio


class Scene:
    def __init__(self, root, provider, dialect, stream):
        self.root, self.provider, self.dialect = root, provider, dialect
        self.requests = provider.requests
        self.settings = route_to(provider, dialect, stream=stream)

    @asynccontextmanager
    async def play(self, *script, tools=(), resume=None):
        self.provider.script += script
        async with agent_on(self.root, self.settings, *tools, resume=resume) as agent:
            yield agent

    def said(self, role):
        return [message for message in self.requests[-1].messages if message["role"] == role]


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param


@pytest.fixture(params=DIALECTS)
def scene(request, stream, tmp_path):
    """Every scenario ends with nothing refused, and each request extending the last."""
    with Provider() as provider:
        yield Scene(tmp_path, provider, request.param, stream)
    assert provider.refused == []
    assert {(each.dialect, each.stream) for each in provider.requests} == {(request.param, stream)}
    provider.assert_prefix_stable()


def test_no_dialect_is_left_out():
    assert set(DIALECTS) == set(wire.DIALECTS)


async def test_parallel_calls_are_answered_in_order(scene):
    counts = {"input": 900, "output": 70, "cache_read": 500, "cache_write": 0, "reasoning": 30}
    step = say("Three.", call("echo", text="é🙂"), call("fail"), call("echo", text='"\n' + "b"), usage=counts)
    async with scene.play(step, say("Done.", usage=counts)) as agent:
        result = await complete(agent)
    assert (result.text, result.usage.as_json()) == ("Done.", {name: 2 * count for name, count in counts.items()})
    first, broken, last = scene.requests[-1].results
    assert (first, last) == ("é🙂", '"\nb')
    assert "It broke." in broken
    assert [each["is_error"] for each in scene.said("tool")] in ([False, True, False], [None] * 3)
    (answer,) = scene.said("assistant")
    assert answer["text"] == "Three."
    assert [each["id"] for each in answer["calls"]] == [each["id"] for each in scene.said("tool")]


async def test_reasoning_goes_back(scene):
    thoughts = ["First, look at the café.\n", " Then answer. "]
    script = say("", call("echo", text="a"), reasoning=thoughts[0]), say("One.", reasoning=thoughts[1]), "Two."
    async with scene.play(*script) as agent:
        assert (await complete(agent)).text == "One."
        await complete(agent)
    assert len(scene.requests[-1].signed) == (0 if scene.dialect == "openai-chat" else 2)
    if scene.dialect != "gemini":  # Which wants only the signatures.
        assert [each["reasoning"] for each in scene.said("assistant")] == thoughts
    if scene.dialect == "openai-responses":
        phases = [item["phase"] for item in scene.requests[-1].json["input"] if item.get("role") == "assistant"]
        assert phases == ["final_answer"]


@pytest.mark.parametrize("empty", [say(""), say(" \n"), say(reasoning="Hm.")], ids=["nothing", "blank", "thought"])
async def test_empty_output_and_an_empty_answer_leave_a_usable_history(scene, empty):
    async with scene.play(say(" ", call("echo", text="")), empty, "Done.", "Done.") as agent:
        assert (await complete(agent, "Go.")).text == "Done."
        assert (await complete(agent, "Again.")).text == "Done."
    assert scene.requests[-1].results[0].strip()


async def test_half_a_surrogate_pair_is_replaced_wherever_it_comes_from(scene):
    @tool(read_only=True)
    async def half() -> str:
        return "tool \ud83d"

    step = say("model \ud83d.", call("half"), call("echo", text="argument \udc00"), reasoning="thought \ud83d.")
    async with scene.play(step, "Done.", tools=[half]) as agent:
        await complete(agent, "user \ud83d")
    for source in ("user", "model", "tool", "argument"):
        assert f"{source} \ufffd" in scene.requests[-1].text


@pytest.mark.parametrize("id_", ["", "0", "same", "functions.echo:0/" + "x" * 80], ids=lambda id_: id_[:9] or "none")
async def test_calls_run_whatever_their_ids_and_though_the_finish_is_stop(scene, id_):
    steps = [say("", *(call("echo", id=id_, text=text) for text in pair), finish="stop") for pair in ("ab", "cd")]
    async with scene.play(*steps, "Done.") as agent:
        await complete(agent)
    assert scene.requests[-1].results == list("abcd")
    assert len({each.call_id for each in agent.state.transcript.messages if isinstance(each, ToolResult)}) == 4
    sent = {each["id"] for each in scene.said("tool")}
    assert sent == {id_} if scene.dialect == "gemini" and id_ else len(sent) == 4  # Gemini wants its own echoed.


async def test_cut_off_arguments_run_nothing(scene):
    step = say("Reading.", call("read", raw='{"file_path": "a.t'), finish="length")
    async with scene.play(step, "Done.", "Done.") as agent:
        (scene.root / "project" / "a.t").write_text("secret")
        await agent.run("Go.")
        await complete(agent)
    assert "secret" not in scene.requests[-1].text


@pytest.mark.parametrize("damage", [cut, no_stop])
async def test_nothing_of_an_unfinished_response_is_used(scene, damage):
    async with scene.play(damage(say("Half a", call("echo", text="a"))), "Done.") as agent:
        result = await agent.run("Go.")
        assert (result.stop_reason, result.text) == ("error", "")
        await complete(agent)
    assert scene.said("assistant") == []


async def test_a_cancel_among_calls_pairs_them_all(scene):
    gate = Gate()
    step = say("", call("echo", text="a"), call("wait"), call("echo", text="never"), reasoning="All three.")
    async with scene.play(step, "Done.", tools=[gate.tool()]) as agent:
        await agent.configure({"mode": "danger"})
        await agent.followup("Go.")
        await gate.reached.wait()
        agent.cancel()
        await agent.when_idle()
        await complete(agent, "Go on.")
    kept, aborted, skipped = scene.requests[-1].results
    assert kept == "a"
    assert "ABORTED" in aborted
    assert skipped != "never"


async def test_a_cancel_in_mid_response_lets_the_next_prompt_work(scene, stream):
    async with scene.play(stall(say("Half a", call("echo", text="a"), reasoning="Hm.")), "Done.") as agent:
        updates = []
        agent.subscribe(updates.append)
        await agent.followup("Go.")
        while not (any(getattr(each, "text", "") == "Half a" for each in updates) if stream else scene.requests):
            await trio.sleep(0.002)
        agent.cancel()
        await agent.when_idle()
        assert (await complete(agent, "Go on.")).text == "Done."
    assert "a" not in scene.requests[-1].results


async def test_a_mode_change_a_new_file_and_a_resume_only_extend_the_request(scene):
    async with scene.play(say("", call("echo", text="a"), reasoning="Hm."), "One.", "Two.", "Three.") as agent:
        await complete(agent)
        await agent.configure({"mode": "plan"})
        await complete(agent)
    assert "plan" in scene.requests[2].text.removeprefix(scene.requests[1].text).lower()
    (scene.root / "project" / "new.txt").write_text("new")
    async with scene.play(resume=agent.session_id) as resumed:
        assert (await complete(resumed)).text == "Three."
    assert scene.requests[-1].signed == scene.requests[1].signed


async def test_a_new_system_prompt_reaches_the_model(scene):
    async with scene.play(say("", call("echo", text="a"), reasoning="Hm."), "One.", "Two.", "Three.") as agent:
        await complete(agent)
        await agent.configure({"system_prompt": "Answer in Welsh."})
        await complete(agent)
        await complete(agent)
    assert ["Answer in Welsh." in each.text for each in scene.requests] == [False, False, True, True]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_route_without_system_messages_rewrites_its_head_once(tmp_path, dialect):
    with Provider([say("", call("echo", text="a"), reasoning="Hm."), "One.", "Two.", "Three."]) as provider:
        async with agent_on(tmp_path, route_to(provider, dialect) | {"models": {}}) as agent:
            await complete(agent)
            await agent.configure({"system_prompt": "Answer in Welsh."})
            await complete(agent)
            await complete(agent)
    before, after = provider.requests[1:3]
    assert (after.system, after.results) == ("Answer in Welsh.", ["a"])
    assert after.signed == ([] if dialect == "anthropic" else before.signed)  # Anthropic's cover the system prompt.
    provider.assert_prefix_stable(provider.requests[2:])
