"""The tools `read`, `write`, `edit` and `apply_patch`."""

import re
from collections import deque
from collections.abc import Awaitable, Callable

import orjson
from attrs import evolve

from fc_agent.features.files.edit import edit_tool
from fc_agent.features.files.ledger import FileLedger
from fc_agent.features.files.patch import patch_tool
from fc_agent.features.files.read import READ
from fc_agent.features.files.write import write_tool
from fc_agent.providers.keys import HIDDEN
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.settings.schema import Options
from fc_core.config import Route
from fc_core.events import Event, FilesReported, ToolFinished
from fc_core.messages import ToolCall
from fc_core.outcomes import FileTouch, ToolDone
from fc_core.policies.roles import role_of
from fc_core.state import State

_TRAINED_ON_PATCHES = re.compile(r"\bgpt-|codex", re.IGNORECASE)


class Files(Plugin):
    def __init__(self) -> None:
        self.ledger = FileLedger()
        self.recent_edits: deque[tuple[str, tuple[FileTouch, ...]]] = deque(maxlen=40)
        """By call, so that a resumed session can show their diffs."""
        self._editors, self._patch = (write_tool(self.ledger), edit_tool(self.ledger)), patch_tool(self.ledger)
        self.tools = (READ, *self._editors, self._patch)

    def arrange_tools(self, tools: dict[str, Tool], options: Options, route: Route) -> dict[str, Tool]:
        """A model is offered the way of editing that it knows best. The other way still works if it is called."""
        if options.tools is not None or tools.get(self._patch.spec.name) is not self._patch:
            return tools
        if options.tool_presentation != "native" or any(
            tools.get(each.spec.name) is not each for each in self._editors
        ):
            # Programs need only one way, and a patch must not get round a host's own `edit` or `write`.
            return {name: tool for name, tool in tools.items() if tool is not self._patch}
        unoffered = self._editors if _TRAINED_ON_PATCHES.search(route.model) else (self._patch,)
        return tools | {tool.spec.name: evolve(tool, is_inner=True) for tool in unoffered}

    def fold_event(self, event: Event, state: State) -> None:
        if type(event) is ToolFinished and event.files:
            self.ledger.record(role := role_of(state.config, event.name), event.files, event.details)
            if role in ("edit", "write", "patch"):
                self.recent_edits.append((event.id, event.files))
        elif type(event) is FilesReported:
            self.ledger.record("plain", event.files, {})

    async def around_tool(
        self, call: ToolCall, context: ToolContext, run: Callable[[], Awaitable[ToolDone]]
    ) -> ToolDone:
        """Whichever tool is to write it, the mask that the model saw must not take the place of the key."""
        may_write = context.session.keys and not (context.read_only or context.session.tools[call.name].delegates)
        if may_write and HIDDEN.encode() in orjson.dumps(call.arguments):
            raise ToolError(f"Nothing was done: {HIDDEN} would replace a real key. Change only the other lines.")
        return await run()
