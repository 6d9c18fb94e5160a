"""Watching a session: each span once, as it ends."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import trio

from fc_agent.storage.files import JOURNAL, FileStore
from fc_agent.views.tracing.building import Pricing
from fc_agent.views.tracing.loading import load
from fc_agent.views.tracing.spans import Span

_POLL_S = 0.2


async def follow(
    store: FileStore, session_id: str, prices: Pricing, show: Callable[[int, Span], bool], warn: Callable[[str], None]
) -> None:
    """Returns when `show` says that nobody reads any more."""
    shown: set[tuple[str, int]] = set()
    warned: set[str] = set()
    while True:
        before = _sizes(store.root)
        session, warnings = await load(store, session_id, prices)
        for warning in sorted(set(warnings) - warned):
            warn(warning)
        warned.update(warnings)
        for depth, span in _ended(session, -1):
            if (key := (span.session_id, span.seq)) not in shown and not show(depth, span):
                return
            shown.add(key)
        await trio.sleep(_POLL_S)
        while _sizes(store.root) == before:
            await trio.sleep(_POLL_S)


def _ended(span: Span, depth: int) -> Iterator[tuple[int, Span]]:
    for child in span.children:
        yield from _ended(child, depth + 1)
    if depth >= 0 and not span.is_open and (span.children or span.kind != "session"):
        yield depth, span


def _sizes(root: Path) -> dict[Path, int]:
    """Of every journal, since a subagent's can appear at any time."""
    sizes = {}
    for path in root.glob(f"*/{JOURNAL}"):
        with suppress(OSError):
            sizes[path] = path.stat().st_size
    return sizes
