"""Custom slash commands: prompts kept in Markdown files."""

from collections.abc import Iterator

from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin, SlashCommand


class CustomCommands(Plugin):
    def slash_commands(self, context: PluginContext) -> Iterator[SlashCommand]:
        from fc_agent.features.commands.templates import load_commands

        commands, warnings = load_commands(context.workspace, context.homes, context.environ.get("HOME"))
        for warning in warnings:
            context.notify(warning)
        for name, command in commands.items():
            yield SlashCommand(name, command.description, command.expand, is_prompt=True)
