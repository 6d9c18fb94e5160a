"""Server-sent events, framed on bytes: text would also split at U+2028, which JSON strings may hold."""

import re
from typing import NamedTuple

MAX_EVENT_BYTES = 32 * 2**20

_BOM = b"\xef\xbb\xbf"
_IGNORED_FIELDS = (b"", b"id", b"retry")
_ONE_EVENT = re.compile(rb"(?:event: (\S+)\r?\n)?data: ([^\r\n]*)\r?\n\r?\n")


class Event(NamedTuple):
    name: bytes
    data: bytes


class Framer:
    """Turns chunks into events, in linear time and with the same result however the bytes are chunked."""

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self.stray = bytearray()
        """The lines that are not SSE: a whole JSON body, a bare error, a proxy's page."""
        self.overflowed = False
        """An event, or `stray`, passed the limit. Nothing after it is read."""
        self._limit = limit
        self._line = bytearray()
        self._after_cr = False
        self._name = b""
        self._data = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        if not chunk or self.overflowed:
            return []
        is_between_events = not (self._line or self._data or self._name or self._after_cr or self.stray)
        if is_between_events and len(chunk) <= self._limit and (whole := _ONE_EVENT.fullmatch(chunk)):
            return [Event(whole[1] or b"", whole[2])]  # Nearly every chunk of a real stream is just that.
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        events: list[Event] = []
        for line in lines:
            if not self._fits(len(line)):
                return events
            self._take(line.removeprefix(_BOM), events)
        if self._fits(len(self._line) + len(rest)):
            self._line += rest
        return events

    def finish(self) -> list[Event]:
        """The last event, if the stream ended without its blank line."""
        self._after_cr = False
        return self.feed(b"\n\n")

    def _fits(self, size: int) -> bool:
        self.overflowed = size + len(self._data) + len(self.stray) > self._limit
        return not self.overflowed

    def _take(self, line: bytes, events: list[Event]) -> None:
        field, _, value = line.partition(b":")
        if not line:
            if self._data:
                events.append(Event(self._name, bytes(self._data[:-1])))
            self._name = b""
            self._data.clear()
        elif field == b"data":
            self._data += value.removeprefix(b" ")
            self._data += b"\n"
        elif field == b"event":
            self._name = value.strip()
        elif field not in _IGNORED_FIELDS:
            self.stray += line + b"\n"
