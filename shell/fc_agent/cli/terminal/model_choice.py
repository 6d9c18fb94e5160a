"""`/model`: offers what the endpoint serves, and questions a name that it does not list."""

import difflib
from typing import TYPE_CHECKING, Any

from fc_agent import AgentError
from fc_agent.cli.terminal import blocks
from fc_agent.providers.keys import presets_of
from fc_agent.providers.listing import list_models
from fc_agent.runtime.agent import session_of
from fc_agent.settings.layers import Layer, merge, overlaid
from fc_agent.settings.presets import named_provider
from fc_agent.views.printing import one_line

if TYPE_CHECKING:
    from fc_agent.cli.terminal.controller import Controller

_OFFERED = 20


async def chosen_model(controller: "Controller") -> dict[str, Any] | None:
    """The settings for the model that the person picks, if any."""
    try:
        served = await _served(controller, {})
    except AgentError as error:
        controller.screen.show(blocks.styled(f"Its models could not be listed. {error}", "dim"))
        return None
    if not controller.screen.has_person:
        controller.screen.show(blocks.styled("\n".join(f"  {one_line(name, 200)}" for name in served)))
        return None
    title = "Change it to:"
    if len(served) > _OFFERED:
        title = f"The first {_OFFERED} of {len(served):,}; search them with /model TEXT. {title}"
    name = await _pick(controller, title, {each: each for each in served[:_OFFERED]}) if served else None
    return _staying(controller, name) if name else None


async def changes_for(controller: "Controller", typed: str) -> dict[str, Any] | None:
    """The settings for a name that was typed. None if the person thinks better of it."""
    route, (prefix, _, rest) = controller.agent.state.route, typed.partition("/")
    assert route is not None
    names_provider = bool(rest) and prefix in presets_of(session_of(controller.agent).settings.options)
    names_this_provider = names_provider and prefix == route.provider
    # With --base-url the provider stays: a gateway's model names have slashes, and its address suits no other.
    moves = names_provider and prefix != route.provider and not controller.settings.get("base_url")
    served = await _served_if_known(controller, {})
    if typed in served:
        return _staying(controller, typed)
    changes = {"provider": prefix, "model": rest} if moves else _staying(controller, typed)
    if names_this_provider:
        changes = {"model": typed if named_provider(typed) and "provider" not in controller.settings else rest}
    if moves:
        served = await _served_if_known(controller, changes)
    name = rest if moves or names_this_provider else typed
    if not served or name in served or f"{name}:latest" in served:
        return changes
    doubt = f"{changes.get('provider', route.provider)} does not list {name}."
    if not controller.screen.has_person:
        controller.screen.show(blocks.notice(doubt))
        return changes
    near = [each for each in served if name.lower() in each.lower()] or difflib.get_close_matches(name, served, 3)
    labels = {each: each for each in near[:_OFFERED]} | {name: f"{name}, as typed"}
    if (picked := await _pick(controller, f"{doubt} Use:", labels)) is None:
        return None
    return changes if picked == name else {**changes, "model": picked} if moves else _staying(controller, picked)


def _staying(controller: "Controller", name: str) -> dict[str, Any]:
    """The settings that choose this model at the present provider, even if its name starts with another's."""
    route = controller.agent.state.route
    return {"model": name, "provider": route.provider} if route and named_provider(name) else {"model": name}


async def _pick(controller: "Controller", title: str, labels: dict[str, str]) -> str | None:
    route, shown = controller.agent.state.route, [one_line(label, 200) for label in labels.values()]
    index = await controller.questions.pick(title, shown, current=route.model if route else None)
    return None if index is None else list(labels)[index]


async def _served_if_known(controller: "Controller", changes: dict[str, Any]) -> list[str]:
    """Many endpoints list nothing, and that must not keep anyone from a model."""
    try:
        return await _served(controller, changes)
    except AgentError:
        controller.screen.show(blocks.styled("The endpoint gave no list of models to check the name against.", "dim"))
        return []


async def _served(controller: "Controller", changes: dict[str, Any]) -> list[str]:
    """The names of the models at the session's endpoint, or at the one that `changes` lead to."""
    session = session_of(controller.agent)
    options, around, route = session.settings.options, session.host.around, controller.agent.state.route
    if changes:
        given = Layer("options", overlaid(session.setup.settings, changes))
        options = merge([*session.standing.layers, given], session.assembly.policies).options
    elif route is None or route.dialect == "custom":
        return []
    return [each.name for each in await list_models(options, around.environ, around.connections)]
