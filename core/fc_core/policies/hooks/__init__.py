"""Lets the user's scripts decide, by Claude Code's protocol. The host runs them, so replay needs none of them."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, cast

from attrs import field, fields, frozen
from attrs.validators import ge, le

from fc_core import checkpoints as at_
from fc_core import events as e
from fc_core.jsonvalue import JsonObject
from fc_core.messages import ToolCall, UserMessage
from fc_core.outcomes import Aborted, Failed
from fc_core.payloads import Note, Reply, Request
from fc_core.policies.context.compaction.partner import CompactionPartner, Decide
from fc_core.policies.hooks.entries import Entries, check_entries, matching, tool_names, unmatched, unsupported
from fc_core.policies.permissions.access import Vouched
from fc_core.policies.roles import undeclared_halt
from fc_core.policy import Policy, set_by_host
from fc_core.state import State
from fc_core.transcript import Edit, Span
from fc_core.verdicts import Adjust, Ask, Continue, Deny, End, Handled, Pass, Remind, Retry, Revise, Rewrite

_Heard: TypeAlias = tuple[Remind | Adjust | End | Ask, ...]

HALTED_AT_APPROVAL = "A PermissionRequest hook ended the turn."
SUBAGENT_TYPE = "general-purpose"
"""Claude Code's name for a subagent that has no definition of its own."""


@frozen
class RunHooks(Request):
    """Run the hooks of one event. Reply with `HooksSaid`."""

    type = "hooks/run"
    event: str
    names: tuple[str, ...] = ()
    """What matchers are tried on."""
    call_id: str = ""
    details: JsonObject = field(factory=dict)
    """For the hooks' stdin. The host adds what it can read from the state."""
    call: ToolCall | None = None
    """A call that is part of no turn, as one that a custom command makes for its prompt."""


@frozen(kw_only=True)
class HooksSaid(Reply):
    """All the hooks of one event together. The strictest wins."""

    type = "hooks/said"
    decision: Literal["allow", "ask", "block"] | None = None
    reason: str = ""
    halt: str | None = None
    """Why the turn must end."""
    context: str = ""
    arguments: JsonObject | None = None
    system: str | None = None


class _Own(NamedTuple):
    opened_by: str = "startup"
    """How the session was last opened. Empty once a turn has started."""
    source: str = ""
    """The source for the SessionStart hooks that this turn must run, if it must."""
    stop_blocks: int = 0
    stop_was_asked: bool = False
    """This field and those below it last one step."""
    steering: tuple[UserMessage, ...] = ()
    started: tuple[str, ...] = ()


def _entries() -> Any:
    return field(default=(), validator=check_entries)


