"""All that an agent takes from the world, behind one seam, so that a cassette can listen in or stand in."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from fc_agent.base.homes import Homes
from fc_agent.harness.features import new_features
from fc_agent.harness.profiles import bare_standing
from fc_agent.providers.keys import header_warnings
from fc_agent.providers.probe import probe, window_warnings
from fc_agent.providers.routes import fallback_routes, resolve_route
from fc_agent.runtime.driver import Running, Work
from fc_agent.runtime.handlers import handle
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.setup import Assembly, Setup, Surroundings
from fc_agent.settings.layers import Settings
from fc_agent.settings.sources import Standing, load_standing
from fc_agent.storage.base import SessionInfo
from fc_core.config import Profile, Route
from fc_core.payloads import Reply
from fc_core.policy import Policy


class Outside:
    """The real world, for one agent. The methods are called in this order; from `routes` on, more than once."""

    def standing(
        self, homes: Homes, environ: Mapping[str, str], setup: Setup, policies: Sequence[Policy[Any]]
    ) -> Standing:
        if setup.settings.get("profile") == "bare":
            return bare_standing(homes, environ, setup.cwd)
        return load_standing(homes, environ, setup.cwd, setup.settings, policies)

    def features(self, profile: Profile) -> list[Plugin]:
        return new_features(profile)

    async def routes(
        self, settings: Settings, around: Surroundings, custom: Collection[str]
    ) -> tuple[Route, list[Route], list[str]]:
        """The route, its fallbacks, and warnings. `custom` names the providers that the host brought."""
        options = settings.options
        probed = options if options.provider in custom else await probe(options, around.environ, around.connections)
        route = resolve_route(probed, around.environ, custom)
        fallbacks, warnings = fallback_routes(settings, route, around.environ, custom)
        warnings += header_warnings(route.base_url, options, around.environ)
        return route, fallbacks, [*window_warnings(route, probed), *warnings]

    def assembled(self, session: LiveSession, setup: Setup, assembly: Assembly) -> Assembly:
        return assembly

    async def handle(self, session: LiveSession, work: Work, running: Running) -> Reply:
        return await handle(session, work, running)


class Tape(Protocol):
    """What a harness needs of a `fc_agent.testing.Cassette`."""

    def _in_harness(self) -> AbstractContextManager[None]: ...

    def _outside_for(self, info: SessionInfo, parent: Outside | None) -> Outside:
        """`parent` is given for a subagent."""
