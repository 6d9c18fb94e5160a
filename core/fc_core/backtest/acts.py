"""What a policy did at a checkpoint, without its wording, and how two accounts of one checkpoint differ."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias

from attrs import field, frozen

from fc_core import events as e
from fc_core import verdicts as v
from fc_core._decisions import states_configuration
from fc_core.jsonvalue import canonical
from fc_core.machine import MAX_CONTINUATIONS
from fc_core.payloads import Note
from fc_core.policies.permissions import Approve
from fc_core.serde import to_json
from fc_core.state import State

MACHINE, UNKNOWN = "machine", "unknown"

Verb: TypeAlias = Literal[
    "asked for approval",
    "asked",
    "denied",
    "rejected",
    "reminded",
    "sent back",
    "stopped",
    "retried",
    "revised",
    "amended",
    "rewrote",
    "adjusted",
    "other",
]
Kind: TypeAlias = Literal[
    "approval_saved", "approval_added", "denied", "allowed", "warned", "stopped", "not_stopped", "other"
]


@frozen
class Act:
    policy: str = field(eq=False)
    """Empty if it is not known."""
    verb: Verb
    what: str = ""
    """The part that is a decision too, such as a stop's reason."""
    words: str = field(default="", eq=False)
    stays_due: bool = field(default=False, eq=False)
    """A backtest cannot carry it out, so its policy would want it again at every step."""

    def __str__(self) -> str:
        head = self.what if self.verb == "other" else self.verb + (self.what and f" ({self.what})")
        return f"{head}: {self.words}" if self.words else head


def is_rewrite(event: e.Event) -> bool:
    return isinstance(event, e.Invalidated) and not states_configuration(event)


def is_by_a_policy(event: e.Event) -> bool:
    if isinstance(event, e.Asked):
        return bool(event.policy)
    by_verdict = Note | e.Reminded | e.Adjusted | e.ToolRevised | e.ToolAmended | e.Continued
    return isinstance(event, by_verdict) or is_rewrite(event)


def acts_in(events: Iterable[e.Event], policy: str = "") -> Iterator[Act]:
    """A note is no act, and neither is a look at the world that changes and costs nothing."""
    for event in events:
        match event:
            case e.Asked(request=Approve(reason=reason)):
                yield Act(event.policy, "asked for approval", words=reason)
            case e.Asked() if not event.request.read_only:
                yield Act(event.policy, "asked", event.request.type)
            case e.Reminded() if not states_configuration(event):
                yield Act(event.source, "reminded", words=event.text)
            case e.Adjusted():
                yield Act(event.policy, "adjusted", event.route.model if event.route else "", _options(event))
            case e.ToolRevised():
                yield Act(policy, "revised", canonical(event.arguments).decode())
            case e.ToolAmended():
                yield Act(policy, "amended", words=event.output)
            case e.Invalidated():
                yield Act(policy, "rewrote", event.cause, stays_due=True)
            case _:
                pass


def _options(event: e.Adjusted) -> str:
    return canonical(to_json(event.call)).decode() if event.call else ""


def final_act(verdict: object, state: State, then: e.Event | None, policy: str = "") -> Iterator[Act]:
    """An ending that would also have come if every policy had passed is no act."""
    match verdict:
        case v.Deny(reason=reason, unattended=unattended):
            yield Act(policy, "denied", "unattended" * unattended, reason)
        case v.Reject(reason=reason):
            yield Act(policy, "rejected", words=reason)
        case v.Continue() if state.turn.continuations >= MAX_CONTINUATIONS:
            yield Act(policy, "stopped", "stuck")
        case v.Continue(reminder=reminder):
            yield Act(then.policy if isinstance(then, e.Continued) else policy, "sent back", words=reminder)
        case v.Retry():
            yield Act(policy, "retried")
        case v.End() if verdict not in (v.End("completed"), v.End("error", error=state.turn.failure)):
            yield Act(
                policy, "stopped", verdict.stop_reason, verdict.error.message if verdict.error else verdict.detail
            )
        case _:
            pass


_FINAL = ("denied", "rejected", "sent back", "stopped", "retried")


def compared(
    recorded: Sequence[Act], now: Sequence[Act]
) -> Iterator[tuple[str, Kind, tuple[Act, ...], tuple[Act, ...]]]:
    """For each policy that acts otherwise: its name, the kind of difference, and both sides."""
    gone, new = list(recorded), []
    for act in now:
        twins = (at for at, each in enumerate(gone) if each == act and each.policy in (act.policy, ""))
        if (index := next(twins, None)) is None:
            new.append(act)
        else:
            del gone[index]
    # A new last word silences the policies behind it. That is its doing, and no difference of theirs.
    heard, closer = {act.policy for act in now}, new[-1].policy if new and new[-1].verb in _FINAL else ""

    def owner(act: Act) -> str:
        return act.policy if act.policy in heard else closer or act.policy or UNKNOWN

    for policy in dict.fromkeys(map(owner, (*new, *gone))):
        was, is_now = (tuple(act for act in side if owner(act) == policy) for side in (recorded, now))
        yield policy, _kind(was, is_now), was, is_now


def _kind(recorded: Sequence[Act], now: Sequence[Act]) -> Kind:
    before, after = {act.verb for act in recorded}, {act.verb for act in now}
    refusals = {"denied", "rejected"}
    if "stopped" in before ^ after:
        return "stopped" if "stopped" in after else "not_stopped"
    if after & refusals:
        return "other" if before & refusals else "denied"
    if "asked for approval" in after - before:
        return "approval_added"
    if "asked for approval" in before - after and Act("", "denied") not in recorded:  # A "no" was worth asking for.
        return "approval_saved"
    if before & refusals:
        return "allowed"
    return "warned" if (after - before) & {"reminded", "sent back"} and "rewrote" not in after else "other"
