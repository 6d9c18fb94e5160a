"""The `question` tool, for agents whose host can reach a person."""

import trio

from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.views.wording import offered_only_when
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone

_SPEC = ToolSpec(
    "question",
    "Ask the user something that only they can decide, and wait for the answer. Offer likely answers as options.",
    {
        "type": "object",
        "properties": {"question": {"type": "string"}, "options": {"type": "array", "items": {"type": "string"}}},
        "required": ["question"],
        "additionalProperties": False,
    },
    read_only=True,
)
_GO_ON = "Make the most reasonable choice, and say in your answer what you assumed."


class Question(Plugin):
    async def prepare_agent(self, context: PluginContext) -> None:
        # A subagent is offered what its parent is, so that they share a cached prefix.
        if context.main.setup.ask is not None:
            self.tools = (Tool(_SPEC, self._run, timeout_s=None, title="question"),)
            # Read-only calls run side by side, but a person answers one at a time.
            self._asking = trio.StrictFIFOLock()

    def why_not_offered(self, tool: str) -> str | None:
        return offered_only_when(
            tool, _SPEC.name, "a person can be asked: in the terminal, or by a host that passes `ask`"
        )

    async def _run(self, arguments: JsonObject, context: ToolContext) -> ToolDone:
        if context.session.is_subagent:
            raise ToolError(f"Nobody can be asked from here. {_GO_ON}")
        if not (question := arguments["question"].strip()):
            raise ToolError("The question is empty. Say what you need to know.")
        options = tuple(dict.fromkeys(filter(None, map(str.strip, arguments.get("options") or ()))))
        async with self._asking:
            answer = await context.session.ask_user(question, options)
        text = f"The user answered: {answer}" if answer and answer.strip() else f"The user gave no answer. {_GO_ON}"
        return ToolDone(text, details={"shown": True})
