"""The parts that an agent is made of."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from attrs import define, field, frozen

from fc_agent.base.homes import Homes
from fc_agent.providers.base import Provider
from fc_agent.providers.connections import Connections
from fc_agent.runtime.approvals import Defer
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool
from fc_agent.settings.layers import Settings
from fc_core.config import Change
from fc_core.messages import ToolCall
from fc_core.policies import Approval
from fc_core.policy import Policy

Approver: TypeAlias = Callable[[ToolCall, str], Awaitable[bool | Approval | Defer] | bool | Approval | Defer]
"""Gets a call and why it needs approval. May be async. `DEFER` leaves the answer to `Agent.answer`."""
Asker: TypeAlias = Callable[[str, tuple[str, ...]], Awaitable[str | None] | str | None]
"""Gets a question for the user and the answers on offer. May be async. None means that nobody answered."""


@frozen(kw_only=True)
class Surroundings:
    """What all the agents of a harness share."""

    environ: Mapping[str, str] = field(repr=False)
    homes: Homes
    connections: Connections = field(factory=Connections)
    progress: Callable[[str], None] | None = None


@define(kw_only=True)
class Setup:
    """What one agent is made of. `setup` may change the lists, the settings and `approve`; no other agent sees that."""

    session_id: str
    cwd: Path
    resumed: bool = False
    settings: dict[str, Any] = field(factory=dict)
    tools: list[Tool] = field(factory=list)
    policies: list[Policy[Any]] = field(factory=list)
    plugins: list[Plugin] = field(factory=list)
    providers: dict[str, Provider] = field(factory=dict)
    approve: Approver | None = None
    ask: Asker | None = None
    deps: Any = field(default=None, repr=False)


@frozen(kw_only=True)
class Assembly:
    """What the harness makes of a `Setup`: the machine's configuration, and the bodies that go with it."""

    change: Change
    settings: Settings
    policies: tuple[Policy[Any], ...]
    """As they were given, before any setting."""
    tools: Mapping[str, Tool]
    providers: Mapping[str, Provider]
    warnings: tuple[str, ...]


def not_a_provider(name: str) -> TypeError:
    return TypeError(f"The provider {name!r} must be async: async def complete(request, attempt) -> Answer | Failed.")


def _cannot_be_async(provider: object) -> bool:
    """A plain function may hand on another's coroutine. Unless it plainly does not, its first call will tell."""
    if not callable(provider) or isinstance(provider, type):
        return True
    if not inspect.isfunction(provider) or inspect.iscoroutinefunction(provider):
        return False
    names = {*provider.__code__.co_names, *provider.__code__.co_freevars}
    return not (names or provider.__defaults__) or bool(names & {"Answer", "Failed"})


def refuse_unless_store(store: object) -> None:
    if store is not None and (isinstance(store, type) or not hasattr(store, "create")):
        raise TypeError(f"{store!r:.80} is not a store. Pass fc_agent.FileStore(FOLDER) or fc_agent.SqlStore(URL).")


def check_parts(setup: Setup) -> None:
    """A class for an instance, or a bare function for a tool, would otherwise fail far from its cause."""
    for name, callback, example in (
        ("approve", setup.approve, "lambda call, reason: True"),
        ("ask", setup.ask, "lambda question, options: input(question)"),
    ):
        if callback and not callable(callback):
            raise TypeError(f"{name} must be a function, as in {name}={example}, not {callback!r:.40}.")
    for plugin in setup.plugins:
        if not isinstance(plugin, Plugin):
            raise TypeError(f"{plugin!r} is not a plugin. Pass an instance of a subclass of fc_agent.Plugin.")
    owners: list[Setup | Plugin] = [setup, *setup.plugins]
    for owner in owners:
        for tool in owner.tools:
            if not isinstance(tool, Tool):
                raise TypeError(f"{tool!r} is not a tool. Decorate a function with @fc_agent.tool.")
        for name, provider in owner.providers.items():
            if _cannot_be_async(provider):
                raise not_a_provider(name)
        for policy in owner.policies:
            if not isinstance(policy, Policy) or not hasattr(policy, "name"):
                raise TypeError(f"{policy!r} is not a policy. Pass an instance of a Policy subclass that has a name.")
