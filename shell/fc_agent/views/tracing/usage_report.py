"""The daily usage store as tables and a calendar."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from math import ceil
from typing import Any

from fc_agent.storage.usage import DailyUsage
from fc_agent.views.printing import one_line, paint
from fc_agent.views.tracing.labels import dollars
from fc_core.usage import NO_USAGE

_SHADES = "·░▒▓█"


def as_json(rows: Sequence[DailyUsage], since: date, until: date) -> dict[str, Any]:
    by_model: dict[tuple[str, str], list[DailyUsage]] = {}
    for row in rows:
        by_model.setdefault((row.provider, row.model), []).append(row)
    return {
        "since": since,
        "until": until,
        "days": [{"day": row.day, "provider": row.provider, "model": row.model, **_sum([row])} for row in rows],
        "models": [
            {"provider": provider, "model": model, **_sum(by_model[provider, model])}
            for provider, model in sorted(by_model)
        ],
        "total": _sum(rows),
    }


def report(rows: Sequence[DailyUsage], since: date, until: date, width: int, colour: bool) -> Iterator[str]:
    if not rows:
        yield f"No usage from {since} to {until}. Look further back with --days."
        return
    yield paint(f"Usage from {since} to {until}", "1", colour)
    yield ""
    yield from _calendar(rows, since, until, width, colour)
    yield ""
    view = as_json(rows, since, until)
    days = [_cells(str(each["day"]), each) for each in view["days"]]
    models = [_cells("All days", each) for each in view["models"]]
    head = ["Day", "Model", "Calls", "Input", "Cached", "Output", "Cost"]
    table = [head, *days, [], *models, _cells("Total", view["total"])]
    widths = [max(len(line[at]) for line in table if line) for at in range(len(head))]
    for line in table:
        cells = (cell.rjust(widths[at]) if at > 1 else cell.ljust(widths[at]) for at, cell in enumerate(line))
        yield paint("  ".join(cells), "1" if line is head or line is table[-1] else "", colour)
    if view["total"]["cost_usd"] is None and (known := sum(row.cost_usd or 0 for row in rows)):
        yield f"The rows with a known cost come to {dollars(known, 2)}."


def _sum(rows: Sequence[DailyUsage]) -> dict[str, Any]:
    costs = [row.cost_usd for row in rows if row.cost_usd is not None]
    return {
        "responses": sum(row.responses for row in rows),
        "usage": sum((row.usage for row in rows), NO_USAGE).as_json(),
        "cost_usd": sum(costs, 0.0) if len(costs) == len(rows) else None,
    }


def _cells(label: str, entry: dict[str, Any]) -> list[str]:
    usage = entry["usage"]
    model = one_line(f"{entry['provider']}/{entry['model']}", 60) if "model" in entry else ""
    cached = f"{usage['cache_read'] / usage['input']:.0%}" if usage["input"] else "-"
    counts = f"{entry['responses']:,}", _short(usage["input"]), cached, _short(usage["output"])
    return [label, model, *counts, dollars(entry["cost_usd"], 2)]


def _short(count: int) -> str:
    if count >= 999_500:
        return f"{count / 1e6:,.1f}M"
    return f"{count / 1e3:.0f}k" if count >= 10_000 else f"{count:,}"


def _calendar(rows: Sequence[DailyUsage], since: date, until: date, width: int, colour: bool) -> Iterator[str]:
    """A column for each week, as many of the last as fit."""
    totals: dict[date, int] = {}
    for row in rows:
        totals[row.day] = totals.get(row.day, 0) + row.usage.input + row.usage.output
    most = max(totals.values())
    first = since - timedelta(since.weekday())
    mondays = [first + timedelta(days) for days in range(0, (until - first).days + 1, 7)][-max((width - 6) // 2, 1) :]

    def cell(day: date) -> str:
        level = ceil(4 * max(totals.get(day, 0), 0) / max(most, 1))
        return paint(_SHADES[level], "32" if level else "2", colour) if since <= day <= until else " "

    months = ""
    for at, monday in enumerate(mondays):
        if (monday.day <= 7 or (at == 0 and monday.day <= 21)) and len(months) <= at * 2:
            months = months.ljust(at * 2) + f"{monday:%b} "
    yield f"    {months}".rstrip()
    for offset, name in enumerate(("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")):
        yield f"{name} {' '.join(cell(monday + timedelta(offset)) for monday in mondays)}".rstrip()
    yield f"    · none  {' '.join(_SHADES[1:])} quarters of the busiest day's {_short(most)} tokens"
