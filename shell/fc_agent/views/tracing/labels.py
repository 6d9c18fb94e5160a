"""How the terminal and the page both put a span into words."""

import orjson

from fc_agent.views.tracing.spans import Span, times
from fc_agent.views.wording import counted
from fc_core.usage import Usage

_FLAGS = {"ok": "", "warning": "warning", "error": "failed", "aborted": "aborted", "no_outcome": "NO OUTCOME"}
_SAID_ELSEWHERE = {
    *("turn", "step", "steps", "provider", "model", "first_byte_ms", "delay_ms", "call_id", "finish", "cache")
}
_SELF_EVIDENT = {"stop_reason", "error", "denial", "gate", "result", "reason", "request", "source", "policy", "cause"}


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def tokens(usage: Usage) -> str:
    cached = f" ({usage.cache_read / usage.input:.0%} cached)" if usage.cache_read and usage.input else ""
    return f"{usage.input:,} in{cached}, {usage.output:,} out"


def dollars(cost: float | None, decimals: int = 4) -> str:
    if cost is None:
        return "unknown"
    least = 10**-decimals
    return f"<${least:.{decimals}f}" if 0 < cost < least else f"${cost:,.{decimals}f}"


def flag(span: Span) -> str:
    return _FLAGS[span.status]


def figures(span: Span) -> str:
    """The span's facts, tokens and cost, without any of its content."""
    if span.kind == "session":
        return span.session_id
    facts = {name: value for name, value in span.facts.items() if name not in _SAID_ELSEWHERE}
    parts = [str(value) if name in _SELF_EVIDENT else f"{name}={value}" for name, value in facts.items()]
    if span.facts.get("finish") in ("length", "refusal"):
        parts.append(str(span.facts["finish"]))
    if span.usage:
        parts.append(tokens(span.usage))
    if span.cost_usd:
        parts.append(dollars(span.cost_usd))
    if "cache" in span.facts:
        parts.append(str(span.facts["cache"]))
    return " · ".join(parts)


def gist(span: Span) -> str:
    """The piece of its content that best tells it from its neighbours."""
    if arguments := span.content.get("arguments"):
        return next((value for value in orjson.loads(arguments).values() if isinstance(value, str)), "")
    if span.is_model_call and "error" in span.facts:  # Without the advice on the next line.
        return span.content.get("detail", "").partition("\n")[0]
    return next((span.content[name] for name in ("prompt", "detail", "output") if name in span.content), "")


def time_split(span: Span) -> str:
    spent = times(span)
    parts = f"model {duration(spent.model)}, tools {duration(spent.tool)}, other {duration(spent.other)}"
    return f"{duration(spent.total)}: {parts}"


def tally(session: Span) -> str:
    spans = [span for _, span in session.walk()][1:]
    counts = {
        "turn": sum(span.kind == "turn" for span in session.children),
        "request": sum(span.is_model_call for span in spans),
        "tool call": sum(span.kind == "tool" for span in spans),
        "subagent": sum(span.kind == "session" for span in spans),
    }
    return ", ".join(counted(number, noun) for noun, number in counts.items() if number) or "no turns yet"


def models(session: Span) -> str:
    return ", ".join(dict.fromkeys(str(span.facts["model"]) for _, span in session.walk() if "model" in span.facts))


def unanswered(session: Span) -> str:
    lost = sum(span.status == "no_outcome" and span.is_model_call for _, span in session.walk())
    return f"{counted(lost, 'request')} with no outcome: still running, or the process died." if lost else ""
