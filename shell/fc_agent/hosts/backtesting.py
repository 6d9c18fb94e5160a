"""What a setting, a rule or a policy would have done to stored sessions. `fc_core.backtest` does the comparing."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import trio
from attrs import evolve, fields, frozen, has

from fc_agent.base.errors import AgentError, SessionError
from fc_agent.features.permissions import access_now
from fc_agent.harness.features import built_in_tools
from fc_agent.hosts.atif import read_atif
from fc_agent.hosts.journal_files import journal_at, records_in
from fc_agent.hosts.overrides import change_for, check_overrides
from fc_agent.providers.prices import price_of
from fc_agent.runtime.tool import Tool
from fc_agent.storage.base import Store, sessions_in
from fc_agent.storage.files import FileStore
from fc_agent.views.calls import call_summary
from fc_core import Record, State
from fc_core.backtest import Found, differences
from fc_core.backtest.acts import Act
from fc_core.config import Change, Config, Route
from fc_core.jsonvalue import JsonObject
from fc_core.messages import ToolCall
from fc_core.policies import Access, default_policies
from fc_core.policy import Policy
from fc_core.usage import Price

CAVEAT = (
    "The model's later answers and the tools' results are taken as they were. "
    "After a difference, the model might have done something else."
)
_JUDGE_OTHER_AGENTS = ("permissions", "limits", "health")
"""The other built-in policies need our own tools or our own window, so they judge a trajectory only if they are set."""
_BY_TURN = ("warned", "stopped", "not_stopped")


@frozen(kw_only=True)
class Difference:
    """One decision that would have been another."""

    session_id: str
    """For a file, its path."""
    turn: int
    step: int
    policy: str
    recorded: str
    now: str
    kind: str
    """`approval_saved`, `approval_added`, `denied`, `allowed`, `warned`, `stopped`, `not_stopped` or `other`."""
    call: str
    """The tool call in question, or nothing."""


@frozen(kw_only=True)
class Backtest:
    sessions: int
    """How many were tested."""
    differences: tuple[Difference, ...]
    skipped: Mapping[str, str]
    """Why each of the others was not."""

    @property
    def by_policy(self) -> dict[str, dict[str, int]]:
        """How often each kind of difference came. Warnings and stops count once a turn."""
        counted = {
            (each.policy, each.kind, (each.session_id, each.turn) if each.kind in _BY_TURN else index): None
            for index, each in enumerate(self.differences)
        }
        sums: dict[str, dict[str, int]] = {}
        for (policy, kind), count in Counter(key[:2] for key in counted).items():
            sums.setdefault(policy, {})[kind] = count
        return sums


def backtest(
    sessions: Iterable[str | os.PathLike[str]] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    policies: Sequence[Policy[Any]] = (),
    store: Store | None = None,
) -> Backtest:
    """Decide stored sessions again with `settings` and `policies`, and report every decision that differs.

    `sessions` are ids in `store`, and paths of journals or ATIF files. The default is all that the store lists. No
    model is called and no tool runs. This blocks, so from async code call it in a thread.
    """
    store = FileStore() if store is None else store
    if isinstance(sessions, str | os.PathLike):
        sessions = [sessions]
    elif sessions is None:
        sessions = [info.id for info in trio.run(sessions_in, store, {})]
    targets = [os.fspath(each) for each in sessions]
    return run_backtest(targets, settings or {}, default_policies(policies), policies, store)


def run_backtest(
    targets: Iterable[str],
    overrides: JsonObject,
    known: Sequence[Policy[Any]],
    on_trial: Sequence[Policy[Any]],
    store: Store,
) -> Backtest:
    """`on_trial` are the policies to try. `known` holds those, and every policy that a session may have had."""
    check_overrides(overrides, known)
    vary, tools = partial(_varied, overrides, known, on_trial), built_in_tools()
    # A setting that cannot be tried is refused once. Which tools there are depends on the session.
    change_for({key: value for key, value in overrides.items() if key != "tools"}, known, Config())
    tested, found, skipped = 0, list[Difference](), {}
    for target in targets:
        try:
            its = _differences_in(_records_of(target, store), known, vary, tools)
        except (AgentError, OSError) as error:
            skipped[target] = str(error)
        else:
            found += [_difference(target, each, tools) for each in its]
            tested += 1
    return Backtest(sessions=tested, differences=tuple(found), skipped=skipped)


def _differences_in(
    records: Sequence[Record], known: Sequence[Policy[Any]], vary: Callable[[Config], Change], tools: Mapping[str, Tool]
) -> list[Found]:
    try:
        return list(differences(records, known, vary, partial(_inspect, tools)))
    except AgentError:
        raise
    except Exception as error:  # Whatever is wrong with one session must not hide the others.
        if type(error) is LookupError:
            raise SessionError(f"{error} Enable its plugin in the settings or, in Python, pass it.") from None
        raise SessionError(f"Its records do not fit together: {error!r}") from error


def _records_of(target: str, store: Store) -> Sequence[Record]:
    if (path := journal_at(target)) is None:
        return trio.run(store.read, target)[1]
    return records_in(path, otherwise=read_atif)


def _varied(
    overrides: JsonObject, known: Sequence[Policy[Any]], on_trial: Sequence[Policy[Any]], config: Config
) -> Change:
    deciding = {each.name: each.settings() for each in known} if config.policies is None else dict(config.policies)
    if config.route and config.route.dialect == "atif":
        deciding |= {each.name: each.settings() for each in known if each.name in _JUDGE_OTHER_AGENTS}
    deciding |= {each.name: _settings_of(each, deciding.get(each.name, {})) for each in on_trial}
    change = change_for(overrides, known, evolve(config, policies=deciding))
    policies, route = change.policies or deciding, change.route
    if route and route.price is None and policies.get("limits", {}).get("max_cost"):
        route = evolve(route, price=_price(route.provider, route.dialect, route.model, route.base_url))
    return evolve(change, policies=policies, route=route)


def _settings_of(policy: Policy[Any], recorded: JsonObject) -> JsonObject:
    """Its own settings, but with the recorded values of those that a host sets, such as the project's root."""
    declared = fields(kind) if has(kind := type(policy)) else ()
    by_host = {each.name for each in declared if each.metadata.get("set_by_host")}
    return {**policy.settings(), **{name: value for name, value in recorded.items() if name in by_host}}


@lru_cache
def _price(provider: str, dialect: str, model: str, base_url: str) -> Price | None:
    return price_of(Route(provider, dialect, model, base_url))


def _inspect(tools: Mapping[str, Tool], state: State, call: ToolCall) -> Access:
    """What a call touches, where the journal does not say: after danger mode, and in another agent's run."""
    try:
        return access_now(tools[call.name], call, state)
    except (LookupError, TypeError, AttributeError):  # Not a built-in tool, or not with its arguments.
        return Access()


def _difference(session_id: str, found: Found, tools: Mapping[str, Tool]) -> Difference:
    return Difference(
        session_id=session_id,
        turn=found.turn,
        step=found.step,
        policy=found.policy,
        recorded=_spelt(found.recorded),
        now=_spelt(found.now),
        kind=found.kind,
        call=call_summary(tools, found.call) if found.call else "",
    )


def _spelt(acts: Sequence[Act]) -> str:
    return "; then ".join(map(str, acts)) or "passed"
