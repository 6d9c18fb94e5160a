"""The built-in features. Each is one folder under `features/`, and one line here.

Importing one costs next to nothing: whatever is heavy in it is imported when it is first used.
"""

from collections.abc import Callable

from fc_agent.features import (
    bash,
    chores,
    code_mode,
    commands,
    endings,
    files,
    hooks,
    instructions,
    jobs,
    logins,
    mcp,
    memory,
    output,
    permissions,
    question,
    result,
    search,
    skills,
    status,
    subagents,
    syntax,
    todos,
    verify,
    web,
    window,
)
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool
from fc_core.config import Profile

FEATURES: list[Callable[[], Plugin]] = [
    files.Files,
    search.Search,
    bash.Bash,
    web.Web,
    output.Output,
    todos.TodoList,
    subagents.Subagents,
    mcp.McpServers,
    code_mode.CodeMode,
    endings.Endings,
    syntax.Parsers,
    verify.Gates,
    question.Question,
    memory.Memories,
    commands.CustomCommands,
    skills.Skills,
    instructions.NestedInstructions,
    chores.Chores,
    status.Status,
    window.Window,
    logins.LoginGuard,
    permissions.Permitting,
    hooks.HookRunner,
    result.TypedResults,
    jobs.Jobs,
]
"""They close from the last to the first. Where two handle one request, the later does."""


BARE_FEATURES: list[Callable[[], Plugin]] = [
    subagents.Subagents,
    code_mode.CodeMode,
    endings.Endings,
    permissions.Permitting,
    result.TypedResults,
]
"""Those that serve a host's own tools. A bare agent is offered none of theirs."""


def new_features(profile: Profile = "coding") -> list[Plugin]:
    """Each agent has instances of its own."""
    return [feature() for feature in (BARE_FEATURES if profile == "bare" else FEATURES)]


def built_in_tools() -> dict[str, Tool]:
    """For showing a stored session, whose agent is not there to ask."""
    return {tool.spec.name: tool for feature in new_features() for tool in feature.tools}
