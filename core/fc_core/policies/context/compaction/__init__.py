"""Makes room in the window: under pressure, after an overflow, or on request.

All three take one path. Make a cheaper edit, if one is enough. Else choose a cut (`cut`), ask the model to summarise
what lies before it (`summary`), and rewrite the history. Other policies have their say through `partner`.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import orjson
from attrs import asdict, evolve, field, frozen
from attrs.validators import ge, gt, le

from fc_core import events as e
from fc_core.checkpoints import BeforeRequest, Checkpoint, Maintenance, RequestFailed
from fc_core.config import Route
from fc_core.messages import AssistantMessage, UserMessage
from fc_core.outcomes import Failed
from fc_core.payloads import WORDING, Note, Request, Wording
from fc_core.policies.clipping import clipped
from fc_core.policies.context.compaction import summary
from fc_core.policies.context.compaction.cut import Cut, Shares, cut_of, newest_answer
from fc_core.policies.context.compaction.partner import CompactionPartner, Decide
from fc_core.policies.requests import CallModel
from fc_core.policy import Policy, added_setting
from fc_core.state import State
from fc_core.transcript import Edit, size_of
from fc_core.verdicts import Adjust, Ask, End, Handled, Pass, Remind, Retry, Rewrite

Trigger: TypeAlias = Literal["pressure", "overflow", "request"]
Method: TypeAlias = Literal["pruned", "summary", "model_free"]
_Verdicts: TypeAlias = tuple[Any, ...]

CHARS_PER_TOKEN = 4.0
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
    method: Method
    tokens_before: int = field(metadata=WORDING)
    tokens_after: int = field(metadata=WORDING)

    def for_people(self) -> Wording:
        how = {
            "pruned": "by pruning old tool results",
            "summary": "with a summary",
            "model_free": "without a summary from the model",
        }
        sizes = f"from about {self.tokens_before:,} tokens to {self.tokens_after:,}"
        return Wording("compaction", f"Compacted the context {sizes}, {how[self.method]}.", asdict(self))


class _Count(NamedTuple):
    """The tokens that the provider counted in one request, and the characters of that request's messages."""

    tokens: int = 0
    chars: int = 0
    is_current: bool = False
    """The history still starts with that request. If not, the count only tells how dense the text is."""


