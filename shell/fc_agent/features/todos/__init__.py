"""The `todowrite` tool. It keeps nothing: policies read the list from the journalled call."""

from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool, ToolContext
from fc_core.config import ToolSpec
from fc_core.events import Continued, Event, TurnEnded
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone
from fc_core.policies.gates.todos import Todos
from fc_core.state import State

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


def _title(arguments: JsonObject) -> str:
    todos = given if isinstance(given := arguments.get("todos"), list) else []
    left = [todo for todo in todos if isinstance(todo, dict) and todo.get("status") != "completed"]
    current = next((todo for todo in left if todo.get("status") == "in_progress"), left[0] if left else {})
    return f"[{len(todos) - len(left)}/{len(todos)}] {current.get('content', '')}"


TODOWRITE = Tool(
    ToolSpec(
        "todowrite",
        "Replace your todo list. Use it for work of three or more parts, and update it as each is done.",
        {
            "type": "object",
            "properties": {"todos": {"type": "array", "items": _TODO}},
            "required": ["todos"],
            "additionalProperties": False,
        },
        read_only=True,
        role="todos",
        other_names=("write_todos", "update_plan"),
        other_arguments={"plan": "todos", "step": "content", "explanation": ""},
    ),
    _run,
    title=_title,
)


class TodoList(Plugin):
    tools = (TODOWRITE,)

    def notice_for(self, event: Event, state: State) -> str | None:
        match event:
            case Continued(policy=Todos.name):
                return "Todos are still open, so the model is sent back to them."
            case TurnEnded(stop_reason="completed") if policy := state.policy(Todos):
                left = "; ".join(todo.content for todo in state.state_of(policy).left_open)
                return f"Todos left open: {left:.400}" if left else None
            case _:
                return None
