"""What a plugin can do with an agent. Built-in features get this, and nothing more."""

import codecs
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import trio

from fc_agent.base.homes import Homes
from fc_agent.providers.keys import KeyFilter
from fc_agent.runtime.driver import Running
from fc_agent.runtime.given import Given
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.setup import Setup
from fc_agent.runtime.tool import Tool, ToolError
from fc_agent.runtime.updates import Frame, Update
from fc_agent.settings.schema import Options
from fc_agent.settings.sources import Standing
from fc_agent.storage.base import MemoryJournal, SessionInfo
from fc_agent.storage.outputs import OutputStore
from fc_agent.storage.undo import UndoLog
from fc_agent.workspace.processes import Exit, run_process
from fc_core.config import READ_ONLY_MODES, Change, Mode
from fc_core.events import Event, ToolCalled, ToolCommitted
from fc_core.inputs import Configure, Progress, Send
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.machine import apply, initial_state
from fc_core.messages import Message, ToolCall, UserMessage
from fc_core.outcomes import Answer, Failed, FileTouch
from fc_core.policies import Access, CallModel, RunSubagent, SubagentEnded
from fc_core.policies.permissions import judge_in
from fc_core.state import Slot, State
from fc_core.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from fc_agent.runtime.agent import Agent
    from fc_agent.runtime.checkpoints import Checkpoints
    from fc_agent.runtime.session import LiveSession
    from fc_agent.workspace.sandbox import Sandbox, Terms

P = TypeVar("P", bound=Plugin)
_TAIL_CHARS = 4_000
CONFINED_MODES = ("auto", *READ_ONLY_MODES)


class Moment(NamedTuple):
    before: State
    event: Event
    after: State


def _moments(state: State, events: Sequence[Event]) -> Iterator[Moment]:
    for event in events:
        before, state = state, apply(state, event)
        yield Moment(before, event, state)


