"""Makes room in the window: under pressure, after an overflow, or on request.

All three take one path. Prune, if that is enough. Else choose a cut, ask for a summary, and rewrite the history.
"""

from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from attrs import asdict, evolve, field, frozen
from attrs.validators import ge, gt, le

from fc_core import events as e
from fc_core.checkpoints import (
    BeforeRequest,
    BeforeRequestVerdict,
    Checkpoint,
    Maintenance,
    MaintenanceVerdict,
    RequestFailed,
    RequestFailedVerdict,
    Some,
)
from fc_core.config import Route
from fc_core.messages import UserMessage
from fc_core.outcomes import Failed
from fc_core.payloads import Note, Request, Wording
from fc_core.policies._clipping import clipped
from fc_core.policies.context import _summary, pruning
from fc_core.policies.context._compact_hooks import between_hooks
from fc_core.policies.context._cut import Cut, Shares, cut_of, newest_answer
from fc_core.policies.context._gauge import CHARS_PER_TOKEN, Count, counted, header_chars, is_surely_under, tokens_in
from fc_core.policies.mode_notice import ModeNotice
from fc_core.policies.requests import CallModel
from fc_core.policies.todo_list import TodoList, written_by
from fc_core.policy import Policy
from fc_core.state import State
from fc_core.transcript import Edit
from fc_core.verdicts import Adjust, Ask, End, Handled, Pass, Remind, Retry, Rewrite

Trigger: TypeAlias = Literal["pressure", "overflow", "request"]
_Moves: TypeAlias = tuple[Ask | Rewrite | Note, ...]

_LEAST_WINDOW = 256
_ADVICE = 'Shorten the prompt, offer fewer tools, lower "max_output_tokens", or choose a model with a larger window.'


@frozen
class Compact(Request):
    """The maintenance task."""

    type = "compaction/compact"
    instructions: str = ""


@frozen
class Compacted(Note):
    """It follows the rewrite. The token counts are estimates."""

    type = "compaction/done"
    trigger: Trigger
    method: Literal["pruned", "summary", "model_free"]
    tokens_before: int
    tokens_after: int

    def for_people(self) -> Wording:
        how = {
            "pruned": "by pruning old tool results",
            "summary": "with a summary",
            "model_free": "without a summary from the model",
        }
        sizes = f"from about {self.tokens_before:,} tokens to {self.tokens_after:,}"
        return Wording("compaction", f"Compacted the context {sizes}, {how[self.method]}.", asdict(self))


class _Own(NamedTuple):
    gauge: Count = Count()
    windows: Mapping[str, int] = {}
    """Those that errors revealed, by `Route.key`."""
    narrowed: Route | None = None
    """The configured route, while this policy has put another in its place."""
    overflows: int = 0
    """Since the last progress: a changed file, or a step that fitted at once."""
    unanswered: int = 0
    """Overflows since the last answer."""
    todos: TodoList = ()
    changed: tuple[str, ...] = ()


class _Room(NamedTuple):
    """The sizes that one compaction works with."""

    tokens: int
    chars_per_token: float
    limit: int
    """The threshold in characters. After an overflow or on request it is below the history's size."""
    ceiling: int
    """The characters that a request can surely hold, header included."""


