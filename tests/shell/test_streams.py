"""The journal keeps how each response streamed."""

import random
from pathlib import Path

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from fc_agent import Attempt, FileStore, Frame
from fc_agent.providers.base import stream_again, stream_of
from fc_agent.providers.streams import pack, unpack
from fc_agent.storage.journal_format import parse_journal
from fc_core.inputs import Outcome
from fc_core.messages import Reasoning
from fc_core.outcomes import Answer, Failed, Stream
from fc_core.records import Record, decode_record, encode_record
from fc_core.testing import answer, call
from support.embedding import Model, agent_for, seen

TIMES = st.integers(0, 10**6).map(lambda ticks: ticks * 10)
DELTAS = st.lists(st.tuples(st.sampled_from(["text", "reasoning", "tool"]), st.text(min_size=1, max_size=5), TIMES))


def answer_made_of(deltas):
    makers = {"text": str, "reasoning": Reasoning, "tool": call}
    return answer(*(makers[kind](text) for kind, text, _ in deltas))


@given(DELTAS, st.booleans())
def test_deltas_come_back_from_a_record_as_they_were(deltas, failed):
    reply = Failed("transport", "Cut.") if failed else answer_made_of(deltas)
    stored = decode_record(encode_record(Record(1, Outcome(1, reply, stream=pack(deltas, reply)), ()))).unwrap().input
    assert unpack(stored.stream, stored.reply) == deltas
    again = Attempt(lambda kind, text: None)
    stream_again(again, reply, stored.stream)
    assert stream_of(again, reply) == stored.stream


@pytest.mark.parametrize("edited", ["O", "One two three, and a good deal more."])
def test_the_pieces_add_up_to_an_answer_that_was_edited(edited):
    stream = pack([("text", "One ", 1), ("text", "two", 2)], answer("One two"))
    assert "".join(text for _, text, _ in unpack(stream, answer(edited))) == edited


def test_an_answer_without_a_stream_comes_in_whole_parts():
    reply = answer(Reasoning("Hm."), "Look.", call("read"))
    assert unpack(None, reply) == [("reasoning", "Hm.", 0), ("text", "Look.", 0), ("tool", "read", 0)]


@pytest.mark.parametrize("deltas", ["", "!", "AAAA", "i44FAA=="])
def test_damaged_deltas_are_an_error(deltas):
    with pytest.raises(ValueError, match="damaged"):
        unpack(Stream(deltas), answer("x"))


@pytest.mark.parametrize(("longest", "limit"), [(7, 1.5), (1, 2.2)])
def test_tokens_with_uneven_timing_take_little_room(longest, limit):
    dice, now, deltas = random.Random(1), 0, []
    for _ in range(2000):
        now += int(dice.expovariate(1 / 20))
        deltas.append(("text", "x" * dice.randint(1, longest), now))
    reply = answer("".join(text for _, text, _ in deltas))
    line = encode_record(Record(1, Outcome(1, reply, stream=pack(deltas, reply)), ()))
    assert len(line) < limit * len(reply.message.text)


def streaming(*pieces, then):
    async def reply(request, attempt):
        for piece in pieces:
            attempt.stream(piece)
        return await then() if callable(then) else then

    return reply


def streams_in(folder: Path):
    [path] = folder.rglob("journal.jsonl")
    inputs = [record.input for record in parse_journal(path.read_bytes(), "id", "it").records]
    replies = [each for each in inputs if isinstance(each, Outcome) and isinstance(each.reply, Answer | Failed)]
    return [[text for _, text, _ in unpack(each.stream, each.reply)] for each in replies]


@pytest.mark.anyio
async def test_failed_crashed_cancelled_and_whole_attempts_keep_their_deltas(tmp_path):
    async def crash():
        raise KeyError("k")

    async def cancel():
        agent.cancel()
        await trio.sleep_forever()

    model = Model(
        streaming("Ha", "lf \ud83d", then=Failed("transport", "Cut.", retry_after_s=0)),
        streaming("Wh", "ole.", then="Whole."),
        streaming("Cra", "sh", then=crash),
        streaming("Sto", "pped", then=cancel),
    )
    async with agent_for(tmp_path, model, store=FileStore(tmp_path / "store")) as agent:
        endings = [(await agent.run("Go.")).stop_reason for _ in range(3)]
    assert endings == ["completed", "error", "aborted"]
    assert streams_in(tmp_path) == [["Ha", "lf \ufffd"], ["Wh", "ole."], ["Cra", "sh"], ["Sto", "pped"]]
    assert len([each for each in seen(agent, Frame) if each.kind == "text"]) == 8
    assert "Half" not in repr(model.requests[-1].messages)
