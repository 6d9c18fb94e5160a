"""A reply that repeats itself is cut early and kept out of the history."""

import asyncio
import itertools

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from fc_agent import aio
from fc_core.messages import Reasoning
from fc_core.repetition import MIN_CHARS, Repetition
from fc_core.testing import answer
from support.embedding import Model, agent_for
from support.provider import Provider, call, say

SENTENCE = "I will now check the file again. "
PARAGRAPH = "".join(f"Perhaps the cause is in part {word} of it. " for word in "abcdefghijklmnopqrstuvwxyz") + "\n\n"


def cut_at(text, size):
    watch, taken = Repetition(), 0
    for start in range(0, len(text), size):
        taken += watch.feed(text[start : start + size])
        if watch.passage:
            return taken
    return None


@pytest.mark.parametrize(
    ("opening", "passage", "limit"),
    [
        ("", SENTENCE, MIN_CHARS),
        ("Done:\n```\nx = 1\n```\n", "- Check it again.\n", MIN_CHARS),
        ("", "我会再检查一遍这个文件。", MIN_CHARS),
        ("Hm. ", PARAGRAPH, 16 * len(PARAGRAPH)),
        ("", "Let me retry.\n", MIN_CHARS),
    ],
)
@given(size=st.integers(3, 100_000))
def test_a_loop_is_found_at_one_place_however_it_is_cut_up(opening, passage, limit, size):
    text = opening + passage * (30_000 // len(passage))
    assert limit <= cut_at(text, size) == cut_at(text, len(text)) <= limit + 1024


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"| {row} | the same words in every row | ok |\n" for row in range(20_000)),
        "".join(f"Test number {row} passed without any trouble.\n" for row in range(20_000)),
        "| not yet known | not yet known | none |\n" * 1_000,
        "0,0,0,0,0,0\n" * 4_000,
        '{"name": "placeholder", "state": "unknown"},\n' * 1_000,
        "```\n" + SENTENCE * 1_000,
        '[TOOL_CALLS]\nwrite: {"content": "' + SENTENCE * 1_000,
        SENTENCE * 100,
        "word " * 30_000,
        "".join(f"Part {part}. " + SENTENCE * 100 for part in range(100)),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_like_rows_and_data_are_no_loop(text):
    assert cut_at(text, 50) is None


@pytest.mark.parametrize("dialect", ["openai-chat", "anthropic", "openai-responses", "gemini"])
def test_the_command_fails_on_loops_and_never_sends_them_back(cli, dialect):
    loop = SENTENCE * 400
    with Provider([loop, say("Fine.", reasoning=loop), loop, "Done."]) as provider:
        done = cli.run(provider, "Go.", dialect=dialect)
        assert (done.returncode, done.result["text"], len(provider.requests)) == (1, "", 3)
        assert "kept repeating" in done.result["error"]["message"]
        assert cli.run(provider, "--continue", "Again.", dialect=dialect).returncode == 0
    assert not any(SENTENCE in each.text for each in provider.requests)


def test_generated_data_in_an_argument_is_written(cli):
    with Provider([call("write", file_path="data.txt", content=SENTENCE * 2_100), "Done."]) as provider:
        assert cli.run(provider, "--mode", "danger", "Go.").returncode == 0
    assert (cli.workspace / "data.txt").read_text() == SENTENCE * 2_100


@pytest.mark.anyio
@pytest.mark.parametrize("kind", ["text", "reasoning"])
async def test_an_endless_provider_is_stopped_and_asked_again(tmp_path, kind):
    sent = itertools.count()

    async def endless(request, attempt):
        for _ in sent:
            attempt.stream(SENTENCE, kind)
            await trio.lowlevel.checkpoint()

    unstreamed = answer(SENTENCE * 5_000 if kind == "text" else Reasoning(SENTENCE * 5_000))
    async with agent_for(tmp_path, model := Model(endless, unstreamed, "Once.")) as agent:
        result = await agent.run("Go.")
    assert (result.stop_reason, result.text, len(model.requests)) == ("completed", "Once.", 3)
    assert next(sent) < 300
    assert SENTENCE not in repr(agent.state.transcript.messages)
    assert "kept repeating" in model.requests[-1].messages[-1].text


@pytest.mark.anyio
@pytest.mark.parametrize("passage", ["no ", "\n", "| 0 | 0 |\n"])
async def test_any_repeats_that_run_into_the_output_cap_are_a_loop(tmp_path, passage):
    async with agent_for(tmp_path, Model(answer("So " + passage * 10_000, finish="length"), "Once.")) as agent:
        assert (await agent.run("Go.")).text == "Once."
    assert not any(passage * 100 in each.text for each in agent.state.transcript.messages)


def test_under_asyncio_endless_retries_end_too(tmp_path):
    async def endless(request, attempt):
        while True:
            attempt.stream(SENTENCE)
            await asyncio.sleep(0)

    async def main():
        options = {"providers": {"model": endless}, "environ": {"FC_AGENT_HOME": str(tmp_path / "home")}}
        async with aio.open_harness({"recovery": {"attempts": 0}}, **options) as harness:
            return await (await harness.create(tmp_path)).run("Go.")

    assert asyncio.run(main()).error.looped
