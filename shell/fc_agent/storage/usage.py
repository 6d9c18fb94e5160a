"""The daily usage store: a file for each local day, with a line for each response. Appending needs no lock."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path

import orjson
from attrs import frozen

from fc_agent.base.atomic import make_private_directory
from fc_core.usage import NO_USAGE, Usage

FORMAT = 1
_COUNTS = tuple(NO_USAGE.as_json())


@frozen
class DailyUsage:
    day: date
    provider: str
    model: str
    usage: Usage = NO_USAGE
    responses: int = 0
    cost_usd: float | None = 0.0
    """None if any response had no price."""


def append_usage(folder: Path, day: date, provider: str, model: str, usage: Usage, cost_usd: float | None) -> None:
    """Never fails: a turn matters more than its statistics."""
    entry = {"format": FORMAT, "provider": provider, "model": model, "usage": usage.as_json(), "cost_usd": cost_usd}
    path, flags = f"{folder}/{day}.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
    with suppress(OSError, orjson.JSONEncodeError):
        line = b"\n" + orjson.dumps(entry)  # The break comes first, so that a torn line cannot spoil the next.
        try:
            file = os.open(path, flags, 0o600)
        except FileNotFoundError:
            make_private_directory(folder)
            file = os.open(path, flags, 0o600)
        try:
            os.write(file, line)
        finally:
            os.close(file)


def read_usage(folder: Path, since: date = date.min) -> list[DailyUsage]:
    """Sums by day and model, in that order. Lines that are torn, or of another format, are left out."""
    sums: dict[tuple[date, str, str], DailyUsage] = {}
    for path in folder.glob("*.jsonl"):
        try:
            day = date.fromisoformat(path.stem)
        except ValueError:
            continue
        for provider, model, usage, cost in _entries(path) if day >= since else ():
            key = day, provider, model
            old = sums.get(key) or DailyUsage(*key)
            total = None if cost is None or old.cost_usd is None else old.cost_usd + cost
            sums[key] = DailyUsage(*key, old.usage + usage, old.responses + 1, total)
    return [sums[key] for key in sorted(sums)]


def _entries(path: Path) -> Iterator[tuple[str, str, Usage, float | None]]:
    with path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):
                entry = orjson.loads(line)
                if entry["format"] == FORMAT:
                    counts, cost = {name: int(entry["usage"][name]) for name in _COUNTS}, entry["cost_usd"]
                    usage = Usage(**counts, fees_usd=float(entry["usage"].get("fees_usd", 0)))
                    yield str(entry["provider"]), str(entry["model"]), usage, None if cost is None else float(cost)
