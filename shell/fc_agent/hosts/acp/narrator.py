"""Turns a session's events and frames into the protocol's updates, live or from the journal."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio
from acp import schema as s
from attrs import define, evolve

from fc_agent.hosts.acp.diffs import Diff, from_arguments, place_of
from fc_agent.runtime.updates import Frame, Totals, Update
from fc_agent.views.calls import Tools, call_summary, role_in
from fc_agent.views.conversation import ending_notice, with_prompts
from fc_core import events as e
from fc_core.config import Role
from fc_core.jsonvalue import clean_text
from fc_core.messages import AssistantMessage, Image, Message, ToolCall, ToolResult, UserMessage
from fc_core.policies import Compacted

_KINDS: dict[Role, str] = {
    "read": "read",
    "write": "edit",
    "edit": "edit",
    "patch": "edit",
    "search": "search",
    "command": "execute",
    "job": "execute",
    "program": "execute",
    "fetch": "fetch",
    "todos": "think",
}
_OUTPUT_TAIL_CHARS = 4_000
_OUTPUT_EVERY_S = 0.1
"""An update replaces all of a call's content, so a chatty command must not get one for each line."""


@define
class OpenCall:
    call: ToolCall
    diffs: Sequence[Diff] = ()
    output: str = ""
    quiet_until: float = float("-inf")