class _ForFeatures:
    """The half of a `PluginContext` that the built-in features need and that is not promised: it may change."""

    def __init__(self, session: "LiveSession") -> None:
        self._session = session
        self._nested_calls = trio.Lock()
        self.info: SessionInfo = session.info
        self.homes: Homes = session.host.around.homes
        self.environ: Mapping[str, str] = session.host.around.environ
        """The harness's own, with its keys. For child processes, see `env`."""
        self.connections = session.host.around.connections
        self.is_stored = not isinstance(session.journal, MemoryJournal)
        """Without a store, an agent writes nothing to the user's folders."""
        self.directory: Path | None = session.journal.directory
        self.outputs: OutputStore = session.outputs
        self.undo: UndoLog = session.undo
        self.given: Given = session.given
        self.granted: dict[str, Access] = {}
        """By call, what a command was judged to touch. If it gets to run, the sandbox lets it reach that."""
        self.reading_call: ToolCall | None = None
        """The call that was inspected last, if it is a command that plainly only reads."""

    # Settings

    @property
    def is_closing(self) -> bool:
        return self._session.is_closing

    def is_set(self, key: str) -> bool:
        return key in self._session.settings.origins

    @property
    def options(self) -> Options:
        return self._session.settings.options

    @property
    def standing(self) -> Standing:
        return self._session.standing

    @property
    def setup(self) -> Setup:
        return self._session.setup

    @property
    def tools(self) -> Mapping[str, Tool]:
        """Bodies, to look up by a call's name. `state.config` says which tools can be called."""
        return self._session.tools

    @property
    def plugins(self) -> Sequence[Plugin]:
        return self._session.plugins

    def plugin(self, kind: type[P]) -> P:
        return next(each for each in self._session.plugins if isinstance(each, kind))

    async def reload_settings(self) -> None:
        """Apply what has been saved of the plugins' `live_settings`. If no file changed, this takes microseconds."""
        await self._session.reload_settings()

    async def set_policy_value(self, key: str, value: Any) -> None:
        """Change one of the `policy_values`, named as `POLICY.FIELD`."""
        async with self._session.configuring:
            await self._session.set_policy_fields({key: value})

    def set_mode(self, mode: Mode) -> None:
        """Without waiting: no call that is judged after this sees the old mode."""
        self.setup.settings["mode"] = mode
        self._session.driver.post(Configure(Change(mode=mode)))

    # The past

    async def events(self) -> list[Event]:
        """All of the session's so far, read from its journal. Raises SessionError."""
        return await self._session.events_until(self._session.driver.state.seq)

    async def past(self) -> Iterator[Moment]:
        """`events`, with the states around each. They are folded as they are taken, which is work for a thread."""
        return _moments(initial_state(self._session.assembly.policies), await self.events())

    # Telling and asking

    def waiting_for(self, what: str) -> None:
        """Say why the agent's start takes a while."""
        if progress := self._session.host.around.progress:
            progress(what)

    def show(self, call_id: str, text: str) -> None:
        self._session.observers.publish(Frame("output", text, call_id))

    def tell_model(self, text: str, source: str) -> None:
        """With the next step, whenever that is."""
        self._session.driver.post(Send(UserMessage(text, source=source), "next_step", wake=False))

    async def ask_user(self, question: str, options: tuple[str, ...] = ()) -> str | None:
        """None if nobody answered."""
        asked = self.setup.ask and self.setup.ask(question, options)
        answer = await asked if inspect.isawaitable(asked) else asked
        return None if answer is None else clean_text(str(answer))

    def watch(self, observer: Callable[[Update], None], *, frames: bool = False) -> Callable[[], None]:
        """Like `Agent.subscribe`, but by default without the stream's fragments, so that streaming costs it nothing."""
        return self._session.observers.subscribe(observer, frames=frames)

    def report_spending(self, effect: Running, usage: Usage) -> None:
        """What a running call or request has spent since it last said."""
        effect.usage += usage
        self._session.driver.post(Progress(effect.id, effect.usage))

    # Starting work

    async def start_child(
        self, effect: Running, settings: JsonObject, history: tuple[Message, ...] = ()
    ) -> "PluginContext":
        """A subagent with this one's parts, and these dotted settings on top. The caller closes its `agent`."""
        return (await self._session.host.start_child(self._session, effect.id, history, settings)).context

    async def call_model(self, request: CallModel, spender: str) -> Answer | Failed:
        """Outside any turn. Its usage is journalled under `spender`, even after a cancel."""
        running = Running(0)
        try:
            return await self._session.complete_aside(request, running)
        finally:
            await self._session.driver.submit(Progress(None, running.usage, spender))

    async def call_tool(self, effect: Running, call: ToolCall) -> Slot | None:
        """For a running tool. The call passes every checkpoint that the model's own do. None if the turn is ending."""
        slots: list[Slot] = []
        committed = trio.Event()

        def watch(update: Update) -> None:
            if (
                isinstance(update, ToolCommitted)
                and (nested := self._session.driver.state.turn.nested)
                and nested.call.id == update.id
            ):
                slots.append(nested)
                committed.set()

        async with self._nested_calls:
            unsubscribe = self.watch(watch)
            try:
                taken = await self._session.driver.submit(Progress(effect.id, effect.usage, call=call))
                if any(isinstance(event, ToolCalled) and event.parent for event in taken.events):
                    await committed.wait()
            finally:
                unsubscribe()
        return slots[0] if slots else None

    # Processes

    @property
    def keys(self) -> tuple[str, ...]:
        """The providers' keys. They must reach neither a command nor the model."""
        return self._session.keys

    @property
    def env(self) -> Mapping[str, str]:
        """For child processes. It holds no provider key."""
        return self._session.env

    @cached_property
    def mutations(self) -> "Checkpoints":
        from fc_agent.runtime.checkpoints import Checkpoints

        if parent := self._session.parent:
            return parent.context.mutations
        checkpoints = Checkpoints(self._session.context)
        self._session.closing.push_async_callback(checkpoints.aclose)
        return checkpoints

    async def can_confine(self, mode: Mode) -> bool:
        """Whether a command that is permitted in this mode runs in the sandbox."""
        if mode not in CONFINED_MODES or not self.options.sandbox.enabled:
            return False
        from fc_agent.workspace.sandbox import why_unavailable

        return not await why_unavailable(self.sandbox.bwrap)

    @cached_property
    def sandbox(self) -> "Sandbox":
        from fc_agent.workspace.sandbox import Sandbox

        sandbox = Sandbox(self.setup.cwd, self.homes, self.environ, keeps_caches=self.is_stored)
        self._session.closing.callback(sandbox.close)
        return sandbox

    async def prepare_for_commands(self) -> None:
        """Do ahead what the first command would wait for. What fails here is tried again for it, and reported then."""
        mode = self._session.driver.state.config.mode
        with suppress(Exception):
            if await self.can_confine(mode):
                await self._terms(mode, Access())
            if mode not in READ_ONLY_MODES and not self.is_closing:
                await self.mutations.survey_early()

    async def _terms(self, mode: Mode, granted: Access) -> "Terms":
        from fc_agent.workspace.sandbox import Terms

        terms = Terms(judge_in(self._session.driver.state), mode in READ_ONLY_MODES, granted, self.standing.scripts)
        return await trio.to_thread.run_sync(self.sandbox.prepared, terms, self.options.sandbox, abandon_on_cancel=True)

    async def _confining(
        self, argv: Sequence[str], mode: Mode, call_id: str, tell: Callable[[str], None]
    ) -> AbstractContextManager[Sequence[str]]:
        terms = await self._terms(mode, self.granted.pop(call_id, Access()))
        return self.sandbox.around(argv, self.options.sandbox, tell, terms)


