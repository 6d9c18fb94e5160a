"""Skills: folders of instructions that the model loads when a task calls for them, or the user sends as /name."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import trio

from fc_agent.features.permissions import readable
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin, SlashCommand
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.views.wording import offered_only_when
from fc_agent.workspace.folders import folders_of
from fc_agent.workspace.markdown import Page, Unusable, listing, read_page, read_text, warnings_about
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.outcomes import ToolDone

_MAX_SKILLS = 200
_MAX_LIST_CHARS = 16_000
_MAX_NAME_CHARS = 64
_MAX_DESCRIPTION_CHARS = 1_024
_MAX_FILES_SHOWN = 50
_FIELDS = ("name", "description", "disable-model-invocation", "user-invocable", "license", "metadata", "version")
_HEADING = "## Skills\n\nWhen a task fits one of these, load it with the skill tool before you start."
_SPEC = ToolSpec(
    "skill",
    "Load the instructions of a listed skill. With `file`, read one of the skill's own files instead.",
    {
        "type": "object",
        "properties": {"name": {"type": "string"}, "file": {"type": "string"}},
        "required": ["name"],
        "additionalProperties": False,
    },
    other_arguments={"skill": "name"},
    read_only=True,
)


class Skill(NamedTuple):
    page: Page
    path: Path
    project: Path | None

    @property
    def description(self) -> str:
        return self.page.description(_MAX_DESCRIPTION_CHARS)

    @property
    def is_for_the_model(self) -> bool:
        return self.page.line("disable-model-invocation").lower() != "true"

    @property
    def is_for_the_user(self) -> bool:
        return self.page.line("user-invocable").lower() != "false"

    @property
    def ignored(self) -> list[str]:
        """The fields of its front matter that have no effect."""
        return [key for key in self.page.fields if key not in _FIELDS]

    def expand(self, arguments: str) -> str:
        """The prompt to send. Unlike a command's, its `$1` stays: skills often quote shell scripts."""
        body = self.page.body or self.description
        text = body.replace("$ARGUMENTS", arguments) if "$ARGUMENTS" in body else f"{body}\n\n{arguments}"
        return clean_text(f"{text.strip()}\n\n[The skill's folder is {self.path.parent}]")


def find_skills(folders: Mapping[Path, Path | None]) -> tuple[dict[str, Skill], dict[Path, Unusable]]:
    """By name, and why the other files are not used."""
    skills: dict[str, Skill] = {}
    skipped: dict[Path, Unusable] = {}
    for folder, project in folders.items():
        for path in _skill_files(folder, skipped):
            if len(skills) == _MAX_SKILLS:
                skipped[path] = Unusable(f"it and later skills were left out, since {_MAX_SKILLS} is the most")
                return skills, skipped
            try:
                page = read_page(path, project)
            except Unusable as error:
                skipped[path] = error
                continue
            name = (page.line("name") or " ".join(clean_text(path.parent.name).split()))[:_MAX_NAME_CHARS]
            if (first := skills.setdefault(name, Skill(page, path, project)).path) != path:
                skipped[path] = Unusable(f"{first} has the same name", is_expected=True)
    return skills, skipped


def _skill_files(folder: Path, skipped: dict[Path, Unusable]) -> Iterator[Path]:
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        skipped[folder] = Unusable(f"it cannot be read ({error.strerror})")
        return
    for child in children:
        if path := next(filter(os.path.lexists, (child / "SKILL.md", child / "skill.md")), None):
            yield path
        elif not child.name.startswith("."):
            skipped[child] = Unusable("a skill is a folder with a SKILL.md in it", is_expected=True)


def _load(skill: Skill, file: str | None, may_read: Callable[[Path], bool]) -> str:
    folder = Path(os.path.realpath(skill.path.parent))
    if skill.project is not None and not folder.is_relative_to(skill.project):
        raise Unusable("its folder is a link that leads out of the project")
    if file and ("\0" in file or not Path(os.path.realpath(folder / file)).is_relative_to(folder)):
        raise Unusable("it is outside the skill's folder")
    path = folder / (file or skill.path.name)
    if not (may_read(path) and may_read(Path(os.path.realpath(path)))):
        raise Unusable("it may hold secrets, or a rule keeps it from being read")
    if file:
        return read_text(path) or "[The file is empty]"
    text = f"{read_page(path, skill.project).body}\n\n[The skill's folder is {folder}]"
    if others := list(islice((each for each in _files_in(folder) if each != path.name), _MAX_FILES_SHOWN)):
        text += f"\n[Its files, which this tool reads: {', '.join(others)}]"
    return clean_text(text)


def _files_in(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__", "node_modules")))
        yield from (os.path.relpath(f"{parent}/{name}", folder) for name in sorted(files) if not name.startswith("."))


class Skills(Plugin):
    _all: Mapping[str, Skill] = {}

    async def prepare_agent(self, context: PluginContext) -> None:
        if context.is_subagent:
            shared = context.main.plugin(Skills)
            self.tools, self.instructions = shared.tools, shared.instructions
            return
        folders = folders_of("skills", context.workspace, context.homes, context.environ.get("HOME"))
        if not folders or (context.options.tools is not None and _SPEC.name not in context.options.tools):
            return
        skills, skipped = find_skills(folders)
        self._all = dict(sorted(skills.items()))
        context.warn(*warnings_about(skipped))
        self._offered = {name: each for name, each in self._all.items() if each.is_for_the_model}
        if self._offered:
            descriptions = {name: each.description for name, each in self._offered.items()}
            self.tools = (Tool(_SPEC, self._run, title="name"),)
            self.instructions = listing(_HEADING, descriptions, _MAX_LIST_CHARS)

    def why_not_offered(self, tool: str) -> str | None:
        return offered_only_when(tool, _SPEC.name, "a skill is installed")

    def slash_commands(self, context: PluginContext) -> Iterator[SlashCommand]:
        for name, skill in self._all.items():
            if skill.is_for_the_user:
                yield SlashCommand(re.sub(r"[\s/]", "-", name), skill.description, skill.expand, is_prompt=True)

    async def _run(self, arguments: JsonObject, context: ToolContext) -> ToolDone:
        name, file = arguments["name"], arguments.get("file")
        if name not in self._offered:
            raise ToolError(f'No skill is named "{name[:100]}". The skills are: {", ".join(self._offered)}.')
        try:
            text = await trio.to_thread.run_sync(_load, self._offered[name], file, readable(context.session))
        except Unusable as error:
            raise ToolError(f"{file or 'SKILL.md'} was not loaded: {error}.") from None
        return ToolDone(text, details={} if file else {"restate": f"skill:{name}"})
