"""What a route's tokens cost. The table is the one inside genai-prices, which is slow to import and never fetched."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson
import trio
from attrs import evolve

from fc_agent.base.atomic import write_privately
from fc_agent.base.errors import SettingsError
from fc_agent.providers.catalogue import plain_name
from fc_agent.settings.presets import PRESETS
from fc_core.config import Route
from fc_core.serde import from_json, to_json
from fc_core.usage import Price

_SOLE_VENDORS = {"anthropic": r"claude-", "openai": r"gpt-\d|o\d", "google": r"gemini-", "x-ai": r"grok-"}
"""Models without open weights. Behind a gateway, they are taken to cost what their maker asks."""
_RATES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_LOOKUPS = trio.lowlevel.RunVar[dict[object, tuple[trio.Lock, list[Price | None]]]]("prices")


def needs_lookup(route: Route) -> bool:
    """Cheap. If False, `route.price` is all there is to know."""
    if route.price is not None or route.dialect == "custom" or route.model.isalpha():
        return False
    preset = PRESETS.get(route.provider)
    if preset is not None and preset.local:
        return False
    return route.base_url.startswith("https://") or _sole_vendor(route.model) is not None


def price_of(route: Route, cache: Path | None = None, *, save: bool = True) -> Price | None:
    """Blocks, for about half a second unless the folder `cache` has today's answer. None is unknown."""
    if not needs_lookup(route):
        return route.price
    # The table has prices that begin on a date, and discounts at night, which are left out.
    noon = datetime.now(UTC).replace(hour=12, minute=0)
    if cache is None:
        return _look_up(route, noon)
    path, key = cache / "prices.json", f"{route.base_url} {route.model}"
    edition = f"{_table_version()} {noon.date()}"
    known = _read(path, edition)
    if key in known:
        return known[key]
    known[key] = _look_up(route, noon)
    if save:
        with suppress(OSError):
            prices = {name: price and to_json(price) for name, price in known.items()}
            write_privately(path, orjson.dumps({edition: prices}))
    return known[key]


async def shared_price(route: Route, cache: Path, *, save: bool = True) -> Price | None:
    """`price_of`, once a day for all the agents of a trio run: thousands may start together."""
    if not needs_lookup(route):
        return route.price
    try:
        lookups = _LOOKUPS.get()
    except LookupError:
        _LOOKUPS.set(lookups := {})
    key = route.key, route.base_url, cache, save, datetime.now(UTC).date()
    lock, found = lookups.setdefault(key, (trio.Lock(), []))
    async with lock:
        if not found:
            look_up = partial(price_of, route, cache, save=save)
            found.append(await trio.to_thread.run_sync(look_up, abandon_on_cancel=True))
    return found[0]


async def priced(route: Route, fallbacks: Sequence[Route], cache: Path) -> tuple[Route, list[Route]]:
    """The routes with their prices, for a cost cap."""
    routes = [evolve(each, price=await shared_price(each, cache)) for each in (route, *fallbacks)]
    if unknown := next((each for each in routes if each.price is None), None):
        raise SettingsError(
            f"The price of {unknown.model} is unknown, so its cost cannot be capped. Use --max-turn-tokens, or give "
            f'the price in the settings: {{"models": {{"{unknown.model}": {{"price": {{"input": 3, "output": 15}}}}}}}}'
        )
    return routes[0], routes[1:]


def _read(path: Path, edition: str) -> dict[str, Price | None]:
    try:
        saved = orjson.loads(path.read_bytes())[edition].items()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}
    prices = {key: None if value is None else from_json(value, Price).value_or(None) for key, value in saved}
    return {key: prices[key] for key, value in saved if value is None or prices[key] is not None}


def _table_version() -> str:
    """From its folder's name if possible: importlib.metadata is slow to import too."""
    spec = find_spec("genai_prices")
    for found in Path(spec.origin).parents[1].glob("genai_prices-*.dist-info") if spec and spec.origin else ():
        return found.stem.partition("-")[2]
    from importlib.metadata import version

    return version("genai-prices")


def _sole_vendor(model: str) -> str | None:
    return next((vendor for vendor, pattern in _SOLE_VENDORS.items() if re.match(pattern, plain_name(model))), None)


def _look_up(route: Route, when: datetime) -> Price | None:
    from genai_prices import Usage, calc_price

    sellers: list[dict[str, Any]] = [{"provider_api_url": route.base_url, "model_ref": route.model}]
    if vendor := _sole_vendor(route.model):
        sellers.append({"provider_id": vendor, "model_ref": plain_name(route.model)})
    for seller in sellers:
        with suppress(LookupError):
            listed = calc_price(Usage(), genai_request_timestamp=when, **seller).model_price
            return _as_price({name: getattr(listed, f"{name}_mtok", None) for name in _RATES})
    return None


def _as_price(rates: dict[str, Any], above: int = 0) -> Price | None:
    """For requests of more than `above` tokens. Each rate is a number, None, or a base with tiers."""
    if rates["input"] is None or rates["output"] is None:
        return None
    values: dict[str, Any] = {}
    starts = []
    for name, rate in rates.items():
        tiers = getattr(rate, "tiers", ())
        reached = [getattr(rate, "base", rate), *(tier.price for tier in tiers if tier.start <= above)][-1]
        values[name] = None if reached is None else float(reached)
        starts += [tier.start for tier in tiers if tier.start > above]
    return Price(**values, above=above, long_context=_as_price(rates, min(starts)) if starts else None)
