"""The interface that every policy gets, built-in or not. docs/policies.md teaches it.

The machine knows how a turn goes, and policies decide all the rest: what may run, when to retry, when the work is done.
A policy folds events into a state of its own, and answers at checkpoints with verdicts.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar, cast

import attrs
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


def added_setting(default: Any, *, before: Any, validator: Any = None) -> Any:
    """A setting that is newer than some journals. One that lacks it was written when the policy acted as `before`."""
    return attrs.field(default=default, validator=validator, metadata={"before": before})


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
        for field in self._fields():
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
        values: Result[dict[str, Any], str] = Success({})
        for name, value in changed.items():
            parsed = from_json(value, cast(Any, fields[name].type or Any))
            values = Result.do({**earlier, fields[name].alias or name: new} for earlier in values for new in parsed)
        return values.bind(self._evolved)

    def as_journalled(self, settings: JsonObject) -> Self:
        """The policy that wrote these settings. Those that no longer fit are ignored, since old journals must load."""
        added = (each for each in self._fields() if "before" in each.metadata and each.name not in settings)
        before = {each.alias: each.metadata["before"] for each in added}
        then = self._evolved(before).unwrap() if before else self
        return then.with_settings(settings).value_or(then)

    def _fields(self) -> Sequence[Any]:
        return attrs.fields(cast(Any, type(self))) if attrs.has(type(self)) else ()

    def _evolved(self, values: Mapping[str, Any]) -> Result[Self, str]:
        try:
            return Success(attrs.evolve(cast(Any, self), **values))
        except (TypeError, ValueError) as error:
            return Failure(str(error.args[0]))


_Numbered: TypeAlias = tuple[int, Policy[Any]]
"""A policy, after its place in the roster."""


@lru_cache(maxsize=256)
def _overridden_by(kind: type) -> tuple[str, ...]:
    methods = ((name, value) for name, value in vars(Policy).items() if callable(value) and not name.startswith("_"))
    return tuple(name for name, method in methods if getattr(kind, name) is not method)


@attrs.frozen
class Roster:
    """A session's policies in their order, and who has a say where."""

    policies: tuple[Policy[Any], ...]
    active: frozenset[str]
    _by_method: Mapping[str, tuple[_Numbered, ...]] = attrs.field(eq=False, repr=False)
    _by_event: dict[type, tuple[_Numbered, ...]] = attrs.field(factory=dict, eq=False, repr=False)
    """Only a memo."""

    @classmethod
    def of(cls, policies: Sequence[Policy[Any]], active: frozenset[str] | None = None) -> "Roster":
        names = [policy.name for policy in policies]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"Two policies are named {repeated.pop()!r}. Give each its own name.")
        active = frozenset(names) if active is None else active & frozenset(names)
        numbered = list(enumerate(policies))
        by_method: dict[str, list[_Numbered]] = {}
        for index, policy in numbered:
            for method in _overridden_by(cast(type, type(policy))):
                # An inactive policy still folds, so that it is up to date if it is switched on.
                if method == "fold" or policy.name in active:
                    by_method.setdefault(method, []).append(numbered[index])
        return cls(tuple(policies), active, {method: tuple(found) for method, found in by_method.items()})

    def configured(self, settings: Mapping[str, JsonObject]) -> "Roster":
        policies = [
            each.as_journalled(settings[each.name]) if each.name in settings else each for each in self.policies
        ]
        return Roster.of(policies, frozenset(settings))

    def folding(self, event: type) -> tuple[_Numbered, ...]:
        if event not in self._by_event:
            folding = self._by_method.get("fold", ())
            self._by_event[event] = tuple(each for each in folding if issubclass(event, each[1].folds or object))
        return self._by_event[event]

    def deciding(self, checkpoint: type[Checkpoint]) -> tuple[_Numbered, ...]:
        return self._by_method.get(checkpoint.name, ())
