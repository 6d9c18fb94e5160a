"""The interface that every policy gets, built-in or not."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import attrs
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from fc_core import checkpoints as at_
from fc_core.checkpoints import Checkpoint, Some
from fc_core.events import Event
from fc_core.jsonvalue import JsonObject, canonical, clean_json
from fc_core.serde import from_json, to_json
from fc_core.state import State
from fc_core.verdicts import Pass

Own = TypeVar("Own")


def set_by_host(default: Any) -> Any:
    """A field of a policy that is journalled like a setting, but that users cannot set."""
    return attrs.field(default=default, metadata={"set_by_host": True})


class Policy(Generic[Own]):
    """A pure plugin. Give it a `name` and override the checkpoints that it cares about.

    `Own` is the policy's private state. It is never stored: `fold` rebuilds it from the events. If the policy is a
    frozen attrs class, its fields are its settings, which the journal keeps and replay can vary.
    """

    __slots__ = ()
    name: ClassVar[str]
    folds: ClassVar[tuple[type, ...] | None] = None
    """The classes of event that `fold` cares about, to spare it the others. None means all."""

    def initial(self) -> Own:
        return cast(Own, None)

    def fold(self, own: Own, event: Event, state: State) -> Own:
        """`state` already includes `event`."""
        return own

    def turn_start(self, own: Own, at: at_.TurnStart) -> Some[at_.TurnStartVerdict]:
        return Pass()

    def before_request(self, own: Own, at: at_.BeforeRequest) -> Some[at_.BeforeRequestVerdict]:
        return Pass()

    def request_failed(self, own: Own, at: at_.RequestFailed) -> Some[at_.RequestFailedVerdict]:
        return Pass()

    def before_tool(self, own: Own, at: at_.BeforeTool) -> Some[at_.BeforeToolVerdict]:
        return Pass()

    def guard(self, own: Own, at: at_.Guard) -> at_.GuardVerdict:
        return Pass()

    def after_tool(self, own: Own, at: at_.AfterTool) -> Some[at_.AfterToolVerdict]:
        return Pass()

    def stopping(self, own: Own, at: at_.Stopping) -> Some[at_.StoppingVerdict]:
        return Pass()

    def turn_end(self, own: Own, at: at_.TurnEnd) -> Some[at_.TurnEndVerdict]:
        return Pass()

    def spending(self, own: Own, at: at_.Spending) -> Some[at_.SpendingVerdict]:
        return Pass()

    def maintenance(self, own: Own, at: at_.Maintenance) -> Some[at_.MaintenanceVerdict]:
        return Pass()

    def settings(self) -> JsonObject:
        """Every field that JSON can hold, defaults included, so that a later default cannot change a replay."""
        values = {}
        for field in attrs.fields(cast(Any, type(self))) if attrs.has(type(self)) else ():
            try:
                values[field.name] = clean_json(to_json(getattr(self, field.name)))
            except ValueError:
                continue
        return values

    def with_settings(self, settings: JsonObject) -> Result[Self, str]:
        """A copy with these fields changed. Names that are not settings are ignored."""
        current = self.settings()
        changed = {
            name: value
            for name, value in settings.items()
            if name in current and canonical(value) != canonical(current[name])
        }
        if not changed:
            return Success(self)
        fields = attrs.fields_dict(attrs.resolve_types(cast(Any, type(self))))
        values = {}
        for name, value in changed.items():
            parsed = from_json(value, cast(Any, fields[name].type or Any))
            if not is_successful(parsed):
                return Failure(parsed.failure())
            values[fields[name].alias or name] = parsed.unwrap()
        try:
            return Success(attrs.evolve(cast(Any, self), **values))
        except (TypeError, ValueError) as error:
            return Failure(str(error.args[0]))


@attrs.frozen
class Roster:
    """A session's policies in their order, and who has a say where."""

    policies: tuple[Policy[Any], ...]
    active: frozenset[str]
    _by_method: Mapping[str, tuple[tuple[int, Policy[Any]], ...]] = attrs.field(eq=False, repr=False)
    _by_event: dict[type, tuple[tuple[int, Policy[Any]], ...]] = attrs.field(factory=dict, eq=False, repr=False)
    """Only a memo."""

    @classmethod
    def of(cls, policies: Sequence[Policy[Any]], active: frozenset[str] | None = None) -> "Roster":
        names = [policy.name for policy in policies]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"Two policies are named {repeated.pop()!r}. Give each its own name.")
        active = frozenset(names) if active is None else active & frozenset(names)
        by_method = {
            method: tuple(
                (index, policy)
                for index, policy in enumerate(policies)
                # An inactive policy still folds, so that it is up to date if it is switched on.
                if getattr(type(policy), method) is not function and (method == "fold" or policy.name in active)
            )
            for method, function in vars(Policy).items()
            if callable(function) and not method.startswith("_")
        }
        return cls(tuple(policies), active, by_method)

    def configured(self, settings: Mapping[str, JsonObject]) -> "Roster":
        """Settings that no longer fit a policy are ignored: old journals must load under new policies."""
        policies = [policy.with_settings(settings.get(policy.name, {})).value_or(policy) for policy in self.policies]
        return Roster.of(policies, frozenset(settings))

    def folding(self, event: type) -> tuple[tuple[int, Policy[Any]], ...]:
        if event not in self._by_event:
            folding = self._by_method["fold"]
            self._by_event[event] = tuple(each for each in folding if issubclass(event, each[1].folds or object))
        return self._by_event[event]

    def deciding(self, checkpoint: type[Checkpoint]) -> tuple[tuple[int, Policy[Any]], ...]:
        return self._by_method[checkpoint.name]
