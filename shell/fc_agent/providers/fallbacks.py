"""Turns the names in `recovery.fallbacks` into routes."""

from collections.abc import Collection, Mapping
from typing import Any

from attrs import evolve, fields_dict, frozen
from returns.pipeline import is_successful

from fc_agent.base.errors import SettingsError
from fc_agent.providers.routes import resolve_route
from fc_agent.settings.layers import Settings
from fc_agent.settings.presets import named_provider
from fc_core.config import Route
from fc_core.serde import from_json


@frozen(kw_only=True)
class _Fallback:
    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    context_window: int | None = None


def fallback_routes(
    settings: Settings, primary: Route, environ: Mapping[str, str], custom: Collection[str]
) -> tuple[list[Route], list[str]]:
    """The routes, and a warning for each fallback that cannot be used here, as when its key is not set."""
    named = next((each.settings().get("fallbacks", ()) for each in settings.policies if each.name == "recovery"), ())
    routes, warnings = [], []
    for number, entry in enumerate(named, 1):
        where = f"{settings.origins.get('recovery.fallbacks', 'settings')}: entry {number} of recovery.fallbacks"
        fallback = _read(entry, where)
        provider, model = fallback.provider, fallback.model
        prefix, _, name = (model or "").partition("/")
        if provider is None and name and (named_provider(model) or prefix in custom):
            provider, model = prefix, name
        is_same_provider = provider in (None, primary.provider)
        options = evolve(
            settings.options,
            provider=provider or primary.provider,
            model=model or (primary.model if is_same_provider else None),
            base_url=fallback.base_url or (primary.base_url if is_same_provider else None),
            context_window=fallback.context_window,
            vision=None,
        )
        try:
            routes.append(resolve_route(options, environ, custom))
        except SettingsError as error:
            warnings.append(f"{where} is skipped. {error}")
    return routes, warnings


def _read(entry: Any, where: str) -> _Fallback:
    given = {"model": entry} if isinstance(entry, str) else entry
    if isinstance(given, dict) and given and given.keys() <= fields_dict(_Fallback).keys():
        parsed = from_json(given, _Fallback)
        if is_successful(parsed):
            return parsed.unwrap()
    raise SettingsError(
        f'{where} is wrong. Write "PROVIDER/MODEL", or an object of {", ".join(fields_dict(_Fallback))}.'
    )
