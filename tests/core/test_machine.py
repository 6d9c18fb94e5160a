import pytest
from attrs import evolve, frozen

from fc_core import Edit, Policy, Span, encode_record
from fc_core import events as e
from fc_core.config import CallOptions, Change, Route, ToolSpec
from fc_core.effects import EmitReminder, RunToolBatch
from fc_core.inputs import Maintain, Outcome, Progress
from fc_core.messages import Image, Reasoning, SystemMessage, ToolCall, ToolResult, UserMessage
from fc_core.outcomes import Denial, Done, Failed, ToolDone
from fc_core.payloads import Note, Request, Unknown
from fc_core.serde import from_json, to_json
from fc_core.testing import ScriptedHost, answer, call
from fc_core.usage import Usage
from fc_core.verdicts import Adjust, Ask, Continue, Deny, End, Pass, Remind, Retry, Revise, Rewrite

SYSTEM_ROUTE = Route("p", "anthropic", "m", system_in_history=True)


@frozen
class Ping(Request):
    text: str = ""


@frozen
class Tally(Note):
    count: int


def policy(name="test", **methods):
    return type("Custom", (Policy,), {"name": name, **{key: staticmethod(value) for key, value in methods.items()}})()


def started(*policies, **config):
    host = ScriptedHost(policies, **config)
    host.send("Go.")
    return host


def batches(host):
    return [[each.call.id for each in effect.calls] for effect in host.effects if isinstance(effect, RunToolBatch)]


def test_a_turn_reports_its_last_text_and_all_its_usage():
    host = started()
    host.respond(answer("Looking.", call("read", "a")), Usage(10, 1))
    host.finish("a", usage=Usage(5, 5))
    host.respond("", Usage(20, 2))
    assert host.result == e.TurnEnded(turn=1, stop_reason="completed", text="Looking.", steps=2, usage=Usage(35, 8))
    assert isinstance(host.state.transcript.messages[-1], ToolResult)


@pytest.mark.parametrize(("finish", "reason"), [("length", "max_tokens"), ("refusal", "refused")])
def test_a_cut_or_refused_answer_is_not_a_completion(finish, reason):
    host = started()
    host.respond(answer("Half", finish=finish))
    assert (host.result.stop_reason, host.result.text) == (reason, "Half")


def test_calls_beside_a_refusal_do_not_run():
    host = started()
    host.respond(answer(call("write", "a"), finish="refusal"))
    assert batches(host) == []
    assert host.state.transcript.messages[-1].output.startswith("ABORTED_BEFORE_DISPATCH")


def test_a_cut_call_is_answered_and_its_complete_neighbour_runs():
    host = started()
    host.play([answer(call("read", "a"), ToolCall("b", "write", fault="Cut off."), finish="length")])
    assert batches(host) == [["a"]]
    assert host.requests[-1].messages[-1] == ToolResult("b", "write", "Cut off.", is_error=True)


def test_safe_exclusive_and_safe_calls_form_three_batches():
    host = started()
    host.play([answer(call("read", "a"), call("read", "b"), call("write", "c"), call("read", "d"), call("read", "e"))])
    assert batches(host) == [["a", "b"], ["c"], ["d", "e"]]


def test_an_unknown_tool_is_a_barrier():
    host = started()
    host.respond(answer(call("read", "a"), call("nonesuch", "b"), call("read", "c")))
    assert host.running_calls == ["a"]
    host.finish("a")
    assert host.running_calls == ["c"]


def test_the_pool_refills_on_each_completion_and_a_new_limit_waits_for_the_next_batch():
    host = started(max_parallel=2)
    host.respond(answer(*(call("write" if name == "w" else "read", name) for name in "abcdwxyz")))
    host.configure(max_parallel=3)
    for finished, running in zip("bcadw", ["ac", "ad", "d", "w", "xyz"], strict=True):
        host.finish(finished)
        assert "".join(host.running_calls) == running


@pytest.mark.parametrize("limit", [0, -1, 1.5, "2"])
def test_a_bad_parallel_limit_is_refused(limit):
    with pytest.raises((ValueError, TypeError)):
        Change(max_parallel=limit)


def test_a_call_is_classified_again_after_its_arguments_are_revised():
    tools = (ToolSpec("agent", "", {}, read_only_when={"mode": ("explore",)}),)
    reviser = policy(before_tool=lambda own, at: Revise({"mode": "build"}) if at.call.id == "b" else Pass())
    host = started(reviser, tools=tools)
    host.play([answer(*(call("agent", name, mode="explore") for name in "abc"))])
    assert batches(host) == [["a"], ["b"], ["c"]]


