"""What a supervisor is told of a turn: a few facts folded from its events, and never the conversation."""

from collections.abc import Sequence
from typing import TypeAlias

from attrs import evolve, frozen

from fc_core.events import Claimed, Event, ToolCommitted, ToolFinished, TurnStarted
from fc_core.jsonvalue import canonical
from fc_core.policies._clipping import one_line
from fc_core.policies.todo_list import unfinished, written_by
from fc_core.state import State

_TODOS, _FILES = 5, 8
_LINE_CHARS = 400

_Facts: TypeAlias = tuple[tuple[int, str], ...]
"""Lines, each with the sequence number of its event."""


@frozen
class Evidence:
    goal: _Facts = ()
    """The request, and the user's latest steering."""
    calls: _Facts = ()
    errors: _Facts = ()
    todos: _Facts = ()

    @property
    def event_ids(self) -> tuple[int, ...]:
        return tuple(sorted({seq for seq, _ in self.goal + self.calls + self.errors + self.todos}))


def gathered(own: Evidence, event: Event, state: State, max_calls: int, max_errors: int) -> Evidence:
    match event:
        case ToolCommitted():
            return _with_call(own, event.id, state, max_calls, max_errors)
        case ToolFinished() if (todos := written_by(event, state)) is not None:
            lines = [one_line(f"[{todo.status}] {todo.content}", _LINE_CHARS) for todo in unfinished(todos)[:_TODOS]]
            return evolve(own, todos=tuple((state.seq, line) for line in lines))
        case TurnStarted():
            return Evidence(goal=own.goal, todos=own.todos)
        case Claimed():
            said = " ".join(item.message.text for item in state.turn.claimed if item.message.source == "user")
            request = own.goal[:1] if state.turn.step else ()
            return evolve(own, goal=(*request, (state.seq, one_line(said, _LINE_CHARS)))) if said.strip() else own
        case _:
            return own


def _with_call(own: Evidence, call_id: str, state: State, max_calls: int, max_errors: int) -> Evidence:
    slot, errors = state.turn.slot(call_id), own.errors
    assert slot.result is not None
    if slot.result.is_error:
        error = one_line(slot.result.output, _LINE_CHARS)
        errors = (*(each for each in errors if each[1] != error), (state.seq, error))[-max_errors:]
    outcome = "failed" if slot.result.is_error else "ok"
    line = one_line(f"{outcome}: {slot.call.name} {canonical(slot.call.arguments).decode()}", _LINE_CHARS)
    return evolve(own, calls=(*own.calls, (state.seq, line))[-max_calls:], errors=errors)


def packet(own: Evidence, finding: str, files_changed: Sequence[str], max_chars: int) -> str:
    """Every fact keeps its line. The longest lines are shortened until all fit."""
    sections = {
        "Goal": [line for _, line in own.goal],
        "Problem": [finding],
        "Latest calls, oldest first": [line for _, line in own.calls],
        "Errors": [line for _, line in own.errors],
        "Open todos": [line for _, line in own.todos],
        "Changed files": [", ".join(files_changed[-_FILES:])] if files_changed else [],
    }
    for width in range(_LINE_CHARS, 0, -10):
        text = "\n".join(
            f"{title}:" + "".join(f"\n- {one_line(line, width * (4 if title == 'Goal' else 1))}" for line in lines)
            for title, lines in sections.items()
            if lines
        )
        if len(text) <= max_chars:
            break
    return text[:max_chars]
