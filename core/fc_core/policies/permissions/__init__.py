"""Who may do what. A call waits here, as a suspended policy, until someone answers for it."""

from typing import Literal, NamedTuple

from attrs import field, frozen

from fc_core.checkpoints import (
    BeforeTool,
    BeforeToolVerdict,
    Guard,
    GuardVerdict,
    Maintenance,
    MaintenanceVerdict,
    Some,
)
from fc_core.events import Asked, Configured, Event, StepStarted
from fc_core.outcomes import Failed
from fc_core.payloads import ADDED, WORDING, Note, Reply, Request
from fc_core.policies.clipping import one_line
from fc_core.policies.permissions.access import Access, Inspect, Vouched
from fc_core.policies.permissions.judgement import Judge
from fc_core.policies.permissions.paths import Places
from fc_core.policies.permissions.rules import parsed
from fc_core.policy import Policy, set_by_host
from fc_core.state import State
from fc_core.verdicts import Ask, Deny, End, Handled, Pass, Reject

UNANSWERED = "This call needs approval, and nobody can be asked."
NO_RETRY = "Do not retry it. Use what is allowed, or say in your answer what you need."


@frozen
class Approve(Request):
    """Ask a person about this call. Reply with `Approval`."""

    type = "permissions/approve"
    call_id: str
    reason: str = field(metadata=WORDING)
    rules: tuple[str, ...] = ()
    """The allow rules that `session` and `project` stand for. With none, those answers mean `once`."""
    access: Access | None = None
    """Kept so that a late answer is judged by the rules of its own time."""


def _well_formed(_: object, __: object, rules: tuple[str, ...]) -> None:
    parsed(rules)


@frozen
class Approval(Reply):
    type = "permissions/approval"
    answer: Literal["once", "session", "project", "no", "nobody"]
    reason: str = ""
    """With `no` or `nobody`: what the model should know."""
    ends_turn: bool = False
    """With `no`: the turn ends as `blocked`, and `reason` says why."""
    rules: tuple[str, ...] = field(default=(), validator=_well_formed, metadata=ADDED)
    """With `session` or `project`: the allow rules that the person agreed to, in place of the request's narrow ones."""
    skips_rest: bool = field(default=False, metadata=ADDED)
    """With `no`: the later calls of the same answer are denied unasked, so the model hears `reason` at once."""


@frozen
class Remembered(Note):
    """These allow rules hold for the rest of the session."""

    type = "permissions/remembered"
    rules: tuple[str, ...]


@frozen
class Forgotten(Note):
    """These remembered rules hold no longer."""

    type = "permissions/forgotten"
    rules: tuple[str, ...]


@frozen
class RestSkipped(Note):
    """No more calls of this step may run."""

    type = "permissions/rest_skipped"


@frozen
class ChangeRemembered(Request):
    """A task outside any turn."""

    type = "permissions/change_remembered"
    add: tuple[str, ...] = field(default=(), validator=_well_formed)
    remove: tuple[str, ...] = ()


class _Own(NamedTuple):
    remembered: tuple[str, ...] = ()
    vouched: tuple[Vouched, ...] = ()
    terms: object = None
    """The mode and the rules, to tell when they change."""
    stale: frozenset[str] = frozenset()
    """The calls that have not been judged since the terms changed."""
    skips_rest: bool = False


