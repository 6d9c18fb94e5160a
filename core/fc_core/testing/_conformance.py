"""Puts a host through scripted stories, and judges what it journals and performs, and in what order."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from attrs import frozen

from fc_core import events as e
from fc_core.checkpoints import TurnStart
from fc_core.config import Change, ModelRequest, Route, ToolSpec
from fc_core.inputs import Outcome
from fc_core.machine import apply, initial_state
from fc_core.messages import ToolCall, ToolResult
from fc_core.outcomes import Answer, Failed, ToolDone
from fc_core.payloads import Request
from fc_core.policies import default_policies
from fc_core.policy import Policy
from fc_core.records import Record
from fc_core.state import State
from fc_core.testing._checker import check_journal
from fc_core.testing._invariants import Violation, require
from fc_core.testing._scripted_host import answer, call
from fc_core.usage import NO_USAGE, Usage
from fc_core.verdicts import Ask, End, Pass

_USAGE = Usage(10, 1)
_RETRY_S = 0.05
_TOOLS = (
    ToolSpec("change", "Changes something.", {"type": "object"}),
    ToolSpec("guarded", "Needs approval.", {"type": "object"}, needs_approval=True),
    ToolSpec("look", "Changes nothing.", {"type": "object"}, read_only=True),
)


@frozen
class _Unheard(Request):
    type = "conformance/unheard"


class _AsksTheUnheard(Policy[None]):
    name = "conformance"

    def turn_start(self, own: None, at: TurnStart) -> Ask | End | Pass:
        if at.reply is None:
            return Ask(_Unheard())
        return Pass() if isinstance(at.reply, Failed) else End("error", "An unknown request must get Failed.")


class Trial:
    """The journal, the model and the tools of one story. It is not safe to call from two threads at once.

    An adapter loads `records`, configures or recovers with `change`, sends `prompt`, and returns once its host is
    idle. Nobody approves anything. The methods never raise on a fault: `check_host` does, afterwards.
    """

    def __init__(
        self, replies: Sequence[Answer | Failed], records: Sequence[Record] = (), policies: Sequence[Policy[Any]] = ()
    ) -> None:
        self.records = tuple(records)
        """What an earlier host left in the journal. Empty for a new session."""
        self.policies = default_policies(policies)
        self.change = Change(route=Route("trial", "openai-chat", "trial"), tools=_TOOLS, session_id="trial")
        self.prompt = "Go on."
        self._replies, self.journal, self._synced = list(replies), list(records), len(records)
        self._requests: set[int] = set()
        self.ran: list[str] = []
        self._faults: list[Violation] = []

    def append(self, record: Record, sync: bool) -> None:
        """Call this when the host has written a record. `sync` says that it also made the journal durable."""
        self.journal.append(record)
        self._synced = len(self.journal) if sync else self._synced

    def complete(self, request: ModelRequest) -> tuple[Answer | Failed, Usage]:
        """Call this in place of the provider."""
        durable = self._state(self._synced)
        due = [each.id for each in durable.pending if each.is_request]
        if not due or request.messages != durable.transcript.messages:
            self._faults.append(Violation("durability", "a request was sent before its record was synced"))
        elif due[0] in self._requests:
            self._faults.append(Violation("no side effect twice", "a request was sent twice"))
        self._requests.update(due)
        reply = self._replies.pop(0) if self._replies else Failed("internal", "The story has no more answers.")
        return reply, _USAGE if isinstance(reply, Answer) else NO_USAGE

    def run_tool(self, call: ToolCall) -> ToolDone:
        """Call this in place of any tool."""
        needs_sync = call.name != "look"
        if call.id in self.ran:
            self._faults.append(Violation("no side effect twice", f"the call {call.id} ran twice"))
        elif not any(each.call_id == call.id for each in self._state(self._synced if needs_sync else None).pending):
            duty = "synced" if needs_sync else "journalled"
            self._faults.append(Violation("durability", f"the call {call.id} ran before its start was {duty}"))
        self.ran.append(call.id)
        return ToolDone(_output_of(call.id))

    def interrupts(self, call: ToolCall) -> bool:
        """If true after `run_tool`, cancel as a user would, and give the host a second or so to stop the call."""
        return call.id == "interrupted"

    def _state(self, records: int | None = None) -> State:
        events = (event for record in self.journal[:records] for event in record.events)
        return reduce(apply, events, initial_state(self.policies))

    def judge(self, adapter: "Callable[[Trial], object]", stop_reason: str, ran: list[str]) -> dict[str, str]:
        """Runs the story and checks what holds in all of them. Returns the calls' results as the model sees them."""
        try:
            adapter(self)
        except Exception as error:
            self._check_duties()  # A duty that was missed says more than the crash that came of it.
            raise Violation("no exception", f"the host raised {error!r}") from error
        self._check_duties()
        self._check_story(stop_reason, ran)
        messages = self._state().transcript.messages
        return {each.call_id: each.output for each in messages if isinstance(each, ToolResult)}

    def _check_duties(self) -> None:
        if self._faults:
            raise self._faults[0]
        check_journal(self.journal, self.policies)
        state = self._state()
        require(not state.pending, "one outcome", f"effects {[each.id for each in state.pending]} got no outcome")

    def _check_story(self, stop_reason: str, ran: list[str]) -> None:
        events = [event for record in self.journal[len(self.records) :] for event in record.events]
        ended = [event for event in events if isinstance(event, e.TurnEnded)]
        if not ended or ended[-1].stop_reason != stop_reason or self._replies:
            raise Violation("progress", f"the turn should use every answer and end as {stop_reason}: {ended[-1:]}")
        require(self._state(self._synced).is_idle, "durability", "the turn's end was not synced")
        require(sorted(self.ran) == ran, "no side effect twice", f"{ran} should have run, not {self.ran}")
        answers = [event for event in events if isinstance(event, e.Answered)]
        require(all(each.usage == _USAGE for each in answers), "usage", "an outcome lacks its request's usage")


