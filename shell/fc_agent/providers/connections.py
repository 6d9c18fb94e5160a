"""HTTP transports, shared by all of a harness's agents so that connections stay alive."""

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from fc_agent.providers.credentials import KeyCommands

if TYPE_CHECKING:
    import httpx

_MAX_IN_FLIGHT = 256


class Connections:
    def __init__(self, wrap: "Callable[[httpx.AsyncBaseTransport], httpx.AsyncBaseTransport] | None" = None) -> None:
        """`wrap` may put a transport of its own in front of the network, or in its place."""
        self.key_commands = KeyCommands()
        self._wrap = wrap
        self._transports: dict[str, httpx.AsyncBaseTransport] = {}
        self._slots: dict[str, trio.Semaphore] = defaultdict(lambda: trio.Semaphore(_MAX_IN_FLIGHT))

    def slot_for(self, url: str) -> trio.Semaphore:
        """Hold this for the length of a request to the base URL. Those who wait are served in order."""
        return self._slots[url]

    def transport_for(self, url: str) -> "httpx.AsyncBaseTransport":
        """`url` is a base URL. Each has a transport of its own, since each may have another proxy."""
        if url not in self._transports:
            from fc_agent.providers.network import new_transport

            transport = new_transport(url)
            self._transports[url] = self._wrap(transport) if self._wrap else transport
        return self._transports[url]

    def client_for(self, url: str) -> "httpx.AsyncClient":
        """For an occasional request. Do not close it: the transport is shared."""
        import httpx

        return httpx.AsyncClient(transport=self.transport_for(url), timeout=None)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()