class PluginContext(_ForFeatures):
    """One for each agent."""

    def __init__(self, session: "LiveSession") -> None:
        super().__init__(session)
        self.session_id = session.info.id
        self.workspace: Path = session.setup.cwd
        """Absolute, with links resolved."""
        self.is_subagent = session.info.depth > 0
        self.main: PluginContext = session.parent.context.main if session.parent else self
        """The context of the agent that the user talks to, however deep this subagent is."""

    @property
    def state(self) -> State:
        return self._session.driver.state

    @property
    def agent(self) -> "Agent":
        """There is none yet in `prepare_agent`."""
        return self._session.agent

    @property
    def deps(self) -> Any:
        """What the host gave with the running turn's prompt, or else with the session."""
        return self.given.deps

    def setting(self, key: str) -> Any:
        """Gives its value as JSON. The key is spelt as in `settings.json`, with dots."""
        return self._session.settings.value_of(key)

    def notify(self, text: str) -> None:
        """Tell whoever is watching. The model does not see it."""
        self._session.observers.publish(Frame("notice", text))

    def warn(self, *warnings: str) -> None:
        """Add to `Agent.warnings`. Nobody is watching yet while an agent is prepared."""
        self._session.warnings += warnings

    def report(self, source: str, *, usage: Usage = NO_USAGE, files: tuple[FileTouch, ...] = ()) -> None:
        """What background work has spent or changed. Budgets and gates count it."""
        self._session.driver.post(Progress(None, usage, source, files=files))

    def start_task(self, function: Callable[..., Awaitable[object]], *arguments: object) -> None:
        """Run in the background, at most until the harness closes. It must not raise."""
        self._session.host.start_task(function, *arguments)

    def on_close(self, function: Callable[[], Awaitable[object]]) -> None:
        """Run under a shield when the agent closes, or if its creation fails."""
        self._session.closing.push_async_callback(function)

    async def run_subagent(self, effect: Running, prompt: str, mode: Mode = "explore") -> SubagentEnded:
        """One turn of a child with no more rights than this agent. Its spending and denials count as `effect`'s."""
        if self.info.depth >= self.options.subagent_max_depth:
            raise ToolError(f"Subagents nest at most {self.options.subagent_max_depth} deep. Do this task yourself.")
        handler = next(filter(None, (each.request_handlers.get(RunSubagent) for each in reversed(self.plugins))))
        ended = await handler(RunSubagent(prompt, mode, self.options.subagent_max_steps), self, effect)
        assert isinstance(ended, SubagentEnded)
        return ended

    async def run_process(
        self,
        argv: Sequence[str],
        on_output: Callable[[str], None],
        *,
        mode: Mode | None = None,
        stdin: bytes | None = None,
        timeout_s: float | None = None,
        call_id: str = "",
    ) -> Exit:
        """In the workspace, confined as `mode` has it, and with keys hidden in its output. Raises `StartError`."""
        keys, decoder, tail = KeyFilter(self.keys), codecs.getincrementaldecoder("utf-8")("replace"), ""
        notes: list[str] = []

        def take(text: str) -> None:
            nonlocal tail
            if text:
                tail = (tail + text)[-_TAIL_CHARS:]
                on_output(text)

        def tell(line: str) -> None:
            self.notify(line)
            notes.append(f"[Sandbox: {line}]")

        mode = mode or self.state.config.mode
        is_confined = await self.can_confine(mode)
        try:
            with await self._confining(argv, mode, call_id, tell) if is_confined else nullcontext(argv) as line:
                ended = await run_process(
                    line,
                    cwd=self.workspace,
                    env=self.env,
                    on_output=lambda data: take(decoder.decode(keys.passed(data))),
                    stdin=stdin,
                    timeout_s=timeout_s,
                )
            if is_confined:  # Whatever the exit code: a pipe to `tail` hides a failure.
                from fc_agent.workspace.sandbox import hint_for

                can_ask = self.setup.approve is not None
                notes.append(hint_for(tail, self.options.sandbox, mode in READ_ONLY_MODES, can_ask))
            return ended
        finally:
            take(decoder.decode(keys.held, final=True))
            for note in filter(None, notes):
                take(f"{note}\n" if tail[-1:] in ("", "\n") else f"\n{note}\n")
