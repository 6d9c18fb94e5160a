"""A screen without colour or cursor movement: one line in, one turn out."""

import os
import termios
from contextlib import suppress

import trio
from rich.text import Text

from fc_agent import AgentError
from fc_agent.cli.terminal.screen import Action, Block, Driven, Question, View
from fc_agent.views.calls import LINE_WIDTH
from fc_agent.views.printing import STDERR, STDOUT, Printer, inert, text_line


class PlainScreen:
    has_editor = False

    def __init__(self, printer: Printer, *, reads_input: bool) -> None:
        self.view = View()
        self.has_person = os.isatty(0)
        self.shows_typing = self.has_person and os.isatty(STDOUT)
        self._printer, self._unread, self._has_ended = printer, b"", not reads_input
        self._reading = trio.StrictFIFOLock()
        self._idle_read = trio.CancelScope()

    @property
    def width(self) -> int:
        return (self.shows_typing and os.get_terminal_size(STDOUT).columns) or LINE_WIDTH

    async def serve(self, controller: Driven) -> None:
        while True:
            await controller.settled()
            with trio.CancelScope() as self._idle_read:
                if (line := await self._read("\n> ")) is None or self._printer.lost_stdout:
                    return
                if line:
                    controller.act(Action("send", line))

    def show(self, block: Block) -> None:
        if isinstance(block, Text):
            self._printer.put(STDOUT, text_line(block.plain))
        else:
            self._printer.put(STDOUT, text_line(f"\n{'(thinking) ' * block.is_reasoning}{block.source}"))

    def refresh(self) -> None:
        """Nothing here changes once it is printed."""

    def call_back(self, why: str) -> None:
        """Only text is written here."""

    def copy(self, text: str) -> None:
        raise AgentError("Plain operation writes no escape sequences, so it cannot reach the clipboard.")

    def give_back(self, text: str) -> None:
        self._printer.put(STDOUT, text_line(f"Not sent: {text}"))

    async def ask(self, question: Question) -> str | None:
        if not self.has_person:
            return None
        self._idle_read.cancel()  # A background job may have started this turn.
        await trio.to_thread.run_sync(self._printer.drain)
        self._unread = b""
        with suppress(termios.error):
            termios.tcflush(0, termios.TCIFLUSH)  # Keys typed earlier were not an answer to this.
        options = "".join(f"\n{key:>3}. {label}" for key, label in question.options.items())
        return await self._read(f"{question.title}{options}\nAnswer ({question.hint or 'in words'}): ") or None

    async def _read(self, prompt: str) -> str | None:
        async with self._reading:
            if self.has_person:
                self._printer.put(STDOUT if self.shows_typing else STDERR, inert(prompt).encode(errors="replace"))
            while b"\n" not in self._unread and not self._has_ended:
                if not (data := await _more_input()):
                    self._has_ended = not self.has_person  # A terminal can be read again after Ctrl-D.
                    break
                self._unread += data
            if not self._unread:
                return None
            line, _, self._unread = self._unread.partition(b"\n")
            return line.decode("utf-8-sig", errors="replace").strip()


async def _more_input() -> bytes:
    try:
        with suppress(PermissionError):  # A file cannot be waited for, and need not be.
            await trio.lowlevel.wait_readable(0)
        return os.read(0, 65_536)
    except OSError:
        return b""
