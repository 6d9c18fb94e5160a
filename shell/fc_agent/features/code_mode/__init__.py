"""The `run_code` tool: the model writes a Python program that calls the other tools as functions."""

import keyword
import re
from collections.abc import Collection, Iterable, Mapping
from importlib.util import find_spec
from typing import Any

from attrs import evolve

from fc_agent.base.errors import missing_extra
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool, ToolContext
from fc_agent.settings.schema import Options
from fc_agent.views.wording import offered_only_when
from fc_core.config import Route, ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone

NAME = "run_code"

_DESCRIPTION = (
    "Run a Python program that calls the functions below, so that one step can loop, filter and combine. Only what it "
    "prints, and the value of its last expression, come back to you. Each function returns its result as text and "
    "raises RuntimeError if it fails or is denied. The program has no files, network or processes of its own, and only "
    "a few modules, such as json, re and math. No variable outlives it."
)
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


class CodeMode(Plugin):
    def arrange_tools(self, tools: dict[str, Tool], options: Options, route: Route) -> dict[str, Tool]:
        if options.tool_presentation == "native":
            return tools
        code_only = options.tool_presentation == "code"
        runner = _runner(
            (tool.spec for tool in tools.values() if not tool.spec.forwards),
            with_descriptions=code_only,
            unlisted={name for name, tool in tools.items() if tool.is_inner},
        )
        others = {name: evolve(tool, is_inner=code_only or tool.is_inner) for name, tool in tools.items()}
        return others | {NAME: runner}

    def why_not_offered(self, tool: str) -> str | None:
        return offered_only_when(tool, NAME, 'the setting tool_presentation is "code" or "both"')


def _runner(specs: Iterable[ToolSpec], *, with_descriptions: bool, unlisted: Collection[str]) -> Tool:
    """Leave the descriptions out where the model is offered the same tools directly."""
    if find_spec("pydantic_monty") is None:
        raise missing_extra("code", "Code mode (tool_presentation)")
    functions: dict[str, ToolSpec] = {}
    for spec in sorted(specs, key=lambda spec: spec.name):
        functions[_python_name(spec.name, functions)] = spec
    stubs = "\n".join(
        _stub(name, spec, with_descriptions) for name, spec in functions.items() if spec.name not in unlisted
    )

    async def run(arguments: JsonObject, context: ToolContext) -> ToolDone:
        from fc_agent.features.code_mode.program import Program

        signatures = {name: (spec.name, _parameters(spec)) for name, spec in functions.items()}
        return await Program(context, signatures).run(arguments["code"])

    parameters = {
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
        "additionalProperties": False,
    }
    return Tool(
        ToolSpec(NAME, f"{_DESCRIPTION}\n\n{stubs}", parameters, role="program"),
        run,
        timeout_s=None,
        title="code",
        delegates=True,
    )


def _python_name(name: str, taken: Mapping[str, Any]) -> str:
    legal = re.sub(r"\W|^(?=\d)", "_", name)
    while keyword.iskeyword(legal) or legal in taken or not legal:
        legal += "_"
    return legal


def _parameters(spec: ToolSpec) -> dict[str, str]:
    """From each argument's name in Python to its name in the schema, the required ones first."""
    properties, required = spec.parameters.get("properties", {}), spec.parameters.get("required", ())
    names: dict[str, str] = {}
    for name in sorted(properties, key=lambda name: name not in required):
        names[_python_name(name, names)] = name
    return names


def _stub(function: str, spec: ToolSpec, with_description: bool) -> str:
    properties, required = spec.parameters.get("properties", {}), spec.parameters.get("required", ())
    names = _parameters(spec)
    signature = ", ".join(
        f"{python}: {_annotation(properties[name])}{'' if name in required else ' = ...'}"
        for python, name in names.items()
    )
    if not with_description:
        return f"def {function}({signature}) -> str: ..."
    described = ((python, properties[name]) for python, name in names.items() if isinstance(properties[name], Mapping))
    notes = [f"{python}: {schema['description']}." for python, schema in described if schema.get("description")]
    return f"def {function}({signature}) -> str:\n    {' '.join([spec.description, *notes])!r}"


def _annotation(schema: Any) -> str:
    if not isinstance(schema, Mapping):
        return "Any"
    kind = schema.get("type")
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(_annotation, options))
    if schema.get("enum"):
        return f"Literal[{', '.join(map(repr, schema['enum']))}]"
    if isinstance(kind, list):
        return " | ".join(_annotation({**schema, "type": each}) for each in kind)
    if kind == "array":
        return f"list[{_annotation(schema.get('items'))}]"
    if kind == "object":
        fields = ", ".join(f"{name!r}: {_annotation(each)}" for name, each in schema.get("properties", {}).items())
        return f"TypedDict[{{{fields}}}]" if fields else "dict[str, Any]"
    return _TYPES.get(str(kind), "Any")
