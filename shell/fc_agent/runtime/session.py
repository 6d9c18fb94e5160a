"""All that one live agent holds. A host works with it through `Agent`, and a plugin through `PluginContext`."""

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import trio
from attrs import evolve

from fc_agent.base.errors import SessionError, SettingsError
from fc_agent.providers.base import Attempt
from fc_agent.providers.keys import presets_of, secret_values
from fc_agent.providers.loops import WatchedAttempt
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Driver, Running, follow
from fc_agent.runtime.given import Given
from fc_agent.runtime.plugin import Plugin, overriding
from fc_agent.runtime.setup import Assembly, Setup, Surroundings, not_a_provider
from fc_agent.runtime.tool import Tool
from fc_agent.runtime.updates import Observers
from fc_agent.settings.layers import Layer, Settings, merge
from fc_agent.settings.sources import Standing, load_standing, stamp_of
from fc_agent.storage.base import Journal, MemoryJournal, SessionInfo, Store
from fc_agent.storage.outputs import OutputStore
from fc_agent.storage.result_texts import ResultTexts
from fc_agent.storage.undo import UndoLog
from fc_agent.workspace.processes import command_environment
from fc_core.config import Change, ModelRequest
from fc_core.events import Event, ToolFinished
from fc_core.inputs import Configure
from fc_core.jsonvalue import JsonObject
from fc_core.machine import apply
from fc_core.messages import Message
from fc_core.outcomes import Answer, Failed
from fc_core.policies import CallModel
from fc_core.policies.roles import tool_for
from fc_core.records import Record
from fc_core.serde import storable
from fc_core.state import State

if TYPE_CHECKING:
    from fc_agent.providers.transport import HttpProvider
    from fc_agent.runtime.agent import Agent


class Host(Protocol):
    """What a session needs from the harness above it."""

    around: Surroundings
    store: Store | None

    def start_task(self, function: Callable[..., Awaitable[object]], *arguments: object) -> None: ...

    async def assemble(self, session: "LiveSession", setup: Setup) -> Assembly: ...

    async def start_child(
        self, parent: "LiveSession", effect: int, history: tuple[Message, ...], settings: JsonObject
    ) -> "LiveSession": ...


