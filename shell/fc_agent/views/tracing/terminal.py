"""A trace as lines of text, and as JSON."""

from collections.abc import Iterator
from typing import Any

from attrs import asdict
from rich.cells import cell_len, set_cell_size

from fc_agent.views.printing import one_line, paint
from fc_agent.views.tracing import labels
from fc_agent.views.tracing.spans import Span, times

_BAR = 16
_KIND_COLOURS = {"request": "34", "side_request": "34", "tool": "32", "session": "35", "turn": "1", "task": "1"}
_STATUS_COLOURS = {"warning": "33", "aborted": "33", "error": "31", "no_outcome": "1;31"}


def timeline(session: Span, width: int, colour: bool) -> Iterator[str]:
    yield paint(one_line(f"Session {session.session_id} {labels.models(session)}", 200), "1", colour)
    yield labels.tally(session)
    yield f"Time    {labels.time_split(session)}"
    yield f"Tokens  {labels.tokens(session.usage)}"
    yield f"Cost    {labels.dollars(session.cost_usd)}"
    if lost := labels.unanswered(session):
        yield paint(lost, "1;31", colour)
    for turn in session.children:
        yield ""
        for depth, span in turn.walk():
            yield row(span, depth, width, colour, turn)


def row(span: Span, depth: int, width: int, colour: bool, scale: Span | None = None) -> str:
    """Only the gist is cut to fit. With `scale`, a bar shows where the span lies in that one."""
    hue = _KIND_COLOURS.get(span.kind, "")
    took = "" if span.kind == "note" else labels.duration(span.seconds)
    pieces = [
        (f"{took:>7}", "2"),
        (_bar(span, scale) if scale else "", hue or "2"),
        ("  " * depth + one_line(span.name, 60), hue),
        (labels.flag(span), _STATUS_COLOURS.get(span.status, "")),
        (one_line(labels.figures(span), 200), ""),
    ]
    room = width - sum(cell_len(text) + 1 for text, _ in pieces if text)
    if room >= 8:
        gist = one_line(labels.gist(span), room)
        pieces.append((gist if cell_len(gist) <= room else f"{set_cell_size(gist, room - 1)}…", "2"))
    return " ".join(paint(text, code, colour) for text, code in pieces if text)


def _bar(span: Span, scale: Span) -> str:
    first, last = (int((at - scale.start) / (scale.seconds or 1) * _BAR) for at in (span.start, span.end))
    first = max(min(first, _BAR - 1), 0)
    mark = {"note": "◆", "request": "█", "side_request": "█", "tool": "▒"}.get(span.kind, "─")
    return (" " * first + mark * max(min(last, _BAR) - first, 1)).ljust(_BAR)


def as_json(span: Span, *, deep: bool = True) -> dict[str, Any]:
    view = {name: getattr(span, name) for name in ("kind", "name", "session_id", "seq", "start", "end", "status")}
    view |= {"facts": span.facts, "content": span.content, "usage": span.usage.as_json(), "cost_usd": span.cost_usd}
    if span.kind in ("session", "turn", "task"):
        view["seconds"] = asdict(times(span))
    return view | {"children": [as_json(child) for child in span.children]} if deep else view
