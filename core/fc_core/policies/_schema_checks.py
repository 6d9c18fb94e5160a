"""Turns a JSON Schema into a check that fetches nothing, and whose patterns cannot take long."""

from collections.abc import Callable
from functools import lru_cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any

import fastjsonschema
import orjson
from returns.result import Failure, Result, Success

from fc_core.jsonvalue import JsonObject
from fc_core.patterns import Searcher, UndecidedError
from fc_core.policies.schemas import objects_in


@lru_cache(maxsize=512)
def compiled(spelling: bytes, bounds_patterns: bool) -> Result[Callable[[JsonObject], Result[None, str]], str]:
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
