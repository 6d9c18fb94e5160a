"""From records to spans. Pure: the same records and prices always give the same trace."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import orjson

from fc_agent.storage.base import SessionInfo
from fc_agent.views.tracing.spans import Kind, Span, Status
from fc_core import events as ev
from fc_core.config import Route
from fc_core.inputs import Outcome, Recover
from fc_core.messages import UserMessage
from fc_core.outcomes import Aborted, Failed
from fc_core.payloads import Note, Wording
from fc_core.policies.context.cache_watch import cache_status
from fc_core.policies.hooks import RunHooks
from fc_core.policies.requests import CallModel
from fc_core.records import Record
from fc_core.usage import NO_USAGE, Price, Usage

_ENDINGS: dict[str, Status] = {"completed": "ok", "aborted": "aborted", "interrupted": "aborted", "error": "error"}

Pricing: TypeAlias = Callable[[Route], Price | None]


def _wording_of(event: ev.Event) -> Wording | None:
    match event:
        case Note():
            return event.for_people()
        case ev.Reminded():
            return Wording("reminder", facts={"source": event.source}, detail=event.text)
        case ev.Continued():
            return Wording("continued", facts={"policy": event.policy})
        case ev.Invalidated():
            return Wording("prefix changed", facts={"cause": event.cause})
        case ev.Cancelled():
            return Wording("cancelled", facts={"cause": event.cause})
        case ev.Recovered():
            return Wording("resumed")
        case _:
            return None


def build(info: SessionInfo, records: Iterable[Record], price_of: Pricing) -> Span:
    builder = _Builder(info, price_of)
    for record in records:
        builder.take(record)
    return builder.finish()


class _Builder:
    """Each event is offered to four handlers: for turns, for the model's requests, for tools, and for the rest."""

    def __init__(self, info: SessionInfo, price_of: Pricing) -> None:
        self._price_of = price_of
        self._now = 0.0
        self._seq = self._step = 0
        name = "subagent" if info.depth else "session"
        self._session = Span(kind="session", name=name, session_id=info.id, seq=0, start=info.created, end=info.created)
        self._turn: Span | None = None
        self._request: Span | None = None
        self._open: dict[int, Span] = {}
        self._effects: dict[int, Span] = {}
        self._calls: dict[str, Span] = {}
        self._queued: dict[str, UserMessage] = {}
        self._route: Route | None = None
        self._long_cache = False
        self._cache: tuple[object, Usage, bool] = (None, NO_USAGE, False)

    def take(self, record: Record) -> None:
        given = record.input
        if isinstance(given, Recover):  # What was running died at some time after the last record, not now.
            self._abandon()
        else:
            self._now = max(self._now, given.at)  # A clock may be set back.
        if isinstance(given, Outcome) and (span := self._effects.get(given.id)) and span.kind != "tool":
            self._settle(span, given)
        for self._seq, event in enumerate(record.events, record.seq):
            if isinstance(event, ev.TurnStarted | ev.MaintenanceStarted):
                self._now = max(self._now, given.at)
            self._on_turn(event)
            self._on_request(event)
            self._on_tool(event)
            self._on_other(event)

    def finish(self) -> Span:
        for span in self._open.values():
            span.end = self._now
        session = self._session
        session.status, session.is_open = "ok", self._turn is not None
        if session.children:
            session.start, session.end = session.children[0].start, session.children[-1].end
        return session

    def _on_turn(self, event: ev.Event) -> None:
        match event:
            case ev.Inserted():
                self._queued[event.item.id] = event.item.message
            case ev.Edited():
                self._queued[event.id] = event.message
            case ev.Claimed() if self._turn:
                self._claim(self._turn, [self._queued[each] for each in event.ids if each in self._queued])
            case ev.TurnStarted():
                self._turn = self._begin("turn", f"turn {event.turn}", self._session, turn=event.turn)
            case ev.MaintenanceStarted():
                self._turn = self._begin("task", event.task.type, self._session)
            case ev.StepStarted():
                self._step = event.step
            case ev.TurnEnded() if self._turn:
                self._turn.facts |= {"stop_reason": event.stop_reason, "steps": event.steps}
                _add_content(self._turn, output=event.text, detail=event.detail)
                self._end_turn(self._turn, _ENDINGS.get(event.stop_reason, "warning"), event.error)
            case ev.MaintenanceEnded() if self._turn:
                self._end_turn(self._turn, "ok", event.error)
            case _:
                pass

    def _on_request(self, event: ev.Event) -> None:
        match event:
            case ev.HeaderSet():
                self._route, self._long_cache = event.route, event.call.cache_ttl == "1h"
            case ev.RequestSent():
                self._request = self._begin("request", f"step {self._step}", step=self._step, **self._served_by())
                self._track(self._request, event.effect)
            case ev.Answered() if self._request:
                self._request.facts |= {"finish": event.finish, "first_byte_ms": event.timing.first_byte_ms}
                if event.usage.input:
                    self._request.facts["cache"] = self._cache_status(event.usage)
                _add_content(self._request, output=event.message.text, reasoning=event.message.reasoning)
                self._spend(self._request, event.usage)
                if event.interrupted:
                    self._request.status = "aborted"
            case ev.AttemptFailed() if self._request:
                if event.usage:
                    self._spend(self._request, event.usage)
                if self._request.status != "no_outcome":
                    _fail(self._request, event.error)
            case ev.RetryScheduled():
                self._track(self._begin("retry", "wait to retry", delay_ms=round(event.delay_s * 1000)), event.effect)
            case _:
                pass

    def _on_tool(self, event: ev.Event) -> None:
        match event:
            case ev.ToolCalled():
                caller = self._calls.get(event.parent)
                self._calls[event.id] = self._begin("tool", event.name, caller, call_id=event.id)
                _add_content(self._calls[event.id], arguments=orjson.dumps(event.arguments).decode())
            case ev.ToolRevised() if span := self._calls.get(event.id):
                _add_content(span, arguments=orjson.dumps(event.arguments).decode())
            case ev.ToolStarted() if span := self._calls.get(event.id):
                span.start = self._now  # Waiting for approval, or for the calls in front, is not the tool's time.
                self._track(span, event.effect)
            case ev.ToolFinished() if (span := self._calls.get(event.id)) and span.is_open:
                if not span.effect and not self._is_inner(span):
                    span.start = self._now
                if event.denial:
                    span.facts["denial"] = event.denial
                _add_content(span, output=event.output)
                self._end(span, "error" if event.is_error else "ok")
            case _:
                pass

    def _on_other(self, event: ev.Event) -> None:
        match event:
            case ev.Asked(request=CallModel()):
                self._track(self._begin("side_request", event.policy, **self._served_by()), event.effect)
            case ev.Asked(request=RunHooks(event=name)):
                self._track(self._begin("ask", f"{name} hook", request=event.request.type), event.effect)
            case ev.Asked() if not event.request.read_only:
                self._track(self._begin("ask", event.policy, request=event.request.type), event.effect)
            case ev.Settled() if (span := self._effects.get(event.effect)) and span.is_open:
                self._end(span, "aborted")  # An outcome would have ended it already.
            case ev.UsageReported() if event.usage:
                self._spend(self._effects.get(event.effect), event.usage)
            case _ if note := _wording_of(event):
                span = self._begin("note", note.label, **note.facts)
                _add_content(span, detail=note.detail)
                self._end(span, "warning" if note.is_warning else "ok")
            case _:
                pass

    def _begin(self, kind: Kind, name: str, within: Span | None = None, /, **facts: Any) -> Span:
        session_id, now = self._session.session_id, self._now
        span = Span(kind=kind, name=name, session_id=session_id, seq=self._seq, start=now, end=now, facts=facts)
        (within or self._turn or self._session).children.append(span)
        self._open[span.seq] = span
        return span

    def _track(self, span: Span, effect: int) -> None:
        span.effect, self._effects[effect] = effect, span

    def _end(self, span: Span, status: Status) -> None:
        if self._open.pop(span.seq, None):
            span.end, span.status, span.is_open = self._now, status, False

    def _settle(self, span: Span, outcome: Outcome) -> None:
        if span.is_open:
            self._end(span, "aborted" if isinstance(outcome.reply, Aborted) else "ok")
            if isinstance(outcome.reply, Failed):
                _fail(span, outcome.reply)

    def _abandon(self) -> None:
        for span in [span for span in self._open.values() if span is not self._turn]:
            if span.kind == "tool" and not span.effect and not self._is_inner(span):
                span.start = self._now
            self._end(span, "no_outcome")

    def _end_turn(self, turn: Span, status: Status, error: Failed | None) -> None:
        self._abandon()
        self._end(turn, status)
        if error:
            _fail(turn, error)
        self._turn = None

    def _is_inner(self, call: Span) -> bool:
        return any(child is call for each in self._open.values() if each.kind == "tool" for child in each.children)

    def _claim(self, turn: Span, messages: list[UserMessage]) -> None:
        if not (text := "\n\n".join(message.text for message in messages if message.source == "user")):
            return
        if "prompt" not in turn.content:
            _add_content(turn, prompt=text)
        else:
            _add_content(steering := self._begin("note", "steered"), detail=text)
            self._end(steering, "ok")

    def _spend(self, span: Span | None, usage: Usage) -> None:
        """An answer whose server reported no usage was not free, so its cost is unknown."""
        price = self._price_of(self._route) if self._route and usage else None
        cost = price.of(usage, long_cache=self._long_cache) if price else None
        for each in filter(None, (span, self._turn, self._session)):
            each.usage += usage
            each.cost_usd = None if cost is None or each.cost_usd is None else round(each.cost_usd + cost, 10)

    def _served_by(self) -> dict[str, str]:
        return {"provider": self._route.provider, "model": self._route.model} if self._route else {}

    def _cache_status(self, usage: Usage) -> str:
        key = self._route and (self._route.key, self._route.base_url)
        _, previous, has_cached = self._cache if self._cache[0] == key else (key, NO_USAGE, False)
        self._cache = key, usage, has_cached or bool(usage.cache_read or usage.cache_write)
        return cache_status(usage, previous, has_cached=has_cached)


def _add_content(span: Span, **content: str) -> None:
    span.content |= {name: text for name, text in content.items() if text}


def _fail(span: Span, error: Failed) -> None:
    span.status, span.facts["error"] = "error", error.kind
    _add_content(span, detail=error.message)