def test_a_guard_sees_the_revised_call_and_has_the_last_word():
    guard = policy("guard", guard=lambda own, at: Deny("No.") if at.call.arguments else Pass())
    host = started(guard, policy(before_tool=lambda own, at: Revise({"force": True})))
    host.play([call("write", "a"), "Oh."])
    assert batches(host) == []
    assert host.result.denials == (Denial("a", "write", "No."),)


def test_reminders_and_images_wait_for_the_steps_last_result():
    host = started(policy(after_tool=lambda own, at: Remind("Mind.") if at.call.id == "a" else Pass()))
    host.play(
        [answer(call("read", "a"), call("read", "b"))], lambda call: ToolDone("", images=(Image("image/png", "A"),))
    )
    kinds = [getattr(message, "source", message.type) for message in host.requests[-1].messages[2:]]
    assert kinds == ["tool_result", "tool_result", "reminder:test", "tool", "tool"]
    assert EmitReminder("test", "Mind.") in host.effects


def test_a_suspended_policy_goes_on_in_another_process_and_earlier_ones_are_not_asked_again():
    first = policy("first", stopping=lambda own, at: Tally(1))
    asker = policy(stopping=lambda own, at: End("blocked", at.asked.text) if at.reply else Ask(Ping("why")))
    host = started(first, asker)
    host.respond("Done.")
    host.state = host.reloaded()
    host.reply(Done())
    assert (host.result.stop_reason, host.result.detail) == ("blocked", "why")
    assert host.seen(Tally) == [Tally(1)]


def test_unknown_and_repeated_outcomes_are_ignored():
    host = started()
    given = host.respond(call("read", "a")).input
    assert host.feed(given).events == host.feed(Outcome(999, Done())).events == ()


def test_progress_is_counted_once_and_can_end_the_turn():
    host = started(policy(spending=lambda own, at: End("budget") if at.state.turn.usage.input > 10 else Pass()))
    host.respond(call("read", "a"))
    (effect,) = host.running
    for total in (4, 4, 9, 12):
        host.feed(Progress(effect, Usage(total)))
    assert host.aborted == {effect}
    host.finish("a", usage=Usage(13))
    assert (host.result.stop_reason, host.result.usage) == ("budget", Usage(13))


def raise_error(*_):
    raise KeyError("boom")


BROKEN = {
    **{name: {name: raise_error} for name in ("turn_start", "before_request", "before_tool", "guard", "after_tool")},
    **{name: {name: raise_error} for name in ("stopping", "turn_end")},
    "fold": {"fold": lambda own, event, state: raise_error() if isinstance(event, e.ToolFinished) else own},
    "wrong verdict": {"stopping": lambda own, at: Retry()},
    "no verdict": {"before_tool": lambda own, at: None},
    "endless asks": {"stopping": lambda own, at: Ask(Ping())},
    "unstorable note": {"stopping": lambda own, at: Tally(object())},
    "mistyped ending": {"stopping": lambda own, at: End("fine")},
    "unpairing rewrite": {"before_request": lambda own, at: Rewrite("prune", Edit(span=Span(2, 3, ())))},
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_policy_ends_the_turn_and_not_the_session(fault):
    host = started(policy(**BROKEN[fault]))
    host.play([call("read", "a"), "Done."])
    assert (host.result.stop_reason, host.result.error.kind) == ("error", "internal")
    assert "'test'" in host.result.error.message
    assert host.reloaded() == host.state
    host.configure(policies={})
    host.send("Again.")
    host.play([call("read", "b"), "Done."])
    assert host.result.stop_reason == "completed"


def configure_while_idle(host):
    host.configure(system="Be brief.")


def complete_a_turn(host):
    host.send("Go.")
    host.play(["Done."])


def cancel_a_turn(host):
    host.send("Go.")
    host.cancel()
    host.drain()


def do_maintenance(host):
    host.feed(Maintain(Ping()))
    host.reply(Done())


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("at_fault", "cause"),
    [
        (lambda event: isinstance(event, e.Configured) and event.change.system, configure_while_idle),
        (lambda event: isinstance(event, e.TurnEnded) and event.turn == 1, complete_a_turn),
        (lambda event: isinstance(event, e.Cancelled), cancel_a_turn),
        (lambda event: isinstance(event, e.MaintenanceEnded), do_maintenance),
    ],
    ids=["idle", "as a turn ends", "as a turn is cancelled", "in maintenance"],
)
def test_a_fold_that_raises_with_no_turn_to_end_ends_the_next_one(at_fault, cause, restart):
    host = ScriptedHost([policy(fold=lambda own, event, state: raise_error() if at_fault(event) else own)])
    cause(host)
    if restart:
        host.crash()
    host.send("Next.")
    assert (host.result.stop_reason, host.result.steps) == ("error", 0)
    assert host.result.error.message == "The policy 'test' failed: KeyError: 'boom'"
    assert host.reloaded() == host.state
    complete_a_turn(host)
    assert host.result.stop_reason == "completed"


