"""Tells a screen what one agent does."""

import re
import time

from fc_agent import Agent, Frame, Totals, Update
from fc_agent.cli.terminal import blocks
from fc_agent.cli.terminal.screen import Prose, Screen
from fc_agent.runtime.agent import session_of
from fc_agent.views.calls import call_summary, receipt_line, role_in
from fc_agent.views.wording import cost_phrase, early_end
from fc_core import events as e
from fc_core.messages import AssistantMessage, ToolCall, UserMessage
from fc_core.policies.context.compaction import Compacted
from fc_core.policies.gates.receipt import Check, Receipt
from fc_core.usage import NO_USAGE

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})(.*)")
_LIVE_OUTPUT_CHARS, _RECALLED_MESSAGES = 2_000, 10


class Paragraphs:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._partial = ""
        self._fence = ""

    @property
    def unfinished(self) -> str:
        return "\n".join([*self._lines, self._partial])

    def feed(self, text: str) -> list[str]:
        """The blocks that `text` completes. One ends where a blank line is followed by one that is not indented."""
        finished = []
        for number, piece in enumerate(text.split("\n")):
            if number:
                self._end_line()
            self._partial += piece
            if self._partial[:1].strip() and not self._fence and self._lines and not self._lines[-1].strip():
                finished.append("\n".join(self._lines).strip("\n"))
                self._lines = []
        return [block for block in finished if block.strip()]

    def _end_line(self) -> None:
        if found := _FENCE.match(self._partial):
            if not self._fence:
                self._fence = found[1]
            elif found[1].startswith(self._fence) and not found[2].strip():
                self._fence = ""
        self._lines.append(self._partial)
        self._partial = ""


