"""What one call did to files, from the copies that are kept for undoing it."""

import os
from collections.abc import Sequence

from fc_agent.features.files.target import diff_of
from fc_agent.runtime.context import PluginContext
from fc_core.jsonvalue import digest
from fc_core.outcomes import FileTouch

_MAX_BYTES = 2**20
"""Comparing holds up the session, so a change to a larger file is shown from the call's arguments."""


def changed_lines(context: PluginContext, touches: Sequence[FileTouch]) -> list[str] | None:
    """Hunks, under each file's name if there are several. None if a version is not at hand."""
    lines = []
    for touch in touches:
        try:
            old, new = (_version(context, touch.path, each) for each in (touch.before, touch.after))
        except OSError:
            return None
        if old is None or new is None:
            return None
        if len(touches) > 1 or not touch.after:
            lines.append(touch.path + ("" if touch.after else " (deleted)") + ("" if touch.before else " (new)"))
        lines += diff_of(old, new)
    return lines if touches else None


def _version(context: PluginContext, name: str, wanted: str) -> bytes | None:
    if not wanted:
        return b""
    kept = [context.undo.folder / wanted] if context.undo.folder else []
    for path in (*kept, context.workspace / name):
        if os.path.isfile(path) and path.stat().st_size <= _MAX_BYTES and digest(data := path.read_bytes()) == wanted:
            return data
    return None
