"""Pruning, read de-duplication and compaction, on the scripted host."""

import pytest
from attrs import evolve
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fc_core.config import CallOptions, Route, ToolSpec
from fc_core.effects import CallProvider, Perform
from fc_core.events import Invalidated
from fc_core.inputs import Maintain
from fc_core.messages import ToolResult, UserMessage
from fc_core.outcomes import Failed, FileTouch, ToolDone
from fc_core.policies.context.compaction import Compact, Compacted, Compaction
from fc_core.policies.context.pruning import Pruning, is_replaced
from fc_core.policies.context.read_dedup import ReadDedup
from fc_core.policies.gates.todos import Todos
from fc_core.policies.mode_notice import ModeNotice
from fc_core.policies.recovery import Recovery
from fc_core.testing import ScriptedHost, answer, call
from fc_core.transcript import flaw_in, size_of
from fc_core.usage import Usage

TASK = "Rename the widget everywhere."
SUMMARY = "I have read the first files and found the widget in two of them."
OVERFLOW = Failed("context_overflow", "Too long.")


def started(window=100_000, budget=200_000):
    policies = [Pruning(budget_chars=budget), ReadDedup(), Compaction(), Recovery(), ModeNotice(), Todos(enabled=False)]
    host = ScriptedHost(policies, route=Route("p", "openai-chat", "m", window=window))
    host.send(TASK)
    return host


def tokens(request):
    return (sum(map(size_of, request.messages)) + len(request.header.system)) // 4


def step(host, output, name="read", usage=None, **arguments):
    id = f"c{host.state.seq}"
    host.respond(call(name, id, **arguments or {"file_path": id}), usage or Usage())
    host.finish(id, output)


def settle(host, reply=None):
    """Answers summary requests, and returns them."""
    asked = []
    while work := next((each for each in host.running.values() if isinstance(each, Perform)), None):
        asked.append(work.request.request(host.state))
        host.reply(reply or answer(SUMMARY))
    host.play([])
    return asked


def results(host):
    return {each.call_id: each for each in host.requests[-1].messages if isinstance(each, ToolResult)}


def told(host):
    return "\n".join(each.text for each in host.requests[-1].messages if isinstance(each, UserMessage))


@settings(max_examples=40, phases=[Phase.generate])
@given(st.lists(st.tuples(st.integers(0, 3000), st.sampled_from(["", "", "idle", "route", "tools", "system"]))))
def test_results_change_only_in_a_thaw_and_then_reach_the_budget(steps):
    host = started(budget=2000)
    for size, thaw in steps:
        before, config, id = results(host), host.state.config, f"c{host.state.seq}"
        host.respond(call("read", id, file_path=id))
        host.now += 300 if thaw == "idle" else 299
        if thaw == "route":
            host.configure(route=evolve(config.route, model=id))
        elif thaw == "tools":
            host.configure(tools=(evolve(config.tools[0], description=id), config.tools[1]))
        elif thaw == "system":
            host.configure(system=id)
        host.finish(id, "x" * size)
        after = results(host)
        assert after[id].output == "x" * size
        assert all(after[key] == old for key, old in before.items() if not thaw or is_replaced(old))
        if thaw and sum(len(each.output) for each in after.values()) > 2000:
            assert all(len(after[key].output) < 45 for key in before)


def test_the_largest_goes_first_and_no_more_than_is_needed():
    host = started(budget=5000)
    for size in (1000, 4000, 2000):
        host.now += 300
        step(host, "x" * size)
    assert [is_replaced(each) for each in results(host).values()] == [False, True, False]


@pytest.mark.parametrize(
    ("dialect", "quirks", "is_told"),
    [("anthropic", {}, True), ("openai-chat", {"cache_control": True}, True), ("openai-chat", {}, False)],
)
@pytest.mark.parametrize("idle_s", [3599, 3600])
def test_a_cache_of_an_hour_stays_frozen_on_a_route_that_is_told_of_it(dialect, quirks, is_told, idle_s):
    host = started(budget=1000)
    host.configure(route=Route("p", dialect, "m", quirks=quirks), call=CallOptions(cache_ttl="1h"))
    step(host, "x" * 3000)
    host.now += idle_s
    step(host, "ok")
    assert [is_replaced(each) for each in results(host).values()] == [not is_told or idle_s == 3600, False]


def test_a_re_read_is_a_note_only_while_the_first_is_whole():
    host, text = started(budget=1000), "line\n" * 400
    step(host, text, file_path="a")
    step(host, text, file_path="./a")
    step(host, text, file_path="b")
    assert [each.output[:5] for each in results(host).values()] == ["line\n", "[Unch", "line\n"]
    host.now += 300
    step(host, "ok")
    step(host, text, file_path="a")
    assert list(results(host).values())[-1].output == text


