"""What a tool is and what its result says, as the tool declared them.

Journals of format 1 may hold tools that declared neither. This is the one place that guesses from names and prose.
"""

import re

from fc_core.config import Config, Role
from fc_core.events import ToolFinished
from fc_core.jsonvalue import JsonObject

_UNDECLARED: dict[str, Role] = {
    "read": "read",
    "write": "write",
    "edit": "edit",
    "glob": "search",
    "grep": "search",
    "bash": "command",
    "webfetch": "fetch",
    "todowrite": "todos",
    "output": "output",
    "job": "job",
}
_UNDECLARED_JOB = re.compile(r"(?:Started job|\[Job) (j[\d-]+)(?:\. You| is still running| (has ended))")


def role_of(config: Config, name: str) -> Role:
    spec = config.tool(name)
    return (spec and spec.role) or _UNDECLARED.get(name, "plain")


def tool_for(config: Config, role: Role) -> str | None:
    """The name of a tool that can be called and plays this part."""
    return next((each.name for each in config.tools + config.inner_tools if role_of(config, each.name) == role), None)


def details_of(config: Config, result: ToolFinished) -> JsonObject:
    """A result's details. A job has `job`, which is its id, and `running`. A command that exited has `exit_code`."""
    spec = config.tool(result.name)
    if spec and spec.role is None and result.name in ("bash", "agent", "job"):
        found = _UNDECLARED_JOB.match(result.output)
        return {"job": found[1], "running": not found[2]} if found else result.details
    return result.details


def undeclared_halt(config: Config, result: ToolFinished) -> str:
    """Why a hook ended the turn at this call's approval. `Approval.ends_turn` says so now."""
    if not result.denial or (spec := config.tool(result.name)) is None or spec.role is not None:
        return ""
    return "".join(result.output.partition("A PermissionRequest hook ended the turn.")[1:])