@frozen
class Permissions(Policy[_Own]):
    name = "permissions"
    folds = (Asked, StepStarted, Configured, Remembered, Forgotten, RestSkipped, Vouched)

    allow: tuple[str, ...] = field(default=(), validator=_well_formed)
    ask: tuple[str, ...] = field(default=(), validator=_well_formed)
    deny: tuple[str, ...] = field(default=(), validator=_well_formed)
    project_root: str = set_by_host("")
    home: str = set_by_host("")
    added_folders: tuple[str, ...] = set_by_host(())
    only: tuple[str, ...] = set_by_host(())
    """A tool that one of these rules is about may do nothing but what they match."""

    def initial(self) -> _Own:
        return _Own()

    def fold(self, own: _Own, event: Event, state: State) -> _Own:
        match event:
            case Remembered():
                return own._replace(remembered=tuple(dict.fromkeys(own.remembered + event.rules)))
            case Forgotten():
                return own._replace(remembered=tuple(each for each in own.remembered if each not in event.rules))
            case RestSkipped():
                return own._replace(skips_rest=True)
            case Vouched():
                return own._replace(vouched=(*own.vouched, event))
            case Configured() if (terms := (state.config.mode, self)) != own.terms:
                being_judged = {each.call_id for each in state.asks if each.policy == self.name}
                others = {slot.call.id for slot in state.turn.all_slots} - being_judged
                return own._replace(terms=terms, stale=own.stale | others)
            case Asked(policy=self.name) if own.stale:
                return own._replace(stale=own.stale - {event.call_id})
            case StepStarted() if own.vouched or own.stale or own.skips_rest:
                return own._replace(vouched=(), stale=frozenset(), skips_rest=False)
            case _:
                return own

    def before_tool(self, own: _Own, at: BeforeTool) -> Some[BeforeToolVerdict]:
        match at.reply, at.asked:
            case None, _ if own.skips_rest:
                return Deny("Not run: the user declined an earlier call of this answer. Act on what they said.")
            case None, _:
                return Pass() if self._is_free(own, at.state, at.call_id) else Ask(Inspect(at.call_id))
            case Access(confined_in=mode), Inspect() if mode not in (None, at.state.config.mode):
                return Ask(Inspect(at.call_id))  # The answer counted on the sandbox of a mode that has been left.
            case Access() as access, Inspect():
                decision, reason, rules = self.judge(own, at.state).judge(at.call, access, _word_on(at.call_id, own))
                if decision == "ask":
                    return Ask(Approve(at.call_id, reason, rules, access))
                return Pass() if decision == "allow" else Deny(reason)
            case Approval(answer="once" | "session" | "project" as answer, rules=agreed), Approve() as asked:
                now = self.judge(own, at.state).judge(at.call, asked.access or Access())
                if now.decision == "deny":
                    return Deny(now.reason)
                rules = agreed or asked.rules
                return Remembered(rules) if rules and answer != "once" else Pass()
            case Approval(answer="no", reason=reason, ends_turn=True), _:
                return End("blocked", reason)
            case Approval(answer="no", reason=reason, skips_rest=skips_rest), _:
                declined = Deny(f"The user declined this call. {reason}".strip())
                return (RestSkipped(), declined) if skips_rest else declined
            case Approval(answer="nobody", reason=reason), _ if reason:
                return Deny(f"This call needs approval. {reason}", unattended=True)
            case Failed(message=message), Inspect():
                return Reject(message)
            case _:
                return Deny(_unanswered(at.asked), unattended=True)

    def guard(self, own: _Own, at: Guard) -> GuardVerdict:
        """The mode or the rules may have changed while the call waited behind another call or policy."""
        if at.call_id in own.stale and not self._is_free(own, at.state, at.call_id):
            return Deny("The permissions changed while this call waited, so it did not run. You may make it again.")
        return Pass()

    def maintenance(self, own: _Own, at: Maintenance) -> Some[MaintenanceVerdict]:
        if not isinstance(task := at.task, ChangeRemembered):
            return Pass()
        return (
            Remembered(task.add) if task.add else Pass(),
            Forgotten(task.remove) if task.remove else Pass(),
            Handled(),
        )

    def judge(self, own: _Own, state: State) -> Judge:
        places = Places(state.config.workspace, self.project_root, self.home, self.added_folders)
        lists = (self.allow + own.remembered, self.ask, self.deny, self.only)
        return Judge(state.config, places, *map(parsed, lists))

    def _is_free(self, own: _Own, state: State, call_id: str) -> bool:
        """Nothing that the call could touch would matter."""
        word = _word_on(call_id, own)
        is_restricted = self.deny or self.ask or self.only
        return state.config.mode == "danger" and not is_restricted and (not word or word.decision == "allow")


def _unanswered(asked: Request | None) -> str:
    """The model reads it, and so does whoever started the run."""
    said = [UNANSWERED]
    if isinstance(asked, Approve):
        command = asked.access and asked.access.command
        said.append(f"{f'`{one_line(command, 200)}`' if command else 'It'} asks because {asked.reason}.")
        if asked.rules:
            said.append(f"It would run with the allow rule {one_line(' and '.join(asked.rules), 300)}.")
    return " ".join([*said, NO_RETRY])


def _word_on(call_id: str, own: _Own) -> Vouched | None:
    """One `ask` outweighs any `allow`."""
    words = [each for each in own.vouched if each.call_id == call_id]
    return max(words, key=lambda each: each.decision == "ask", default=None)


def remembered_in(state: State) -> tuple[str, ...]:
    """The allow rules that answers have added to this session."""
    policy = state.policy(Permissions)
    return state.state_of(policy).remembered if policy else ()


def judge_in(state: State) -> Judge:
    """The rules in force, for a host that must apply them to each file of a search."""
    policy = state.policy(Permissions)
    return policy.judge(state.state_of(policy), state) if policy else Permissions().judge(_Own(), state)
