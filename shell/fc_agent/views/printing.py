"""Writing to the user's terminal or pipes. Text from models and tools stays text."""

import os
import re
import select
import shutil
import threading
from collections.abc import Iterable
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

import orjson

from fc_agent.base.atomic import privately
from fc_agent.base.errors import SettingsError

STDOUT, STDERR = 1, 2

stdout_faults: set[str] = set()
"""Why output was lost, as to a full disk. A reader that has left, as `head` does, is no fault."""

# C0 and C1 controls but for tab and newline, and the marks that reverse the direction of text.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_UNESCAPED_IN_JSON = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]")


def inert(text: str) -> str:
    """`text` with every control character spelt out, so that a terminal shows it and does not obey it."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    line = inert(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"


def one_row(text: str, width: int) -> str:
    """Like `one_line`, but keeps the spaces that line up the columns of a list."""
    return text if text.isprintable() and len(text) <= width else one_line(text, width)


def json_line(value: Any, *, indent: bool = False) -> bytes:
    """Also escapes what a terminal would obey, and what `splitlines` would split at."""
    data = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE | (orjson.OPT_INDENT_2 if indent else 0))
    return data if data.isascii() else _UNESCAPED_IN_JSON.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), data)


def write(descriptor: int, data: bytes) -> bool:
    """False if the data could not be delivered, as when the reader has gone."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except OSError as error:
            if descriptor == STDOUT and not isinstance(error, BrokenPipeError):
                stdout_faults.add(error.strerror or str(error))
            return False
    return True


def write_to(path: str, data: bytes, option: str) -> bool:
    """Like `write`, but to the file that the user named with `option`. A dash means stdout."""
    if path == "-":
        return write(STDOUT, data)
    try:
        with open(path, "wb", opener=privately) as file:
            file.write(data)
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror}. Name another file with {option}.") from None
    return True


def text_line(text: str) -> bytes:
    return f"{inert(text)}\n".encode(errors="replace")


def print_text(text: str) -> None:
    write(STDOUT, text_line(text))


def print_error(text: str) -> None:
    write(STDERR, text_line(f"fc-agent: {text}"))


def print_warnings(*warnings: str) -> None:
    for warning in warnings:
        print_error(f"warning: {warning}")


class Printer:
    """Writes from a thread, in order, so that a slow reader never stalls the agent."""

    def __init__(self) -> None:
        self.lost_stdout = False
        self._queued = self._written = 0
        self._queue: SimpleQueue[tuple[int, bytes] | threading.Event | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._queue.put(None)
        self._thread.join()

    def put(self, descriptor: int, data: bytes) -> None:
        # Waking the thread costs more than a write that cannot block.
        if self._queued == self._written and len(data) <= select.PIPE_BUF and _has_room(descriptor):
            self._write(descriptor, data)
        else:
            self._queued += 1
            self._queue.put((descriptor, data))

    def note(self, text: str) -> None:
        self.put(STDERR, text_line(text))

    def drain(self) -> None:
        """Blocks until all so far is written."""
        self._queue.put(reached := threading.Event())
        reached.wait()

    def _work(self) -> None:
        while (item := self._queue.get()) is not None:
            if isinstance(item, threading.Event):
                item.set()
            else:
                self._write(*item)
                self._written += 1

    def _write(self, descriptor: int, data: bytes) -> None:
        if not write(descriptor, data) and descriptor == STDOUT:
            self.lost_stdout = True


def _has_room(descriptor: int) -> bool:
    """A terminal says that it has room as soon as one byte fits, so it is always left to the thread."""
    try:
        return not os.isatty(descriptor) and bool(select.select([], [descriptor], [], 0)[1])
    except OSError:
        return False


class Display(NamedTuple):
    """How wide a report on stdout may be, and whether it may have colour."""

    width: int
    colour: bool

    @classmethod
    def find(cls) -> "Display":
        colour = os.isatty(STDOUT) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        return cls(shutil.get_terminal_size((120, 24)).columns, colour)

    def show(self, lines: Iterable[str]) -> bool:
        """The lines may hold colour codes, so the caller must already have made their text `inert`."""
        return write(STDOUT, "".join(f"{line}\n" for line in lines).encode(errors="replace"))


def paint(text: str, code: str, colour: bool) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if colour and code and text else text