@frozen(kw_only=True)
class Hooks(CompactionPartner[_Own]):
    name = "hooks"
    folds = (e.ToolStarted, e.RequestSent, e.Claimed, e.Asked, e.Continued, e.TurnStarted, e.Recovered)
    SessionStart: Entries = _entries()
    UserPromptSubmit: Entries = _entries()
    TurnStart: Entries = _entries()
    PreToolUse: Entries = _entries()
    PermissionRequest: Entries = _entries()
    Notification: Entries = _entries()
    PostToolUse: Entries = _entries()
    PostToolUseFailure: Entries = _entries()
    PreCompact: Entries = _entries()
    PostCompact: Entries = _entries()
    SubagentStart: Entries = _entries()
    SubagentStop: Entries = _entries()
    Stop: Entries = _entries()
    TurnEnd: Entries = _entries()
    SessionEnd: Entries = _entries()
    max_stop_blocks: int = field(default=8, validator=[ge(0), le(32)])
    """Steps that Stop hooks may force in one turn."""
    in_subagent: bool = set_by_host(False)
    agent_type: str = set_by_host(SUBAGENT_TYPE)

    def commands(self, request: RunHooks) -> list[JsonObject]:
        entries = getattr(self, request.event)
        return matching(entries, request.names) if entries else []

    def initial(self) -> _Own:
        return _Own()

    def fold(self, own: _Own, event: e.Event, state: State) -> _Own:
        match event:
            case e.ToolStarted() if self.PostToolUse or self.PostToolUseFailure:
                return own._replace(started=(*own.started, event.id))
            case e.RequestSent() if own.steering or own.started or own.stop_was_asked:
                return own._replace(steering=(), started=(), stop_was_asked=False)
            case e.Claimed() if state.turn.step:
                return own._replace(steering=_said_by_user(state))
            case e.Asked(policy=self.name, checkpoint="stopping"):
                return own._replace(stop_was_asked=True)
            case e.Continued(policy=self.name):
                return own._replace(stop_blocks=own.stop_blocks + 1, stop_was_asked=False)
            case e.TurnStarted():
                return _Own(opened_by="", source=own.opened_by)
            case e.Recovered():
                return own._replace(opened_by="resume")
            case _:
                return own

    def turn_start(self, own: _Own, at: at_.TurnStart) -> _Heard:
        due = []
        if self.in_subagent:
            due.append(RunHooks("SubagentStart", (self.agent_type,)))
        else:
            if own.source:
                due.append(RunHooks("SessionStart", (own.source,), details={"source": own.source}))
            if self.UserPromptSubmit and (prompts := _said_by_user(at.state)):
                due.append(_submitting(prompts))
            due.append(RunHooks("TurnStart"))
        heard = _heard_before_a_step(at)
        return heard if _holds(heard, End) else (*heard, *self._next(due, at))

    def before_request(self, own: _Own, at: at_.BeforeRequest) -> at_.Some[at_.BeforeRequestVerdict]:
        if at.reply is not None:
            heard = _heard_before_a_step(at)
            return (_taken_back(own.steering, at.state), *heard) if _holds(heard, End) else heard
        if not own.steering or self.in_subagent:
            return Pass()
        return self._next([_submitting(own.steering)], at)

    def before_tool(
        self, own: _Own, at: at_.BeforeTool
    ) -> Pass | tuple[Ask | End | Remind | Revise | Deny | Note, ...]:
        if at.reply is None:
            return self._about_call("PreToolUse", at) if self.PreToolUse else Pass()
        if not isinstance(said := at.reply, HooksSaid):
            why = said.message if isinstance(said, Failed) else ""
            return (Deny(f"The PreToolUse hooks could not be run, so neither was this call. {why}".strip()),)
        if said.halt is not None:
            return (_halted("PreToolUse", said),)
        if said.decision == "block":
            return *_reminders(said), Deny(f"A PreToolUse hook blocked this call: {said.reason}")
        revised = () if said.arguments is None else (Revise(_with_required(said.arguments, at)),)
        vouched = () if said.decision is None else (Vouched(at.call_id, said.decision, said.reason),)
        return *_reminders(said), *revised, *vouched

    def after_tool(self, own: _Own, at: at_.AfterTool) -> Pass | tuple[Ask | End | Remind, ...]:
        if self.PermissionRequest and (why := undeclared_halt(at.state.config, at.result)):
            return (End("blocked", why),)
        if at.call_id not in own.started:
            return Pass()
        event = "PostToolUseFailure" if at.result.is_error else "PostToolUse"
        if at.reply is None:
            return self._about_call(event, at)
        said = _said_at(at)
        objection = f"A {event} hook objects to the {at.call.name} call {at.call_id}, which has run: {said.reason}"
        objections = (Remind(objection),) if said.decision == "block" else ()
        return *objections, *_reminders(said), *(() if said.halt is None else (_halted(event, said),))

    def stopping(self, own: _Own, at: at_.Stopping) -> Pass | End | Continue | tuple[Ask, ...]:
        request, said = self._stop(own, "completed"), _said_at(at)
        if at.reply is None:
            return self._next([request], at)
        if said.halt is not None:
            return _halted(request.event, said)
        if said.decision != "block":
            return Pass()
        if own.stop_blocks >= self.max_stop_blocks:
            cap = f"after forcing {own.stop_blocks} more steps, which is the cap (hooks.max_stop_blocks)"
            return End("blocked", f"A {request.event} hook still objects {cap}: {said.reason}")
        return Continue(f"A {request.event} hook says that you are not done: {said.reason}\n{said.context}".strip())

    def turn_end(self, own: _Own, at: at_.TurnEnd) -> tuple[Ask, ...]:
        if isinstance(at.reply, Aborted):
            return ()
        reason = at.ending.stop_reason
        due = [] if own.stop_was_asked and reason in ("completed", "blocked") else [self._stop(own, reason)]
        if not self.in_subagent:
            due.append(RunHooks("TurnEnd", details={"stop_reason": reason}))
        return self._next(due, at)

    def around_compaction(self, own: _Own, decide: Decide, wishes: str, at: at_.Checkpoint) -> tuple[Any, ...]:
        """Puts PreCompact before compaction's first move, and PostCompact after its rewrite."""
        is_manual, said = isinstance(at, at_.Maintenance), _said_at(at)
        trigger = "manual" if is_manual else "auto"
        before = RunHooks("PreCompact", (trigger,), details={"trigger": trigger, "custom_instructions": wishes})
        after = RunHooks("PostCompact", (trigger,), details={"trigger": trigger})
        if not isinstance(at.asked, RunHooks):
            verdicts = decide(at)
            if at.reply is None and _holds(verdicts, Ask | Rewrite) and self.commands(before):
                return (Ask(before),)
        elif said.halt is not None and not is_manual:
            return (_halted(at.asked.event, said),)
        elif at.asked.event == after.event:
            retry = Retry() if isinstance(at, at_.RequestFailed) else Pass()
            return (Handled(),) if is_manual else (*_reminders(said), retry)
        elif said.halt is not None or said.decision == "block":
            refusal = Failed("invalid_request", f"A PreCompact hook blocked the compaction: {said.halt or said.reason}")
            return (Handled(refusal),) if is_manual else ()
        else:
            verdicts = decide(type(at)(at.state, at.now))  # The reply was for the hooks, so compaction starts afresh.
        if _holds(verdicts, Rewrite) and self.commands(after):
            return *(each for each in verdicts if not isinstance(each, Retry | Handled)), Ask(after)
        return verdicts

    def _stop(self, own: _Own, reason: e.StopReason) -> RunHooks:
        details = {"stop_hook_active": own.stop_blocks > 0, "stop_reason": reason}
        if self.in_subagent:
            return RunHooks("SubagentStop", (self.agent_type,), details=details)
        return RunHooks("Stop", details=details)

    def _about_call(self, event: str, at: at_.BeforeTool | at_.AfterTool) -> tuple[Ask, ...]:
        return self._next([RunHooks(event, tool_names(at.call.name), at.call_id)], at)

    def _next(self, due: Sequence[RunHooks], at: at_.Checkpoint) -> tuple[Ask, ...]:
        """The first of `due` that has hooks and comes after the one just answered."""
        done = EVENTS.index(at.asked.event) if isinstance(at.asked, RunHooks) else -1
        return tuple(Ask(each) for each in due if self.commands(each) and EVENTS.index(each.event) > done)[:1]


