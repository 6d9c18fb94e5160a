"""Scripted calls that carry their own results, for the tests of loop health and redirection."""

from fc_core.config import ToolSpec
from fc_core.outcomes import FileTouch, ToolDone
from fc_core.policies.loops.notes import LoopWarned
from fc_core.testing import ScriptedHost, call

TOOLS = tuple(ToolSpec(name, "", {"type": "object"}) for name in ("read", "write", "job", "todowrite"))


def read(name, says="text", **more):
    return call("read", path=name, says=says, **more)


def write(name, content, **more):
    return call("write", path=name, content=content, **more)


class Files:
    """Performs `read` and `write`. Every file starts as "0"."""

    def __init__(self):
        self.contents = {}

    def __call__(self, call):
        given, files = call.arguments, ()
        if "content" in given:
            files = (FileTouch(given["path"], self.contents.get(given["path"], "0"), str(given["content"])),)
            self.contents[given["path"]] = files[0].after
        return ToolDone(given.get("says", "written"), is_error=given.get("fails", False), files=files)


def run(policies, steps, mode="auto", tools=None, **how):
    host = ScriptedHost(policies, mode=mode, tools=TOOLS)
    host.send("Fix the parser.")
    host.play([*steps, "Done."], tools or Files(), **how)
    assert host.reloaded().own == host.state.own
    return host


def warnings(host):
    return [note.reason for note in host.seen(LoopWarned) if note.reminded]
