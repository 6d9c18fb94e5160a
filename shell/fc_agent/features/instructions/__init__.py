"""Finds the instructions that go with a file when it is first touched: its folders' own, and rules with its scope."""

import os
import re
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from attrs import evolve

from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import ToolContext
from fc_agent.settings.sources import reading_rules
from fc_agent.workspace.instructions import Instructions
from fc_core.messages import ToolCall
from fc_core.outcomes import ToolDone
from fc_core.policies.context.instructions import DETAIL
from fc_core.policies.roles import role_of

_WORD = r""""([^"\n]+)"|'([^'\n]+)'|([^\s"';&|<>()]+)"""
_MAX_WORDS = 100


class NestedInstructions(Plugin):
    _files: Instructions | None = None

    async def around_tool(
        self, call: ToolCall, context: ToolContext, run: Callable[[], Awaitable[ToolDone]]
    ) -> ToolDone:
        done, session = await run(), context.session
        paths = [session.workspace / touch.path for touch in done.files]
        if role_of(session.state.config, call.name) == "command":
            paths += _files_named(call, session.workspace)
        if not paths:
            return done
        files = self._files = self._files or _after_start(session)
        found: dict[str, str] = {}
        for path in paths:
            found |= files.for_file(path)
        while files.warnings:
            session.main.notify(files.warnings.pop(0))
        return evolve(done, details={**done.details, DETAIL: found}) if found else done


def _files_named(call: ToolCall, workspace: Path) -> Iterator[Path]:
    """A command reports only what it changes, so each of its words that names a file counts as read.

    A wrong guess only brings instructions early, which is not worth parsing every command line for.
    """
    folder, previous = os.path.join(workspace, call.arguments.get("workdir") or ""), ""
    for word in map("".join, re.findall(_WORD, str(call.arguments.get("command", "")))[:_MAX_WORDS]):
        path = os.path.join(folder, word)
        if previous == "cd" and os.path.isdir(path):
            folder = path
        elif os.path.isfile(path):
            yield Path(os.path.realpath(path))
        elif "*" in os.path.basename(path) and os.path.isdir(parent := os.path.dirname(path)):
            yield Path(os.path.realpath(parent), os.path.basename(path))
        previous = word


def _after_start(context: PluginContext) -> Instructions:
    """The instructions as they stand once the system prompt is made, so that none of those is given again."""
    objection = reading_rules(context.standing, lambda: context.state.policies, context.environ)
    files = Instructions(context.workspace, context.homes.config, context.environ, objection)
    files.at_start()
    files.warnings.clear()  # The user has had these.
    return files
