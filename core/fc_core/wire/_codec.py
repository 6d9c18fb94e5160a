"""Requests to bytes, encoding each message once."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from itertools import compress, count
from operator import is_not

import orjson
from attrs import evolve, field, frozen
from returns.functions import raise_exception

from fc_core.config import Header, ModelRequest, Route
from fc_core.messages import Message, SystemMessage, UserMessage
from fc_core.wire._alternation import alternated
from fc_core.wire._dialect import Cursor, Envelope, as_user_message, has_text, load
from fc_core.wire._quirks import EFFORTS, Quirks
from fc_core.wire._schemas import standard

_UNSEEN_IMAGE = "[An image was here, but this model cannot see images.]"


@frozen
class HttpRequest:
    path: str
    """To append to the base URL."""
    headers: Mapping[str, str]
    body: bytes = field(repr=False)


class Codec:
    """Encodes the requests of one conversation. What it remembers changes its speed, never its output."""

    def __init__(self) -> None:
        self._history: _History | None = None

    def encode(self, request: ModelRequest) -> HttpRequest:
        """Raises ValueError if the route's dialect or quirks are not valid."""
        route = request.header.route
        # Taken out while it changes, so that an exception cannot leave half an update behind.
        history, self._history = self._history, None
        if history is None or history.route != route:
            history = _History(route)
        history.become(request.messages)
        envelope = history.envelope_for(request.header, request.cache_key)
        body = history.inside(envelope)
        self._history = history
        accept = "text/event-stream" if history.quirks.stream else "application/json"
        extra = {name.lower(): value for name, value in history.quirks.headers.items()}
        headers = {"content-type": "application/json", "accept": accept, **envelope.headers, **extra}
        return HttpRequest(envelope.path, headers, body)


class _History:
    """The messages as one route spells them, in one buffer that can be cut back to any message."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.dialect = load(route.dialect)
        self.quirks = _quirks(route)
        self._messages: tuple[Message, ...] = ()
        self._cursors = [Cursor()]
        self._buffer = bytearray()
        self._last: tuple[Header, str, Envelope] | None = None
        # BytesIO hands out its bytes without a copy, and copies them before a write only if someone still holds them.
        self._body = BytesIO()
        self._opening = b""
        self._reusable = 0
        """The last body begins with `_opening` and this much of the buffer."""

    def envelope_for(self, header: Header, cache_key: str) -> Envelope:
        if self._last is None or self._last[0] is not header or self._last[1] != cache_key:
            quirks = _quirks(header.route)
            self._last = header, cache_key, self.dialect.envelope(_fit_header(header, quirks), quirks, cache_key)
        return self._last[2]

    def become(self, messages: tuple[Message, ...]) -> None:
        if self.quirks.alternate_roles:
            messages = alternated(messages, self._messages)
        # By identity, in C. Equality would not do: arguments that differ in key order, or as 1 and true, are equal.
        changes = compress(count(), map(is_not, self._messages, messages))
        kept = next(changes, min(len(self._messages), len(messages)))
        del self._cursors[kept + 1 :]
        del self._buffer[self._cursors[-1].size :]
        self._reusable = min(self._reusable, len(self._buffer))
        for message in messages[kept:]:
            fitted = _fit_message(message, self.route)
            data, cursor = self.dialect.append(self._cursors[-1], fitted, self.route, self.quirks)
            self._buffer += data
            self._cursors.append(cursor)
        self._messages = messages

    def inside(self, envelope: Envelope) -> bytes:
        """The whole body: the last one, rewritten from where they differ."""
        cursor, body, view = self._cursors[-1], self._body, memoryview(self._buffer)
        before, after = self.dialect.close(envelope.head, cursor)
        opening, unmarked = envelope.head + before, min(cursor.breakpoints, default=len(view))
        start = min(self._reusable, unmarked) if opening == self._opening else 0
        self._opening, self._reusable = opening, unmarked
        body.seek(0)
        body.write(opening)
        body.seek(len(opening) + start)
        for offset in cursor.breakpoints:
            body.writelines((view[start:offset], envelope.marker))
            start = offset
        body.writelines((view[start:], after, envelope.tail))
        body.truncate()
        return body.getvalue()


def auth_headers(route: Route, key: str) -> dict[str, str]:
    """The headers that carry `key`. A local server needs none, so an empty key gives none."""
    if not key:
        return {}
    auth = _quirks(route).auth
    name = load(route.dialect).key_header if auth == "dialect" else "api-key" if auth == "api-key" else ""
    return {name: key} if name else {"authorization": f"Bearer {key}"}


def blocks(dialect: str, body: bytes) -> list[bytes]:
    """A request as a prefix cache sees it. One request extends another if `new[:len(old)] == old`."""
    return [orjson.dumps(block) for block in load(dialect).blocks(orjson.loads(body))]


def _quirks(route: Route) -> Quirks:
    read = Quirks.read(route.quirks)
    return read.alt(lambda problem: raise_exception(ValueError(f"provider {route.provider!r}: {problem}"))).unwrap()


# Cutting a request down to what its route takes, before any dialect spells it


def _fit_header(header: Header, quirks: Quirks) -> Header:
    effort = _nearest(header.call.effort, quirks.efforts)
    takes_temperature = quirks.temperature and (quirks.temperature_with_effort or effort in (None, "none"))
    temperature = header.call.temperature if takes_temperature else None
    if quirks.standard_schemas:
        header = evolve(header, tools=tuple(evolve(t, parameters=standard(t.parameters)) for t in header.tools))
    return evolve(header, call=evolve(header.call, effort=effort, temperature=temperature))


def _fit_message(message: Message, route: Route) -> Message:
    if isinstance(message, SystemMessage) and not (route.system_in_history and has_text(message.text)):
        return as_user_message(message)
    if route.vision or not isinstance(message, UserMessage) or not message.images:
        return message
    return evolve(message, text=(f"{_UNSEEN_IMAGE}\n" * len(message.images) + message.text).rstrip(), images=())


def _nearest(effort: str | None, taken: Sequence[str]) -> str | None:
    if not (effort and taken):
        return None
    if effort in taken or effort not in EFFORTS:  # A word that is new to us is for the vendor to judge.
        return effort
    # The higher of two that are equally near, so that a little reasoning never becomes none.
    wanted = EFFORTS.index(effort)
    return min(taken, key=lambda level: (abs(EFFORTS.index(level) - wanted), -EFFORTS.index(level)))
