"""What other policies state again after a compaction."""

import pytest
from attrs import frozen

from fc_core import replay
from fc_core.config import Change, Route
from fc_core.inputs import Configure, Maintain
from fc_core.messages import ToolResult, UserMessage
from fc_core.outcomes import Failed, ToolDone
from fc_core.policies import CallModel, Compacted, CompactionPartner
from fc_core.policies.context.compaction import Compact, Compaction
from fc_core.policies.context.restating import Restating
from fc_core.policies.memory import Memory, Recalled
from fc_core.testing import ScriptedHost, answer, call
from fc_core.transcript import size_of
from fc_core.usage import Usage

MEMORY, SKILL, RULE = "The tests need a database.", "Sign every release.", "Never touch the lock file."


@frozen
class HouseRules(CompactionPartner):
    name = "house_rules"

    def restated(self, own, kept):
        return [RULE]


POLICIES = [HouseRules(), Compaction(), Memory(has_any=True), Restating()]


def perform(request):
    if isinstance(request, CallModel):
        return answer("I have read some files and found the widget in two of them.")
    return Recalled(("db",), (MEMORY,))


def started(window=100_000, **config):
    host = ScriptedHost(POLICIES, route=Route("p", "openai-chat", "m", window=window), **config)
    host.send("Release it.")
    return host


def load(host, text=SKILL, key="skill:release", **result):
    host.play([call("read")], lambda _: ToolDone(text, details={"restate": key}, **result), perform)


def work(host, steps=8, chars=3_000):
    host.play([call("read")] * steps, lambda _: "x" * chars, perform)


def compact(host, trigger):
    """Returns the text of the first request after it."""
    if trigger == "pressure":
        host.respond(call("read"), Usage(70_000, 1))
    elif trigger == "overflow":
        host.respond(Failed("context_overflow", "Too long."))
    else:
        host.respond("Done.")
        host.feed(Maintain(Compact()))
        host.send("Go on.")
    host.play([], perform=perform)
    assert host.seen(Compacted)[-1].trigger == trigger
    sent = host.requests[-1].messages
    return "".join(
        each.output if isinstance(each, ToolResult) else each.text
        for each in sent
        if isinstance(each, ToolResult | UserMessage)
    )


@pytest.mark.parametrize("trigger", ["pressure", "overflow", "request"])
def test_a_memory_a_skill_and_a_users_own_text_outlast_every_compaction(trigger):
    host = started()
    load(host)
    for _ in range(3):
        work(host)
        told = compact(host, trigger)
        assert [told.count(text) for text in (MEMORY, SKILL, RULE)] == [1, 1, 1]
    assert len(host.seen(Compacted)) == 3


def test_what_stays_anyway_is_not_said_twice():
    host = started()
    work(host)
    load(host)
    assert compact(host, "overflow").count(SKILL) == 1


def test_a_later_result_takes_the_place_of_an_earlier_one_unless_it_failed():
    host = started()
    load(host, "Old steps.")
    load(host)
    load(host, "No such file.", is_error=True)
    work(host)
    told = compact(host, "overflow")
    assert [text in told for text in ("Old steps.", SKILL, "No such file.")] == [False, True, False]


@pytest.mark.parametrize("window", [2_000, 4_000, 16_000])
@pytest.mark.parametrize("system_share", [0, 0.3])
def test_more_skills_than_fit_leave_room_to_work(window, system_share):
    host = started(window, system="s" * int(4 * window * system_share))
    for number in range(12):
        load(host, f"Skill {number}. " + "y" * (window // 2), f"skill:{number}")
    before = len(host.seen(Compacted))
    work(host, 30, window // 10)
    assert host.state.turn.step == 43
    assert 0 < len(host.seen(Compacted)) - before <= 10
    assert "Skill 11." in str(host.requests[-1].messages)
    for request in host.requests:
        chars = sum(map(size_of, request.messages)) + len(request.header.system)
        assert chars / 4 + request.header.call.max_output_tokens <= window


@pytest.mark.parametrize("is_journalled", [True, False])
def test_a_journal_without_the_setting_restates_nothing_and_replays(is_journalled):
    settings = {policy.name: policy.settings() for policy in POLICIES}
    if not is_journalled:
        del settings["compaction"]["restated_share"]
    host = started()
    host.feed(Configure(Change(policies=settings)))
    work(host)
    assert (MEMORY in compact(host, "overflow")) == is_journalled
    assert replay(host.records, POLICIES) is None
