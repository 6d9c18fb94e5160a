"""Completes slash commands and `@file` mentions."""

import heapq
import re
import time
from collections.abc import Iterator
from itertools import islice

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from fc_agent.cli.terminal.screen import View
from fc_agent.views.printing import inert
from fc_agent.workspace.walk import walk
from fc_core.config import MODES

_MAX_FILES, _OFFERED, _FRESH_S = 50_000, 50, 5.0


class Completions(Completer):
    def __init__(self, view: View) -> None:
        self._view = view
        self._files: list[str] = []
        self._stale_at = 0.0

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        if re.fullmatch(r"/\S*", text):
            for name, description in self._view.commands.items():
                if name.startswith(text[1:]):
                    yield Completion(inert(f"/{name}"), -len(text), display_meta=description)
        elif found := re.fullmatch(r"/mode +(\w*)", text):
            yield from (Completion(mode, -len(found[1])) for mode in MODES if mode.startswith(found[1]))
        elif found := re.search(r"(?<!\S)@(\S*)$", document.current_line_before_cursor):
            for path in self._matching(found[1].lower()):
                yield Completion(f'@"{path}"' if " " in path else f"@{path}", -len(found[0]), display=path)

    def _matching(self, part: str) -> list[str]:
        """Those whose own name starts with it come first."""
        if time.monotonic() > self._stale_at:
            self._files = list(map(inert, islice(walk(self._view.workspace, self._view.workspace), _MAX_FILES)))
            self._stale_at = time.monotonic() + _FRESH_S
        return heapq.nsmallest(
            _OFFERED,
            (path for path in self._files if part in path.lower()),
            key=lambda path: (not path.rpartition("/")[2].lower().startswith(part), len(path), path),
        )
