"""The two ends of argument checking. Hooks run between them, so what a hook rewrites is validated too."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any

import orjson
from attrs import field, frozen
from returns.result import Failure, Result, Success

from fc_core.checkpoints import BeforeTool, BeforeToolVerdict
from fc_core.jsonvalue import JsonObject, parse_json
from fc_core.patterns import Searcher, UndecidedError
from fc_core.policies.schemas import objects_in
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
    return _compiled(orjson.dumps(schema), bounds_patterns)


@lru_cache(maxsize=512)
def _compiled(spelling: bytes, bounds_patterns: bool) -> Result[Validator, str]:
    import fastjsonschema  # No request needs it before the first tool call.

    schema = orjson.loads(spelling)
    try:
        if bounds_patterns and b'"patternProperties"' in spelling:
            _afford_compiling(schema)
        check = fastjsonschema.compile(schema, handlers=_NoFetching(), use_default=False, use_formats=False)
    except Exception as error:
        return Failure(f"the tool's schema cannot be used ({error})")

    def validate(arguments: JsonObject) -> Result[None, str]:
        try:
            (_with_bounded_patterns(check) if bounds_patterns else check)(arguments)
        except UndecidedError as error:
            return Failure(f"they may be valid, but could not be checked: {error}. Send less text, or tell the user.")
        except fastjsonschema.JsonSchemaValueException as error:
            problem = error.message.removeprefix("data.").replace("data must", "they must")
            if error.rule == "additionalProperties" and error.name == "data" and "patternProperties" not in schema:
                unknown = (name for name in arguments if name not in schema.get("properties", ()))
                problem = f"it has no argument {' or '.join(map(repr, unknown))}"
            return Failure(f"{problem:.300}. It takes: {', '.join(schema.get('properties', ())) or 'no arguments'}.")
        return Success(None)

    return Success(validate)


def _afford_compiling(schema: Any) -> None:
    """As it compiles a closed object, the library tries the required names on `patternProperties` with `re`."""
    searcher = Searcher()
    for each in objects_in(schema):
        if isinstance(required := each.get("required"), list) and not each.get("additionalProperties", True):
            for name in (name for name in required if name not in each.get("properties", ())):
                for pattern in each.get("patternProperties", ()):
                    searcher.afford(pattern, name)


def _with_bounded_patterns(check: Any) -> Any:
    """A copy of a compiled check, good for one use, in which one `Searcher` runs every pattern.

    The library has no hook for this. It generates functions that look their patterns up in one global.
    """
    if not (patterns := check.__globals__["REGEX_PATTERNS"]):
        return check
    searcher = Searcher()
    bounded = {key: SimpleNamespace(search=partial(searcher.finds, each.pattern)) for key, each in patterns.items()}
    scope = {**check.__globals__, "REGEX_PATTERNS": bounded}
    for name, each in check.__globals__.items():
        if isinstance(each, FunctionType):
            scope[name] = FunctionType(each.__code__, scope, argdefs=each.__defaults__)
    return scope[check.__name__]


class _NoFetching(dict[str, Any]):
    """Claims every URL scheme. The library would otherwise download a remote `$ref`."""

    def __contains__(self, scheme: object) -> bool:
        return True

    def __missing__(self, scheme: str) -> Any:
        raise ValueError("it refers to a schema outside itself")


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
