"""Makes a store that is asyncio code, and its journals, run on the application's loop."""

import inspect
from functools import partial, wraps
from typing import Any, cast

from fc_agent.aio._portal import Portal
from fc_agent.aio._runs_on import is_for_trio
from fc_agent.storage.base import Store

_ALWAYS_ASYNC = ("create", "open", "read", "delete", "append", "sync", "close")


def store_on_loop(portal: Portal, store: Store | None) -> Store | None:
    # What is not a store is left for the harness to refuse.
    if isinstance(store, type) or not hasattr(store, "create") or is_for_trio(store):
        return store
    return cast(Store, _OnLoop(portal, store))


class _OnLoop:
    """Has whatever members the original has, since some of a store's are optional."""

    def __init__(self, portal: Portal, original: object) -> None:
        self._portal, self._original = portal, original

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._original, name)
        if name not in _ALWAYS_ASYNC and not inspect.iscoroutinefunction(member):
            return member

        @wraps(member)
        async def call(*arguments: object, **named: object) -> Any:
            returned = await self._portal.on_loop(partial(member, *arguments, **named))
            if name == "open":
                return _OnLoop(self._portal, returned[0]), *returned[1:]
            return _OnLoop(self._portal, returned) if name == "create" else returned

        return call