BAD = [
    answer("?!"),
    answer(SUMMARY, finish="length"),
    answer(SUMMARY, call("read", "z")),
    answer(SUMMARY * 2000),
    Failed("server", "Down."),
    OVERFLOW,
]


@settings(max_examples=40, phases=[Phase.generate])
@given(
    st.sampled_from([2000, 4000, 16_000]),
    st.lists(st.tuples(st.floats(0, 5), st.sampled_from([None, *BAD]), st.booleans()), min_size=5, max_size=25),
)
def test_compaction_keeps_pairs_and_requests_fits_and_ends(window, steps):
    host, latest = started(window), TASK
    for number, (size, reply, steers) in enumerate(steps):
        if steers:
            host.send(latest := f"Mind rule {number}.", "next_step")
        step(host, "x" * int(size * window))
        asked, request = settle(host, reply), host.requests[-1]
        assert len(asked) <= 2
        assert [type(each) for each in host.running.values()] == [CallProvider]
        assert all(tokens(each) + each.header.call.max_output_tokens <= window for each in (request, *asked))
        assert flaw_in(request.messages) is None
        assert {UserMessage(TASK), UserMessage(latest)} <= {e for e in request.messages if isinstance(e, UserMessage)}
        assert told(host).count("Mode: ") == 1
    assert host.reloaded().own == host.state.own


def worked(steps=8):
    host = started()
    host.configure(tools=(*host.state.config.tools, ToolSpec("todowrite", "Plans.", {"type": "object"})))
    step(host, "ok", "todowrite", todos=[{"content": "fix the docs", "status": "pending"}])
    step(host, ToolDone("ok", files=(FileTouch("src/w.py", "a", "b"),)), "write")
    for _ in range(steps):
        step(host, "x" * 3000)
    return host


def test_the_summary_request_extends_the_last_request():
    host = worked()
    last = host.requests[-1]
    step(host, "ok", usage=Usage(61_000, 1))
    [asked] = settle(host)
    assert (asked.header, asked.messages[: len(last.messages)]) == (last.header, last.messages)
    assert SUMMARY in told(host)


@pytest.mark.parametrize("reply", BAD)
def test_a_bad_summary_gives_way_and_the_retry_has_all_that_matters(reply):
    host = worked()
    host.respond(OVERFLOW)
    settle(host, reply)
    assert [(each.trigger, each.method) for each in host.seen(Compacted)] == [("overflow", "model_free")]
    assert all(text in told(host) for text in (TASK, "fix the docs", "src/w.py", "Mode: build"))


def test_a_revealed_window_lasts_and_a_second_overflow_ends_the_turn():
    host = worked()
    step(host, "ok", "write", content="too much for pruning alone " * 400)
    host.respond(evolve(OVERFLOW, window=4000))
    [asked] = settle(host)
    assert tokens(asked) + asked.header.call.max_output_tokens <= 4000
    host.respond(OVERFLOW)
    assert "still does not fit" in host.result.error.message
    host.send("Go on.")
    settle(host)
    assert host.requests[-1].header.call.max_output_tokens == 1000


def test_a_fourth_overflow_without_progress_ends_the_turn():
    host = worked()
    for _ in range(3):
        host.respond(OVERFLOW)
        settle(host)
        step(host, "x" * 9000)
    host.respond(OVERFLOW)
    assert "4 times with no progress" in host.result.error.message


def test_a_prompt_that_is_too_large_does_not_block_the_next():
    host = started(4000)
    host.respond("Done.")
    host.send("word " * 9000)
    host.respond(OVERFLOW)
    settle(host)
    assert host.result.stop_reason == "error"
    host.send("Never mind.")
    settle(host)
    assert tokens(host.requests[-1]) < 3000


def test_it_stays_idle_after_the_final_answer():
    host = worked()
    host.respond("Done.", Usage(90_000, 1))
    assert host.state.is_idle
    assert [each.cause for each in host.seen(Invalidated)] == ["tools"]


def test_it_works_on_request_after_a_crash():
    host = worked()
    host.respond(call("write", "open"))
    host.crash()
    host.feed(Maintain(Compact("Mind the tests.")))
    [asked] = settle(host)
    assert flaw_in(asked.messages) is None
    assert "Mind the tests." in asked.messages[-1].text
    assert host.state.is_idle
    assert host.seen(Compacted)[0].method == "summary"
