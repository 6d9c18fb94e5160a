"""A trace as one HTML page, which runs no script and loads nothing."""

import html
import time
from importlib.resources import files

from fc_agent.views.printing import inert, one_line
from fc_agent.views.tracing import labels
from fc_agent.views.tracing.spans import Span, times

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_LONGEST_TEXT = 4000


def page(session: Span, warnings: list[str]) -> str:
    title = _text(f"Session {session.session_id}")
    began = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(session.start))
    about = " · ".join(filter(None, (began, labels.models(session), labels.tally(session))))
    alerts = filter(None, (labels.unanswered(session), *(f"Warning: {each}" for each in warnings)))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{files("fc_agent.views.tracing").joinpath("page.css").read_text("utf-8")}</style></head>
<body><h1>{title}</h1><p class="faint">{_text(about)}</p>
{"".join(f'<p class="lost error">{_text(each)}</p>' for each in alerts)}
<div class="cards">{_time_card(session)}{_token_card(session)}</div>
<label><input type="checkbox" id="problems"> Only failures and warnings</label>
{"".join(map(_turn, session.children))}
</body></html>
"""


def _text(text: str) -> str:
    return html.escape(inert(text))


def _anchor(span: Span) -> str:
    return _text(f"{span.session_id}-{span.seq}")


def _key(*entries: tuple[str, str]) -> str:
    return f'<p class="key">{" ".join(f"<span><i class={hue}></i>{label}</span>" for hue, label in entries)}</p>'


def _time_card(session: Span) -> str:
    spent = times(session)
    parts = ("request", "model", spent.model), ("tool", "tools", spent.tool), ("other", "other", spent.other)
    bars = "".join(f'<i class="{hue}" style="width:{part / (spent.total or 1):.2%}"></i>' for hue, _, part in parts)
    key = _key(*((hue, f"{name} {labels.duration(part)}") for hue, name, part in parts))
    return f'<section><h2>Time: {labels.duration(spent.total)}</h2><div class="split">{bars}</div>{key}</section>'


def _token_card(session: Span) -> str:
    steps = [span for turn in session.children for span in turn.children if span.kind == "request" and span.usage]
    most = max((step.usage.input for step in steps), default=0) or 1
    columns = "".join(_column(step, most) for step in steps)
    key = _key(("cached", "cached input, by step"), ("request", "fresh input"), ("miss", "cache miss"))
    chart = f'<div class="chart{" roomy" * (len(steps) <= 60)}">{columns}</div>'
    cost = f" · {_text(labels.dollars(session.cost_usd))}" if session.cost_usd else ""
    return f"<section><h2>Tokens: {labels.tokens(session.usage)}{cost}</h2>{chart}{key}</section>"


def _column(step: Span, most: int) -> str:
    hue, usage = "miss" if step.facts.get("cache") == "miss" else "request", step.usage
    return (
        f'<a href="#{_anchor(step)}" title="{_text(f"{step.name}: {labels.figures(step)}")}">'
        f'<i class="{hue}" style="height:{max(usage.input - usage.cache_read, 0) / most:.1%}"></i>'
        f'<i class="cached" style="height:{usage.cache_read / most:.1%}"></i></a>'
    )


def _turn(turn: Span) -> str:
    return f"<article>{''.join(_row(span, depth, turn) for depth, span in turn.walk())}</article>"


def _row(span: Span, depth: int, turn: Span) -> str:
    left, right = (min(max((at - turn.start) / (turn.seconds or 1), 0), 1) for at in (span.start, span.end))
    took = "" if span.kind == "note" else labels.duration(span.seconds)
    return (
        f'<details class="{span.kind} {span.status}" id="{_anchor(span)}"><summary>'
        f'<span class="label" style="padding-left:{depth * 16}px"><span class="name">{_text(span.name)}</span> '
        f"{f'<b>{labels.flag(span)}</b> ' * span.is_problem}<span>{_text(labels.figures(span))}</span> "
        f'<span class="faint">{_text(one_line(labels.gist(span), 140))}</span></span><span class="took">{took}</span>'
        f'<span class="track"><i style="left:{left:.2%};width:{right - left:.2%}"></i></span>'
        f"</summary><dl>{_details(span)}</dl></details>\n"
    )


def _details(span: Span) -> str:
    entries = {"event": str(span.seq), **{name: str(value) for name, value in span.facts.items()}}
    if span.kind in ("session", "turn", "task"):
        entries["time"] = labels.time_split(span)
    if usage := span.usage:
        entries["tokens"] = f"{labels.tokens(usage)}; cache write {usage.cache_write:,}, reasoning {usage.reasoning:,}"
        entries["cost"] = labels.dollars(span.cost_usd)
    for name, text in span.content.items():
        rest = len(text) - _LONGEST_TEXT
        entries[name] = f"{text[:_LONGEST_TEXT]}\n[{rest:,} more characters: see --json]" if rest > 0 else text
    return "".join(f"<dt>{_text(name)}</dt><dd>{_text(text)}</dd>" for name, text in entries.items())
