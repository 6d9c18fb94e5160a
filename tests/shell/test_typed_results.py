"""`output_type` and `--output-schema`: a checked value, or no success."""

import dataclasses
import json
from datetime import date
from typing import TypedDict

import attrs
import pytest
import trio
from pydantic import BaseModel, field_validator

import fc_agent
from fc_agent.testing import Cassette, ScriptedModel
from fc_core import Policy
from fc_core.events import Inserted
from fc_core.messages import ToolCall
from fc_core.verdicts import Continue, Pass
from support.provider import Provider, call

pytestmark = pytest.mark.anyio


class Refund(BaseModel):
    order: int
    on: date

    @field_validator("order")
    @classmethod
    def exists(cls, order: int) -> int:
        if order == 13:
            raise ValueError("there is no order 13")
        return order


@dataclasses.dataclass
class Plain:
    order: int


@attrs.frozen
class Slotted:
    order: int


class Keyed(TypedDict):
    order: int


@fc_agent.tool(needs_approval=True)
def pay(context: fc_agent.ToolContext) -> str:
    """Pay it back."""
    return f"Paid {context.deps}."


def result(**arguments):
    return ToolCall("", "final_result", arguments)


GOOD, REFUND = result(order=7, on="2030-01-02"), Refund(order=7, on=date(2030, 1, 2))


def harness_for(tmp_path, model, **parts):
    environ, store = {"FC_AGENT_HOME": str(tmp_path)}, fc_agent.FileStore(tmp_path / "sessions")
    return fc_agent.open_harness({"profile": "bare"}, providers={"m": model}, environ=environ, store=store, **parts)


async def run(tmp_path, replies, output_type=Refund, **parts):
    model = ScriptedModel(replies)
    async with harness_for(tmp_path, model, **parts) as harness:
        return await (await harness.create()).run("Go.", output_type=output_type), model.requests


@pytest.mark.parametrize(
    ("kind", "reply", "expected"),
    [
        (Refund, GOOD, REFUND),
        (Plain, result(order="7"), Plain(7)),
        (Slotted, result(order=7), Slotted(7)),
        (Keyed, result(order=7), {"order": 7}),
        (list[Plain], result(value=[{"order": 7}]), [Plain(7)]),
    ],
)
async def test_a_fitting_value_ends_the_turn_in_one_request(tmp_path, kind, reply, expected):
    ended, requests = await run(tmp_path, [reply], kind)
    assert (ended.stop_reason, ended.output, len(requests)) == ("completed", expected, 1)


async def test_prose_a_misfit_and_a_validators_refusal_each_go_back_to_the_model(tmp_path):
    ended, requests = await run(tmp_path, ["It is 7.", result(order=7), result(order=13, on="2030-01-02"), GOOD])
    assert ended.output == REFUND
    for request, said in zip(requests[1:], ("still missing", "must contain", "no order 13"), strict=True):
        assert said in repr(request.messages[-1])
    assert fc_agent.as_json(ended)["output"] == {"order": 7, "on": "2030-01-02"}


@pytest.mark.parametrize("wrong", [lambda n: f"It is {n}.", lambda n: result(order=n)])
async def test_a_model_that_never_gives_one_is_not_asked_for_ever(tmp_path, wrong):
    ended, requests = await run(tmp_path, map(wrong, range(20)))
    assert (ended.stop_reason, ended.output, len(requests)) == ("unverified", None, 4)


async def test_a_value_counts_only_alone_and_only_if_the_gates_pass_it(tmp_path):
    class Picky(Policy):
        name = "picky"

        def stopping(self, own, at):
            return Pass() if at.state.turn.continuations else Continue("Think again.")

    early = result(order=1, on="2030-01-01")
    replies = [[early, ToolCall("", "pay")], early, "As I said.", GOOD]
    ended, requests = await run(tmp_path, replies, policies=[Picky()], tools=[pay], approve=lambda *_: True)
    assert (ended.output, len(requests)) == (REFUND, 4)
    assert "by itself" in requests[1].messages[-2].output


