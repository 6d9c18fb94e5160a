import subprocess
import sys
from datetime import date

import pytest
from attrs import evolve

from fc_agent import Totals
from fc_agent.providers import prices
from fc_agent.storage.usage import append_usage, read_usage
from fc_agent.views.notices import prefix_verdict
from fc_core.config import CallOptions, Header, ModelRequest, Route
from fc_core.events import Answered, Invalidated, RequestSent
from fc_core.machine import initial_state
from fc_core.messages import AssistantMessage, UserMessage
from fc_core.policies.context.cache_watch import CacheWatch
from fc_core.usage import Price, Usage
from support.embedding import Model, agent_for, seen
from support.provider import Provider, call, say

SONNET = Route("anthropic", "anthropic", "claude-sonnet-4-5", "http://127.0.0.1:1/v1")
HEADER = Header(SONNET, CallOptions().for_route(SONNET), "Be brief.", ())
WRITTEN, LOST = Usage(5000, 1, cache_write=5000), Usage(5100, 1)


def test_prices_have_tiers_and_are_kept(tmp_path, monkeypatch):
    (tmp_path / "prices.json").write_text("{torn")
    price = prices.price_of(SONNET, tmp_path)
    assert price.of(Usage(1000, 100)) == pytest.approx(0.0045)
    assert price.of(Usage(1_000_000)) == 6
    assert price.of(Usage(1000, cache_write=1000), long_cache=True) == pytest.approx(0.006)
    assert prices.price_of(evolve(SONNET, model="claude-nothing"), tmp_path) is None
    monkeypatch.setattr(prices, "_look_up", None)
    assert prices.price_of(SONNET, tmp_path) == price
    assert prices.price_of(evolve(SONNET, model="test")) is None
    assert prices.price_of(evolve(SONNET, price=Price(1, 2))) == Price(1, 2)


def test_processes_share_the_store_and_a_torn_line_spoils_nothing(tmp_path):
    day = date(2026, 1, 2)
    (tmp_path / f"{day}.jsonl").write_text('\n{"format":1,"prov')
    code = (
        "import sys; from fc_agent.storage.usage import *\n"
        "for _ in range(300): append_usage(Path(sys.argv[1]), date(2026, 1, 2), 'p', 'm', Usage(2, 1, 1), 0.5)"
    )
    assert [each.wait() for each in [subprocess.Popen([sys.executable, "-c", code, tmp_path]) for _ in "ab"]] == [0, 0]
    append_usage(tmp_path, day, "p", "unpriced", Usage(1), None)
    append_usage(tmp_path / f"{day}.jsonl" / "unwritable", day, "p", "m", Usage(1), None)
    assert [(row.usage, row.cost_usd) for row in read_usage(tmp_path)] == [
        (Usage(1200, 600, 600), 300),
        (Usage(1), None),
    ]


def test_each_response_is_priced_and_stored_once(cli):
    with Provider(lambda request: say("Hi.", usage=(1000, 100))) as provider:
        first = cli.run(provider, "--model", SONNET.model, "Hi", dialect="anthropic").result
        for how in (["--continue"], ["--fork", first["session_id"]], ["--no-session"]):
            done = cli.run(provider, "--model", SONNET.model, *how, "Hi", dialect="anthropic", output="text")
            assert "$0.0045]" in done.stderr
    assert first["cost_usd"] == 0.0045
    rows = read_usage(cli.home / "usage")
    assert sum(row.responses for row in rows) == 3
    assert sum(row.cost_usd for row in rows) == pytest.approx(0.0135)
    assert {path.stat().st_mode & 0o777 for path in (cli.home / "usage").iterdir()} == {0o600}


@pytest.mark.anyio
async def test_totals_follow_each_response_and_no_store_writes_nothing(tmp_path):
    async with agent_for(tmp_path, Model()) as agent:
        await agent.run("One")
        assert (await agent.run("Two")).cost_usd is None
    assert seen(agent, Totals) == [Totals(Usage(10, 1), None), Totals(Usage(20, 2), None)]
    assert [type(each) for each in seen(agent, Answered | Totals)] == [Answered, Totals] * 2
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("first", "second", "pause", "between", "header", "status", "is_noted"),
    [
        (WRITTEN, LOST, 1, [], HEADER, "miss", True),
        (WRITTEN, Usage(5100, 1, 900), 1, [], HEADER, "miss", True),
        (WRITTEN, Usage(5100, 1, 5000), 1, [], HEADER, "warm", False),
        (WRITTEN, LOST, 301, [], HEADER, "miss", False),
        (WRITTEN, LOST, 1, [Invalidated("prune")], HEADER, "miss", False),
        (WRITTEN, LOST, 1, [], evolve(HEADER, call=CallOptions("high")), "miss", False),
        (WRITTEN, LOST, 1, [], evolve(HEADER, route=evolve(SONNET, model="other")), "cold", False),
        (Usage(5000, 1), LOST, 1, [], HEADER, "cold", False),
        (Usage(400, 1), Usage(5000, 1, cache_write=5000), 1, [], HEADER, "cold", False),
    ],
)
def test_only_an_unexplained_miss_is_noted(first, second, pause, between, header, status, is_noted):
    watch = CacheWatch()
    own, state = watch.initial(), initial_state([watch])
    for event in (RequestSent(1, ""), Answered(AssistantMessage(), usage=first)):
        own = watch.fold(own, event, evolve(state, header=HEADER))
    for event in (*between, RequestSent(2, "", pause), Answered(AssistantMessage(), usage=second)):
        own = watch.fold(own, event, evolve(state, header=header))
    assert (own.status, own.unnoted is not None) == (status, is_noted)


def test_a_miss_is_shown(cli):
    look = call("read", file_path=".")
    script = [say(look, usage=WRITTEN), say(look, usage=Usage(5050, 1, 5000)), say("Done.", usage=LOST)]
    with Provider(script) as provider:
        done = cli.run(provider, "Go", dialect="anthropic")
    assert [line["cache"] for line in done.events("assistant/message")] == ["cold", "warm", "miss"]
    assert len(done.events("cache/miss")) == 1
    assert "Our own prefix did not change" in done.stderr


def test_a_changed_prefix_is_located():
    old, new = (ModelRequest(HEADER, (UserMessage("Same"), UserMessage(text))) for text in "ab")
    assert "changed, at block" in prefix_verdict(old, new)
