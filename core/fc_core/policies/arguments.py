"""The two ends of argument checking. Hooks run between them, so what a hook rewrites is validated too."""

from collections.abc import Callable, Mapping
from typing import Any

import orjson
from attrs import field, frozen
from returns.result import Result

from fc_core.checkpoints import BeforeTool, BeforeToolVerdict
from fc_core.jsonvalue import JsonObject, parse_json
from fc_core.policy import Policy
from fc_core.verdicts import Pass, Reject, Revise

_JSON_TYPES: dict[type, tuple[str, ...]] = {
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    list: ("array",),
    dict: ("object",),
}


@frozen
class Coercion(Policy[None]):
    """Models often quote numbers, flags and lists, and send null for an argument that they mean to leave out."""

    name = "coercion"

    def before_tool(self, own: None, at: BeforeTool) -> BeforeToolVerdict:
        tool, given = at.state.config.tool(at.call.name), at.call.arguments
        coerced = _coerced(given, tool.parameters) if tool else given
        # Compared as JSON, because 5.0 == 5.
        return Pass() if orjson.dumps(coerced) == orjson.dumps(given) else Revise(coerced)


@frozen(kw_only=True)
class Validation(Policy[None]):
    name = "validation"
    bounds_patterns: bool = field(default=True, metadata={"before": False, "set_by_host": True})
    """False only in older journals. No settings file can lift the bound."""

    def before_tool(self, own: None, at: BeforeTool) -> BeforeToolVerdict:
        tool = at.state.config.tool(at.call.name)
        assert tool is not None
        checked = validator_for(tool.parameters, self.bounds_patterns).bind(
            lambda validate: validate(at.call.arguments)
        )
        return checked.swap().map(lambda why: Reject(f"Invalid arguments for {tool.name}: {why}")).value_or(Pass())


Validator = Callable[[JsonObject], Result[None, str]]


def validator_for(schema: JsonObject, bounds_patterns: bool = True) -> Result[Validator, str]:
    from fc_core.policies._schema_checks import compiled  # No request needs it before the first tool call.

    return compiled(orjson.dumps(schema), bounds_patterns)


def _types_of(schema: Any) -> set[str]:
    if not isinstance(schema, Mapping):
        return set()
    declared = schema.get("type", ())
    options = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return {declared} if isinstance(declared, str) else set(declared).union(*map(_types_of, options))


def _coerced(value: Any, schema: Any) -> Any:
    types = _types_of(schema)
    if not types:
        return value
    if isinstance(value, str) and "string" not in types:
        parsed = parse_json(value).value_or(None)
        value = parsed if types.intersection(_JSON_TYPES.get(type(parsed), ())) else value
    if isinstance(value, float) and "integer" in types and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, list):
        return [_coerced(item, schema.get("items")) for item in value]
    if isinstance(value, Mapping):
        properties, required = schema.get("properties", {}), schema.get("required", ())
        return {
            key: _coerced(item, properties.get(key))
            for key, item in value.items()
            if item is not None or key in required or "null" in (_types_of(properties.get(key)) or {"null"})
        }
    return value
