"""Rare interleavings that must stay right, each as its shortest script."""

import pytest
from attrs import evolve, frozen

from fc_core.inputs import Outcome
from fc_core.outcomes import Deferred, Done
from fc_core.payloads import Request
from fc_core.policy import Policy
from fc_core.testing import ScriptedHost, answer, call, check_journal
from fc_core.verdicts import Ask, End, Pass


@frozen
class Wait(Request):
    pass


class SlowStart(Policy):
    name = "slow_start"

    def turn_start(self, own, at):
        return Pass() if at.reply else Ask(Wait())


class Refusing(Policy):
    name = "refusing"

    def turn_start(self, own, at):
        return End("blocked")

    def turn_end(self, own, at):
        return Pass() if at.reply else Ask(Wait())


@pytest.mark.parametrize(
    "keep", [ScriptedHost.crash, lambda host: host.cancel(keep_inbox=True)], ids=["crash", "cancel"]
)
@pytest.mark.parametrize("policy", [SlowStart(), Refusing()], ids=["cancelled", "refused"])
def test_a_dropped_prompt_does_not_come_back(policy, keep):
    host = ScriptedHost([policy])
    host.send("delete everything")
    if isinstance(policy, SlowStart):
        host.cancel()
    keep(host)
    host.drain()
    assert host.state.inbox == ()
    check_journal(host.records)


def test_a_prompt_that_only_a_crash_interrupted_is_kept():
    host = ScriptedHost([SlowStart()])
    host.send("hello")
    host.crash()
    assert [item.message.text for item in host.state.inbox] == ["hello"]


def test_a_running_barrier_stays_one_when_its_tool_is_replaced():
    host = ScriptedHost()
    host.send("go")
    host.respond(answer(call("write", "a"), call("read", "b")))
    host.configure(tools=tuple(evolve(tool, read_only=True) for tool in host.state.config.tools))
    assert host.running_calls == ["a"]
    host.finish("a")
    assert host.running_calls == ["b"]


def test_the_answer_that_ends_a_wait_is_synced_even_if_its_call_only_reads():
    class Asking(Policy):
        name = "asking"

        def before_tool(self, own, at):
            return Pass() if at.reply else Ask(Wait())

    host = ScriptedHost([Asking()])
    host.send("go")
    host.respond(call("read", "a"))
    assert host.reply(Deferred()).needs_sync
    answered = host.feed(Outcome(host.state.pending[0].id, Done()))
    assert (host.running_calls, answered.needs_sync) == (["a"], True)
