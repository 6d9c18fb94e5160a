"""What holds for any model, in any order of completion."""

from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from fc_core import decode_record, encode_record
from fc_core.config import Change, Route, ToolSpec
from fc_core.events import Answered, Claimed, Continued, Invalidated, Reminded, ToolFinished, ToolStarted
from fc_core.messages import AssistantMessage, Reasoning, ToolCall, ToolResult
from fc_core.outcomes import ToolDone
from fc_core.policies import Checked, Health, Pruning, RunCheck, Todos, Verify
from fc_core.policies.mode_notice import ModeNotice
from fc_core.testing import ScriptedHost, answer, check_journal
from fc_core.testing.strategies import stories
from fc_core.usage import Usage
from fc_core.wire import DIALECTS, Codec, blocks

texts = st.text(st.characters(), max_size=70) | st.sampled_from(["", " ", "\ud83d", "long " * 20])
keys = st.sampled_from(["a", "a.b", "$ref", "$$", "0", "type"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(max_size=60) | st.just("long " * 20),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)
calls = st.builds(
    ToolCall,
    id=st.sampled_from(["", "0", "a", "b", "call_9_0", "odd id!"]),
    name=st.sampled_from(["read", "read", "read", "write", "nonesuch"]),
    arguments=st.dictionaries(keys, values, max_size=2),
    fault=st.sampled_from(["", "", "", "cut off"]),
)
answers = st.lists(texts | calls | st.builds(Reasoning, texts), max_size=6).map(lambda parts: answer(*parts))


@st.composite
def sessions(draw):
    route = Route("test", draw(st.sampled_from(DIALECTS)), "model")
    host = ScriptedHost([ModeNotice()], route=route, system="Be brief.", max_parallel=draw(st.integers(1, 4)))
    for reply in draw(st.lists(answers, min_size=1, max_size=5)):
        if host.state.is_idle:
            host.send("Go on.")
        host.respond(reply, Usage(input=7, output=3))
        while host.running_calls:
            assert len(host.running_calls) <= host.state.config.max_parallel
            if draw(st.integers(0, 9)) == 0:
                host.configure(mode=draw(st.sampled_from(["plan", "build"])))
            call_id = draw(st.sampled_from(host.running_calls))
            host.finish(call_id, ToolDone(f"{call_id}:{draw(texts)}"))
    host.play(["The end."])
    return host


@given(sessions())
def test_state_is_the_fold_of_its_serialised_events(host):
    assert host.reloaded() == host.state
    assert [decode_record(encode_record(record)).unwrap() for record in host.records] == host.records


@given(sessions())
def test_every_call_gets_one_result_in_the_models_order(host):
    messages = host.state.transcript.messages
    ids = []
    for index, message in enumerate(messages):
        if isinstance(message, AssistantMessage):
            own = [each.id for each in message.calls]
            assert [result.call_id for result in messages[index + 1 : index + 1 + len(own)]] == own
            ids += own
    results = [message for message in messages if isinstance(message, ToolResult)]
    started = [event.id for event in host.seen(ToolStarted)]
    assert len(set(ids)) == len(ids) == len(results)
    assert sorted(event.id for event in host.seen(ToolFinished)) == sorted(ids)
    assert started == [each for each in ids if each in started]
    for result in results:
        assert result.output.startswith(f"{result.call_id}:") if result.call_id in started else result.is_error


@given(sessions())
def test_each_request_extends_the_last(host):
    codec, dialect = Codec(), host.state.route.dialect
    for old, new in pairwise(blocks(dialect, codec.encode(request).body) for request in host.requests):
        assert new[: len(old)] == old
        assert len(new) > len(old)


@settings(max_examples=15)
@given(stories())
def test_stories_under_the_default_policies_keep_the_invariants(story):
    check_journal(story.records, story.state.policies)


@settings(max_examples=40)
@given(stories([Pruning(budget_chars=1_000)]))
def test_pruning_only_shortens_results_that_the_model_has_answered_and_each_once(story):
    for before, after in (each for turn in story.turns for each in turn.rewrites):
        newest = max(n for n, each in enumerate(before.messages) if isinstance(each, AssistantMessage))
        assert before.chars > 1_000
        assert after.messages[newest:] == before.messages[newest:]
        for old, new in zip(before.messages, after.messages, strict=True):
            assert old == new or (isinstance(old, ToolResult) and len(new.output) < len(old.output))
    pruned = [call_id for event in story.seen(Invalidated) for call_id in event.edit.outputs]
    assert len(pruned) == len(set(pruned))


LOOKING = Change(tools=(ToolSpec("look", "Looks.", {"type": "object"}, read_only=True),))


@settings(max_examples=40)
@given(stories([Health()], config=LOOKING, run_tool=lambda call, dice: ToolDone("the same")))
def test_health_warns_before_it_stops_and_lets_no_repetition_run_on(story):
    for turn in story.turns:
        if turn.result.stop_reason == "stuck":
            assert any(each.source == "health" for each in turn.seen(Reminded))
        if len(turn.seen(Claimed)) == 1:  # A word from the user starts the count again.
            steps_with_calls = sum(bool(each.message.calls) for each in turn.seen(Answered))
            assert steps_with_calls <= 1 + Health().repeat_stop  # The first is no repeat.


@settings(max_examples=40)
@given(
    stories(
        [Todos(), Verify(skip_prose=False)], replies={RunCheck: [Checked("passed", "make"), Checked("failed", "make")]}
    )
)
def test_the_gates_keep_to_their_rounds_and_changes_complete_only_after_a_pass(story):
    for turn in story.turns:
        assert turn.seen(Continued).count(Continued("verify")) <= Verify().max_rounds
        assert turn.seen(Continued).count(Continued("todo_gate")) <= Todos().max_rounds
        if turn.result.stop_reason == "completed" and turn.result.files_changed:
            last = [each for each in turn.events if isinstance(each, Checked) or getattr(each, "files", ())][-1]
            assert last == Checked("passed", "make")
