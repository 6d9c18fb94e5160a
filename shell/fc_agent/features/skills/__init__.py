"""Skills: folders of instructions that the model loads when a task calls for them, or the user sends as /name."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import trio

from fc_agent.features.permissions import readable
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin, SlashCommand
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.views.wording import offered_only_when
from fc_agent.workspace.folders import folders_of
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone

if TYPE_CHECKING:
    from fc_agent.features.skills.skill import Skill

_SPEC = ToolSpec(
    "skill",
    "Load the instructions of a listed skill. With `file`, read one of the skill's own files instead.",
    {"type": "object", "properties": {"name": {"type": "string"}, "file": {"type": "string"}}, "required": ["name"]},
    read_only=True,
)


class Skills(Plugin):
    _all: Mapping[str, "Skill"] = {}

    async def prepare_agent(self, context: PluginContext) -> None:
        if context.is_subagent:
            shared = context.main.plugin(Skills)
            self.tools, self.instructions = shared.tools, shared.instructions
            return
        folders = folders_of("skills", context.workspace, context.homes, context.environ.get("HOME"))
        if not folders or (context.options.tools is not None and _SPEC.name not in context.options.tools):
            return
        from fc_agent.features.skills.skill import find_skills, listing

        warnings: list[str] = []
        self._all = dict(sorted(find_skills(folders, warnings).items()))
        context.warn(*warnings)
        self._offered = {name: each for name, each in self._all.items() if each.is_for_the_model}
        if self._offered:
            self.tools, self.instructions = (Tool(_SPEC, self._run, title="name"),), listing(self._offered)

    def why_not_offered(self, tool: str) -> str | None:
        return offered_only_when(tool, _SPEC.name, "a skill is installed")

    def slash_commands(self, context: PluginContext) -> Iterator[SlashCommand]:
        for name, skill in self._all.items():
            if skill.is_for_the_user:
                yield SlashCommand(re.sub(r"[\s/]", "-", name), skill.description, skill.expand, is_prompt=True)

    async def _run(self, arguments: JsonObject, context: ToolContext) -> ToolDone:
        from fc_agent.features.skills.skill import load

        name, file = arguments["name"], arguments.get("file")
        if name not in self._offered:
            raise ToolError(f'No skill is named "{name[:100]}". The skills are: {", ".join(self._offered)}.')
        text = await trio.to_thread.run_sync(load, self._offered[name], file, readable(context.session))
        return ToolDone(text, details={} if file else {"restate": f"skill:{name}"})
