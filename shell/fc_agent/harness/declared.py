"""The agents that the settings declare under `agents`, which a harness starts as it opens."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from attrs import evolve

from fc_agent.base.errors import NoSuchSession, SettingsError
from fc_agent.harness.assembly import policies_of
from fc_agent.harness.lifecycle import (
    workspace_at,
)
from fc_agent.harness.outside import Outside
from fc_agent.runtime.agent import Agent
from fc_agent.runtime.setup import Setup, Surroundings
from fc_agent.settings.layers import Layer, merge, overlaid
from fc_agent.settings.schema import DeclaredAgent
from fc_core.jsonvalue import JsonObject

if TYPE_CHECKING:
    from fc_agent.harness.harness import Harness


def declared_agents(around: Surroundings, common: Setup, cwd: str = ".") -> tuple[DeclaredAgent, ...]:
    """All are checked before any starts."""
    policies = policies_of(common)
    standing = Outside().standing(around.homes, around.environ, evolve(common, cwd=workspace_at(cwd)), policies)
    settings = merge([*standing.layers, Layer("options", common.settings)], policies)
    agents, where = settings.options.agents, settings.origins.get("agents")
    ids = [agent.id for agent in agents]
    sessions = [agent.session_id or agent.resume_session_id for agent in agents]
    for agent, session in zip(agents, sessions, strict=True):
        if agent.session_id and agent.resume_session_id:
            raise SettingsError(f"{where}: the agent {agent.id!r} has both session_id and resume_session_id. Keep one.")
        if ids.count(agent.id) > 1:
            raise SettingsError(f"{where}: two agents have the id {agent.id!r}. Give each its own.")
        if session and sessions.count(session) > 1:
            raise SettingsError(f"{where}: two agents name the session {session!r}. Give each its own.")
    return agents


async def start_declared(
    harness: "Harness",
    declared: DeclaredAgent,
    cwd: str | None = None,
    overrides: JsonObject | None = None,
    *,
    is_stored: bool,
) -> Agent:
    own: dict[str, Any] = {
        name: getattr(declared, name) for name in ("provider", "model", "effort", "max_output_tokens")
    }
    settings = overlaid({name: value for name, value in own.items() if value is not None}, overrides or {})
    cwd = cwd or declared.cwd
    if declared.resume_session_id:
        return await harness.resume(declared.resume_session_id, cwd=cwd, settings=settings)
    if declared.session_id and is_stored:
        with suppress(NoSuchSession):
            return await harness.resume(declared.session_id, cwd=cwd, settings=settings)
    return await harness.create(cwd or ".", session_id=declared.session_id, settings=settings)