@frozen(kw_only=True)
class Compaction(Policy[_Own]):
    name = "compaction"
    folds = (e.Answered, e.ToolFinished, e.AttemptFailed, e.Invalidated, e.Adjusted, e.TurnStarted, e.Configured)
    at_tokens: int = field(default=120_000, validator=ge(500))
    at_share: float = field(default=0.8, validator=[gt(0), le(1)])
    """Of the window less the output cap. The threshold is the lesser of the two."""
    pruned_share: float = field(default=0.5, validator=[ge(0), le(0.9)])
    """Of the threshold, as are the next two. Pruning is enough if it leaves no more."""
    keep_share: float = field(default=0.2, validator=[ge(0), le(0.5)])
    requests_share: float = field(default=0.2, validator=[ge(0), le(0.5)])
    summary_chars: int = field(default=16_000, validator=ge(400))
    max_overflows: int = field(default=3, validator=ge(0))

    def initial(self) -> _Own:
        return _Own()

    def fold(self, own: _Own, event: e.Event, state: State) -> _Own:
        match event:
            case e.Answered():
                gauge = counted(event, state) if event.usage.input else own.gauge
                return own._replace(gauge=gauge, overflows=own.overflows if own.unanswered else 0, unanswered=0)
            case e.ToolFinished():
                return _after_tool(own, event, state)
            case e.AttemptFailed(error=error) if error.kind == "context_overflow":
                return _after_overflow(own, error.window, state)
            case e.Invalidated():
                return own._replace(gauge=own.gauge._replace(is_current=False))
            case e.Adjusted(route=Route()) if event.policy == self.name:
                return own._replace(narrowed=state.config.route)
            case e.Adjusted(route=Route()) | e.TurnStarted():
                return own._replace(narrowed=None, overflows=0, unanswered=0)
            case e.Configured() if route := event.change.route:
                return own._replace(windows={key: size for key, size in own.windows.items() if key != route.key})
            case _:
                return own

    def before_request(self, own: _Own, at: BeforeRequest) -> Some[BeforeRequestVerdict]:
        state, route = at.state, _route(own, at.state)
        if route is None:
            return Pass()
        adjust = () if route is state.route else (Adjust(route=route),)
        if at.reply is None:
            threshold = self._threshold(route, state)
            if is_surely_under(threshold, state, own.gauge) or tokens_in(state, own.gauge) < threshold:
                return adjust or Pass()

        def make_room(at: BeforeRequest) -> Some[BeforeRequestVerdict]:
            moves = self._compact(own, at, route, "pressure")
            return (*adjust, *moves, *_reminders_owed(moves, state, with_mode=False))

        return between_hooks(at, make_room)

    def request_failed(self, own: _Own, at: RequestFailed) -> Some[RequestFailedVerdict]:
        return between_hooks(at, partial(self._on_overflow, own))

    def maintenance(self, own: _Own, at: Maintenance) -> Some[MaintenanceVerdict]:
        if not isinstance(at.task, Compact):
            return Pass()
        return between_hooks(at, partial(self._on_request, own, at.task.instructions), at.task.instructions)

    def _on_overflow(self, own: _Own, at: RequestFailed) -> Some[RequestFailedVerdict]:
        state, route = at.state, _route(own, at.state)
        if at.failure.kind != "context_overflow" or route is None:
            return Pass()
        if own.unanswered > 1:
            return _give_up(at.failure, "It still does not fit after compaction.")
        if own.overflows > self.max_overflows:
            return _give_up(at.failure, f"The window overflowed {own.overflows} times with no progress in between.")
        adjust = () if route is state.route else (Adjust(route=route),)
        moves = self._compact(own, at, route, "overflow")
        if moves and isinstance(moves[-1], Ask):
            return (*adjust, *moves)
        # A smaller window lowers the output cap, and that alone may be enough.
        if not moves and not adjust and at.reply is None:
            return _give_up(at.failure, "There is nothing left to compact.")
        return (*adjust, *moves, *_reminders_owed(moves, state, with_mode=True), Retry())

    def _on_request(self, own: _Own, wishes: str, at: Maintenance) -> Some[MaintenanceVerdict]:
        route = _route(own, at.state)
        moves = self._compact(own, at, route, "request", wishes) if route else ()
        return moves if moves and isinstance(moves[-1], Ask) else (*moves, Handled())

    def _compact(self, own: _Own, at: Checkpoint, route: Route, trigger: Trigger, wishes: str = "") -> _Moves:
        """The next moves, or none if too little would be gained. A reply comes here again and finds the same cut."""
        state, room = at.state, self._room(own, at.state, route, trigger)
        if at.reply is None and trigger != "request" and (edit := self._pruned_enough(state, route, room)):
            return Rewrite("prune", edit), _report(state, edit, room, trigger, "pruned")
        cut, allowed = self._cut(own, state, route, room, trigger)
        # Under pressure a small gain would be lost again in a step, and each compaction costs the cache.
        can_wait = trigger == "pressure" and header_chars(state) + state.transcript.chars <= room.ceiling
        if cut.freed <= (room.limit // 5 if can_wait else 0):
            return ()
        if cut.end and (request := _summary_request(at, route, room, cut, allowed, trigger, wishes)):
            return (Ask(request),)
        written = _summary.written_in(at.reply)
        if written is not None and len(written) < cut.freed:
            edit = cut.edit(clipped(written, allowed))
            return Rewrite("compaction", edit), _report(state, edit, room, trigger, "summary")
        edit = cut.edit(_summary.log_of(state.transcript.messages[: cut.end], min(allowed, cut.freed // 2)))
        return Rewrite("compaction", edit), _report(state, edit, room, trigger, "model_free")

    def _threshold(self, route: Route, state: State) -> int:
        return min(self.at_tokens, int(self.at_share * _input_room(route, state)))

    def _room(self, own: _Own, state: State, route: Route, trigger: Trigger) -> _Room:
        header, history = header_chars(state), state.transcript.chars
        tokens = max(tokens_in(state, own.gauge), 1)
        scale = min((header + history) / tokens, CHARS_PER_TOKEN)
        limit, ceiling = self._threshold(route, state) * scale, 0.95 * _input_room(route, state) * scale
        if trigger != "pressure":
            limit = min(limit, header + history)
        if trigger == "overflow":  # The gauge has just proved wrong, so shrink whatever it says.
            ceiling = min(ceiling * 0.8, header + max(history * 0.6, 2_000))
        return _Room(tokens, scale, int(limit), int(ceiling))

    def _pruned_enough(self, state: State, route: Route, room: _Room) -> Edit | None:
        """Only worked out, and not done unless it is enough: a summary of the unpruned history hits the cache."""
        if (budget := pruning.budget_of(state)) is None:
            return None
        # As many characters as the window has tokens are about a quarter of it.
        if not (outputs := pruning.markers(state, min(budget, route.window))):
            return None
        edit = Edit(outputs=outputs)
        left = header_chars(state) + state.transcript.edited(edit).chars
        return edit if left <= self.pruned_share * room.limit else None

    def _cut(self, own: _Own, state: State, route: Route, room: _Room, trigger: Trigger) -> tuple[Cut, int]:
        """With the most characters that its summary may have."""
        threshold = self._threshold(route, state) * room.chars_per_token
        carried = threshold if trigger == "request" else min(threshold, max(room.limit, 10_000))
        shares = Shares(
            tail=int(self.keep_share * min(room.limit, state.transcript.chars if trigger != "pressure" else threshold)),
            requests=int(self.requests_share * carried),
            summary=min(self.summary_chars, max(int(carried) // 10, 400)),
            ceiling=room.ceiling - header_chars(state),
        )
        progress = _summary.progress(own.todos, own.changed, max(int(carried) // 8, 600))
        return cut_of(state.transcript.messages, shares, progress), shares.summary


def _after_tool(own: _Own, event: e.ToolFinished, state: State) -> _Own:
    if (todos := written_by(event, state)) is not None:
        own = own._replace(todos=todos)
    if paths := [touch.path for touch in event.files if touch.is_mutation]:
        own = own._replace(changed=tuple(dict.fromkeys((*own.changed, *paths))), overflows=0)
    return own


def _after_overflow(own: _Own, window: int | None, state: State) -> _Own:
    if window is not None and state.header is not None and _LEAST_WINDOW <= window < state.header.route.window:
        own = own._replace(windows={**own.windows, state.header.route.key: window})
    return own._replace(overflows=own.overflows + 1, unanswered=own.unanswered + 1)


def _route(own: _Own, state: State) -> Route | None:
    """With the window that it really has. Once adjusted to, that sets the output cap and the tools' limits too."""
    was_changed = state.in_turn and own.narrowed is not None and own.narrowed != state.config.route
    route = state.config.route if was_changed else state.route
    if route is None or not own.windows or own.windows.get(route.key, route.window) >= route.window:
        return route
    return evolve(route, window=own.windows[route.key])


def _output_cap(route: Route, state: State) -> int:
    return min(state.call.for_route(route).max_output_tokens or 0, route.window * 3 // 4)


def _input_room(route: Route, state: State) -> int:
    return route.window - _output_cap(route, state)


def _summary_request(
    at: Checkpoint, route: Route, room: _Room, cut: Cut, allowed: int, trigger: Trigger, wishes: str
) -> CallModel | None:
    """The conversation itself where it fits, which hits the cache; else a trimmed log of it. None once answered."""
    was_too_large = isinstance(at.reply, Failed) and at.reply.kind == "context_overflow"
    if at.reply is not None and not (was_too_large and isinstance(at.asked, CallModel) and at.asked.system is None):
        return None
    prompt, cap = _summary.instruction(allowed, wishes), _output_cap(route, at.state)
    spare = int(route.window * 0.95) - room.tokens - len(prompt) // 3
    if trigger != "overflow" and not was_too_large and spare >= min(cap, allowed // 3):
        # Some vendors derive the thinking budget from the cap, and cache by it. So it changes only if it must.
        is_usual = spare >= cap == at.state.call.for_route(at.state.route or route).max_output_tokens
        return CallModel(prompt=prompt, max_output_tokens=None if is_usual else min(cap, spare))
    fits = min(int(room.ceiling * 0.8), at.state.transcript.chars // 2 if was_too_large else room.ceiling)
    log = _summary.log_of(at.state.transcript.messages[: cut.end], fits - len(prompt) - len(_summary.SYSTEM))
    return CallModel(prompt=f"<log>\n{log}\n</log>\n\n{prompt}", system=_summary.SYSTEM, max_output_tokens=cap)


def _report(
    state: State, edit: Edit, room: _Room, trigger: Trigger, method: Literal["pruned", "summary", "model_free"]
) -> Compacted:
    header = header_chars(state)
    share = (header + state.transcript.edited(edit).chars) / (header + state.transcript.chars)
    return Compacted(trigger, method, room.tokens, int(room.tokens * share))


def _reminders_owed(moves: _Moves, state: State, *, with_mode: bool) -> tuple[Remind, ...]:
    """Those that the rewrite drops before the model saw them. A retry needs the mode too: nobody else restates it."""
    if not any(isinstance(move, Rewrite) and move.cause == "compaction" for move in moves):
        return ()
    messages, of_mode = state.transcript.messages, f"reminder:{ModeNotice.name}"
    modes = [each for each in messages if isinstance(each, UserMessage) and each.source == of_mode]
    unseen = [each for each in messages[newest_answer(messages) + 1 :] if isinstance(each, UserMessage)]
    owed = (modes[-1:] if with_mode else []) + [each for each in unseen if each.is_reminder and each.source != of_mode]
    texts = (each.text.removeprefix("<system-reminder>\n").removesuffix("\n</system-reminder>") for each in owed)
    return tuple(map(Remind, dict.fromkeys(texts)))


def _give_up(failure: Failed, why: str) -> End:
    return End("error", error=evolve(failure, message=f"{failure.message} {why} {_ADVICE}"))
