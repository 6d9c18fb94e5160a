"""Named subagents: Markdown files in `agents/` folders, in Claude Code's form."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fc_agent.workspace.markdown import Page, Unusable, markdown_files, read_page
from fc_core.config import Mode, Route
from fc_core.jsonvalue import clean_text
from fc_core.policies.hooks.entries import tool_names
from fc_core.policies.permissions.rules import Rule, parsed

_MAX_DEFINITIONS = 200
_MAX_NAME_CHARS = 64
_ALIAS = re.compile(r"(?i)(?:sonnet|opus|haiku|fable|opusplan|best|default)(?:\[\w+\])?")
_FIELDS = ("name", "description", "tools", "disallowedtools", "model", "maxturns", "color")
_MOST_NAMED = 6


class Definition(NamedTuple):
    path: Path
    page: Page

    @property
    def mode(self) -> Mode | None:
        """A file can take rights away, and never give them."""
        return "plan" if self.page.line("permissionmode") == "plan" else None

    @property
    def max_steps(self) -> int | None:
        return int(text) if re.fullmatch(r"[1-9][0-9]{0,5}", text := self.page.line("maxturns")) else None

    def model_at(self, route: Route | None) -> str | None:
        """None keeps the parent's. The provider is always the parent's, which must be able to serve the model."""
        model = self.page.line("model")
        if model.lower() in ("", "inherit") or _ALIAS.fullmatch(model):
            return None
        is_foreign = route and "claude" in model and route.dialect != "anthropic" and "claude" not in route.model
        return None if is_foreign else model

    def has_tool(self, tool: str) -> bool:
        allowed = [each for each in self.page.items("tools") if "(" not in each or _rules_in(each)]
        if any(_names(each, tool) for each in self.page.items("disallowedtools")):
            return False
        return not self.lists_tools or any(_names(each, tool) for each in allowed)

    @property
    def limits(self) -> list[str]:
        """The rules among its tools, such as `Bash(git *)`, unless the whole tool is listed too."""
        listed = self.page.items("tools")
        whole = {each.lower() for each in listed}
        return [rule.text for each in listed for rule in _rules_in(each) if rule.pattern and rule.tool not in whole]

    @property
    def lists_tools(self) -> bool:
        return bool(self.page.line("tools") or self.page.items("tools"))

    def ignored(self, route: Route | None, tools: Collection[str]) -> Iterator[str]:
        """The parts that have no effect with this model and these tools."""
        if (model := self.page.line("model")).lower() not in ("", "inherit") and not self.model_at(route):
            yield f"the model {model}"
        for each in self.page.items("tools"):
            if not any(_names(each, tool) for tool in tools) or ("(" in each and not _rules_in(each)):
                yield f"the tool {each}"
        used = (*_FIELDS, "permissionmode") if self.mode else _FIELDS
        yield from (f"the field {key}" for key in self.page.fields if key not in used)


def _rules_in(written: str) -> tuple[Rule, ...]:
    """`Task(a, b)` holds two. Empty if a pattern cannot be enforced, and then the entry gives no tool."""
    name, _, patterns = written.removesuffix(")").partition("(")
    try:
        rules = parsed(tuple(f"{name.strip()}({each})" for each in patterns.split(", ")))
    except ValueError:
        return ()
    return () if any(rule.is_idle for rule in rules) else rules


def _names(written: str, tool: str) -> bool:
    """Whether an entry such as `Bash`, `Bash(git *)`, `mcp__server` or `mcp__server__*` names the tool."""
    name = written.partition("(")[0].strip().lower().replace("multiedit", "edit")
    names = [each.lower() for each in tool_names(tool)]
    start = name[:-1] if name.endswith("*") else f"{name}__"
    return name in ("all", "all tools", *names) or tool.lower().startswith(start)


def find_definitions(folders: Mapping[Path, Path | None]) -> tuple[dict[str, Definition], dict[Path, Unusable]]:
    """By name, and why the other files are not used. Of two with one name, the first folder's wins."""
    found: dict[str, Definition] = {}
    skipped: dict[Path, Unusable] = {}
    for folder, project in folders.items():
        for path in markdown_files(folder, project, skipped.__setitem__):
            try:
                page = read_page(path, project)
                if not page.fields and path.stem.lower() == "readme":
                    raise Unusable("it defines no subagent", is_expected=True)
                name = (page.line("name") or " ".join(clean_text(path.stem).split()))[:_MAX_NAME_CHARS]
                if name in found:
                    raise Unusable(f"{found[name].path} has the same name", is_expected=True)
                if len(found) == _MAX_DEFINITIONS:
                    raise Unusable(f"{_MAX_DEFINITIONS} subagents is the most")
                found[name] = Definition(path, page)
            except Unusable as error:
                skipped[path] = error
    return dict(sorted(found.items())), skipped


def notice_about(definitions: Collection[Definition], route: Route | None, tools: Collection[str]) -> list[str]:
    """One notice for all definitions: a project often has dozens, alike in what they ask for."""
    parts = list(dict.fromkeys(part for each in definitions for part in each.ignored(route, tools)))
    more = f" and {len(parts) - _MOST_NAMED} more" * (len(parts) > _MOST_NAMED)
    named = ", ".join(parts[:_MOST_NAMED])
    return [f"In subagents' definitions, no effect here: {named}{more}. See `fc-agent doctor`."] if parts else []
