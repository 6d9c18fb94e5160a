"""One response's bytes to an answer or a failure."""

from collections.abc import Mapping

from attrs import evolve

from fc_core.config import Route
from fc_core.messages import AssistantMessage
from fc_core.outcomes import Answer, Failed
from fc_core.usage import Usage
from fc_core.wire._dialect import load
from fc_core.wire._errors import classify, excerpt
from fc_core.wire._lenient_json import as_objects, loads
from fc_core.wire._reader import MAX_CALLS, TOO_MANY_CALLS, Delta
from fc_core.wire._text_calls import with_text_calls
from fc_core.wire.sse import MAX_EVENT_BYTES, Event, Framer

_MAX_ERROR_BYTES = 2**18
_MAX_RESPONSE_BYTES = 256 * 2**20
_MAX_EVENTS = 500_000
_MAX_LINES = 8 * _MAX_EVENTS
"""Blank lines and comments are no events, but each costs time."""


class Decoder:
    """Reads one response. No bytes make it raise. `headers` has lower-case names."""

    def __init__(self, route: Route, status: int, headers: Mapping[str, str]) -> None:
        self._origin = route.key
        self._text_calls = route.text_calls
        self._status = status
        self._headers = headers
        self._reader = load(route.dialect).reader()
        self._framer = Framer()
        self._error_body = None if 200 <= status < 300 else bytearray()
        self._saw_event = False
        self._bytes = self._events = self._lines = 0

    @property
    def usage(self) -> Usage:
        """As reported so far. `finish` may add to it."""
        return self._reader.usage

    @property
    def is_full(self) -> bool:
        """A limit is reached. Stop reading, since the body may never end, and call `finish`."""
        return self._reader.overran or self._framer.overflowed or len(self._error_body or b"") >= _MAX_ERROR_BYTES

    @property
    def is_settled(self) -> bool:
        """The outcome is known, so `finish` gives it even if the connection breaks or falls silent now."""
        return self._error_body is not None or self._reader.failure is not None or self._reader.ended

    def feed(self, chunk: bytes) -> list[Delta]:
        self._bytes += len(chunk)
        self._lines += max(chunk.count(b"\n"), chunk.count(b"\r"))
        if self._lines > _MAX_LINES:
            self._reader.overrun(f"The response passed the limit of {_MAX_LINES:,} lines.")
        if self._error_body is not None:
            self._error_body += chunk[: _MAX_ERROR_BYTES - len(self._error_body)]
        elif self._reader.failure is None:
            for event in self._framer.feed(chunk):
                self._read(event)
        if self._bytes > _MAX_RESPONSE_BYTES:
            self._reader.overrun(f"The response passed the limit of {_MAX_RESPONSE_BYTES >> 20} MB.")
        deltas, self._reader.deltas = self._reader.deltas, []
        return deltas

    def partial(self) -> Answer:
        """What a cancelled stream keeps: its text and reasoning, and none of its calls."""
        return Answer(AssistantMessage(self._reader.prose_parts(), self._origin), interrupted=True)

    def finish(self) -> Answer | Failed:
        """The outcome, once the body has ended."""
        if self._error_body is not None:
            return self._failure(bytes(self._error_body))
        for event in self._framer.finish():
            self._read(event, maybe_cut=True)
        self._read_stray()
        reader = self._reader
        if reader.failure is not None:
            return evolve(reader.failure, status=self._status)
        if reader.stop is None:
            return self._unfinished()
        message = AssistantMessage(reader.parts(), self._origin)
        if self._text_calls and reader.stop != "refusal":
            message = with_text_calls(message)
            if len(message.calls) > MAX_CALLS:
                return Failed("server", TOO_MANY_CALLS, self._status, should_retry=False)
        return Answer(message, "tool_calls" if reader.stop == "stop" and message.calls else reader.stop)

    def _read(self, event: Event, *, maybe_cut: bool = False) -> None:
        reader = self._reader
        if reader.failure is not None:
            return
        self._events += 1
        if self._events > _MAX_EVENTS:
            reader.overrun(f"The response passed the limit of {_MAX_EVENTS:,} events.")
            return
        value = None if event.data == b"[DONE]" else loads(event.data)
        if isinstance(value, dict):
            self._saw_event = True
            error = value if event.name == b"error" else reader.error_in(value) if b"error" in event.data else None
            reader.read_event(value)  # An error, too, may carry usage.
            if error is not None:
                reader.failure = classify(self._status, self._headers, error, event.data)
        elif event.data == b"[DONE]":
            reader.ended = True
        elif event.name == b"error":
            reader.failure = self._failure(event.data)
        elif event.data.lstrip().startswith(b"{"):
            self._saw_event = True
            if not maybe_cut:  # Skipping it could drop a piece from the middle of a file that the model is writing.
                reader.failure = Failed("transport", f"The stream held a broken event: {excerpt(event.data)}")

    def _read_stray(self) -> None:
        reader = self._reader
        if reader.failure is not None:
            return
        if self._framer.overflowed:
            reader.overrun(f"One event of the response passed the limit of {MAX_EVENT_BYTES >> 20} MB.")
        elif self._framer.stray.startswith(b"error:"):  # Older llama.cpp has this field in place of `data`.
            reader.failure = self._failure(bytes(self._framer.stray).removeprefix(b"error:"))
        elif stray := bytes(self._framer.stray):
            value = loads(stray)
            # Gemini's stream is one array when a proxy drops `alt=sse`.
            for body in as_objects(value if isinstance(value, list) else [value]):
                if (error := reader.error_in(body)) is not None:
                    reader.failure = classify(self._status, self._headers, error, stray)
                elif not self._saw_event:
                    reader.read_whole(body)

    def _failure(self, body: bytes) -> Failed:
        return classify(self._status, self._headers, loads(body.removeprefix(b"data:")), body)

    def _unfinished(self) -> Failed:
        if self._saw_event:
            return Failed("transport", "The stream ended before the answer did.", self._status)
        if text := excerpt(bytes(self._framer.stray)):
            reason = f"The response is not a model's answer; check the base URL and any proxy. It says: {text}"
            return Failed("empty_response", reason, self._status)
        return Failed("empty_response", "The provider sent an empty response.", self._status)
