"""The tools that every agent has, unless the `tools` setting names fewer."""

from collections.abc import Iterable

from fc_agent.features.bash import BASH
from fc_agent.features.files.edit import EDIT
from fc_agent.features.files.read import READ
from fc_agent.features.files.write import WRITE
from fc_agent.features.jobs.tool import JOB
from fc_agent.features.output import OUTPUT
from fc_agent.features.search.glob import GLOB
from fc_agent.features.search.grep import GREP
from fc_agent.features.subagents import AGENT
from fc_agent.features.todos import TODOWRITE
from fc_agent.features.web import WEBFETCH

BUILT_IN_TOOLS = (AGENT, BASH, EDIT, GLOB, GREP, JOB, OUTPUT, READ, TODOWRITE, WEBFETCH, WRITE)

_CONDITIONS = {
    "question": "a person can be asked: in the terminal, or by a host that passes `ask`",
    "run_code": 'the setting tool_presentation is "code" or "both"',
    "skill": "a skill is installed",
    "memory": "the setting memory.enabled is true and there is a store",
}


def why_not_offered(name: str, offered: Iterable[str]) -> str:
    others = f"The tools are: {', '.join(sorted(offered))}."
    if name in _CONDITIONS:
        return f"The tool {name!r} is offered only when {_CONDITIONS[name]}. {others}"
    hint = " Check that its MCP server is configured, trusted and able to start." if name.startswith("mcp__") else ""
    return f"There is no tool {name!r}.{hint} {others}"
