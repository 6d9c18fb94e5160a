"""Custom slash commands: prompts kept in Markdown files."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from attrs import frozen

from fc_agent.base.homes import Homes
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin, SlashCommand
from fc_agent.workspace.folders import folders_of, is_markdown
from fc_agent.workspace.markdown import Unusable, read_page
from fc_core.jsonvalue import clean_text

_MAX_FILES = 1_000
_MAX_DEPTH = 3
_PLACEHOLDER = re.compile(r"\$ARGUMENTS|\$([1-9])(?![0-9]|[.,][0-9])")  # $10 and $1.50 are money.
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")


@frozen
class Command:
    description: str
    template: str

    def expand(self, arguments: str) -> str:
        """The prompt to send. Arguments that the template has no place for follow it, so none is lost."""
        arguments = arguments.strip()
        words = ["".join(groups) for groups in _WORD.findall(arguments)]

        def fill(found: re.Match[str]) -> str:
            return "".join(words[int(found[1]) - 1 : int(found[1])]) if found[1] else arguments

        used = set(_PLACEHOLDER.findall(self.template))
        unused = " ".join(word for number, word in enumerate(words, 1) if str(number) not in used)
        rest = "" if "" in used else unused if used else arguments
        return f"{_PLACEHOLDER.sub(fill, self.template)}\n\n{rest}".strip()


def load_commands(workspace: Path, homes: Homes, home: Path | str | None) -> tuple[dict[str, Command], list[str]]:
    """Commands by name, without the slash, and warnings. `git/sync.md` is named `git:sync`."""
    commands: dict[str, Command] = {}
    warnings: list[str] = []
    for folder, project in folders_of("commands", workspace, homes, home).items():
        for path in islice(_files(folder, project, _MAX_DEPTH, warnings), _MAX_FILES):
            name = clean_text("-".join(":".join(path.relative_to(folder).with_suffix("").parts).split()))
            try:
                if name not in commands:
                    page = read_page(path, project)
                    commands[name] = Command(page.description(200), page.body or page.line("description"))
            except Unusable as error:
                warnings.append(error.warning(path))
    return dict(sorted(commands.items())), warnings


def _files(folder: Path, project: Path | None, depth: int, warnings: list[str]) -> Iterator[Path]:
    if project is not None and not Path(os.path.realpath(folder)).is_relative_to(project):
        warnings.append(Unusable("it is a link that leads out of the project").warning(folder))
        return
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        warnings.append(Unusable(f"it cannot be read ({error.strerror})").warning(folder))
        return
    for path in paths:
        if is_markdown(path.name):
            yield path
        elif depth and not path.name.startswith(".") and os.path.isdir(path):
            yield from _files(path, project, depth - 1, warnings)


class CustomCommands(Plugin):
    def slash_commands(self, context: PluginContext) -> Iterator[SlashCommand]:
        commands, warnings = load_commands(context.workspace, context.homes, context.environ.get("HOME"))
        for warning in warnings:
            context.notify(warning)
        for name, command in commands.items():
            yield SlashCommand(name, command.description, command.expand, is_prompt=True)
