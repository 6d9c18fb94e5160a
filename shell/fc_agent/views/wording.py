"""Counts, money, calls, modes and endings, as every host words them."""

from collections.abc import Mapping
from typing import Any

_TELLING_ARGUMENTS = ("command", "pattern", "file_path", "prompt", "url", "id")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def cost_phrase(usd: float | None) -> str:
    if usd is None:
        return "cost unknown"
    return "under $0.0001" if 0 < usd < 0.0001 else f"${usd:,.{2 if usd >= 1 else 4}f}"


def call_phrase(name: str, arguments: Mapping[str, Any]) -> str:
    """The tool and what it works on, at any length."""
    if name == "todowrite" and isinstance(todos := arguments.get("todos"), list):
        return f"{name} {_todo_summary(todos)}"
    subject = next((arguments[key] for key in _TELLING_ARGUMENTS if key in arguments), None)
    shown = subject if subject is not None else " ".join(f"{key}={value}" for key, value in arguments.items())
    return f"{name} {shown}"


def _todo_summary(todos: list[object]) -> str:
    """The arguments have not been validated yet."""
    left = [todo for todo in todos if isinstance(todo, dict) and todo.get("status") != "completed"]
    current = next((todo for todo in left if todo.get("status") == "in_progress"), left[0] if left else {})
    return f"[{len(todos) - len(left)}/{len(todos)}] {current.get('content', '')}"


ABOUT_MODES = {
    "build": "Asks before edits and commands",
    "auto": "Edits the workspace and runs sandboxed commands without asking",
    "plan": "Changes nothing, and proposes a plan",
    "explore": "Changes nothing, and answers questions",
    "danger": "Edits anywhere and runs commands without a sandbox",
}


def early_end(stop_reason: str, why: str) -> str:
    what = "The work is unverified." if stop_reason == "unverified" else f"The turn ended early ({stop_reason})."
    return f"{what} {why}".strip()
