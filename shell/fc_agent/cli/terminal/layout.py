"""The few lines below the scrollback that are redrawn: live work, the queue, the editor and the status line."""

import math
import time
from functools import lru_cache

from prompt_toolkit.application import get_app
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.dimension import Dimension
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from fc_agent.cli.terminal.blocks import output_lines
from fc_agent.cli.terminal.editor import Editor
from fc_agent.cli.terminal.rendering import ansi_lines
from fc_agent.cli.terminal.screen import Prose, View
from fc_agent.views.printing import one_line

STYLE = Style.from_dict(
    {
        "faint": "ansibrightblack",
        "accent": "ansicyan bold",
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default ansicyan reverse",
        "completion-menu.meta.completion": "bg:default ansibrightblack",
        "completion-menu.meta.completion.current": "bg:default ansicyan",
    }
)
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_OUTPUT_LINES, _CALLS, _QUEUED, _OPTIONS, _LIVE_CHARS = 4, 4, 4, 9, 20_000


class Panel:
    def __init__(self, view: View, editor: Editor) -> None:
        self._view, self._editor = view, editor
        search = SearchToolbar()
        self._draft = Window(
            BufferControl(editor.draft, search_buffer_control=search.control, preview_search=True),
            get_line_prefix=lambda line, wrap: [("class:accent", "  " if line or wrap else "› ")],
            height=Dimension(min=1, max=10),
            wrap_lines=True,
            dont_extend_height=True,
        )
        self._answer = Window(
            BufferControl(editor.answer),
            get_line_prefix=lambda line, wrap: [("ansiyellow bold", "" if line or wrap else "Answer: ")],
            wrap_lines=True,
            dont_extend_height=True,
        )
        answering = Condition(lambda: editor.is_answering)
        rows: list[AnyContainer] = [
            ConditionalContainer(
                Window(FormattedTextControl(self._prose), dont_extend_height=True),
                Condition(lambda: bool(view.unfinished.source.strip())),
            ),
            Window(FormattedTextControl(self._activity), dont_extend_height=True, wrap_lines=True),
            Window(height=1, char="─", style="class:faint"),
            ConditionalContainer(self._draft, ~answering),
            ConditionalContainer(self._answer, answering),
            search,
            Window(height=1, char="─", style="class:faint"),
            CompletionsMenu(max_height=8),
            Window(FormattedTextControl(self._status), height=1),
            Window(),  # The panel never shrinks between prints; what it no longer needs stays blank down here.
        ]
        self.layout = Layout(HSplit(rows), self._draft)

    def focus(self) -> None:
        if self._editor.is_answering:
            self.layout.focus(self._answer)
        elif self.layout.has_focus(self._answer):
            self.layout.focus(self._draft)

    def _prose(self) -> ANSI:
        size, prose = get_app().output.get_size(), self._view.unfinished
        return _tail(prose._replace(source=prose.source[-_LIVE_CHARS:]), size.columns, max(size.rows - 12, 3))

    def _activity(self) -> StyleAndTextTuples:
        width = max(get_app().output.get_size().columns - 1, 20)
        rows = self._question() if self._editor.question else self._work(width)
        for when, text in self._view.queued[-_QUEUED:]:
            rows.append(("ansicyan", one_line(f"↳ {when}: {text[:width]}", width)))
        return [(style, f"\n{text}") for style, text in rows]

    def _work(self, width: int) -> list[tuple[str, str]]:
        view, now = self._view, time.monotonic()
        if (since := view.busy_since) is None:
            return []
        rows = []
        calls = view.calls
        for summary, output in calls[:_CALLS]:
            rows.append(("bold", one_line(f"○ {summary}", width)))
            lines = output_lines(output)[-(_OUTPUT_LINES if len(calls) == 1 else 1) :]
            rows += [("class:faint", f"  {one_line(line, width - 2)}") for line in lines]
        doing = f"Retrying in {math.ceil(view.retry_at - now)} s" if view.retry_at > now else view.todo or "Working"
        spinner = _SPINNER[int(now * 10) % len(_SPINNER)]
        return [*rows, ("ansimagenta", one_line(f"{spinner} {doing} · {now - since:.0f} s", width))]

    def _question(self) -> list[tuple[str, str]]:
        question, chosen = self._editor.question, self._editor.answer.text.lower()
        assert question is not None
        keys = list(question.options)
        first = max(0, keys.index(chosen) + 1 - _OPTIONS) if chosen in keys else 0
        rows = [("bold", one_line(question.title, 200))] if question.title else []
        for key in keys[first : first + _OPTIONS]:
            style, mark = ("class:accent", "›") if key == chosen else ("", " ")
            rows.append((style, f"{mark} {key}. {one_line(question.options[key], 400)}"))
        if (below := len(keys) - first - _OPTIONS) > 0:
            rows.append(("class:faint", f"  … {below} more"))
        return rows

    def _status(self) -> StyleAndTextTuples:
        view, width = self._view, get_app().output.get_size().columns - 1
        if question := self._editor.question:
            return [("class:faint", f"Type {question.hint or 'your answer'}, then Enter · Esc cancels")]
        if self._editor.is_about_to_leave:
            return [("ansiyellow", "Press Ctrl-C again to leave")]
        figures = "".join(f" · {each}" for each in view.figures)
        model = one_line(view.model, max(width - len(view.mode + figures) - 3, 8))
        room = width - len(f"{model} · {view.mode}{figures}")
        hint = next((each for each in self._hints() if len(each) + 2 <= room), "")
        mode_style = "ansired bold" if view.mode == "danger" else "ansigreen"
        return [("", f"{model} · "), (mode_style, view.mode), ("class:faint", figures + hint.rjust(room))]

    def _hints(self) -> tuple[str, ...]:
        """The longest first."""
        if self._view.queued:
            return "Up edits what is queued · Esc cancels", "Up edits"
        if self._view.busy_since is not None:
            return "Enter steers · Alt+Enter queues · Esc cancels", "Esc cancels"
        return "/help · @file · !command", "/help"


@lru_cache(maxsize=1)
def _tail(prose: Prose, width: int, height: int) -> ANSI:
    return ANSI("\n".join(ansi_lines(prose, width)[-height:]))
