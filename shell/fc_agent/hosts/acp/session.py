"""One agent, as an editor drives it: prompts, cancels, modes and permission requests."""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any
from uuid import uuid4

import trio
from acp import schema as s
from acp.exceptions import RequestError
from attrs import evolve

from fc_agent import Agent, Plugin, Setup, ToolContext, TurnResult
from fc_agent.hosts.acp.narrator import Narrator, changed_path, described, diff, proposed_diff, shown, text_at
from fc_agent.hosts.acp.rpc import FAILED, INVALID_PARAMS, Peer
from fc_agent.runtime.context import PluginContext
from fc_agent.views.calls import role_in
from fc_agent.views.wording import ABOUT_MODES, early_end
from fc_agent.workspace.images import UnusableImage
from fc_core.config import MODES
from fc_core.events import Event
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
    "max_tokens": "max_tokens",
    "budget": "max_tokens",
}
"""The protocol has no word for the other endings, and `end_turn` would claim success, so they are errors."""


class Session:
    _agent: Agent

    def __init__(self, peer: Peer, session_id: str, cwd: Path) -> None:
        self.id, self.cwd = session_id, cwd
        self._peer = peer
        self._narrator = Narrator(self._send, cwd)
        self._prompts: set[trio.CancelScope] = set()
        self._warnings: list[str] = []

    def set_up(self, setup: Setup) -> None:
        setup.approve = self._approve
        setup.plugins.append(_Diffs(self._narrator, self.cwd))

    def attach(self, agent: Agent, warnings: Iterable[str], history: Iterable[Event] = ()) -> None:
        self._agent = agent
        # These wait for the first prompt: an editor drops updates about a session whose id it has not taken in yet.
        self._warnings = [*warnings, *agent.warnings]
        self._narrator.replay(history)
        agent.subscribe(self._narrator.observe)

    @property
    def is_busy(self) -> bool:
        return bool(self._prompts) or self._agent.status == "running"

    @property
    def modes(self) -> s.SessionModeState:
        offered = [s.SessionMode(id=mode, name=mode.title(), description=ABOUT_MODES[mode]) for mode in MODES]
        return s.SessionModeState(current_mode_id=self._agent.state.config.mode, available_modes=offered)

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
        return s.PromptResponse(stop_reason="cancelled" if scope.cancel_called else self._stop_reason(result))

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
        path = changed_path(self._narrator.tools, call, self.cwd)
        before = await trio.to_thread.run_sync(text_at, path) if path else None
        whole_command = (
            str(call.arguments.get("command", "")) if role_in(self._narrator.tools, call.name) == "command" else ""
        )
        content = [
            *shown(f"This needs approval: {reason}.", whole_command),
            *proposed_diff(self._narrator.tools, call, self.cwd, before),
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
        self._peer.notify("session/update", s.SessionNotification(session_id=self.id, update=update))


class _Diffs(Plugin):
    """Reads a file before and after its change, since an edit's arguments do not say exactly what it did."""

    name = "acp"

    def __init__(self, narrator: Narrator, cwd: Path) -> None:
        self._narrator, self._cwd = narrator, cwd

    async def prepare_agent(self, context: PluginContext) -> None:
        self._narrator.tools = context.main.tools

    async def around_tool(
        self, call: ToolCall, context: ToolContext, run: Callable[[], Awaitable[ToolDone]]
    ) -> ToolDone:
        path, opened = changed_path(self._narrator.tools, call, self._cwd), self._narrator.opened(call)
        if path is None or opened is None:
            return await run()
        before = await trio.to_thread.run_sync(text_at, path)
        done = await run()
        with trio.CancelScope(shield=True):  # The file has changed, so a cancel must not lose the result.
            after = await trio.to_thread.run_sync(text_at, path)
        if before is not None and after is not None:
            opened.diff = diff(path, before, after)
        return done
