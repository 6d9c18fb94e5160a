"""A session changes model or provider between two steps, for every ordered pair of dialects."""

from itertools import product

import httpx
import pytest

from fc_agent import tool
from support.provider import Provider, call, say
from support.provider_agents import DIALECTS, agent_on, complete, route_to

pytestmark = pytest.mark.anyio

# Each is legal where it comes from, and not everywhere else.
NATIVE_IDS = {
    "anthropic": "toolu_" + "a" * 50,
    "openai-chat": "functions.switch:0",
    "openai-responses": "call|" + "b" * 55,
    "gemini": None,
}


@pytest.mark.parametrize("when", ["mid-turn", "between turns"])
@pytest.mark.parametrize(("first", "second"), list(product(DIALECTS, repeat=2)))
async def test_each_model_sees_the_whole_history_and_only_its_own_reasoning(tmp_path, first, second, when):
    @tool(read_only=True)
    async def switch() -> str:
        if when == "mid-turn":
            await agent.configure(routes.pop(0))
        return "switched"

    def step(dialect, thought, number):
        id_ = NATIVE_IDS[dialect] and f"{NATIVE_IDS[dialect]}{number}"
        calls = call("switch", id=id_), call("echo", text=f"result {number}")
        return [say(f"Step {number}.", *calls, reasoning=thought), *([] if when == "mid-turn" else ["Over."])]

    with Provider([*step(first, "Thought of A.", 1), *step(second, "Thought of B.", 2), "Done."]) as provider:
        routes = [route_to(provider, second, "b"), route_to(provider, first, "a")]
        async with agent_on(tmp_path, routes[1], switch) as agent:
            result = await complete(agent)
            while routes:
                await agent.configure(routes.pop(0))
                result = await complete(agent)
    assert (result.text, provider.refused) == ("Done.", [])
    to_a, to_b = ([each for each in provider.requests if each.model == model] for model in "ab")
    assert ({each.dialect for each in to_a}, {each.dialect for each in to_b}) == ({first}, {second})
    assert all(b"Thought of B." not in each.raw for each in to_a)
    assert all(b"Thought of A." not in each.raw for each in to_b)
    assert to_b[0].signed == []
    assert to_b[0].results == ["switched", "result 1"]
    last = provider.requests[-1]
    assert (last.model, last.results) == ("a", ["switched", "result 1", "switched", "result 2"])
    assert "Step 1." in last.text
    assert "Step 2." in last.text
    assert len(last.signed) == (first != "openai-chat")
    assert first == "gemini" or b"Thought of A." in last.raw
    provider.assert_prefix_stable(to_a)
    provider.assert_prefix_stable(to_b)


@pytest.mark.parametrize("dialect", ["anthropic", "openai-responses", "gemini"])
async def test_the_provider_does_refuse_foreign_and_altered_reasoning(tmp_path, dialect):
    with Provider([say("", call("echo", text="a"), reasoning="Mine."), "Done.", "Same."]) as provider:
        async with agent_on(tmp_path, route_to(provider, dialect, "model-a")) as agent:
            await complete(agent)
        sent = provider.requests[-1]
        ((_, signature),) = sent.signed

        async def status(old, new):
            url = provider.url.removesuffix("/v1") + sent.path.replace(old, new)
            headers = {"anthropic-version": "2023-06-01"}
            async with httpx.AsyncClient(trust_env=False) as client:
                return (
                    await client.post(url, content=sent.raw.decode().replace(old, new), headers=headers)
                ).status_code

        assert await status("model-a", "model-b") == await status(signature, signature[::-1]) == 400
        assert await status("model-a", "model-a") == 200
    assert ["invalid signature" in reason for reason in provider.refused] == [True, True]
