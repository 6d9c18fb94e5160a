"""A screen that keeps the terminal's own scrollback. prompt_toolkit needs asyncio, so it has a thread to itself."""

import asyncio
import math
import os
import sys
import time
from base64 import b64encode
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

import trio
from prompt_toolkit.application import Application, get_app
from prompt_toolkit.data_structures import Point
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.history import History
from prompt_toolkit.input.typeahead import store_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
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
from prompt_toolkit.layout.screen import Screen as Raster
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from fc_agent.base.errors import SettingsError
from fc_agent.cli.terminal.blocks import output_lines
from fc_agent.cli.terminal.editor import Editor
from fc_agent.cli.terminal.rendering import ansi_lines
from fc_agent.cli.terminal.screen import Action, Block, Driven, Prose, Question, View
from fc_agent.views.printing import one_line, one_row

_STYLE = Style.from_dict(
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
_OUTPUT_LINES, _CALLS, _QUEUED, _OPTIONS, _THOUGHT_ROWS = 4, 4, 4, 9, 6
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b]2;\x1b\\\x1b[23;2t"
"""A terminal that keeps no stack of titles is left with an empty one, which mostly means its default."""
_CALLS_BACK = {"bell": "\a", "desktop": "\x1b]9;fc-agent: {}\x1b\\\a", "off": ""}
_TICK_S = 0.1


class _Panel:
    """The rows below the scrollback: unfinished prose, running calls or a question, the editor and the status."""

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
        return _tail(prose, size.columns, _THOUGHT_ROWS if prose.is_reasoning else max(size.rows - 12, 3))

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
            rows.append((style, f"{mark} {key:>{len(keys[-1])}}. {one_row(question.options[key], 400)}"))
        if (below := len(keys) - first - _OPTIONS) > 0:
            rows.append(("class:faint", f"  … {below} more"))
        return rows

    def _status(self) -> StyleAndTextTuples:
        view, width = self._view, get_app().output.get_size().columns - 1
        if question := self._editor.question:
            if question.takes_one_key:
                return [("class:faint", f"Press {question.hint} · Esc cancels")]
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
        """Longest first, since the status line takes the first that fits."""
        if self._view.queued:
            return "Up edits what is queued · Esc cancels", "Up edits · Esc cancels", "Up edits"
        if self._view.busy_since is not None:
            return "Enter steers · Alt+Enter queues · Esc cancels", "Esc cancels"
        return "/help · @file · !command · Shift+Tab: mode", "/help · @file · !command", "/help"


@lru_cache(maxsize=1)
def _tail(prose: Prose, width: int, height: int) -> ANSI:
    return ANSI("\n".join(ansi_lines(prose, width)[-height:]))


class _Output(Vt100_Output):
    """Erasing, printing and redrawing go out in one write, so nothing flickers."""

    is_held = False

    def flush(self) -> None:
        if not self.is_held:
            with suppress(OSError):  # The terminal has gone, and the input will end too.
                super().flush()

    def erase_down(self) -> None:
        """Erases from the second column. tmux takes an erase from the top corner as a clear, and saves the panel."""
        self.write_raw("\x1b[K\x1b[C\x1b[J\r")


class InlineScreen:
    """Its public methods are called on trio's thread. They queue blocks and errands, which the next redraw takes."""

    has_person, shows_typing, has_editor = True, False, True

    def __init__(self, history: History) -> None:
        self.view = View()
        self._blocks: deque[Block] = deque()
        self._errands: deque[Callable[[], None]] = deque()
        self._editor = Editor(self.view, history, self._act)
        self._panel = _Panel(self.view, self._editor)
        self._output = _Output(sys.stdout, Vt100_Output.from_pty(sys.stdout).get_size, enable_cpr=False)
        self._is_stopping = False
        self._title = ""
        if (way := os.environ.get("FC_AGENT_NOTIFY") or "bell") not in _CALLS_BACK:
            raise SettingsError(f"FC_AGENT_NOTIFY is {way!r}. Set it to one of: {', '.join(_CALLS_BACK)}.")
        self._call_back = _CALLS_BACK[way]
        self._drawn_size, self._cursor = self._output.get_size(), Point(0, 0)
        self._app: Application[None] = Application(
            self._panel.layout,
            _STYLE,
            key_bindings=self._editor.bindings(),
            output=self._output,
            erase_when_done=True,
            min_redraw_interval=0.03,
            terminal_size_polling_interval=None,  # Its answer to a resize leaves pieces of the panel behind.
            before_render=self._before_render,
            after_render=self._after_render,
        )
        self._app.ttimeoutlen = self._app.timeoutlen = 0.05  # How long Esc waits to see whether it means Alt.
        self._app.key_processor.before_key_press += self._editor.note_key
        self._app.key_processor.after_key_press += lambda sender: self._panel.focus()

    @property
    def width(self) -> int:
        return self._drawn_size.columns

    async def serve(self, controller: Driven) -> None:
        self._controller, self._token = controller, trio.lowlevel.current_trio_token()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._stop_when_cancelled)
            with trio.CancelScope(shield=True):  # The thread must get to restore the terminal.
                await trio.to_thread.run_sync(self._run, limiter=trio.CapacityLimiter(1))
            nursery.cancel_scope.cancel()

    def show(self, block: Block) -> None:
        self._blocks.append(block)
        self.refresh()

    def refresh(self) -> None:
        with suppress(RuntimeError):  # Its loop has just closed.
            self._app.invalidate()

    def call_back(self, why: str) -> None:
        self._soon(partial(self._output.write_raw, self._call_back.format(one_line(why, 100))))

    def copy(self, text: str) -> None:
        self._soon(partial(self._output.write_raw, f"\x1b]52;c;{b64encode(text.encode()).decode()}\x1b\\"))

    def give_back(self, text: str) -> None:
        self._soon(partial(self._editor.give_back, text))

    async def ask(self, question: Question) -> str | None:
        send, receive = trio.open_memory_channel[str | None](1)

        def reply(answer: str | None) -> None:
            self._token.run_sync_soon(send.send_nowait, answer)

        self._soon(partial(self._editor.pose, question, reply))
        if self.view.is_in_turn:
            self.call_back("It needs your answer")
        try:
            return await receive.receive()
        finally:
            self._soon(self._editor.withdraw)

    async def _stop_when_cancelled(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            self._is_stopping = True

    def _soon(self, errand: Callable[[], None]) -> None:
        self._errands.append(errand)
        self.refresh()

    # The rest runs in the screen's thread.

    def _run(self) -> None:
        def start_ticking() -> None:
            self._app.create_background_task(self._tick())

        with suppress(EOFError), self._app.input.raw_mode():
            self._take_early_keys()
            self._app.run(pre_run=start_ticking, handle_sigint=False, set_exception_handler=False)
        self._print_waiting()
        self._output.write_raw(_RESTORE_TITLE if self._title else "")
        self._output.flush()

    def _take_early_keys(self) -> None:
        """Until now the terminal has turned Enter into Ctrl-J. Only a final one sends, so that a paste stays whole."""
        keys = [key for some in iter(self._app.input.read_keys, []) for key in some]
        if keys and keys[-1].key == Keys.ControlJ:
            keys[-1] = KeyPress(Keys.Enter, "\r")
        store_typeahead(self._app.input, keys)

    async def _tick(self) -> None:
        was_moving = True
        while not self._is_stopping:
            is_moving = bool(self.view.busy_since or self._editor.question or self._editor.is_about_to_leave)
            if is_moving or was_moving or self._output.get_size() != self._drawn_size:
                self._app.invalidate()
            was_moving = is_moving
            await asyncio.sleep(_TICK_S)
        if not self._app.is_done:
            self._app.exit()

    def _act(self, action: Action) -> None:
        self._token.run_sync_soon(self._controller.act, action)

    def _before_render(self, app: Application[None]) -> None:
        if not self._errands:
            self._editor.open_answer_if_quiet()
        while self._errands:
            self._errands.popleft()()
        self._panel.focus()
        self._retitle()
        before, self._drawn_size = self._drawn_size, self._output.get_size()
        if self._blocks or self._drawn_size != before:
            self._output.is_held = True
            self._output.write_raw(_BEGIN_FRAME)
            drawn = app.renderer.last_rendered_screen
            if drawn and self._drawn_size.columns < before.columns and _rewraps():
                self._output.cursor_up(_rows_gained(drawn, self._cursor, self._drawn_size.columns))
            app.renderer.erase()
            self._print_waiting()

    def _retitle(self) -> None:
        state = "Needs you" if self._editor.question else "Working" if self.view.is_in_turn else "Ready"
        if (title := one_line(f"{state} · {self.view.workspace.name} · fc-agent", 100)) != self._title:
            self._output.write_raw(f"{'' if self._title else _SAVE_TITLE}\x1b]2;{title}\x1b\\")
            self._title = title

    def _after_render(self, app: Application[None]) -> None:
        if drawn := app.renderer.last_rendered_screen:
            self._cursor = drawn.get_cursor_position(app.layout.current_window)
        if self._output.is_held:
            self._output.is_held = False
            self._output.write_raw(_END_FRAME)
            self._output.flush()

    def _print_waiting(self) -> None:
        width = self._output.get_size().columns
        while self._blocks:
            self._output.write_raw("".join(f"{line}\r\n" for line in ansi_lines(self._blocks.popleft(), width)))


def _rewraps() -> bool:
    """Whether a window that narrows wraps its long rows. xterm cuts them, unless a multiplexer runs inside it."""
    return "XTERM_VERSION" not in os.environ or "TMUX" in os.environ or "STY" in os.environ


def _rows_gained(drawn: Raster, cursor: Point, width: int) -> int:
    """How much further the panel's top is from the cursor, once the terminal has wrapped it to `width`."""
    rows = (drawn.data_buffer[y] for y in range(cursor.y))
    ends = (max((x for x, cell in row.items() if cell.char != " "), default=0) for row in rows)
    return sum(end // width for end in (*ends, cursor.x))
