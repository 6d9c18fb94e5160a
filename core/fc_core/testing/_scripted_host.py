"""A host that performs nothing. The test gives each outcome, in whatever order it likes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias, TypeVar

from attrs import evolve
from returns.result import Failure

from fc_core.config import Change, ModelRequest, Route, ToolSpec
from fc_core.effects import Abort, CallProvider, Dispatch, Effect, EmitReminder, Perform, RunToolBatch, Sleep
from fc_core.events import Event, Settled, TurnEnded
from fc_core.inbox import Target
from fc_core.inputs import Cancel, Cause, Configure, Input, Outcome, Recover, Send
from fc_core.jsonvalue import JsonObject
from fc_core.machine import Transition, apply, initial_state, step
from fc_core.messages import AssistantMessage, Part, Text, ToolCall, UserMessage
from fc_core.outcomes import Aborted, Answer, Done, Failed, Finish, ToolDone
from fc_core.payloads import Reply, Request
from fc_core.policies import Access, Inspect
from fc_core.policy import Policy
from fc_core.records import Record, decode_record, encode_record
from fc_core.state import State
from fc_core.usage import NO_USAGE, Usage

Work: TypeAlias = CallProvider | Dispatch | Sleep | Perform
W = TypeVar("W", CallProvider, Dispatch, Sleep, Perform)
E = TypeVar("E")

_ROUTE = Route("scripted", "openai-chat", "scripted")
_TOOLS = (
    ToolSpec("read", "Reads.", {"type": "object"}, read_only=True),
    ToolSpec("write", "Writes.", {"type": "object"}),
)


def call(name: str, /, id: str = "", **arguments: Any) -> ToolCall:
    return ToolCall(id, name, arguments)


def answer(*parts: str | Part, finish: Finish | None = None) -> Answer:
    message = AssistantMessage(tuple(Text(part) if isinstance(part, str) else part for part in parts))
    return Answer(message, finish or ("tool_calls" if message.calls else "stop"))


def _unscripted_reply(request: Request) -> Reply:
    return Access() if isinstance(request, Inspect) else Failed("internal", f"Nobody performs {request.type}.")


class ScriptedHost:
    """`config` takes the fields of `Change`. By default there are two tools, `read` (read-only) and `write`."""

    def __init__(self, policies: Sequence[Policy[Any]] = (), **config: Any) -> None:
        self.now = 0.0
        """The clock. It moves when the test moves it, or a sleep ends."""
        self.state = initial_state(policies)
        self.records: list[Record] = []
        self.events: list[Event] = []
        self.effects: list[Effect] = []
        self.requests: list[ModelRequest] = []
        self.running: dict[int, Work] = {}
        """The effects that are owed an outcome."""
        self.aborted: set[int] = set()
        self._policies = policies
        self.configure(**{"route": _ROUTE, "tools": _TOOLS, "session_id": "scripted", **config})

    def feed(self, given: Input) -> Transition:
        transition = self._step(evolve(given, at=self.now))
        self.state = transition.state
        self.records += [transition.record] if transition.events else []
        self.events += transition.events
        self.effects += transition.effects
        if isinstance(given, Outcome):
            self.running.pop(given.id, None)
            self.aborted.discard(given.id)
        for effect in transition.effects:
            self._note(effect)
        # A deferred ask is still owed its outcome, after a crash too, until its turn ends.
        for event in transition.events:
            if isinstance(event, Settled):
                self.running.pop(event.effect, None)
        for pending in self.state.pending:
            if pending.is_postponed and pending.ask:
                self.running[pending.id] = Perform(pending.id, pending.ask.request)
        return transition

    def configure(self, **config: Any) -> Transition:
        """Changes only what is named. That goes for `policies` too: settings by policy, or None to switch one off.

        An empty `policies` switches all of them off.
        """
        if config.get("policies"):
            config["policies"] = self._settings_with(config["policies"])
        return self.feed(Configure(Change(**config)))

    def send(self, text: str, target: Target = "next_turn", wake: bool = True) -> Transition:
        return self.feed(Send(UserMessage(text), target, wake))

    def cancel(self, cause: Cause = "user", keep_inbox: bool = False) -> Transition:
        return self.feed(Cancel(cause, keep_inbox))

    def respond(self, reply: Answer | Failed | str | ToolCall, usage: Usage = NO_USAGE) -> Transition:
        """End the running model request."""
        request = self._first(CallProvider)
        reply = answer(reply) if isinstance(reply, str | ToolCall) else reply
        if isinstance(reply, Answer) and not reply.message.origin:
            reply = evolve(reply, message=evolve(reply.message, origin=request.request.header.route.key))
        return self.feed(Outcome(request.id, reply, usage))

    def finish(self, call_id: str, result: Reply | str = "ok", usage: Usage = NO_USAGE) -> Transition:
        """End a running tool call."""
        dispatch = self._first(Dispatch, lambda each: each.call.id == call_id)
        return self.feed(Outcome(dispatch.id, ToolDone(result) if isinstance(result, str) else result, usage))

    def reply(self, reply: Reply, usage: Usage = NO_USAGE) -> Transition:
        """Answer the oldest open request of a policy."""
        return self.feed(Outcome(self._first(Perform).id, reply, usage))

    def wake(self) -> Transition:
        """End the running sleep."""
        sleep = self._first(Sleep)
        self.now += sleep.seconds
        return self.feed(Outcome(sleep.id, Done()))

    def drain(self) -> None:
        """Report every aborted effect as such."""
        while self.aborted:
            self.feed(Outcome(min(self.aborted), Aborted()))

    def play(
        self,
        answers: Iterable[Answer | Failed | str | ToolCall],
        tools: Callable[[ToolCall], ToolDone | str] = lambda call: "ok",
        perform: Callable[[Request], Reply | None] = lambda request: None,
    ) -> None:
        """End effects, oldest first, until none is left or a request finds `answers` used up.

        A new session is sent a prompt first. Where `perform` gives None, a call is found to touch nothing that needs
        permission, and any other request fails.
        """
        remaining = iter(answers)
        if self.state.is_idle and not self.state.turn.number and not self.state.inbox and answers:
            self.send("Go on.")
        while self.running:
            match work := self.running[min(self.running)]:
                case _ if work.id in self.aborted:
                    self.drain()
                case CallProvider():
                    if (reply := next(remaining, None)) is None:
                        return
                    self.respond(reply)
                case Dispatch():
                    self.finish(work.call.id, tools(work.call))
                case Sleep():
                    self.wake()
                case Perform():
                    self.reply(perform(work.request) or _unscripted_reply(work.request))

    def reloaded(self) -> State:
        """The state that a host would load from this session's journal."""
        records = [decode_record(encode_record(record)).unwrap() for record in self.records]
        return reduce(apply, (event for record in records for event in record.events), initial_state(self._policies))

    def crash(self) -> Transition:
        """Lose every running effect, load the journal and recover."""
        self.state = self.reloaded()
        self.running.clear()
        self.aborted.clear()
        return self.feed(Recover())

    def seen(self, kind: type[E]) -> list[E]:
        """The events of one class so far."""
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def running_calls(self) -> list[str]:
        return [work.call.id for work in self.running.values() if isinstance(work, Dispatch)]

    @property
    def result(self) -> TurnEnded:
        """How the last turn ended."""
        return self.seen(TurnEnded)[-1]

    def _step(self, given: Input) -> Transition:
        return step(self.state, given)

    def _settings_with(self, changes: Mapping[str, JsonObject | None]) -> dict[str, JsonObject]:
        """A `Change` lists every policy that decides, with all of its settings."""
        known = {policy.name: policy for policy in self.state.roster.policies}
        settings = {policy.name: policy.settings() for policy in self.state.policies}
        for name, change in changes.items():
            if name not in known:
                raise ValueError(f"No policy is named {name!r}. This host has: {', '.join(known) or 'none'}.")
            if change is None:
                settings.pop(name, None)
                continue
            current = known[name].settings()
            if unknown := [key for key in change if key not in current]:
                raise ValueError(f"{name} has no setting {unknown[0]!r}. It has: {', '.join(current) or 'none'}.")
            if isinstance(changed := known[name].with_settings(change), Failure):
                raise ValueError(f"The settings of {name} do not fit: {changed.failure()}")
            settings[name] = {**current, **change}
        return settings

    def _note(self, effect: Effect) -> None:
        match effect:
            case RunToolBatch():
                self.running |= {dispatch.id: dispatch for dispatch in effect.calls}
            case CallProvider():
                self.running[effect.id] = effect
                self.requests.append(effect.request)
            case Sleep() | Perform():
                self.running[effect.id] = effect
            case Abort():
                self.aborted.update(effect.ids)
            case EmitReminder():
                pass

    def _first(self, kind: type[W], wanted: Callable[[W], bool] = lambda work: True) -> W:
        for work in self.running.values():
            if isinstance(work, kind) and wanted(work):
                return work
        raise LookupError(f"No such {kind.__name__} is running. The machine is {self.state.phase.value}.")
