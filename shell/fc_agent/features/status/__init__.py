"""`/status`: which session this is, and what it is set up with."""

from fc_agent.providers.keys import key_for
from fc_agent.providers.probe import is_window_guessed
from fc_agent.providers.routes import preset_for
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin, SlashCommand
from fc_agent.views.wording import ABOUT_MODES, counted
from fc_core.config import Route


async def _status(context: PluginContext) -> str:
    state, mode = context.state, context.state.config.mode
    stored = "" if context.is_stored else ", not stored"
    rows = {"Session": f"{context.session_id} ({counted(state.turn.number, 'turn')}{stored})"}
    rows["Workspace"] = ", ".join([str(context.workspace), *context.options.add_dirs])
    if route := state.route:
        doubt = " (a guess: set context_window)" if is_window_guessed(route, context.options) else ""
        rows["Model"] = f"{route.model}, with a window of {route.window:,} tokens{doubt}"
        rows["Effort"] = state.call.effort or "the model's default"
        rows["Provider"] = f"{route.provider} at {route.base_url}" if route.base_url else route.provider
        if route.dialect != "custom":
            rows["Key"] = _key_source(context, route)
    rows["Mode"] = f"{mode}: {ABOUT_MODES[mode]}"
    rows["Sandbox"] = "commands run in it" if await context.can_confine(mode) else "not in use"
    rows["Tools"] = ", ".join(tool.name for tool in state.config.tools) or "none"
    rows["Settings"] = ", ".join(layer.origin for layer in context.standing.layers if layer.values) or "none saved"
    lines = [f"{name:<10} {value}" for name, value in rows.items()]
    return "\n".join([*lines, *(f"Warning    {each}" for each in context.agent.warnings)])


def _key_source(context: PluginContext, route: Route) -> str:
    preset = preset_for(context.options, route.provider, route.model)
    if context.options.api_key_command or preset.key_command:
        return "from api_key_command"
    key = key_for(preset, route.base_url, context.environ)
    return "from fc-agent login" if key.is_login else f"from {key.source}" if key.value else "none"


class Status(Plugin):
    def slash_commands(self, context: PluginContext) -> list[SlashCommand]:
        about = "Show the session, model, key and mode"
        return [SlashCommand("status", about, lambda _: _status(context), is_fallback=True)]
