"""Keeps tools from the file of stored keys, in every mode and whatever a rule or a person allows."""

import os
from collections.abc import Awaitable, Callable

from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import ToolContext, ToolError
from fc_core.messages import ToolCall
from fc_core.outcomes import ToolDone


class LoginGuard(Plugin):
    async def around_tool(
        self, call: ToolCall, context: ToolContext, run: Callable[[], Awaitable[ToolDone]]
    ) -> ToolDone:
        session = context.session
        if os.path.exists(keys := session.homes.logins):
            access = session.tools[call.name].access(call.arguments, session.workspace)
            if any(os.path.exists(path) and os.path.samefile(path, keys) for path in access.reads + access.writes):
                raise ToolError("That file holds the user's keys, and no tool may open it. Go on without it.")
        return await run()
