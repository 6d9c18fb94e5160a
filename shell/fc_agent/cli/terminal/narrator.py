"""Tells a screen what one agent does."""

import re
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from attrs import evolve
from rich.text import Text

from fc_agent import Agent, Frame, Totals, Update
from fc_agent.cli.terminal import blocks
from fc_agent.cli.terminal.changes import changed_lines
from fc_agent.cli.terminal.screen import Prose, Screen
from fc_agent.features.files import Files
from fc_agent.features.jobs import Jobs
from fc_agent.runtime.agent import session_of
from fc_agent.views.calls import call_summary, receipt_rows, role_in
from fc_agent.views.wording import cost_phrase, early_end
from fc_core import events as e
from fc_core.inbox import wakes
from fc_core.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from fc_core.policies.context.compaction import Compacted
from fc_core.policies.gates.receipt import Check, Receipt
from fc_core.usage import NO_USAGE

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})(.*)")
_LIVE_OUTPUT_CHARS, _LIVE_PROSE_CHARS, _RECALLED_MESSAGES = 2_000, 6_000, 40
_FOLDS_KEPT, _UNFOLDED_BYTES, _RUNNING_OUTPUT_CHARS = 50, 2_000_000, 100_000
_LONG_TURN_S = 10.0


class Paragraphs:
    """Cuts streamed Markdown into blocks. A piece costs the same however long its block has grown."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._pieces: list[str] = []
        """The pieces of the line that has not ended."""
        self._fence = self._fence_line = self._end = ""

    @property
    def unfinished(self) -> str:
        return "\n".join([*self._lines, "".join(self._pieces)])

    @property
    def visible(self) -> str:
        """As much of the end of `unfinished` as a screen can hold. Code is still marked as code."""
        if self._fence and len(self._end) == _LIVE_PROSE_CHARS:
            return f"{self._fence_line}\n{self._end}"
        return self._end

    def feed(self, text: str) -> list[str]:
        """The blocks that `text` completes. One ends where a blank line is followed by one that is not indented."""
        finished = []
        for number, piece in enumerate(text.split("\n")):
            if number:
                self._end_line()
            starts_line = not self._pieces and piece[:1].strip()
            if starts_line and not self._fence and self._lines and not self._lines[-1].strip():
                finished.append("\n".join(self._lines).strip("\n"))
                self._lines, self._end = [], ""
            self._pieces += [piece] if piece else []
            self._end = (self._end + "\n" * bool(number and self._lines) + piece)[-_LIVE_PROSE_CHARS:]
        return [block for block in finished if block.strip()]

    def _end_line(self) -> None:
        line, self._pieces = "".join(self._pieces), []
        if found := _FENCE.match(line):
            if not self._fence:
                self._fence, self._fence_line = found[1], line.strip()[:100]
            elif found[1].startswith(self._fence) and not found[2].strip():
                self._fence = ""
        self._lines.append(line)


def jobs_of(agent: Agent) -> Jobs:
    """An agent with the `bare` profile has no such plugin, and gets an empty one."""
    return next((each for each in session_of(agent).plugins if isinstance(each, Jobs)), Jobs())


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
        self._tools, self._context = session_of(agent).tools, session_of(agent).context
        self._hint = " (Ctrl-O)" if screen.has_editor else ""
        self._folded: deque[Callable[[], Text]] = deque(maxlen=_FOLDS_KEPT)
        """For each thing that was shown in part, a function that gives the whole of it."""
        self._thoughts: list[str] = []
        self._turn_began, self._was_asked = time.monotonic(), True
        self._paragraphs, self._is_reasoning = Paragraphs(), False
        self._streamed: list[str] = []
        self._calls: dict[str, ToolCall] = {}
        self._output: dict[str, str] = {}
        self._unopened: dict[str, None] = {}
        """The running calls that have printed since they were last unfolded."""
        self._unshown = {item.id: item.message for item in agent.state.inbox}
        self._claimed: tuple[str, ...] = ()
        self._after_call = False
        self._checks: tuple[Check, ...] = ()
        self._view.todo = ""

    def recall(self) -> None:
        """Shows the end of the conversation so far."""
        messages = self._agent.state.transcript.messages
        if len(messages) > _RECALLED_MESSAGES:
            whole = f"fc-agent sessions show {self._agent.session_id}"
            self._screen.show(blocks.styled(f"\n… for earlier messages: {whole}", "dim"))
        edits = next((each.recent_edits for each in self._context.plugins if isinstance(each, Files)), ())
        touches, jobs, calls = dict(edits), jobs_of(self._agent).by_call, {}
        for message in messages[-_RECALLED_MESSAGES:]:
            match message:
                case UserMessage(source="user"):
                    self._show_said(message.text)
                case AssistantMessage():
                    calls = {call.id: call for call in message.calls}
                    if message.text.strip():
                        self._screen.show(Prose(message.text))
                        self._after_call = False
                case ToolResult(call_id=call_id) if call_id in calls:
                    files, details = touches.get(call_id, ()), {"job": jobs.get(call_id)}
                    result = e.ToolFinished(call_id, message.name, message.output, message.is_error, files=files)
                    self._show_call(calls[call_id], evolve(result, details=details))
        self._after_call = False

    def unfold(self) -> None:
        """Show the latest thing that was cut, whole. The next time, the one before it."""
        if self._unopened:
            call_id, _ = self._unopened.popitem()
            self._folded.append(partial(blocks.running_call, self._tools, self._calls[call_id], self._output[call_id]))
        try:
            self._screen.show(self._folded.pop()() if self._folded else blocks.notice("Nothing more is folded."))
        except OSError as error:
            self._screen.show(blocks.failure(f"The whole output cannot be read: {error}"))
        self._after_call = False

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
                return
            case Frame(kind="output") if update.call_id in self._output:
                self._output[update.call_id] = (self._output[update.call_id] + update.text)[-_RUNNING_OUTPUT_CHARS:]
                self._unopened[update.call_id] = None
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
            case e.TurnStarted():
                self._turn_began, self._was_asked = time.monotonic(), False
            case e.StepStarted():
                self._echo()
            case e.Answered():
                self._answered(update)
            case e.AttemptFailed():
                self._end_prose()
                self._streamed = []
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
        running = ((self._calls[each], output[-_LIVE_OUTPUT_CHARS:]) for each, output in self._output.items())
        self._view.calls = tuple((call_summary(self._tools, call), output) for call, output in running)

    def _echo(self) -> None:
        """A message enters the scrollback when the model gets it. Until then it can be taken back."""
        for message in (self._unshown.pop(each, None) for each in self._claimed):
            if message and message.source == "user":
                self._was_asked = True
                if not self._screen.shows_typing:
                    self._show_said(self.typed.get(message.text, message.text))
        self._claimed = ()

    def _show_said(self, text: str) -> None:
        whole = partial(blocks.said, text)
        self._show_part(blocks.said_briefly(text, self._hint) if self._screen.has_editor else whole(), whole)
        self._after_call = False

    def _show_part(self, part: Text, whole: Callable[[], Text]) -> None:
        self._screen.show(part)
        if blocks.is_cut(part):
            self._folded.append(whole)

    def _stream(self, text: str, *, is_reasoning: bool) -> None:
        if is_reasoning != self._is_reasoning:
            self._end_prose()
        self._is_reasoning, self._after_call = is_reasoning, False
        if is_reasoning and self._screen.has_editor:  # It passes through the panel, and only its start stays.
            self._thoughts.append(text)
            self._view.unfinished = Prose((self._view.unfinished.source + text)[-_LIVE_OUTPUT_CHARS:], True)
            return
        self._streamed += [] if is_reasoning else [text]
        finished = self._paragraphs.feed(text)
        self._view.unfinished = Prose(self._paragraphs.visible, is_reasoning)
        for block in finished:
            self._screen.show(Prose(block, is_reasoning))

    def _end_prose(self) -> None:
        rest, self._paragraphs = self._paragraphs.unfinished, Paragraphs()
        thought, self._thoughts = "".join(self._thoughts), []
        self._view.unfinished = Prose("")
        if thought.strip():
            brief = blocks.thought_briefly(thought, self._screen.width, self._hint)
            self._show_part(brief, partial(blocks.thought, thought))
        if rest.strip():
            self._screen.show(Prose(rest.strip("\n"), self._is_reasoning))

    def _answered(self, answer: e.Answered) -> None:
        text, streamed = answer.message.text, "".join(self._streamed)
        if text != streamed and text.startswith(streamed):  # Not every provider streams.
            self._stream(text.removeprefix(streamed), is_reasoning=False)
        self._end_prose()
        self._streamed = []
        if answer.usage.input:
            self.context_tokens = answer.usage.input + answer.usage.output

    def _call_finished(self, result: e.ToolFinished) -> None:
        call = self._calls.pop(result.id, ToolCall(result.id, result.name))
        self._output.pop(result.id, None)
        self._unopened.pop(result.id, None)
        if result.details.get("shown"):  # A question is on the screen already, with its answer.
            self._after_call = False
            return
        self._show_call(call, result)
        if role_in(self._tools, call.name) == "todos" and not result.is_error:
            is_open = any(status != "completed" for status, _ in blocks.todos_in(call))
            self._view.todo = call_summary(self._tools, call).partition(" ")[2] if is_open else ""

    def _show_call(self, call: ToolCall, result: e.ToolFinished) -> None:
        was_previewed, tools = call.id in self.previewed, self._tools
        self.previewed.discard(call.id)
        if not self._after_call or was_previewed:
            self._screen.show(blocks.styled(""))
        self._after_call = True
        is_diff = role_in(tools, call.name) in blocks.CHANGING and not result.is_error
        changes = changed_lines(self._context, result.files) if is_diff else None
        part = blocks.finished_call(
            tools, call, result, was_previewed=was_previewed, changes=changes, width=self._screen.width, hint=self._hint
        )
        self._show_part(part, lambda: blocks.whole_call(tools, call, result, self._whole_output(result), changes))

    def _whole_output(self, result: e.ToolFinished) -> str:
        """Includes what was cut before the model saw it."""
        if not isinstance(stored := self._context.outputs.find(result.id), Path):
            return stored.decode(errors="replace") if stored else result.output
        with stored.open("rb") as file:
            skipped = file.seek(max(0, stored.stat().st_size - _UNFOLDED_BYTES))
            text = file.read().decode(errors="replace")
        return f"{text}\n[The first {skipped:,} bytes are left out here. All of it is in {stored}]" if skipped else text

    def _turn_ended(self, ended: e.TurnEnded) -> None:
        self._echo()
        self._end_prose()
        self._after_call = False
        self.last_turn, self._streamed, self._view.retry_at = ended, [], 0.0
        checks, self._checks = self._checks, ()
        may_be_away = not self._was_asked or time.monotonic() - self._turn_began >= _LONG_TURN_S
        if may_be_away and ended.stop_reason != "aborted" and not wakes(self._agent.state.inbox):
            self._screen.call_back("It has finished" if ended.stop_reason == "completed" else "It has stopped early")
        if ended.files_changed:
            self._screen.show(blocks.styled(receipt_rows(checks), "dim"))
        if ended.error is not None:
            self._screen.show(blocks.failure(f"{ended.error.kind} error: {ended.error.message}"))
        elif ended.stop_reason == "aborted":
            self._screen.show(blocks.notice("Cancelled."))
        elif ended.stop_reason != "completed":
            self._screen.show(blocks.notice(early_end(ended.stop_reason, ended.detail)))
