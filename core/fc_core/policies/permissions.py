"""Who may do what. A call waits here, as a suspended policy, until someone answers for it."""

from typing import Literal

from attrs import field, frozen

from fc_core.checkpoints import BeforeTool, BeforeToolVerdict, Guard, GuardVerdict
from fc_core.config import READ_ONLY_MODES, Config
from fc_core.messages import ToolCall
from fc_core.outcomes import Failed
from fc_core.payloads import Reply, Request
from fc_core.policies.access import Access, Inspect
from fc_core.policy import Policy
from fc_core.verdicts import Ask, Deny, Pass, Reject


@frozen
class Approve(Request):
    """Ask a person about this call. Reply with `Approval`."""

    type = "permissions/approve"
    call_id: str
    reason: str


@frozen
class Approval(Reply):
    type = "permissions/approval"
    answer: Literal["once", "session", "project", "no", "nobody"]
    reason: str = ""
    """With `no`: what the model should know."""


@frozen
class Permissions(Policy[None]):
    name = "permissions"

    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    project_root: str = field(default="", metadata={"set_by_host": True})

    def before_tool(self, own: None, at: BeforeTool) -> BeforeToolVerdict:
        match at.reply:
            case None:
                return Pass() if at.state.config.mode == "danger" else Ask(Inspect(at.call.id))
            case Access() as access:
                return _judge(at.state.config, at.call, access)
            case Approval(answer="once" | "session" | "project"):
                return Pass()
            case Approval(answer="no", reason=reason):
                return Deny(f"The user declined this call. {reason}".strip())
            case Failed(message=message) if isinstance(at.asked, Inspect):
                return Reject(message)
            case _:
                return Deny("This call needs approval, and nobody can be asked. Do not retry it.", unattended=True)

    def guard(self, own: None, at: Guard) -> GuardVerdict:
        """The mode may have changed while the call waited."""
        config = at.state.config
        if config.mode in READ_ONLY_MODES and not config.is_read_only(at.call):
            return Deny(f"Nothing may be changed in {config.mode} mode.")
        return Pass()


def _judge(config: Config, call: ToolCall, access: Access) -> BeforeToolVerdict:
    tool = config.tool(call.name)
    outside = [path for path in access.reads + access.writes if not f"{path}/".startswith(f"{config.workspace}/")]
    if config.mode in READ_ONLY_MODES and not config.is_read_only(call):
        return Deny(f"Nothing may be changed in {config.mode} mode.")
    if outside and config.mode == "explore":
        return Deny(f"{outside[0]} is outside the workspace, which explore mode does not leave.")
    if outside:
        return Ask(Approve(call.id, f"{outside[0]} is outside the workspace"))
    if access.command is not None:
        return Ask(Approve(call.id, "it runs a command"))
    if access.writes and config.mode == "build":
        return Ask(Approve(call.id, "it changes a file"))
    if tool is not None and tool.needs_approval:
        return Ask(Approve(call.id, "the tool asks for approval"))
    return Pass()
