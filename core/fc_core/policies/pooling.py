"""Lets commands that plainly only read, such as `git log` and `cat`, run beside other reads."""

from attrs import frozen

from fc_core.checkpoints import BeforeTool
from fc_core.events import FoundReadOnly
from fc_core.policies.permissions.access import Access, Inspect
from fc_core.policy import Policy
from fc_core.verdicts import Ask, Pass


@frozen
class Pooling(Policy[None]):
    name = "pooling"

    def before_tool(self, own: None, at: BeforeTool) -> Pass | Ask | FoundReadOnly:
        match at.reply:
            case None if _could_share(at):
                return Ask(Inspect(at.call_id))
            case Access(only_reads=True):
                return FoundReadOnly(at.call_id)
            case _:
                return Pass()


def _could_share(at: BeforeTool) -> bool:
    turn, tool = at.state.turn, at.state.config.tool(at.call.name)
    has_company = len(turn.slots) > 1 and not turn.slot(at.call_id).parent
    return has_company and bool(tool and tool.may_be_read_only) and not at.call.arguments.get("run_in_background")
