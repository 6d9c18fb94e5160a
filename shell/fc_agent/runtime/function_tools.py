"""Makes a tool of a typed Python function."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
    overload,
)

import attrs
import cattrs
import orjson
import trio

from fc_agent.runtime.tool import Tool, ToolContext
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, clean_json
from fc_core.outcomes import ToolDone

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_THREAD_GRACE_S = 2.5
"""A thread cannot be stopped. It gets most of the time that an aborted call has, and is then left to itself."""


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = ...,
    read_only: bool = ...,
    needs_approval: bool = ...,
    timeout_s: float | None = ...,
    title: str = ...,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    read_only: bool = False,
    needs_approval: bool = False,
    timeout_s: float | None = 120,
    title: str = "",
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Decorate a function, async or not. Its docstring describes it and its annotations become the schema.

    `Annotated[int, "..."]` describes one argument. A parameter of type `ToolContext` is filled in. The function may
    return text, a `ToolDone`, or anything that JSON can hold. A function that is not async runs in a thread.
    """

    def decorate(function: Callable[..., Any]) -> Tool:
        tool_name = name or function.__name__
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", tool_name):
            raise ValueError(f"Providers refuse the tool name {tool_name!r}. Pass name= with letters, digits and _.")
        hints = get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters
        for each in parameters.values():
            if each.name not in hints or each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise TypeError(f"The parameter {each.name!r} of {tool_name} must be an annotated, named parameter.")
        offered = {key: hints[key] for key in parameters if hints[key] is not ToolContext}
        required = [key for key in offered if parameters[key].default is inspect.Parameter.empty]
        spec = ToolSpec(
            tool_name,
            inspect.getdoc(function) or tool_name,
            clean_json(_object_schema(offered, required, ())),
            read_only=read_only,
            needs_approval=needs_approval,
        )

        async def run(arguments: JsonObject, context: ToolContext) -> ToolDone:
            given = {key: _structured(value, offered[key]) for key, value in arguments.items()}
            call = partial(function, **given, **{key: context for key in parameters if key not in offered})
            returned = call() if inspect.iscoroutinefunction(function) else await _in_thread(call)
            return _as_result(await returned if inspect.isawaitable(returned) else returned)

        return Tool(spec, run, timeout_s=timeout_s, title=title, in_thread=not inspect.iscoroutinefunction(function))

    return decorate if function is None else decorate(function)


async def _in_thread(call: Callable[[], Any]) -> Any:
    token, finished = trio.lowlevel.current_trio_token(), trio.Event()
    returned: list[Any] = []

    def work() -> Any:
        try:
            returned.append(call())
            return returned[0]
        finally:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(finished.set)

    try:
        return await trio.to_thread.run_sync(work, abandon_on_cancel=True)
    except trio.Cancelled:
        with trio.CancelScope(deadline=trio.current_time() + _THREAD_GRACE_S, shield=True):
            await finished.wait()
        if not returned:
            raise
        return returned[0]


def _as_result(returned: Any) -> ToolDone:
    if isinstance(returned, ToolDone):
        return returned
    if isinstance(returned, str) or returned is None:
        return ToolDone("Done." if returned is None else returned)
    plain = cattrs.unstructure(returned)
    try:
        return ToolDone(orjson.dumps(plain, default=_plain, option=orjson.OPT_NON_STR_KEYS).decode())
    except TypeError:
        return ToolDone(str(plain))


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, set | frozenset) else str(value)


def _structured(value: Any, kind: Any) -> Any:
    """Validation has passed, so a scalar needs converting only where JSON has no spelling for its type."""
    kind = get_args(kind)[0] if get_origin(kind) is Annotated else kind
    if get_origin(kind) in (Union, UnionType) and type(value) in get_args(kind):
        return value
    return cattrs.structure(value, kind)


def _object_schema(hints: Mapping[str, Any], required: Sequence[str], inside: tuple[Any, ...]) -> dict[str, Any]:
    properties = {key: _schema(kind, inside) for key, kind in hints.items()}
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _schema(kind: Any, inside: tuple[Any, ...]) -> dict[str, Any]:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is Annotated:
        notes = " ".join(each for each in arguments[1:] if isinstance(each, str))
        return _schema(arguments[0], inside) | ({"description": notes} if notes else {})
    if origin in (Required, NotRequired):
        return _schema(arguments[0], inside)
    if kind is Any:
        return {}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(each, inside) for each in arguments]}
    if origin is Literal or (isinstance(kind, type) and issubclass(kind, Enum)):
        values = list(arguments) if origin is Literal else [member.value for member in kind]
        types = {_SCALARS[type(value)] for value in values}
        return ({"type": types.pop()} if len(types) == 1 else {}) | {"enum": values}
    if origin in (list, set, frozenset, Sequence) or (origin is tuple and arguments[1:] == (...,)):
        return {"type": "array", "items": _schema(arguments[0], inside) if arguments else {}}
    if origin in (dict, Mapping):
        return {"type": "object", "additionalProperties": _schema(arguments[1], inside) if arguments else True}
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return {"type": "string"}
    if kind not in inside and (required := _required_fields(kind)) is not None:
        return _object_schema(get_type_hints(kind, include_extras=True), required, (*inside, kind))
    raise TypeError(f"A tool's argument cannot be {kind!r}. Use JSON's types, Literal, Enum, Path or a record of them.")


def _required_fields(kind: Any) -> list[str] | None:
    if is_typeddict(kind):
        return sorted(kind.__required_keys__)
    if attrs.has(kind):
        return [each.name for each in attrs.fields(kind) if each.default is attrs.NOTHING]
    if dataclasses.is_dataclass(kind):
        missing = dataclasses.MISSING
        return [each.name for each in dataclasses.fields(kind) if each.default is each.default_factory is missing]
    return None
