"""The file tools on a real folder, with the ledger kept as the pipeline keeps it."""

import trio

from fc_agent.features.files import Files
from support.tool_context import tool_context


class FileTools:
    """Calls go to `path` unless they name another file."""

    def __init__(self, workspace, data=None, max_chars=30_000):
        self.path = workspace / "f.txt"
        if data is not None:
            self.path.write_bytes(data)
        self.context, self.files = tool_context(workspace, max_chars=max_chars), Files()

    def read(self, **arguments):
        return self._call("read", **arguments)

    def write(self, content, **arguments):
        return self._call("write", content=content, **arguments)

    def edit(self, old, new, **arguments):
        return self._call("edit", old_string=old, new_string=new, **arguments)

    def patch(self, body, **arguments):
        return self._call("apply_patch", input=f"*** Begin Patch\n{body}\n*** End Patch", **arguments)

    def _call(self, name, **arguments):
        tool = next(each for each in self.files.tools if each.spec.name == name)
        done = trio.run(tool.run, {"file_path": self.path.name, **arguments}, self.context)
        self.files.ledger.record(tool.spec.role, done.files, done.details)
        return done
