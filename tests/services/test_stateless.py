"""The core alone, with nothing kept between inputs."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fc_core import decode_record, replay
from fc_core.config import Change, Route, ToolSpec
from fc_core.effects import CallProvider, Dispatch, Perform
from fc_core.inputs import Configure, Outcome, Recover, Send
from fc_core.messages import UserMessage
from fc_core.outcomes import Deferred, ToolDone
from fc_core.policies import Access, Approval, Approve, Inspect, Permissions
from fc_core.testing import answer, call, check_journal

Sessions = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/stateless_host.py"))["Sessions"]
POLICIES = [Permissions()]
TOOLS = (
    ToolSpec("look", "Looks.", {"type": "object"}, read_only=True),
    ToolSpec("refund", "Refunds.", {"type": "object"}, needs_approval=True),
)


@pytest.fixture
def host(tmp_path):
    """Each call gives a new one, as each request would."""
    yield (new := lambda: Sessions(str(tmp_path / "db"), POLICIES))
    records = [decode_record(line).unwrap() for (line,) in new().execute("SELECT record FROM records ORDER BY seq")]
    check_journal(records, POLICIES)
    assert replay(records, POLICIES) is None


def begin(host):
    host().feed("s", Configure(Change(route=Route("own", "openai-chat", "m"), tools=TOOLS)))
    host().feed("s", Send(UserMessage("Refund 7.")))


def work(host, ran):
    while effect := host().take("s"):
        match effect:
            case CallProvider(request=request):
                calls = [*(call("look", f"l{number}") for number in range(4)), call("refund", "r")]
                reply = answer(*calls) if len(request.messages) == 1 else answer("Refunded.")
            case Perform(request=Inspect()):
                reply = Access()
            case Perform(request=Approve()):
                reply = Deferred()
            case Dispatch():
                ran.append(effect.call.id)
                reply = ToolDone("ok")
        host().feed("s", Outcome(effect.id, reply))


def test_workers_share_a_turn_and_each_call_runs_once(host):
    ran = []
    begin(host)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [host] * 3, [ran] * 3))
    assert sorted(ran) == ["l0", "l1", "l2", "l3"]
    [asked] = host().feed("s", Recover()).state.open_effects
    for _ in range(2):  # A queue may deliver twice.
        host().feed("s", Outcome(asked.id, Approval("once")))
    work(host, ran)
    state = host().load("s")
    assert (ran[4:], state.turn.text, state.is_idle, state.open_effects) == (["r"], "Refunded.", True, ())


def test_recover_gives_up_on_a_lost_worker_and_ignores_it_afterwards(host):
    begin(host)
    lost = host().take("s")
    assert host().take("s") is None
    assert host().feed("s", Recover()).state.turn.ending.stop_reason == "interrupted"
    assert not host().feed("s", Outcome(lost.id, answer("Late."))).events
