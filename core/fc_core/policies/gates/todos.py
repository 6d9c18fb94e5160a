"""Keeps the model to its own todo list: a nudge when the list goes stale, and a gate when it stops with items open."""

from attrs import evolve, field, frozen
from attrs.validators import ge

from fc_core.checkpoints import BeforeRequest, Stopping
from fc_core.config import READ_ONLY_MODES
from fc_core.events import Continued, Event, Reminded, ToolFinished, TurnStarted
from fc_core.policies.context.compaction.partner import CompactionPartner
from fc_core.policies.gates import is_steered
from fc_core.policies.roles import tool_for
from fc_core.policies.todo_list import TodoList, as_text, unfinished, written_by
from fc_core.state import State
from fc_core.verdicts import Continue, Pass, Remind

_NUDGE = (
    "These todos are still open:\n{}\n"
    "If that is out of date, correct it with {}. Otherwise carry on; this needs no reply."
)
_NOT_DONE = (
    "You are about to stop with these todos open:\n{}\n"
    "Do them now, and record it with {}. Remove any that no longer apply. If one cannot be done or needs the "
    "user, leave it open and say why. Never mark as completed what is not."
)


@frozen
class Tracked:
    todos: TodoList = ()
    """It outlives the turn. The other fields do not."""
    written_at: int = 0
    """The step that last wrote the list, or 0 if this turn has not."""
    reminded_at: int | None = None
    rounds: int = 0
    last_forced: TodoList | None = None

    @property
    def left_open(self) -> TodoList:
        """The unfinished items, if this turn wrote the list."""
        return unfinished(self.todos) if self.written_at else ()


@frozen(kw_only=True)
class Todos(CompactionPartner[Tracked]):
    name = "todo_gate"
    folds = (ToolFinished, TurnStarted, Reminded, Continued)
    enabled: bool = True
    max_rounds: int = field(default=3, validator=ge(0))
    nudge_after_steps: int = field(default=3, validator=ge(0))
    """The steps for which the list may go unwritten before a nudge. 0 means never."""
    nudge_every_steps: int = field(default=5, validator=ge(1))

    def initial(self) -> Tracked:
        return Tracked()

    def fold(self, own: Tracked, event: Event, state: State) -> Tracked:
        match event:
            case ToolFinished() if (todos := written_by(event, state)) is not None:
                return evolve(own, todos=todos, written_at=state.turn.step)
            case TurnStarted():
                return Tracked(own.todos)
            case Reminded(source=self.name):
                return evolve(own, reminded_at=state.turn.step)
            case Continued(policy=self.name):
                return evolve(own, rounds=own.rounds + 1, last_forced=own.todos)
            case _:
                return own

    def before_request(self, own: Tracked, at: BeforeRequest) -> Pass | Remind:
        step, left = at.state.turn.step, unfinished(own.todos)
        if not left or not 0 < self.nudge_after_steps < step - own.written_at:
            return Pass()
        if own.reminded_at is not None and step - own.reminded_at < self.nudge_every_steps:
            return Pass()
        tool = tool_for(at.state.config, "todos")
        return Remind(_NUDGE.format(as_text(left), tool)) if tool else Pass()

    def stopping(self, own: Tracked, at: Stopping) -> Pass | Continue:
        config = at.state.config
        if (
            not (self.enabled and own.left_open and (tool := tool_for(config, "todos")))
            or config.mode in READ_ONLY_MODES
        ):
            return Pass()
        if own.rounds >= self.max_rounds or own.todos == own.last_forced or is_steered(at.state):
            return Pass()
        return Continue(_NOT_DONE.format(as_text(own.left_open), tool))

    def progress(self, own: Tracked, max_chars: int) -> str:
        todos = own.todos if len(as_text(own.todos)) <= max_chars // 2 else unfinished(own.todos)
        return f"Todo list:\n{as_text(todos)}" if todos else ""
