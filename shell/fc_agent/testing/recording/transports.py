"""An httpx transport that answers from the exchanges of a recording."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from difflib import unified_diff
from hashlib import sha256
from itertools import islice

import httpx
import orjson
import trio

from fc_agent.testing.recording.conversation import Gist, Request, Result
from fc_agent.testing.recording.format import Exchange, damaged
from fc_agent.testing.recording.masking import Mask

_KEPT_OF_REQUEST = ("anthropic-version", "anthropic-beta")
_BASES = 8
"""How many requests back the base of a body may lie."""


def _heading(request: httpx.Request, mask: Mask) -> tuple[str, dict[str, str]]:
    headers = {name: request.headers[name] for name in _KEPT_OF_REQUEST if name in request.headers}
    return mask.text(f"{request.method} {request.url.raw_path.decode()}"), headers


class Player(httpx.AsyncBaseTransport):
    """Answers each request with the first unused exchange whose request is the same. It opens no connection.

    With a `gist`, a request that differs only in fc-agent's own wording will do as well.
    """

    def __init__(
        self, exchanges: Sequence[Exchange], mask: Mask, gist: Gist | None, on_stop: Callable[[], None]
    ) -> None:
        """`on_stop` is called when a request differs, and when a response has no more to say but does not end."""
        self.mismatch: str | None = None
        self.reworded = 0
        self.failures: set[str] = set()
        """The outputs of the calls that have failed, masked. Not every dialect marks them."""
        self._exchanges, self._mask, self._gist, self._on_stop = exchanges, mask, gist, on_stop
        self._unused = set(range(len(exchanges)))
        self._by_request: dict[bytes, list[int]] = defaultdict(list)
        for number, (exchange, body) in enumerate(zip(exchanges, _bodies(exchanges), strict=True)):
            self._by_request[_key(exchange.request, exchange.request_headers, body)].append(number)
        self._by_gist = self._indexed(gist) if gist else {}

    @property
    def unused(self) -> int:
        return len(self._unused)

    def wrap(self, _: httpx.AsyncBaseTransport) -> httpx.AsyncBaseTransport:
        return self

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        line, headers = _heading(request, self._mask)
        body = self._mask.request(request.content)
        number = next((each for each in self._by_request[_key(line, headers, body)] if each in self._unused), None)
        if number is None and (number := self._reworded(line, body)) is not None:
            self.reworded += 1
        if number is None:
            self.mismatch = self.mismatch or self._explain(line, headers, body)
            self._on_stop()
            raise httpx.ConnectError("the recording has no such request")
        self._unused.remove(number)
        exchange = self._exchanges[number]
        played = _Played(exchange, self._mask.expand(exchange.response, in_json=True).encode(), self._on_stop)
        if exchange.status is None:
            await played.end()
        return httpx.Response(exchange.status or 200, headers=exchange.headers, stream=played)

    def results(self) -> Iterator[Result]:
        return (result for request in _requests(self._exchanges) for result in request.results)

    def _reworded(self, line: str, body: str) -> int | None:
        """Subagents and side calls can have one gist. Then the most alike is taken, and of those the first."""
        if self._gist is None:
            return None
        request = Request.read(body)
        texts, lines = set(map(hash, request.texts)), self._gist.lines(line, request, self._has_failed)
        fitting = [each for each in self._by_gist.get(_digest(lines), ()) if each[0] in self._unused]
        return min(fitting, key=lambda each: len(each[1] ^ texts))[0] if fitting else None

    def _indexed(self, gist: Gist) -> Mapping[bytes, list[tuple[int, set[int]]]]:
        found = defaultdict(list)
        for number, request in enumerate(_requests(self._exchanges)):
            lines = gist.lines(self._exchanges[number].request, request, _had_failed)
            found[_digest(lines)].append((number, set(map(hash, request.texts))))
        return found

    def _has_failed(self, result: Result) -> bool:
        return result.output in self.failures if result.is_error is None else result.is_error

    def _explain(self, line: str, headers: Mapping[str, str], body: str) -> str:
        total = len(self._exchanges)
        if not self._unused:
            return f"Request {total + 1} is not in the recording, which has {total}."
        number = min(self._unused)
        exchange = self._exchanges[number]
        recorded = next(islice(_bodies(self._exchanges), number, None))
        if self._gist is None:
            then, now = _readable(exchange.request, exchange.request_headers, recorded), _readable(line, headers, body)
        else:
            then = _short(self._gist.lines(exchange.request, Request.read(recorded), _had_failed))
            now = _short(self._gist.lines(line, Request.read(body), self._has_failed))
        diff = [line for line in unified_diff(then, now, "recorded", "now", lineterm="", n=2) if line[:2] != "@@"]
        shown = diff[:30] + ["(and more)"] * (len(diff) > 30) or ["The two differ only in their JSON's spelling."]
        return "\n".join([f"Request {number + 1} of {total} differs.", *shown])


class _Played(httpx.AsyncByteStream):
    def __init__(self, exchange: Exchange, body: bytes, on_stall: Callable[[], None]) -> None:
        self._exchange, self._body, self._on_stall = exchange, body, on_stall

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._body
        await self.end()

    async def end(self) -> None:
        if self._exchange.ending == "failed":
            raise httpx.ReadError(self._exchange.error)
        if self._exchange.ending == "abandoned":
            self._on_stall()
            await trio.sleep_forever()


def _bodies(exchanges: Sequence[Exchange]) -> Iterator[str]:
    recent: dict[int | None, str] = {None: ""}
    for number, exchange in enumerate(exchanges):
        body = exchange.body
        if body.base not in recent:
            raise damaged(f"exchange {number + 1} builds on a request that is missing")
        base = recent[body.base]
        recent[number] = base[: body.head] + body.text + base[len(base) - body.tail :]
        recent.pop(number - _BASES, None)
        yield recent[number]


def _requests(exchanges: Sequence[Exchange]) -> Iterator[Request]:
    for number, body in enumerate(_bodies(exchanges), 1):
        try:
            yield Request.read(body)
        except ValueError as error:
            raise damaged(f"request {number} cannot be read: {error}") from None


def _had_failed(result: Result) -> bool:
    return result.had_failed


def _digest(lines: Iterable[str]) -> bytes:
    return sha256(orjson.dumps(list(lines))).digest()


def _key(line: str, headers: Mapping[str, str], body: str) -> bytes:
    return sha256(orjson.dumps([line, sorted(headers.items()), body])).digest()


def _readable(line: str, headers: Mapping[str, str], body: str) -> list[str]:
    try:
        text = orjson.dumps(orjson.loads(body), option=orjson.OPT_INDENT_2).decode()
    except ValueError:
        text = body
    rows = [line, *(f"{name}: {value}" for name, value in headers.items()), *re.split(r"\n *|(?<=\\n)", text)]
    return _short(rows)


def _short(rows: Iterable[str]) -> list[str]:
    """Short lines, so that a diff of them shows the place and little else."""
    return [row[at : at + 160] for row in rows for at in range(0, len(row), 160)]