EVENTS: tuple[str, ...] = tuple(each.name for each in fields(Hooks) if each.name[0].isupper())
"""The events' names. Those that share a checkpoint are in the order in which they fire."""


def commands_for(request: RunHooks, state: State) -> list[JsonObject]:
    """What the settings in force have for this request: nothing, if a host has replaced the policy."""
    return hooks.commands(request) if (hooks := state.policy(Hooks)) else []


def has_started(state: State) -> bool:
    """Whether a turn has passed SessionStart since the session was opened."""
    return (hooks := state.policy(Hooks)) is not None and not state.state_of(hooks).opened_by


def warnings_about(policies: Iterable[Policy[Any]]) -> list[str]:
    entries = ((event, getattr(each, event)) for each in policies if isinstance(each, Hooks) for event in EVENTS)
    return [f"hooks.{event}: {why}" for event, its in entries for why in unsupported(event, its)]


def warnings_about_matchers(hooks: Hooks, tools: Sequence[str]) -> list[str]:
    advice = "A matcher names tools, as in Edit|Write. To look at a call's arguments, give the hook an 'if'."
    idle = ((event, matcher) for event in EVENTS for matcher in unmatched(event, getattr(hooks, event), tools))
    return [f"hooks.{event}: the matcher {each!r} fits no tool. {advice}" for event, each in dict.fromkeys(idle)]


def _said_at(at: at_.Checkpoint) -> HooksSaid:
    return at.reply if isinstance(at.reply, HooksSaid) else HooksSaid()


def _reminders(said: HooksSaid) -> tuple[Remind, ...]:
    return (Remind(said.context),) if said.context else ()


def _halted(event: str, said: HooksSaid) -> End:
    return End("blocked", f"A {event} hook ended the turn. {said.halt or said.reason}".strip())


def _heard_before_a_step(at: at_.Checkpoint) -> _Heard:
    if at.reply is None:
        return ()
    event, said = cast(RunHooks, at.asked).event, _said_at(at)
    if said.halt is not None or said.decision == "block":
        return (_halted(event, said),)
    is_rewritten = said.system is not None and said.system != at.state.system
    return *_reminders(said), *((Adjust(system=said.system),) if is_rewritten else ())


def _holds(verdicts: Iterable[object], kind: Any) -> bool:
    return any(isinstance(each, kind) for each in verdicts)


def _said_by_user(state: State) -> tuple[UserMessage, ...]:
    return tuple(item.message for item in state.turn.claimed if item.message.source == "user")


def _submitting(prompts: Sequence[UserMessage]) -> RunHooks:
    return RunHooks("UserPromptSubmit", details={"prompt": "\n\n".join(each.text for each in prompts)})


def _taken_back(steering: Sequence[UserMessage], state: State) -> Rewrite:
    """Steering is in the history before a hook can see it. No request has held it yet, so the cache loses nothing."""
    kept = list(state.transcript.messages)
    end = start = len(kept)
    for message in reversed(steering):
        start = max(index for index in range(start) if kept[index] == message)
        del kept[start]
    return Rewrite("repair", Edit(span=Span(start, end, tuple(kept[start:]))))


def _with_required(arguments: JsonObject, at: at_.BeforeTool) -> JsonObject:
    """Some scripts give back all the arguments, and some only those that they changed."""
    tool = at.state.config.tool(at.call.name)
    required = tool.parameters.get("required", ()) if tool else ()
    return {**{name: value for name, value in at.call.arguments.items() if name in required}, **arguments}