def test_switching_a_policy_off_drops_the_fault_of_its_fold():
    host = ScriptedHost([policy(fold=raise_error)])
    complete_a_turn(host)
    assert host.result.stop_reason == "error"
    host.configure(policies={})
    complete_a_turn(host)
    assert host.result.stop_reason == "completed"


def test_forced_continuations_are_bounded():
    host = started(policy(stopping=lambda own, at: Continue("More.")))
    host.play(["Done."] * 100)
    assert (host.result.stop_reason, host.result.steps) == ("stuck", 33)


def test_only_a_providers_failure_reaches_recovery():
    host = started(policy(request_failed=lambda own, at: Retry(2)))
    host.play([Failed("server", "Oops."), Failed("internal", "A plugin raised."), "Unreached."])
    assert (host.result.error.kind, host.result.steps, host.now) == ("internal", 1, 2)
    assert host.requests[0] == host.requests[1]


def test_the_header_is_journalled_only_when_there_is_a_reason():
    host = started()
    host.play([call("read", "a"), "One."])
    host.configure(call=CallOptions(effort="low"))
    host.send("Two?")
    host.play(["Two."])
    host.crash()
    host.send("Three?")
    assert [event.reason for event in host.seen(e.HeaderSet)] == ["initial", "change", "resume"]
    assert host.seen(e.Invalidated) == []


@pytest.mark.parametrize(("explicit", "caps"), [(None, [25_000, 1_000]), (777, [777, 777])])
def test_a_new_route_renews_defaults_and_keeps_explicit_options(explicit, caps):
    host = started(call=CallOptions(effort="high", max_output_tokens=explicit))
    host.respond(call("read", "a"))
    host.configure(route=Route("other", "anthropic", "small", window=4_000))
    host.finish("a")
    assert [request.header.call.max_output_tokens for request in host.requests] == caps
    assert host.requests[1].header.call.effort == "high"
    assert host.seen(e.Invalidated) == [e.Invalidated("route")]


def test_a_policy_can_supply_the_route():
    host = started(policy(before_request=lambda own, at: Adjust(route=SYSTEM_ROUTE)), route=None)
    assert host.requests[0].header.route == SYSTEM_ROUTE
    assert started(route=None).result.error.kind == "invalid_request"


def test_a_new_system_prompt_follows_the_history_where_the_route_allows():
    host = started(route=SYSTEM_ROUTE, system="Old.")
    host.respond(call("read", "a"))
    host.configure(system="New.")
    host.finish("a")
    assert (host.requests[1].header.system, host.requests[1].messages[-1]) == ("Old.", SystemMessage("New."))
    assert host.seen(e.Invalidated) == []

    host.respond(Failed("server", "No answer follows the system message."))
    host.send("Again.")
    assert host.requests[2].header.system == "New."
    assert SystemMessage("New.") not in host.requests[2].messages


def test_elsewhere_a_new_system_prompt_rewrites_the_head_and_drops_bound_reasoning():
    host = started(route=evolve(SYSTEM_ROUTE, system_in_history=False), system="Old.")
    host.respond(answer(Reasoning("Hm.", "signature", bound=True), call("read", "a")))
    host.configure(system="New.")
    host.finish("a")
    assert host.requests[1].header.system == "New."
    assert host.requests[1].messages[1].parts == (call("read", "a"),)
    assert [event.cause for event in host.seen(e.Invalidated)] == ["system"]


def test_a_rewrite_starts_a_series_and_one_that_changes_nothing_is_not_journalled():
    host = started(policy(before_request=lambda own, at: Rewrite("prune", Edit(outputs={"a": "[gone]"}))))
    host.play([call("read", "a"), call("read", "b"), "Done."])
    assert len(host.seen(e.Invalidated)) == 1
    assert [event.reason for event in host.seen(e.HeaderSet)] == ["initial", "series"]


def test_a_record_does_not_repeat_its_payload():
    host, big = started(), "x" * 10_000
    host.play([answer(big + "a", call("write", content=big + "b")), big + "c"], lambda call: big + "d")
    assert sum(len(encode_record(record)) for record in host.records) < 44_000


def test_a_note_whose_class_is_not_loaded_survives():
    stored = {"type": "gone/note", "count": 3}
    loaded = from_json(stored, e.Event).unwrap()
    assert isinstance(loaded, Unknown)
    assert to_json(loaded) == stored


@pytest.mark.parametrize("data", [{"text": None}, {"text": 5}, {"text": "a", "images": "xy"}, {}])
def test_nothing_is_coerced_on_loading(data):
    assert from_json({"type": "user", **data}, UserMessage).value_or(None) is None
