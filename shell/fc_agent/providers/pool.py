"""An httpx transport that keeps connections open between requests.

httpx's own would not do for two reasons. It looks at all of its connections on every request, which is slow when
hundreds of agents share it. And it fails a request if the server has just dropped the idle connection that it chose.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import httpcore
import httpx
import trio

Connection: TypeAlias = httpcore.AsyncConnectionInterface

_DROPPED = (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError)
_ERRORS = (
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    httpcore.TimeoutException,
    httpcore.UnsupportedProtocol,
)


class Pool(httpx.AsyncBaseTransport):
    def __init__(self, new_connection: Callable[[httpcore.Origin], Connection]) -> None:
        self._new_connection = new_connection
        self._open: set[Connection] = set()
        self._idle: dict[object, list[Connection]] = defaultdict(list)
        """By server. The last was used last, so it is the likeliest to be alive."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if request.url.scheme not in ("http", "https"):
            raise httpx.UnsupportedProtocol("The URL must start with http:// or https://.")
        url = core_url(request.url)
        sent = httpcore.Request(
            request.method, url, headers=request.headers.raw, content=request.stream, extensions=request.extensions
        )
        idle = self._idle[url.scheme, url.host, url.port]
        while idle:
            if (connection := idle.pop()).has_expired():
                await self._close(connection)
                continue
            try:
                return await self._send(sent, connection, idle)
            except _DROPPED:
                continue
        self._open.add(connection := self._new_connection(url.origin))
        return await self._send(sent, connection, idle)

    async def aclose(self) -> None:
        self._idle.clear()
        for connection in list(self._open):
            await self._close(connection)

    async def _send(self, request: httpcore.Request, connection: Connection, idle: list[Connection]) -> httpx.Response:
        try:
            with _as_httpx_errors():
                response = await connection.handle_async_request(request)
        except BaseException:
            await self._close(connection)
            raise
        body = _Body(response, partial(self._release, connection, idle))
        return httpx.Response(response.status, headers=response.headers, stream=body, extensions=response.extensions)

    async def _release(self, connection: Connection, idle: list[Connection]) -> None:
        if connection.is_available():
            idle.append(connection)
        else:
            await self._close(connection)

    async def _close(self, connection: Connection) -> None:
        self._open.discard(connection)
        with trio.CancelScope(shield=True):
            await connection.aclose()


class _Body(httpx.AsyncByteStream):
    """httpx closes it once."""

    def __init__(self, response: httpcore.Response, release: Callable[[], Awaitable[None]]) -> None:
        self._stream: Any = response.stream
        self._release = release

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            async for chunk in self._stream:
                yield chunk

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await self._stream.aclose()
            await self._release()


def core_url(url: httpx.URL) -> httpcore.URL:
    return httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    """httpx has an error of the same name for each of httpcore's."""
    try:
        yield
    except _ERRORS as error:
        raise getattr(httpx, type(error).__name__)(str(error)) from error
