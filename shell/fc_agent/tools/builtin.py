"""The tools that every agent has, unless the `tools` setting names fewer."""

from fc_agent.tools.agent import AGENT
from fc_agent.tools.bash import BASH
from fc_agent.tools.edit import EDIT
from fc_agent.tools.glob import GLOB
from fc_agent.tools.grep import GREP
from fc_agent.tools.job import JOB
from fc_agent.tools.output import OUTPUT
from fc_agent.tools.read import READ
from fc_agent.tools.todowrite import TODOWRITE
from fc_agent.tools.webfetch import WEBFETCH
from fc_agent.tools.write import WRITE

BUILT_IN_TOOLS = (AGENT, BASH, EDIT, GLOB, GREP, JOB, OUTPUT, READ, TODOWRITE, WEBFETCH, WRITE)
