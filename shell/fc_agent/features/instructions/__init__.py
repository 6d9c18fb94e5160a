"""Finds the instructions that go with a file when it is first touched: its folders' own, and rules with its scope."""

from collections.abc import Awaitable, Callable

from attrs import evolve

from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import ToolContext
from fc_agent.settings.sources import reading_rules
from fc_agent.workspace.instructions import Instructions
from fc_core.messages import ToolCall
from fc_core.outcomes import ToolDone
from fc_core.policies.context.instructions import DETAIL


class NestedInstructions(Plugin):
    _files: Instructions | None = None

    async def around_tool(
        self, call: ToolCall, context: ToolContext, run: Callable[[], Awaitable[ToolDone]]
    ) -> ToolDone:
        done, session = await run(), context.session
        if not done.files:
            return done
        files = self._files = self._files or _after_start(session)
        found: dict[str, str] = {}
        for touch in done.files:
            found |= files.for_file(session.workspace / touch.path)
        while files.warnings:
            session.main.notify(files.warnings.pop(0))
        return evolve(done, details={**done.details, DETAIL: found}) if found else done


def _after_start(context: PluginContext) -> Instructions:
    """Knowing which files the system prompt holds, and which rules wait for their scope."""
    objection = reading_rules(context.standing, lambda: context.state.policies, context.environ)
    files = Instructions(context.workspace, context.homes.config, context.environ, objection)
    files.at_start()
    files.warnings.clear()  # The user has had these.
    return files
