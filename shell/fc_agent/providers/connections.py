"""HTTP clients, shared by all of a harness's agents so that connections stay alive."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import httpx


class Connections:
    def __init__(self, wrap: "Callable[[httpx.AsyncClient], httpx.AsyncClient] | None" = None) -> None:
        """`wrap` may put a client of its own in front of the network, or in its place."""
        self._wrap = wrap
        self._clients: dict[bool, httpx.AsyncClient] = {}

    def client_for(self, url: str) -> "httpx.AsyncClient":
        import httpx

        is_secure = url.startswith("https:")
        if is_secure not in self._clients:
            # Loading the certificate store takes 30 ms, which a client that only speaks plain HTTP need not spend.
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=120)
            client = httpx.AsyncClient(verify=is_secure, timeout=None, limits=limits)
            self._clients[is_secure] = self._wrap(client) if self._wrap else client
        return self._clients[is_secure]

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()