class _Own(NamedTuple):
    gauge: _Count = _Count()
    windows: Mapping[str, int] = {}
    """The real sizes of windows, as overflow errors revealed them, by `Route.key`."""
    narrowed: Route | None = None
    """The configured route, while this policy has put another in its place."""
    overflows: int = 0
    """Overflows since the last progress: a changed file, or a step that fitted at once."""
    unanswered: int = 0
    """Overflows since the last answer."""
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
    """The threshold is this share of the window less the output cap, or `at_tokens` if that is lower."""
    pruned_share: float = field(default=0.5, validator=[ge(0), le(0.9)])
    """A cheaper edit is enough if it leaves no more than this share of the threshold."""
    keep_share: float = field(default=0.2, validator=[ge(0), le(0.5)])
    """The share of the threshold that the newest messages keep."""
    requests_share: float = field(default=0.2, validator=[ge(0), le(0.5)])
    """The share of the threshold that the user's requests keep."""
    restated_share: float = added_setting(0.2, before=0.0, validator=[ge(0), le(0.3)])
    """The share that partners may fill with what they state again. The system prompt and tools are taken off first."""
    summary_chars: int = field(default=16_000, validator=ge(400))
    max_overflows: int = field(default=3, validator=ge(0))

    def initial(self) -> _Own:
        return _Own()

    def fold(self, own: _Own, event: e.Event, state: State) -> _Own:
        match event:
            case e.Answered():
                gauge = _counted(event.usage.input, state) if event.usage.input else own.gauge
                return own._replace(gauge=gauge, overflows=own.overflows if own.unanswered else 0, unanswered=0)
            case e.ToolFinished() if paths := [touch.path for touch in event.files if touch.is_mutation]:
                return own._replace(changed=tuple(dict.fromkeys((*own.changed, *paths))), overflows=0)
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

    def before_request(self, own: _Own, at: BeforeRequest) -> Pass | _Verdicts:
        state, route = at.state, _route(own, at.state)
        if route is None:
            return Pass()
        if at.reply is None and _is_under(self._threshold(route, state), state, own.gauge):
            return Pass() if route is state.route else (Adjust(route=route),)
        return self._make_room(own, at, "pressure")

    def request_failed(self, own: _Own, at: RequestFailed) -> Pass | End | _Verdicts:
        if at.failure.kind != "context_overflow":
            return Pass()
        if own.unanswered > 1:
            return _give_up(at.failure, "It still does not fit after compaction.")
        if own.overflows > self.max_overflows:
            return _give_up(at.failure, f"The window overflowed {own.overflows} times with no progress in between.")
        return self._make_room(own, at, "overflow")

    def maintenance(self, own: _Own, at: Maintenance) -> Pass | _Verdicts:
        return self._make_room(own, at, "request", at.task.instructions) if isinstance(at.task, Compact) else Pass()

    def _make_room(self, own: _Own, at: Checkpoint, trigger: Trigger, wishes: str = "") -> _Verdicts:
        decide: Decide = partial(self._decide, own, trigger, wishes)
        for partner, theirs in reversed(_partners(at.state)):
            decide = partial(partner.around_compaction, theirs, decide, wishes)
        return decide(at)

    def _decide(self, own: _Own, trigger: Trigger, wishes: str, at: Checkpoint) -> _Verdicts:
        """The compaction's moves, and what must follow them at this checkpoint."""
        state, route = at.state, _route(own, at.state)
        moves = self._compact(own, at, route, trigger, wishes) if route else ()
        is_asking = any(isinstance(move, Ask) for move in moves)
        if trigger == "request":
            return moves if is_asking else (*moves, Handled())
        if any(isinstance(move, Rewrite) and move.cause == "compaction" for move in moves):
            moves += tuple(map(Remind, _reminders_owed(state, trigger)))
        if route is not state.route:  # A smaller window lowers the output cap, and that alone may be enough.
            moves = (Adjust(route=route), *moves)
        if is_asking or not isinstance(at, RequestFailed):
            return moves
        return (*moves, Retry()) if moves or at.reply else (_give_up(at.failure, "There is nothing left to compact."),)

    def _compact(self, own: _Own, at: Checkpoint, route: Route, trigger: Trigger, wishes: str) -> _Verdicts:
        """The next moves, or none if too little would be gained. A reply comes here again and finds the same cut."""
        state, header, room = at.state, _header_chars(at.state), self._room(own, at.state, route, trigger)

        def rewrite(edit: Edit, method: Method) -> _Verdicts:
            share = (header + state.transcript.edited(edit).chars) / (header + state.transcript.chars)
            done = Compacted(trigger, method, room.tokens, int(room.tokens * share))
            return Rewrite("prune" if method == "pruned" else "compaction", edit), done

        if at.reply is None and trigger != "request" and (edit := self._cheaper_edit(state, route, room)):
            return rewrite(edit, "pruned")
        cut, allowed = self._cut(own, state, route, room, trigger)
        # Under pressure a small gain would be lost again in a step, and each compaction costs the cache.
        can_wait = trigger == "pressure" and header + state.transcript.chars <= room.ceiling
        if cut.freed <= (room.limit // 5 if can_wait else 0):
            return ()
        if cut.end and (request := _summary_request(at, route, room, cut, allowed, trigger, wishes)):
            return (Ask(request),)
        written = summary.written_in(at.reply)
        if written is not None and len(written) < cut.freed:
            return rewrite(cut.edit(clipped(written, allowed)), "summary")
        log = summary.log_of(state.transcript.messages[: cut.end], min(allowed, cut.freed // 2))
        return rewrite(cut.edit(log), "model_free")

    def _threshold(self, route: Route, state: State) -> int:
        return min(self.at_tokens, int(self.at_share * _input_room(route, state)))

    def _room(self, own: _Own, state: State, route: Route, trigger: Trigger) -> _Room:
        header, history = _header_chars(state), state.transcript.chars
        tokens = max(_tokens_in(state, own.gauge), 1)
        scale = min((header + history) / tokens, CHARS_PER_TOKEN)
        limit, ceiling = self._threshold(route, state) * scale, 0.95 * _input_room(route, state) * scale
        if trigger != "pressure":
            limit = min(limit, header + history)
        if trigger == "overflow":  # The gauge has just proved wrong, so shrink whatever it says.
            ceiling = min(ceiling * 0.8, header + max(history * 0.6, 2_000))
        return _Room(tokens, scale, int(limit), int(ceiling))

    def _cheaper_edit(self, state: State, route: Route, room: _Room) -> Edit | None:
        """One that is not enough is not made at all, since a summary of the unedited history hits the cache."""
        edits = filter(None, (partner.cheaper_edit(own, state, route.window) for partner, own in _partners(state)))
        most = self.pruned_share * room.limit
        return next(
            (each for each in edits if _header_chars(state) + state.transcript.edited(each).chars <= most), None
        )

    def _cut(self, own: _Own, state: State, route: Route, room: _Room, trigger: Trigger) -> tuple[Cut, int]:
        """The cut, and the most characters that its summary may have."""
        threshold = self._threshold(route, state) * room.chars_per_token
        carried = threshold if trigger == "request" else min(threshold, max(room.limit, 10_000))
        shares = Shares(
            tail=int(self.keep_share * min(room.limit, state.transcript.chars if trigger != "pressure" else threshold)),
            requests=int(self.requests_share * carried),
            summary=min(self.summary_chars, max(int(carried) // 10, 400)),
            ceiling=room.ceiling - _header_chars(state),
        )
        partners, progress_chars = _partners(state), max(int(carried) // 8, 600)
        progress = summary.progress(
            [each.progress(its, progress_chars) for each, its in partners], own.changed, progress_chars
        )
        restated_chars = int(self.restated_share * (min(carried, room.ceiling) - _header_chars(state)))

        def handover(tail: str) -> str:
            kept = "\n".join([tail, *_reminders_owed(state, trigger)])
            restated = summary.restated([each.restated(its, kept) for each, its in partners], restated_chars)
            return "\n\n".join(filter(None, (*restated, progress)))

        return cut_of(state.transcript.messages, shares, handover), shares.summary


def _partners(state: State) -> list[tuple[CompactionPartner[Any], Any]]:
    return [(each, state.state_of(each)) for each in state.policies if isinstance(each, CompactionPartner)]


def _counted(tokens: int, state: State) -> _Count:
    """The history already holds the answer, unless that was empty."""
    answer_chars = sum(size_of(last) for last in state.transcript.messages[-1:] if isinstance(last, AssistantMessage))
    return _Count(tokens, state.transcript.chars - answer_chars, True)


def _header_chars(state: State) -> int:
    tools = [tool.as_sent for tool in state.config.tools]
    return len(state.system) + len(orjson.dumps(tools, default=dict))


def _tokens_in(state: State, count: _Count) -> int:
    """The size of the next request: the provider's newest count, plus an estimate of what has been added since."""
    header, chars = _header_chars(state), state.transcript.chars
    density = min(max(count.tokens / (header + count.chars), 1 / CHARS_PER_TOKEN), 1.0)
    if count.is_current:
        return count.tokens + int((chars - count.chars) * density)
    return int((header + chars) * density)


def _is_under(tokens: int, state: State, count: _Count) -> bool:
    # Taking each new character for a token needs no work, and settles the ordinary step.
    is_surely_under = count.is_current and count.tokens + state.transcript.chars - count.chars < tokens
    return is_surely_under or _tokens_in(state, count) < tokens


def _after_overflow(own: _Own, window: int | None, state: State) -> _Own:
    if window is not None and state.header is not None and _LEAST_WINDOW <= window < state.header.route.window:
        own = own._replace(windows={**own.windows, state.header.route.key: window})
    return own._replace(overflows=own.overflows + 1, unanswered=own.unanswered + 1)


def _route(own: _Own, state: State) -> Route | None:
    """The route, with the window that it really has. That also sets the output cap and the limits of tools."""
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
    prompt, cap = summary.instruction(allowed, wishes), _output_cap(route, at.state)
    spare = int(route.window * 0.95) - room.tokens - len(prompt) // 3
    if trigger != "overflow" and not was_too_large and spare >= min(cap, allowed // 3):
        # Some vendors derive the thinking budget from the cap, and cache by it. So it changes only if it must.
        is_usual = spare >= cap == at.state.call.for_route(at.state.route or route).max_output_tokens
        return CallModel(prompt=prompt, max_output_tokens=None if is_usual else min(cap, spare))
    fits = min(int(room.ceiling * 0.8), at.state.transcript.chars // 2 if was_too_large else room.ceiling)
    log = summary.log_of(at.state.transcript.messages[: cut.end], fits - len(prompt) - len(summary.SYSTEM))
    return CallModel(prompt=f"<log>\n{log}\n</log>\n\n{prompt}", system=summary.SYSTEM, max_output_tokens=cap)


def _reminders_owed(state: State, trigger: Trigger) -> list[str]:
    """Those that the rewrite drops before the model has seen them, and on a retry the standing ones too."""
    if trigger == "request":
        return []
    messages = state.transcript.messages
    standing = {
        f"reminder:{each.name}": text for each, own in _partners(state) if (text := each.standing_reminder(own))
    }
    unseen = [
        each.text.removeprefix("<system-reminder>\n").removesuffix("\n</system-reminder>")
        for each in messages[newest_answer(messages) + 1 :]
        if isinstance(each, UserMessage) and each.is_reminder and each.source not in standing
    ]
    return list(dict.fromkeys([*standing.values(), *unseen] if trigger == "overflow" else unseen))


def _give_up(failure: Failed, why: str) -> End:
    return End("error", error=evolve(failure, message=f"{failure.message} {why} {_ADVICE}"))
