"""One agent, as an editor drives it: prompts, cancels, modes, models and permission requests."""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any
from uuid import uuid4

import trio
from acp import schema as s
from acp.exceptions import RequestError
from attrs import evolve

from fc_agent import Agent, AgentError, Plugin, Setup, ToolContext, TurnResult
from fc_agent.hosts.acp import diffs
from fc_agent.hosts.acp.narrator import Narrator, described, shown
from fc_agent.hosts.acp.rpc import FAILED, INVALID_PARAMS, Peer
from fc_agent.providers.listing import list_models
from fc_agent.runtime.agent import session_of
from fc_agent.runtime.context import PluginContext
from fc_agent.settings.presets import named_provider
from fc_agent.views.calls import role_in
from fc_agent.views.wording import ABOUT_MODES, early_end
from fc_agent.workspace.images import UnusableImage
from fc_core.config import MODES
from fc_core.events import Configured, Event
from fc_core.messages import ToolCall, UserMessage
from fc_core.outcomes import ToolDone
from fc_core.policies import Approval

_OPTIONS = [
    s.PermissionOption(option_id="once", name="Allow once", kind="allow_once"),
    s.PermissionOption(option_id="session", name="Always allow in this session", kind="allow_always"),
    s.PermissionOption(option_id="no", name="Reject", kind="reject_once"),
]
_STOP_REASONS: dict[str, s.StopReason] = {
    "completed": "end_turn",
    "aborted": "cancelled",
    "refused": "refusal",
    "max_steps": "max_turn_requests",
    "stuck": "max_turn_requests",
    "unverified": "max_turn_requests",
    "max_tokens": "max_tokens",
    "budget": "max_tokens",
}
"""The protocol has no word for the other endings, and `end_turn` would claim success, so they are errors."""
_LISTING_PATIENCE_S = 3


