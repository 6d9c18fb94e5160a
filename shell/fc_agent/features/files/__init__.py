"""The tools `read`, `write` and `edit`."""

from fc_agent.features.files.edit import edit_tool
from fc_agent.features.files.read import READ
from fc_agent.features.files.target import FileLedger
from fc_agent.features.files.write import write_tool
from fc_agent.runtime.plugin import Plugin
from fc_core.events import Event, ToolFinished
from fc_core.policies.roles import role_of
from fc_core.state import State


class Files(Plugin):
    def __init__(self) -> None:
        self.ledger = FileLedger()
        self.tools = (READ, write_tool(self.ledger), edit_tool(self.ledger))

    def fold_event(self, event: Event, state: State) -> None:
        if type(event) is ToolFinished and event.files:
            self.ledger.record(role_of(state.config, event.name), event.files)