class Narrator:
    def __init__(self, send: Callable[[Any], None], cwd: Path) -> None:
        self._send, self._cwd = send, cwd
        self.tools: Tools = {}
        self._open: dict[str, OpenCall] = {}
        self._streamed: set[str] = set()
        self._window = self._context_tokens = 0
        self._cost_usd: float | None = None

    def opened(self, call: ToolCall) -> OpenCall | None:
        """None for a subagent's call, whose id may be one of this session's too."""
        found = self._open.get(call.id)
        return found if found and (found.call.name, found.call.arguments) == (call.name, call.arguments) else None

    def notice(self, text: str) -> None:
        self._say("text", f"\n\nfc-agent: {text}\n\n")

    def observe(self, update: Update) -> None:
        match update:
            case Frame(kind="text" | "reasoning"):
                self._streamed.add(update.kind)
                self._say(update.kind, update.text)
            case Frame(kind="notice"):
                self.notice(update.text)
            case Frame(kind="output") if update.call_id in self._open:
                self._show_output(self._open[update.call_id], update.text)
            case e.RequestSent():
                self._streamed.clear()
            case e.Answered():
                self._say_unstreamed(update.message)
                self._context_tokens = update.usage.input + update.usage.output or self._context_tokens
            case e.HeaderSet():
                self._window = update.route.window
            case Compacted():
                self._context_tokens = update.tokens_after
                self._show_usage()
            case Totals():
                self._cost_usd = update.cost_usd
                self._show_usage()
            case e.ToolCalled():
                self._announce(ToolCall(update.id, update.name, update.arguments))
            case e.ToolRevised() if revised := self._open.get(update.id):
                revised.call = evolve(revised.call, arguments=update.arguments)
                self._progress(**described(self.tools, revised.call, self._cwd))
            case e.ToolStarted():
                self._progress(tool_call_id=update.id, status="in_progress")
            case e.ToolFinished():
                self._finish(update)
            case e.Configured() if update.change.mode is not None:
                self._send(
                    s.CurrentModeUpdate(session_update="current_mode_update", current_mode_id=update.change.mode)
                )
            case _:
                pass

    def replay(self, events: Iterable[e.Event]) -> None:
        """From events, so what compaction hides from the model is still shown."""
        for prompts, event in with_prompts(events):
            self._retell(prompts)
            match event:
                case e.TurnEnded() if event.stop_reason != "completed":
                    self.notice(ending_notice(event))
                case e.HeaderSet() | e.Answered() | e.ToolCalled() | e.ToolRevised() | e.ToolFinished():
                    self.observe(event)
                case _:
                    pass

    def _retell(self, messages: Iterable[Message]) -> None:
        for message in messages:
            match message:
                case UserMessage(source="user"):
                    contents: list[str | Image] = [message.text, *message.images]
                    for content in filter(None, contents):
                        self._send(s.UserMessageChunk(session_update="user_message_chunk", content=block(content)))
                case AssistantMessage():
                    self._say_unstreamed(message)
                    for call in message.calls:
                        self._announce(call)
                case ToolResult():
                    self._finish(e.ToolFinished(message.call_id, message.name, message.output, message.is_error))
                case _:
                    pass

    def _show_usage(self) -> None:
        cost = None if self._cost_usd is None else s.Cost(amount=self._cost_usd, currency="USD")
        self._send(
            s.UsageUpdate(session_update="usage_update", used=self._context_tokens, size=self._window, cost=cost)
        )

    def _say(self, kind: str, text: str) -> None:
        if kind == "reasoning":
            self._send(s.AgentThoughtChunk(session_update="agent_thought_chunk", content=block(text)))
        else:
            self._send(s.AgentMessageChunk(session_update="agent_message_chunk", content=block(text)))

    def _say_unstreamed(self, message: AssistantMessage) -> None:
        for kind, text in (("reasoning", message.reasoning), ("text", message.text)):
            if text and kind not in self._streamed:
                self._say(kind, text)

    def _announce(self, call: ToolCall) -> None:
        self._open[call.id] = OpenCall(call)
        self._send(
            s.ToolCallStart(session_update="tool_call", status="pending", **described(self.tools, call, self._cwd))
        )

    def _progress(self, **fields: Any) -> None:
        self._send(s.ToolCallProgress(session_update="tool_call_update", **fields))

    def _show_output(self, running: OpenCall, text: str) -> None:
        running.output = (running.output + text)[-_OUTPUT_TAIL_CHARS:]
        if (now := trio.current_time()) >= running.quiet_until:
            running.quiet_until = now + _OUTPUT_EVERY_S
            self._progress(tool_call_id=running.call.id, content=shown(running.output))

    def _finish(self, result: e.ToolFinished) -> None:
        if (finished := self._open.pop(result.id, None)) is None:
            return
        content = shown(result.output, *result.images)
        if not result.is_error:
            content = [*(finished.diffs or from_arguments(self.tools, finished.call, self._cwd)), *content]
        self._progress(tool_call_id=result.id, status="failed" if result.is_error else "completed", content=content)
        if role_in(self.tools, result.name) == "todos" and not result.is_error:
            # In a history that the session started from, or with a user's own tool, they may have any shape.
            with suppress(LookupError, TypeError, ValueError):
                entries = [
                    s.PlanEntry(content=each["content"], status=each["status"], priority="medium")
                    for each in finished.call.arguments.get("todos", ())
                ]
                self._send(s.AgentPlanUpdate(session_update="plan", entries=entries))


def described(tools: Tools, call: ToolCall, cwd: Path) -> dict[str, Any]:
    """The fields that a new call, a revised one and a permission request share. The arguments may be invalid."""
    diffs, offset = from_arguments(tools, call, cwd), call.arguments.get("offset")
    named = place_of(call.arguments.get("file_path") or call.arguments.get("path"), cwd)
    paths = [named] if named and role_in(tools, call.name) in _KINDS else dict.fromkeys(each.path for each in diffs)
    line = offset if type(offset) is int and 0 < offset < 2**32 else None
    return {
        "tool_call_id": call.id,
        "title": call_summary(tools, call),
        "kind": _KINDS.get(role_in(tools, call.name), "other"),
        "locations": [s.ToolCallLocation(path=path, line=line) for path in paths] or None,
        "content": diffs or None,
        "raw_input": call.arguments,
    }


def block(content: str | Image) -> s.TextContentBlock | s.ImageContentBlock:
    if isinstance(content, Image):
        return s.ImageContentBlock(type="image", mime_type=content.media_type, data=content.data)
    return s.TextContentBlock(type="text", text=clean_text(content))


def shown(*contents: str | Image) -> list[Any]:
    return [s.ContentToolCallContent(type="content", content=block(each)) for each in contents if each]
