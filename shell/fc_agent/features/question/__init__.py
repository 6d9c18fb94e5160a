"""The `question` tool, for agents whose host can reach a person."""

import inspect

import trio

from fc_agent.harness.assembly import Setup
from fc_agent.harness.features import Site
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool, ToolContext, ToolError, agent_of
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.outcomes import ToolDone

_SPEC = ToolSpec(
    "question",
    "Ask the user something that only they can decide, and wait for the answer. Offer likely answers as options.",
    {
        "type": "object",
        "properties": {"question": {"type": "string"}, "options": {"type": "array", "items": {"type": "string"}}},
        "required": ["question"],
    },
    read_only=True,
)
_GO_ON = "Make the most reasonable choice, and say in your answer what you assumed."


class _Question(Plugin):
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.tools = (Tool(_SPEC, self._run, timeout_s=None),)
        self._asking = trio.StrictFIFOLock()  # Read-only calls run side by side, but a person answers one at a time.

    async def _run(self, arguments: JsonObject, context: ToolContext) -> ToolDone:
        setup = self._setup
        if setup.ask is None or agent_of(context).session_id != setup.session_id:  # A subagent shares this plugin.
            raise ToolError(f"Nobody can be asked from here. {_GO_ON}")
        if not (question := arguments["question"].strip()):
            raise ToolError("The question is empty. Say what you need to know.")
        options = tuple(dict.fromkeys(filter(None, map(str.strip, arguments.get("options") or ()))))
        async with self._asking:
            asked = setup.ask(question, options)
            answer = await asked if inspect.isawaitable(asked) else asked
        if answer is None or not str(answer).strip():
            return ToolDone(f"The user gave no answer. {_GO_ON}")
        return ToolDone(clean_text(f"The user answered: {answer}"))


async def extend(site: Site) -> Plugin:
    return _Question(site.setup)
