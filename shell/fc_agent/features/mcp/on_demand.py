"""Keeps large sets of tools out of every request, where they would cost thousands of tokens.

The model finds one with `mcp_search`, whose result holds the schema, so what is offered never changes and the prompt
cache holds. It then calls `mcp_call`, which the core turns into a call of the real tool before anything judges it.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from typing import NamedTuple

from attrs import evolve

from fc_agent.features.mcp.tools import ServerTools
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.settings.schema import Options
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, canonical
from fc_core.outcomes import ToolDone

SEARCH, CALL = "mcp_search", "mcp_call"
_MAX_OFFERED_BYTES = 12_000
_MAX_OVERVIEW_CHARS = 1_200
_MAX_IN_FULL = 5
_MAX_NAMED = 30


class _Shelf(NamedTuple):
    """What this agent has of one server."""

    server: ServerTools
    specs: list[ToolSpec]

    @property
    def size(self) -> int:
        return len(self.server.instructions) + sum(len(canonical(list(each.as_sent))) for each in self.specs)


def arranged(tools: dict[str, Tool], servers: Sequence[ServerTools], options: Options) -> tuple[dict[str, Tool], str]:
    """The agent's tools, and the instructions of the servers that are offered in full, the smallest first."""
    shelves = [_Shelf(each, [own.spec for own in each.tools if tools.get(own.spec.name) is own]) for each in servers]
    offered: list[_Shelf] = []
    kept_back: list[_Shelf] = []
    room = _MAX_OFFERED_BYTES
    for shelf in sorted(shelves, key=lambda each: each.size):
        if not shelf.specs:
            continue
        if (is_on_demand := shelf.server.server.on_demand) is None:
            room -= shelf.size
            is_on_demand = room < 0
        # Whoever lists the tools by name wants just those.
        (kept_back if is_on_demand and options.tools is None else offered).append(shelf)
    instructions = "\n\n".join(each.server.instructions for each in offered if each.server.instructions)
    if not kept_back:
        return tools, instructions
    inner = {spec.name: evolve(tools[spec.name], is_inner=True) for each in kept_back for spec in each.specs}
    in_code = options.tool_presentation == "code"
    added = [_search_tool(kept_back, in_code=in_code), *([] if in_code else [_call_tool(list(inner))])]
    return tools | inner | {each.spec.name: each for each in added}, instructions


def _search_tool(shelves: Sequence[_Shelf], *, in_code: bool) -> Tool:
    how = "as a function, with `_` for `-` in its name" if in_code else f"with {CALL}"
    description = (
        f"Find tools of the MCP servers below, which are not listed with yours. Gives their arguments. Then call one "
        f"{how}. `query` is a few keywords, or exact names. An empty one lists all names.\n{_overview(shelves)}"
    )
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}, "additionalProperties": False}
    return Tool(ToolSpec(SEARCH, description, parameters, read_only=True), partial(_search, shelves), title="query")


def _call_tool(names: list[str]) -> Tool:
    async def explain(arguments: JsonObject, context: ToolContext) -> ToolDone:
        """Only a call that names no tool gets here."""
        near = get_close_matches(name := arguments["name"][:100], names, 3, 0.4)
        hint = f"Similar: {', '.join(near)}." if near else f"Find one with {SEARCH}."
        raise ToolError(f"There is no tool {name!r}. {hint}")

    parameters = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
        "required": ["name"],
        "additionalProperties": False,
    }
    description = f"Call a tool that {SEARCH} found, by its full name, with `arguments` that fit its schema."
    return Tool(ToolSpec(CALL, description, parameters, read_only=True, forwards=True), explain, title="name")


def _words(text: str) -> list[str]:
    """`listIssues`, `list_issues` and "list an issue" share two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return [word.removesuffix("s") if len(word) > 3 else word for word in re.findall(r"[^\W_]+", spaced)]


def _overview(shelves: Sequence[_Shelf]) -> str:
    """The commonest words in a server's names tell the model when a search is worthwhile."""
    lines, width = [], _MAX_OVERVIEW_CHARS // len(shelves)
    for shelf in shelves:
        counts = Counter(word for spec in shelf.specs for word in _words(spec.name.split("__", 2)[-1]))
        line = f"{shelf.server.server.name} ({len(shelf.specs)}):"
        for word, _ in counts.most_common(40):
            line += f" {word}" * (len(line) + len(word) < width)
        lines.append(line)
    return "\n".join(lines)


def _ranked(specs: Mapping[str, ToolSpec], query: str) -> list[str]:
    """A rare word counts for more than a common one, and one in the name for more than one in the description."""
    words = {
        name: (set(_words(name)), set(_words(" ".join([spec.description, *spec.parameters["properties"]]))))
        for name, spec in specs.items()
    }
    scores: dict[str, float] = {}
    for word in dict.fromkeys(_words(query)):
        hits = {name: hit for name, (own, rest) in words.items() if (hit := 3 * (word in own) + (word in rest))}
        for name, weight in hits.items():
            scores[name] = scores.get(name, 0) + weight * math.log(1 + len(specs) / len(hits))
    return sorted(scores, key=lambda name: (-scores[name], len(name), name))


async def _search(shelves: Sequence[_Shelf], arguments: JsonObject, context: ToolContext) -> ToolDone:
    specs, query = {spec.name: spec for each in shelves for spec in each.specs}, arguments.get("query", "")
    if not query.strip():
        return ToolDone("\n".join(specs))
    exact = [name for name in dict.fromkeys(re.findall(r"[\w-]+", query)) if name in specs]
    if not (found := exact or _ranked(specs, query)):
        return ToolDone("No tool matches. Try other words, or an empty query to list all names.")
    shown = exact or found[:_MAX_IN_FULL]
    parts = [
        f"{name}\n{specs[name].description}\nSchema: {canonical(specs[name].parameters).decode()}" for name in shown
    ]
    if more := found[len(shown) :]:
        parts.append(f"{len(more)} more match. The best: {', '.join(more[:_MAX_NAMED])}")
    parts += [each.server.instructions for each in shelves if any(spec.name in shown for spec in each.specs)]
    return ToolDone("\n\n".join(filter(None, parts)))
