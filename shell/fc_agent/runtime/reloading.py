"""Keeps the permission rules as their files have them.

The files are looked at before each call is judged. Unlike a watcher, that leaves no moment in which a saved rule is
not yet in force, and it costs a few microseconds.
"""

from attrs import evolve

from fc_agent.base.errors import SettingsError
from fc_agent.harness.assembly import policies_of
from fc_agent.runtime.session import Services
from fc_agent.settings.layers import Layer, merge
from fc_agent.settings.sources import load_standing, stamp_of
from fc_core.config import Change
from fc_core.inputs import Configure

_RULES = ("allow", "ask", "deny")


async def reload_rules(services: Services) -> None:
    if not services.assembly.standing.is_stale:
        return
    async with services.agent._configuring:
        setup, around, old = services.setup, services.around, services.assembly.standing
        policies = policies_of(setup)
        stamps = {path: stamp_of(path) for path in old.stamps}
        try:
            standing = load_standing(around.homes, around.environ, setup.cwd, setup.settings, policies)
            settings = merge([*standing.layers, Layer("options", setup.settings)], policies)
        except SettingsError as error:
            services.assembly = evolve(services.assembly, standing=evolve(old, stamps=stamps))
            services.notify(f"{error} Until then, the rules stay as they were.")
            return
        in_force = services.agent.state.config.policies or {}
        rules = {
            **in_force.get("permissions", {}),
            **{each: settings.value_of(f"permissions.{each}") for each in _RULES},
        }
        if rules != in_force.get("permissions"):
            await services.agent._driver.submit(Configure(Change(policies={**in_force, "permissions": rules})))
        services.assembly = evolve(services.assembly, standing=standing)
        for warning in standing.warnings:
            if warning not in old.warnings:
                services.notify(warning)
