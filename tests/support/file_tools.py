"""The file tools on a real folder, with the ledger kept as the pipeline keeps it."""

import trio

from fc_agent.features.files.edit import EDIT
from fc_agent.features.files.read import READ
from fc_agent.features.files.write import WRITE
from fc_agent.runtime.tool import ToolContext
from fc_agent.storage.outputs import OutputStore
from fc_agent.workspace.ledger import FileLedger


class FileTools:
    """Calls go to `path` unless they name another file."""

    def __init__(self, workspace, data=None, max_chars=30_000):
        self.path = workspace / "f.txt"
        if data is not None:
            self.path.write_bytes(data)
        self.context = ToolContext(
            call_id="c", workspace=workspace, max_chars=max_chars, outputs=OutputStore(None), ledger=FileLedger()
        )

    def read(self, **arguments):
        return self._call(READ, **arguments)

    def write(self, content, **arguments):
        return self._call(WRITE, content=content, **arguments)

    def edit(self, old, new, **arguments):
        return self._call(EDIT, old_string=old, new_string=new, **arguments)

    def _call(self, tool, **arguments):
        done = trio.run(tool.run, {"file_path": self.path.name, **arguments}, self.context)
        self.context._ledger.record(tool.spec.name, done.files)
        return done
