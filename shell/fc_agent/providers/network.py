"""The way to one server: through which proxy, trusting which certificates, and what to say when that fails."""

import os
import socket
import ssl
from collections.abc import AsyncIterator
from importlib.util import find_spec
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx
import trio

from fc_agent.providers.pool import Pool, core_url
from fc_core.outcomes import Failed

NETWORK_ERRORS = (httpx.RequestError, httpx.InvalidURL, OSError, UnicodeError)

_SIP_BYTES = 128
_IDLE_S = 120
# Probes keep a router from forgetting a quiet connection, and reveal one that it has forgotten.
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPALIVE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 6))
    if hasattr(socket, name)
]


class _MisconfiguredError(OSError):
    """The message says what to change."""


def new_client(url: str) -> httpx.AsyncClient:
    return httpx.AsyncClient(transport=new_transport(url), timeout=None)


def new_transport(url: str) -> httpx.AsyncBaseTransport:
    """A bad proxy or certificate setting fails on first use, so it cannot stop a demo or replay, which use neither."""
    try:
        # Loading the certificate store takes 30 ms, which a client that only speaks plain HTTP need not spend.
        certificates = _certificates() if urlsplit(url).scheme == "https" else None
        proxy = proxy_for(url)
    except _MisconfiguredError as error:
        return _Refusing(str(error))
    if proxy and proxy.url.scheme.startswith("socks") and not find_spec("socksio"):
        return _Refusing("A SOCKS proxy needs one more package. Install httpx[socks], or use an HTTP proxy.")
    connector = httpcore.AsyncConnectionPool(
        certificates,
        httpcore.Proxy(core_url(proxy.url), proxy.raw_auth) if proxy else None,
        keepalive_expiry=_IDLE_S,
        socket_options=_KEEP_ALIVE,
    )
    return Pool(connector.create_connection)


def _certificates() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        problem = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise _MisconfiguredError(
            f"SSL_CERT_FILE ({os.environ.get('SSL_CERT_FILE', '')}) cannot be used: {problem}. "
            "Point it at your CA's certificate in PEM form, or unset it."
        ) from None


def _proxy_setting(url: str) -> tuple[str, str] | None:
    """The variable that sends `url` through a proxy, and its value."""
    parts, proxies = urlsplit(url), getproxies()
    scheme = next((each for each in (parts.scheme, "all") if proxies.get(each)), None)
    if scheme is None or proxy_bypass(parts.netloc) or proxy_bypass(parts.hostname or ""):
        return None
    return f"{scheme.upper()}_PROXY", proxies[scheme].strip()


def proxy_for(url: str) -> httpx.Proxy | None:
    if (setting := _proxy_setting(url)) is None:
        return None
    variable, value = setting
    try:
        proxy = httpx.Proxy(value if "://" in value else f"http://{value}")
        if proxy.url.host and 0 <= (proxy.url.port or 0) < 65536:
            return proxy
    except (ValueError, httpx.InvalidURL):
        pass
    # The value is not shown, since it may hold a password.
    raise _MisconfiguredError(f"{variable} is not a proxy's URL. Write it as http://HOST:PORT, or unset it.")


class _Refusing(httpx.AsyncBaseTransport):
    def __init__(self, reason: str) -> None:
        self._reason = reason

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        raise _MisconfiguredError(self._reason)


async def decompressed(response: httpx.Response) -> AsyncIterator[bytes]:
    """The body, in pieces of a few megabytes at most, so that a reader can stop at its limit."""
    if encoding := response.headers.get("content-encoding"):
        if "," in encoding:  # Each layer multiplies what a sip can become.
            raise _MisconfiguredError("The response is compressed more than once. Check the base URL and any proxy.")
        response.stream = _Sipped(response.stream)
    async for chunk in response.aiter_bytes():
        yield chunk


class _Sipped(httpx.AsyncByteStream):
    """httpx inflates whatever arrives in one go, and 64 kB can hold gigabytes."""

    def __init__(self, stream: object) -> None:
        assert isinstance(stream, httpx.AsyncByteStream)
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            for start in range(0, len(chunk), _SIP_BYTES):
                yield chunk[start : start + _SIP_BYTES]
                await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await self._stream.aclose()


def connection_failure(error: Exception, url: str) -> Failed:
    """One of `NETWORK_ERRORS`, with what to do about it."""
    if isinstance(error, _MisconfiguredError):
        return Failed("transport", str(error), should_retry=False)
    cause = root_cause(error)
    said = str(cause).rstrip(".") or type(cause).__name__
    if isinstance(cause, ssl.SSLCertVerificationError):
        advice = "Check the base URL. For a private CA, set SSL_CERT_FILE to its certificate."
        message = f"The certificate of {url} was refused: {cause.verify_message.rstrip('.')}. {advice}"
        return Failed("transport", message, should_retry=False)
    if isinstance(cause, ssl.SSLError) and getattr(cause, "reason", "") in _NOT_TLS:
        return Failed("transport", f"{url} does not speak TLS. Try http:// in its place.", should_retry=False)
    if isinstance(error, httpx.InvalidURL | UnicodeError):
        return Failed("transport", f"The URL cannot be used: {said}. Check the base URL.", should_retry=False)
    is_denied = isinstance(error, httpx.ProxyError) and said.startswith(("401", "403", "407"))
    what = "The proxy refused to connect" if isinstance(error, httpx.ProxyError) else "The connection failed"
    return Failed("transport", f"{what}: {said}. {reaching_advice(url)}", should_retry=False if is_denied else None)


_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "UNKNOWN_PROTOCOL")


def reaching_advice(url: str) -> str:
    if setting := _proxy_setting(url):
        return f"Check the proxy in {setting[0]} and its password, or add the host of {url} to NO_PROXY."
    return f"Check that a server is running at {url}, or give another with --base-url."


def root_cause(error: BaseException) -> BaseException:
    """httpcore re-raises `from None`, but keeps the cause as its error's argument."""
    while True:
        below = error.exceptions if isinstance(error, BaseExceptionGroup) else (error.__cause__, *error.args)
        deeper = next((each for each in below if isinstance(each, BaseException)), None)
        if deeper is None or isinstance(error, ssl.SSLError):
            return error
        error = deeper