class Narrator:
    def __init__(self, agent: Agent, screen: Screen) -> None:
        self.totals = Totals(NO_USAGE, 0.0)
        self.context_tokens = 0
        self.last_turn: e.TurnEnded | None = None
        self.previewed: set[str] = set()
        """Calls that were shown whole for approval."""
        self.typed: dict[str, str] = {}
        """The slash command behind a prompt, which is shown in its place: a skill may fill many screens."""
        self._agent, self._screen, self._view = agent, screen, screen.view
        self._tools = session_of(agent).tools
        self._paragraphs, self._is_reasoning = Paragraphs(), False
        self._streamed = ""
        self._calls: dict[str, ToolCall] = {}
        self._output: dict[str, str] = {}
        self._unshown = {item.id: item.message for item in agent.state.inbox}
        self._claimed: tuple[str, ...] = ()
        self._after_call = False
        self._checks: tuple[Check, ...] = ()
        self._view.todo = ""

    def recall(self) -> None:
        """The end of the conversation so far."""
        spoken = [
            message
            for message in self._agent.state.transcript.messages
            if (isinstance(message, UserMessage) and message.source == "user")
            or (isinstance(message, AssistantMessage) and message.text.strip())
        ]
        if len(spoken) > _RECALLED_MESSAGES:
            whole = f"fc-agent sessions show {self._agent.session_id}"
            self._screen.show(blocks.styled(f"\n… for earlier messages: {whole}", "dim"))
        for each in spoken[-_RECALLED_MESSAGES:]:
            self._screen.show(blocks.said(each.text) if isinstance(each, UserMessage) else Prose(each.text))

    def figures(self) -> tuple[str, ...]:
        route, usage, cost = self._agent.state.route, self.totals.usage, self.totals.cost_usd
        shown = [f"context {self.context_tokens / route.window:.0%}"] if route and self.context_tokens else []
        if usage.input:
            shown += [f"cache {usage.cache_read / usage.input:.0%}", cost_phrase(cost)]
        return tuple(shown)

    def observe(self, update: Update) -> None:
        match update:
            case Frame(kind="text" | "reasoning"):
                self._stream(update.text, is_reasoning=update.kind == "reasoning")
            case Frame(kind="output") if update.call_id in self._output:
                self._output[update.call_id] = (self._output[update.call_id] + update.text)[-_LIVE_OUTPUT_CHARS:]
            case Frame(kind="notice"):
                self._screen.show(blocks.notice(update.text))
            case Totals():
                self.totals = update
            case e.Inserted():
                self._unshown[update.item.id] = update.item.message
            case e.Edited():
                self._unshown[update.id] = update.message
            case e.Claimed():
                self._claimed = update.ids
            case e.Parked():
                self._claimed = ()
            case e.StepStarted():
                self._echo()
            case e.Answered():
                self._answered(update)
            case e.AttemptFailed():
                self._end_prose()
                self._streamed = ""
            case e.RetryScheduled():
                self._view.retry_at = time.monotonic() + update.delay_s
            case e.ToolCalled():
                self._calls[update.id] = ToolCall(update.id, update.name, update.arguments)
            case e.ToolRevised() if call := self._calls.get(update.id):
                self._calls[update.id] = ToolCall(call.id, call.name, update.arguments)
            case e.ToolStarted() if update.id in self._calls:
                self._output[update.id] = ""
            case e.ToolFinished():
                self._call_finished(update)
            case Compacted():
                self.context_tokens = update.tokens_after
            case Receipt():
                self._checks = update.checks
            case e.TurnEnded():
                self._turn_ended(update)
            case _:
                pass
        running = ((self._calls[each], output) for each, output in self._output.items())
        self._view.calls = tuple((call_summary(self._tools, call), output) for call, output in running)

    def _echo(self) -> None:
        """A message enters the scrollback when the model gets it. Until then it can be taken back."""
        for message in (self._unshown.pop(each, None) for each in self._claimed):
            if message and message.source == "user" and not self._screen.shows_typing:
                self._screen.show(blocks.said(self.typed.get(message.text, message.text)))
                self._after_call = False
        self._claimed = ()

    def _stream(self, text: str, *, is_reasoning: bool) -> None:
        if is_reasoning != self._is_reasoning:
            self._end_prose()
        self._is_reasoning, self._after_call = is_reasoning, False
        self._streamed += "" if is_reasoning else text
        finished = self._paragraphs.feed(text)
        self._view.unfinished = Prose(self._paragraphs.unfinished, is_reasoning)
        for block in finished:
            self._screen.show(Prose(block, is_reasoning))

    def _end_prose(self) -> None:
        rest, self._paragraphs = self._paragraphs.unfinished, Paragraphs()
        self._view.unfinished = Prose("")
        if rest.strip():
            self._screen.show(Prose(rest.strip("\n"), self._is_reasoning))

    def _answered(self, answer: e.Answered) -> None:
        text = answer.message.text
        if text != self._streamed and text.startswith(self._streamed):  # Not every provider streams.
            self._stream(text.removeprefix(self._streamed), is_reasoning=False)
        self._end_prose()
        self._streamed = ""
        if answer.usage.input:
            self.context_tokens = answer.usage.input + answer.usage.output

    def _call_finished(self, result: e.ToolFinished) -> None:
        call = self._calls.pop(result.id, ToolCall(result.id, result.name))
        self._output.pop(result.id, None)
        if result.details.get("shown"):  # A question is on the screen already, with its answer.
            self._after_call = False
            return
        if not self._after_call or call.id in self.previewed:
            self._screen.show(blocks.styled(""))
        self._after_call = True
        self._screen.show(blocks.finished_call(self._tools, call, result, was_previewed=call.id in self.previewed))
        self.previewed.discard(call.id)
        if role_in(self._tools, call.name) == "todos" and not result.is_error:
            is_open = any(status != "completed" for status, _ in blocks.todos_in(call))
            self._view.todo = call_summary(self._tools, call).partition(" ")[2] if is_open else ""

    def _turn_ended(self, ended: e.TurnEnded) -> None:
        self._echo()
        self._end_prose()
        self._after_call = False
        self.last_turn, self._streamed, self._view.retry_at = ended, "", 0.0
        checks, self._checks = self._checks, ()
        if ended.files_changed:
            self._screen.show(blocks.styled(receipt_line(checks), "dim"))
        if ended.error is not None:
            self._screen.show(blocks.failure(f"{ended.error.kind} error: {ended.error.message}"))
        elif ended.stop_reason == "aborted":
            self._screen.show(blocks.notice("Cancelled."))
        elif ended.stop_reason != "completed":
            self._screen.show(blocks.notice(early_end(ended.stop_reason, ended.detail)))
