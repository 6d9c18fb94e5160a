"""Custom slash commands: prompts kept in Markdown files."""

import inspect
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from attrs import field, frozen

from fc_agent.base.homes import Homes
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin, SlashCommand
from fc_agent.workspace.folders import folders_of
from fc_agent.workspace.markdown import Unusable, markdown_files, read_page, warnings_about
from fc_core.jsonvalue import clean_text

_PLACEHOLDER = re.compile(r"\$ARGUMENTS|\$([1-9])(?![0-9]|[.,][0-9])")  # $10 and $1.50 are money.
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")
_SHELL = re.compile(r"(?<![^\s(\[\"'*=:])!`([^`\n]+)`")
_CLOSED_QUOTES = re.compile(r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^'"\\])*+""")
_FIELDS = ("name", "description", "argument-hint")


@frozen
class Command:
    description: str
    template: str
    path: Path = field(default=Path(), eq=False)
    ignored: tuple[str, ...] = ()
    """The fields of its front matter that have no effect."""

    async def prompt(self, context: PluginContext, arguments: str) -> str:
        """The template with the arguments, each !`command`'s output and each @file's text.

        Arguments that have no place in it follow it, so none is lost. No argument can add a command.
        """
        from fc_agent.features.commands.inclusions import files_named_in, output_of

        if self.ignored:
            context.notify(f"{self.path}: No effect here: {', '.join(self.ignored)}.")
        pieces = _SHELL.split(self.template)  # Prose and commands by turns.
        pieces[::2] = prose = [_filled(each, arguments) for each in pieces[::2]]
        pieces[1::2] = [await output_of(context, _filled(each, arguments, for_shell=True)) for each in pieces[1::2]]
        rest = self._unplaced(arguments)
        files = await files_named_in(context, "\n".join([*prose, rest]))
        return "\n\n".join(filter(None, ["".join(pieces).strip(), rest, *files]))

    def _unplaced(self, arguments: str) -> str:
        if not (used := set(_PLACEHOLDER.findall(self.template))):
            return arguments.strip()
        if "" in used:  # $ARGUMENTS, which takes them all.
            return ""
        return " ".join(word for number, word in enumerate(_words(arguments), 1) if str(number) not in used)


def _words(arguments: str) -> list[str]:
    return ["".join(groups) for groups in _WORD.findall(arguments)]


def _filled(template: str, arguments: str, *, for_shell: bool = False) -> str:
    def fill(found: re.Match[str]) -> str:
        words = _words(arguments)[int(found[1]) - 1 : int(found[1])] if found[1] else _words(arguments)
        text = "".join(words) if found[1] else arguments.strip()
        if not for_shell:
            return text
        # An argument stays text in a command: a quote that is open there is closed around it.
        quote = _CLOSED_QUOTES.sub("", template[: found.start()], count=1)[:1]
        return f"{quote}{shlex.quote(text)}{quote}" if quote in ("'", '"') else shlex.join(words)

    return _PLACEHOLDER.sub(fill, template)


def find_commands(folders: Mapping[Path, Path | None]) -> tuple[dict[str, Command], dict[Path, Unusable]]:
    """By name, without the slash, and why the other files are not used. `git/sync.md` is named `git:sync`."""
    commands: dict[str, Command] = {}
    skipped: dict[Path, Unusable] = {}
    for folder, project in folders.items():
        for path in markdown_files(folder, project, skipped.__setitem__):
            name = clean_text("-".join(":".join(path.relative_to(folder).with_suffix("").parts).split()))
            try:
                if name in commands:
                    raise Unusable(f"{commands[name].path} has the same name", is_expected=True)
                page = read_page(path, project)
                ignored = tuple(key for key in page.fields if key not in _FIELDS)
                commands[name] = Command(page.description(200), page.body or page.line("description"), path, ignored)
            except Unusable as error:
                skipped[path] = error
    return dict(sorted(commands.items())), skipped


def load_commands(workspace: Path, homes: Homes, home: Path | str | None) -> tuple[dict[str, Command], list[str]]:
    commands, skipped = find_commands(folders_of("commands", workspace, homes, home))
    return commands, warnings_about(skipped)


async def expanded(context: PluginContext, typed: str) -> str:
    """The prompt that `/name arguments` stands for. Any other text, such as /etc/hosts, stands for itself."""
    if found := re.fullmatch(r"/([^\s/]+)(?:\s+(.*))?", typed.strip(), re.DOTALL):
        offered = (each for plugin in context.plugins for each in plugin.slash_commands(context))
        for command in sorted(offered, key=lambda each: each.is_fallback):
            if command.is_prompt and command.name == found[1]:
                text = command.run(found[2] or "")
                return clean_text(await text if inspect.isawaitable(text) else text).strip() or typed
        context.notify(f"There is no command or skill /{found[1]}, so the prompt is sent as typed.")
    return typed


class CustomCommands(Plugin):
    def slash_commands(self, context: PluginContext) -> Iterator[SlashCommand]:
        commands, warnings = load_commands(context.workspace, context.homes, context.environ.get("HOME"))
        for warning in warnings:
            context.notify(warning)
        for name, command in commands.items():
            yield SlashCommand(name, command.description, partial(command.prompt, context), is_prompt=True)