class LiveSession:
    """The harness sets `driver`, `assembly` and `agent` in that order, since each is made from the session so far."""

    driver: Driver
    assembly: Assembly
    agent: "Agent"

    def __init__(
        self,
        host: Host,
        info: SessionInfo,
        journal: Journal,
        setup: Setup,
        features: Sequence[Plugin],
        standing: Standing,
        settings: Settings,
        parent: "LiveSession | None" = None,
    ) -> None:
        self.host, self.info, self.journal, self.setup, self.parent = host, info, journal, setup, parent
        self.features, self.standing, self.settings = features, standing, settings
        self.plugins = (*features, *setup.plugins)
        """Where two bring the same part, the later wins."""
        self.tools: dict[str, Tool] = {}
        """Every body that it has had: a call may be under way when its tool is taken away."""
        self.keys = secret_values(settings.options, host.around.environ)
        self.warnings: list[str] = []
        self.given = Given(setup.deps)
        self.observers = Observers()
        self.configuring = trio.StrictFIFOLock()
        self.closing = AsyncExitStack()
        self.is_closing = False
        self.maintenance_task: Callable[[], Awaitable[None]] | None = None
        self.undo = UndoLog(journal.directory)
        self.outputs = OutputStore(journal.directory and journal.directory / "outputs")
        self._results = ResultTexts()
        self.outputs.fallback = self._results.get
        self.outputs.can_page = lambda: tool_for(self.driver.state.config, "output") is not None
        self._folding = overriding(self.plugins, "fold_event")
        self.closing.callback(self._results.close)
        self.closing.callback(self.undo.close)
        self.closing.callback(self.outputs.close)
        self.context = PluginContext(self)

    def adopt(self, assembly: Assembly) -> None:
        self.assembly, self.settings = assembly, assembly.settings
        self.tools |= assembly.tools
        # The key of a provider that is no longer used is a secret still.
        self.keys = tuple(sorted({*self.keys, *secret_values(self.settings.options, self.host.around.environ)}))
        vars(self).pop("env", None)

    @cached_property
    def env(self) -> dict[str, str]:
        variables = {name for preset in presets_of(self.settings.options).values() for name in preset.key_variables}
        return command_environment(self.host.around.environ, self.keys, variables)

    def folded(self, state: State, events: Iterable[Event]) -> State:
        """The state after events that happened earlier, or elsewhere."""
        for event in events:
            self.remember(event, state := apply(state, event))
        return state

    async def events_until(self, seq: int) -> list[Event]:
        if isinstance(self.journal, MemoryJournal) or self.host.store is None:
            records: Sequence[Record] = getattr(self.journal, "records", ())
        else:
            if not self.is_closing:
                await self.driver.flush()
            _, records = await self.host.store.read(self.info.id)
        events = [event for record in records for event in record.events][:seq]
        if len(events) < seq:
            raise SessionError(f"The journal of {self.info.id} no longer holds its events. Give the harness a store.")
        return events

    def remember(self, event: Event, state: State) -> None:
        if type(event) is ToolFinished:
            self._results.add(event.id, event.output)
            if event.full_digest:
                self.outputs.cut.add(event.id)
        for plugin in self._folding:
            plugin.fold_event(event, state)

    async def complete(self, request: ModelRequest, running: Running, *, visible: bool) -> Answer | Failed:
        attempt, outcome = WatchedAttempt(self.observers.show if visible else lambda kind, text: None), None
        follow(running, attempt, keep_stream=visible)
        try:
            with attempt.scope:
                outcome = await self._ask_provider(request, attempt)
        finally:
            running.usage = attempt.usage
        outcome = attempt.failure(outcome) or outcome
        assert outcome is not None
        return outcome

    async def _ask_provider(self, request: ModelRequest, attempt: Attempt) -> Answer | Failed:
        route = request.header.route
        if (custom := self.assembly.providers.get(route.provider)) is None:
            said = await self._http.complete(request, attempt, self.settings.options)
            if printed := self.host.around.connections.key_commands.printed.difference(self.keys):
                self.keys = tuple(sorted({*self.keys, *printed}))
                vars(self).pop("env", None)
            return said
        if not inspect.isawaitable(answering := custom(request, attempt)):
            assert self.observers.on_escape is not None
            self.observers.on_escape(mistake := not_a_provider(route.provider))  # It is the caller's to hear of.
            return Failed("internal", str(mistake))
        outcome = await answering
        if not isinstance(outcome, Answer | Failed):
            raise TypeError(f"a provider must return Answer or Failed, not {type(outcome).__name__}")
        if isinstance(outcome, Answer) and not outcome.message.origin:
            outcome = evolve(outcome, message=evolve(outcome.message, origin=route.key))
        return storable(outcome)

    async def complete_aside(self, request: CallModel, running: Running) -> Answer | Failed:
        with trio.move_on_after(request.timeout_s or math.inf):
            return await self.complete(request.request(self.driver.state), running, visible=False)
        return Failed("timeout", f"No answer came within {request.timeout_s:g} s.")

    @cached_property
    def _http(self) -> "HttpProvider":
        from fc_agent.providers.transport import HttpProvider

        return HttpProvider(self.host.around.connections, self.host.around.environ)

    async def set_policy_fields(self, values: JsonObject) -> None:
        """The keys are `POLICY.FIELD`, and only news is journalled. The caller holds `configuring`."""
        policies = dict(in_force := self.driver.state.config.policies or {})
        for key, value in values.items():
            policy, _, name = key.rpartition(".")
            if policy in policies:
                policies[policy] = {**policies[policy], name: value}
        if policies != in_force:
            await self.driver.submit(Configure(Change(policies=policies)))

    async def reload_settings(self) -> None:
        """Unlike a watcher, looking before each use leaves no moment in which a saved rule is not yet in force."""
        if not self.standing.is_stale:
            return
        async with self.configuring:
            around, setup, policies, old = self.host.around, self.setup, self.assembly.policies, self.standing
            stamps = {path: stamp_of(path) for path in old.stamps}
            try:
                standing = load_standing(around.homes, around.environ, setup.cwd, setup.settings, policies)
                standing.check_against(old)
                saved = merge([*standing.layers, Layer("options", setup.settings)], policies)
            except SettingsError as error:
                self.standing = evolve(old, stamps=stamps)
                self.context.notify(f"{error} Until then, the rules stay as they were.")
                return
            live = [key for plugin in self.plugins for key in plugin.live_settings]
            await self.set_policy_fields({key: saved.value_of(key) for key in live})
            await self.driver.submit(Configure(Change(max_parallel=saved.options.max_parallel_tool_calls)))
            self.standing = standing
            for warning in standing.warnings:
                if warning not in old.warnings:
                    self.context.notify(warning)