class Session:
    _agent: Agent

    def __init__(self, peer: Peer, session_id: str, cwd: Path) -> None:
        self.id, self.cwd = session_id, cwd
        self._peer = peer
        self._narrator = Narrator(self._send, cwd)
        self._prompts: set[trio.CancelScope] = set()
        self._warnings: list[str] = []
        self._served: list[str] = []
        self._why_unlisted: str | None = None

    def set_up(self, setup: Setup) -> None:
        setup.approve = self._approve
        setup.plugins.append(_Diffs(self._narrator, self.cwd))

    def attach(self, agent: Agent, warnings: Iterable[str], history: Iterable[Event] = ()) -> None:
        self._agent = agent
        # These wait for the first prompt: an editor drops updates about a session whose id it has not taken in yet.
        self._warnings = [*warnings, *agent.warnings]
        self._narrator.replay(history)
        agent.subscribe(self._narrator.observe)
        agent.subscribe(self._show_options)

    def _show_options(self, update: object) -> None:
        if isinstance(update, Configured) and (update.change.mode or update.change.route):
            self._send(s.ConfigOptionUpdate(session_update="config_option_update", config_options=self.options))

    @property
    def is_busy(self) -> bool:
        return bool(self._prompts) or self._agent.status == "running"

    @property
    def modes(self) -> s.SessionModeState:
        offered = [s.SessionMode(id=mode, name=mode.title(), description=ABOUT_MODES[mode]) for mode in MODES]
        return s.SessionModeState(current_mode_id=self._agent.state.config.mode, available_modes=offered)

    @property
    def options(self) -> list[Any]:
        """An editor that knows these shows them in place of `modes`, so the mode is one of them."""
        config = self._agent.state.config
        model = config.route.model if config.route else ""
        modes = [s.SessionConfigSelectOption(value=m, name=m.title(), description=ABOUT_MODES[m]) for m in MODES]
        models = [s.SessionConfigSelectOption(value=m, name=m) for m in dict.fromkeys([model, *self._served])]
        return [
            s.SessionConfigOptionSelect(
                type="select", id=id_, name=id_.title(), category=id_, current_value=now, options=all_, description=note
            )
            for id_, now, all_, note in (
                ("mode", config.mode, modes, None),
                ("model", model, models, self._why_unlisted),
            )
        ]

    async def find_models(self) -> None:
        context, route = session_of(self._agent).context, self._agent.state.config.route
        self._served, self._why_unlisted = [], "The provider's list of models did not come in time."
        if route is None or route.dialect == "custom":
            self._why_unlisted = None
            return
        options = evolve(context.options, provider=route.provider, model=route.model)
        with trio.move_on_after(_LISTING_PATIENCE_S):
            try:
                listed = await list_models(options, context.environ, context.connections)
                self._served, self._why_unlisted = [each.name for each in listed], None
            except AgentError as error:
                self._why_unlisted = f"The provider's models cannot be listed. {error}"

    async def set_option(self, option: str, value: str) -> None:
        if option == "mode":
            return await self.set_mode(value)
        if option != "model" or not value.strip():
            raise RequestError(INVALID_PARAMS, "The options are mode and model, and each needs a value.")
        before = self._agent.state.config.route
        settings = {"model": value}
        if before and named_provider(value) and value in (*self._served, before.model):
            # A reseller's MAKER/NAME must not move the session to the maker.
            settings["model"] = f"{before.provider}/{value}"
        await self._agent.configure(settings)
        after = self._agent.state.config.route
        if before and after and before.base_url != after.base_url:
            await self.find_models()
        return None

    async def set_mode(self, mode: str) -> None:
        if mode not in MODES:
            raise RequestError(INVALID_PARAMS, f"There is no mode {mode!r}. The modes are: {', '.join(MODES)}.")
        await self._agent.configure({"mode": mode})

    def prompt(self, message: UserMessage) -> Awaitable[s.PromptResponse]:
        """It can be cancelled from this call on, even before it is awaited."""
        self._prompts.add(scope := trio.CancelScope())
        return self._run(message, scope)

    def cancel(self) -> None:
        self._agent.cancel()
        for scope in self._prompts:
            scope.cancel()

    async def aclose(self) -> None:
        self.cancel()
        await self._agent.aclose()

    async def _run(self, message: UserMessage, scope: trio.CancelScope) -> s.PromptResponse:
        while self._warnings:
            self._narrator.notice(f"warning: {self._warnings.pop(0)}")
        try:
            with scope:
                result = await self._agent.run(message)
        except UnusableImage as error:
            raise RequestError(INVALID_PARAMS, str(error)) from None
        finally:
            self._prompts.remove(scope)
        if scope.cancel_called:
            return s.PromptResponse(stop_reason="cancelled")
        is_approximate = result.stop_reason in ("stuck", "unverified")
        meta = {"stopReason": result.stop_reason} if is_approximate else None
        return s.PromptResponse(stop_reason=self._stop_reason(result), field_meta=meta)

    def _stop_reason(self, result: TurnResult) -> s.StopReason:
        data = {"stopReason": result.stop_reason}
        if error := result.error:
            raise RequestError(FAILED, f"{error.kind} error: {error.message}", data | {"kind": error.kind})
        if result.stop_reason not in _STOP_REASONS:
            raise RequestError(FAILED, early_end(result.stop_reason, result.detail), data)
        if result.stop_reason != "completed":
            self._narrator.notice(early_end(result.stop_reason, result.detail))
        return _STOP_REASONS[result.stop_reason]

    async def _approve(self, call: ToolCall, reason: str) -> Approval:
        if self._narrator.opened(call):
            return await self._ask(call, reason)
        # A subagent's calls are not shown, so its question gets an entry, which ends with the answer.
        call, is_allowed = evolve(call, id=f"ask-{uuid4().hex}"), False
        self._send(
            s.ToolCallStart(
                session_update="tool_call", status="pending", **described(self._narrator.tools, call, self.cwd)
            )
        )
        try:
            approval = await self._ask(call, reason)
            is_allowed = approval.answer in ("once", "session")
            return approval
        finally:
            self._send(
                s.ToolCallProgress(
                    session_update="tool_call_update",
                    tool_call_id=call.id,
                    status="completed" if is_allowed else "failed",
                    content=shown(f"A subagent asked for this, and it was {'' if is_allowed else 'not '}allowed."),
                )
            )

    async def _ask(self, call: ToolCall, reason: str) -> Approval:
        whole_command = (
            str(call.arguments.get("command", "")) if role_in(self._narrator.tools, call.name) == "command" else ""
        )
        content = [
            *shown(f"This needs approval: {reason}.", whole_command),
            *await trio.to_thread.run_sync(diffs.proposed, self._narrator.tools, call, self.cwd),
        ]
        about = s.ToolCallUpdate.model_validate(described(self._narrator.tools, call, self.cwd) | {"content": content})
        request = s.RequestPermissionRequest(session_id=self.id, tool_call=about, options=_OPTIONS)
        match await self._peer.request("session/request_permission", request):
            case {"outcome": {"outcome": "selected", "optionId": "once" | "session" | "no" as answer}}:
                return Approval(answer)
            case {"outcome": {"outcome": "cancelled"}}:
                self.cancel()
                return Approval("no")
            case _:
                self._narrator.notice("The editor gave none of the answers on offer, so the call is denied.")
                return Approval("nobody")

    def _send(self, update: Any) -> None:
        if isinstance(update, s.UsageUpdate) and not self._prompts:
            return  # A price can arrive after a cancelled prompt has had its answer. The next update includes it.
        self._peer.notify("session/update", s.SessionNotification(session_id=self.id, update=update))


class _Diffs(Plugin):
    """Reads files before and after their change, since an edit's arguments do not say exactly what it did."""

    name = "acp"

    def __init__(self, narrator: Narrator, cwd: Path) -> None:
        self._narrator, self._cwd = narrator, cwd

    async def prepare_agent(self, context: PluginContext) -> None:
        self._narrator.tools = context.main.tools

    async def around_tool(
        self, call: ToolCall, context: ToolContext, run: Callable[[], Awaitable[ToolDone]]
    ) -> ToolDone:
        opened = self._narrator.opened(call)
        if opened is None or context.read_only:
            return await run()
        before = await trio.to_thread.run_sync(diffs.contents_before, self._narrator.tools, call, self._cwd)
        done = await run()
        if before:
            with trio.CancelScope(shield=True):  # The files have changed, so a cancel must not lose the result.
                opened.diffs = await trio.to_thread.run_sync(diffs.since, before)
        return done