async def test_queued_prompts_each_have_their_own_type_and_deps(tmp_path):
    paying, results = ToolCall("", "pay"), {}
    model = ScriptedModel([paying, GOOD, paying, "Plain.", paying, result(order=7)])

    async def ask(name, kind, deps):
        results[name] = await agent.run(name, output_type=kind, deps=deps)

    async with harness_for(tmp_path, model, tools=[pay], approve=lambda *_: True) as harness:
        agent = await harness.create(deps="shop-token")
        async with trio.open_nursery() as nursery:
            for name, kind, deps in [("a", Refund, "ann"), ("b", None, None), ("c", Plain, "cy")]:
                with agent.updates() as updates:
                    nursery.start_soon(ask, name, kind, deps)
                    async for update in updates:
                        if isinstance(update, Inserted):
                            break
    assert [results[name].output for name in "abc"] == [REFUND, None, Plain(7)]
    assert [each.messages[-1].output for each in model.requests[1::2]] == ["Paid ann.", "Paid shop-token.", "Paid cy."]
    assert [len(each.header.tools) for each in model.requests[::2]] == [2, 1, 2]


@pytest.mark.parametrize(("kind", "expected"), [(Refund, REFUND), (None, GOOD.arguments)])
async def test_a_waiting_typed_turn_is_finished_by_another_harness(tmp_path, kind, expected):
    model = ScriptedModel([ToolCall("", "pay"), result(order="seven"), GOOD])
    async with harness_for(tmp_path, model, tools=[pay], approve=fc_agent.DEFER) as harness:
        waiting = await (await harness.create()).run("Go.", output_type=Refund, deps="a-secret")
    assert (waiting.stop_reason, waiting.output) == ("waiting", None)
    async with harness_for(tmp_path, model, tools=[pay]) as harness:
        agent = await harness.resume(waiting.session_id)
        ended = await agent.answer(waiting.pending[0].id, True, output_type=kind, deps="bob")
    assert (ended.output, model.requests[1].messages[-1].output) == (expected, "Paid bob.")
    assert not any(b"a-secret" in each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())


async def test_a_typed_turn_plays_from_a_cassette(tmp_path):
    for replies in ([result(order=13, on="2030-01-02"), GOOD], []):
        with Cassette(tmp_path / "tape", mode="once") as tape:
            assert (await run(tmp_path, replies, cassette=tape))[0].output == REFUND


SCHEMA = {
    "type": "array",
    "prefixItems": [{"$ref": "#/$defs/name"}],
    "items": {"anyOf": [{"$ref": "#"}, {"type": "string"}]},
    "$defs": {"name": {"type": "string", "minLength": 2}},
}


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "openai-responses", "gemini"])
def test_the_command_prints_only_the_value_on_every_dialect(cli, dialect):
    (cli.workspace / "schema.json").write_text(json.dumps(SCHEMA), encoding="utf-8-sig")
    with Provider([call("final_result", value=["x"]), call("final_result", value=["é ok", ["in"]])]) as provider:
        finished = cli.run(provider, "--output-schema", "schema.json", "Go.", dialect=dialect, output="text")
    assert (finished.returncode, json.loads(finished.stdout), provider.refused) == (0, ["é ok", ["in"]], [])


def test_a_pattern_that_would_backtrack_is_checked_and_the_value_sent_back(cli):
    (cli.workspace / "schema.json").write_text('{"type": "string", "pattern": "^(a+)+$"}')
    with Provider([call("final_result", value="a" * 80 + "!"), call("final_result", value="a" * 80)]) as provider:
        finished = cli.run(provider, "--output-schema", "schema.json", "Go.")
    assert (finished.returncode, finished.result["output"]) == (0, "a" * 80)


def test_the_command_fails_without_a_value_or_with_a_bad_schema(cli):
    (cli.workspace / "schema.json").write_text('{"type": "object"}')
    (cli.workspace / "bad.json").write_text('{"type": "thing"}')
    with Provider([f"Prose {number}." for number in range(4)]) as provider:
        finished = cli.run(provider, "--output-schema", "schema.json", "Go.", output="text")
        refused = cli.run(provider, "--output-schema", "bad.json", "Go.")
    assert (finished.returncode, finished.stdout) == (6, "")
    assert (refused.returncode, "bad.json" in refused.stderr) == (2, True)


def test_a_recording_keeps_the_schema(cli):
    (cli.workspace / "schema.json").write_text('{"type": "integer"}')
    with Provider([call("final_result", value=7)]) as provider:
        recorded = cli.run(provider, "--output-schema", "schema.json", "--record", cli.home / "tape", "Go.")
    replayed = cli("replay", cli.home / "tape")
    assert (recorded.result["output"], replayed.returncode, replayed.stdout.splitlines()[0]) == (7, 0, "7")
