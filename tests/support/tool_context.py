"""A real context for calling a tool's body directly, with no machine running around it."""

import os

from fc_agent.base.homes import Homes
from fc_agent.runtime.driver import Driver, Running
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.setup import Setup, Surroundings
from fc_agent.runtime.tool import ToolContext
from fc_agent.settings.layers import merge
from fc_agent.settings.sources import load_standing
from fc_agent.storage.base import MemoryJournal, SessionInfo
from fc_core import initial_state


class _Host:
    def __init__(self, around):
        self.around = around


def tool_context(workspace, call_id="c", outputs=None, env=os.environ, **fields):
    home = workspace / "no home"
    around = Surroundings(environ=dict(env), homes=Homes(home, home, home))
    standing = load_standing(around.homes, {}, workspace, {}, ())
    setup, journal = Setup(session_id="s", cwd=workspace), MemoryJournal()
    session = LiveSession(_Host(around), SessionInfo(id="s"), journal, setup, (), standing, merge([], ()))
    session.driver = Driver(initial_state(), journal, None, session.observers)
    session.context.outputs = outputs or session.outputs
    return ToolContext(call_id=call_id, session=session.context, effect=Running(1), **fields)
