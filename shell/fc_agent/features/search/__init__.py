"""The tools `glob` and `grep`."""

from fc_agent.features.search.glob import GLOB
from fc_agent.features.search.grep import GREP
from fc_agent.runtime.plugin import Plugin


class Search(Plugin):
    tools = (GLOB, GREP)
