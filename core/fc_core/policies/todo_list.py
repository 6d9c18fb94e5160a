"""The model's todo list, for every policy that needs it. It is whatever the last call of a `todos` tool said."""

from collections.abc import Mapping
from typing import TypeAlias

from attrs import frozen

from fc_core.events import Event, ToolFinished
from fc_core.policies.roles import role_of
from fc_core.state import State


@frozen
class Todo:
    content: str
    status: str
    """`pending`, `in_progress` or `completed`."""


TodoList: TypeAlias = tuple[Todo, ...]


def written_by(event: Event, state: State) -> TodoList | None:
    """The new list, if this event sets one."""
    if not isinstance(event, ToolFinished) or event.is_error or role_of(state.config, event.name) != "todos":
        return None
    items = state.turn.slot(event.id).call.arguments.get("todos")
    return tuple(
        Todo(str(item.get("content", "")), str(item.get("status", "pending")))
        for item in (items if isinstance(items, list) else ())
        if isinstance(item, Mapping)
    )


def unfinished(todos: TodoList) -> TodoList:
    return tuple(todo for todo in todos if todo.status != "completed")


def as_text(todos: TodoList) -> str:
    return "\n".join(f"- [{todo.status}] {todo.content}" for todo in todos)
