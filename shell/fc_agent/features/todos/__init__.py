"""The `todowrite` tool. It keeps nothing: policies read the list from the journalled call."""

from fc_agent.runtime.tool import Tool, ToolContext
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone
from fc_core.policies.todo_list import TOOL

_TODO = {
    "type": "object",
    "properties": {
        "content": {"type": "string"},
        "status": {"type": "string", "enum": ["pending", "in_progress", "completed"]},
    },
    "required": ["content", "status"],
}


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    todos = arguments["todos"]
    done = sum(todo["status"] == "completed" for todo in todos)
    return ToolDone(f"Saved: {done} of {len(todos)} completed." if todos else "The list is now empty.")


TODOWRITE = Tool(
    ToolSpec(
        TOOL,
        "Replace your todo list. Use it for work of three or more parts, and update it as each is done.",
        {"type": "object", "properties": {"todos": {"type": "array", "items": _TODO}}, "required": ["todos"]},
        read_only=True,
    ),
    _run,
)
