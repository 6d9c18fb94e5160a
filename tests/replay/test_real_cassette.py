"""A cassette from llama.cpp with SmolLM2-360M-Instruct plays offline, and streams as the server did."""

from pathlib import Path

import pytest

import fc_agent
from fc_agent import Frame, open_harness
from fc_agent.testing import Cassette, ScriptedModel

TAPE = Path(__file__).parents[2] / "fixtures" / "cassettes" / "llama-cpp"
SETTINGS = {
    "provider": "openai-chat",
    "model": "smol",
    "base_url": "http://127.0.0.1:18093/v1",
    "tools": ["read"],
    "system_prompt": "You are a helpful assistant.",
    "temperature": 0,
    "max_output_tokens": 120,
}


def test_the_command_plays_it(cli):
    done = cli("replay", TAPE)
    assert (done.returncode, done.stdout.startswith("The function reads a text file")) == (0, True), done


@pytest.mark.anyio
async def test_it_streams_token_by_token(tmp_path):
    updates = []
    async with open_harness(SETTINGS, cassette=Cassette(TAPE), environ={"FC_AGENT_HOME": str(tmp_path)}) as harness:
        agent = await harness.create(tmp_path)
        agent.subscribe(updates.append)
        result = await agent.run("Call read with the file_path notes.txt")
    pieces = [each.text for each in updates if isinstance(each, Frame) and each.kind == "text"]
    assert (pieces[:4], "".join(pieces)) == (["The", " function", " reads", " a"], result.text)


def test_a_loop_that_was_cut_is_cut_again_in_playback(tmp_path):
    def play(mode, replies):
        options = {"providers": {"model": ScriptedModel(replies)}, "environ": {"FC_AGENT_HOME": str(tmp_path / "home")}}
        (work := tmp_path / "work").mkdir(exist_ok=True)
        return fc_agent.run("Go.", work, cassette=Cassette(tmp_path / "tape", mode), **options).text

    assert play("once", ["I will look at it again. " * 5_000, "Once."]) == play("none", []) == "Once."