_Adapter = Callable[[Trial], object]


def check_host(adapter: _Adapter) -> None:
    """Calls `adapter` with one `Trial` after another. Raises `Violation`, naming the story that the host failed."""
    for story in (_tools, _retry, _unknown_request, _approval, _cancel, _recovery):
        try:
            story(adapter)
        except Violation as violation:
            name = story.__name__.strip("_").replace("_", " ")
            raise Violation(violation.invariant, f"{violation.detail} (in the story: {name})") from violation


def _output_of(call_id: str) -> str:
    return f"The result of {call_id}."


def _tools(adapter: _Adapter) -> None:
    calls = call("look", "a", n=1), call("look", "b", n=2), call("change", "c")
    results = Trial([answer(*calls), answer("Done.")]).judge(adapter, "completed", ["a", "b", "c"])
    require(
        results == {each: _output_of(each) for each in "abc"}, "pairing", f"the results are not the tools': {results}"
    )


def _retry(adapter: _Adapter) -> None:
    trial = Trial([Failed("server", "Try again.", retry_after_s=_RETRY_S), answer("Done.")])
    trial.judge(adapter, "completed", [])
    ended_at = {each.input.id: each.input.at for each in trial.journal if isinstance(each.input, Outcome)}
    for record in trial.journal:
        for retry in (event for event in record.events if isinstance(event, e.RetryScheduled)):
            waited = ended_at[retry.effect] - record.input.at
            require(
                waited >= _RETRY_S / 2, "progress", f"by the inputs' clock, a sleep of {retry.delay_s} s took {waited}"
            )


def _unknown_request(adapter: _Adapter) -> None:
    Trial([answer("Done.")], policies=[_AsksTheUnheard()]).judge(adapter, "completed", [])


def _approval(adapter: _Adapter) -> None:
    trial = Trial([answer(call("guarded", "a")), answer("Done.")])
    try:
        trial.judge(adapter, "completed", [])
    finally:
        require(not trial.ran, "permission", "a call ran that nobody approved")


def _cancel(adapter: _Adapter) -> None:
    trial = Trial([answer(call("change", "interrupted"), call("change", "later"))])
    results = trial.judge(adapter, "aborted", ["interrupted"])
    require(results["interrupted"] != _output_of("interrupted"), "cancellation", "an aborted call ran to its end")


def _recovery(adapter: _Adapter) -> None:
    """The journal is the host's own, cut where a crash in the middle of a call would leave it."""
    first = Trial([answer(call("change", "a")), answer("Done.")])
    first.judge(adapter, "completed", ["a"])
    started = next(n for n, each in enumerate(first.journal, 1) if e.ToolStarted in map(type, each.events))
    results = Trial([answer("Done.")], first.journal[:started]).judge(adapter, "completed", [])
    require("TOOL_OUTCOME_UNKNOWN" in results.get("a", ""), "no side effect twice", "the lost call is not told as such")
