"""HTTP clients, shared by all of a harness's agents so that connections stay alive."""

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    import httpx

_MAX_IN_FLIGHT = 256


class Connections:
    def __init__(self, wrap: "Callable[[httpx.AsyncClient], httpx.AsyncClient] | None" = None) -> None:
        """`wrap` may put a client of its own in front of the network, or in its place."""
        self._wrap = wrap
        self._clients: dict[str, httpx.AsyncClient] = {}
        self._slots: dict[str, trio.Semaphore] = defaultdict(lambda: trio.Semaphore(_MAX_IN_FLIGHT))

    def slot_for(self, url: str) -> trio.Semaphore:
        """Hold this for the length of a request to the base URL. Those who wait are served in order."""
        return self._slots[url]

    def client_for(self, url: str) -> "httpx.AsyncClient":
        """`url` is a base URL. Each has a client of its own, since each may have another proxy."""
        if url not in self._clients:
            from fc_agent.providers.network import new_client

            client = new_client(url)
            self._clients[url] = self._wrap(client) if self._wrap else client
        return self._clients[url]

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()
