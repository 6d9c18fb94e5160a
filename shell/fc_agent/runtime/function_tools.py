"""Makes a tool of a typed Python function."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar, get_args, get_origin, overload

import trio
from attrs import field, frozen

from fc_agent.runtime.shapes import Member, Misfit, hints_of, json_text, shape_of_members
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone

P = ParamSpec("P")
R = TypeVar("R")
_THREAD_GRACE_S = 2.5
"""A thread cannot be stopped. It gets most of the time that an aborted call has, and is then left to itself."""


@frozen
class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function that it was made of."""

    function: Callable[P, R] = field(kw_only=True)

    def __call__(self, /, *arguments: P.args, **named: P.kwargs) -> R:
        return self.function(*arguments, **named)


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = ...,
    read_only: bool = ...,
    needs_approval: bool = ...,
    timeout_s: float | None = ...,
    title: str = ...,
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = ...,
    read_only: bool = ...,
    needs_approval: bool = ...,
    timeout_s: float | None = ...,
    title: str = ...,
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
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
        function = function.function if isinstance(function, FunctionTool) else function
        tool_name = name or function.__name__
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", tool_name):
            raise ValueError(f"Providers refuse the tool name {tool_name!r}. Pass name= with letters, digits and _.")
        try:
            members, contexts = _parameters_of(function)
            shape = shape_of_members(members)
        except TypeError as error:
            raise TypeError(f"{tool_name} cannot be a tool: {error}.") from error
        description = inspect.getdoc(function) or tool_name
        spec = ToolSpec(tool_name, description, shape.schema, read_only=read_only, needs_approval=needs_approval)
        is_async = inspect.iscoroutinefunction(function)

        async def run(arguments: JsonObject, context: ToolContext) -> ToolDone:
            try:
                given = shape.parse(arguments)
            except Misfit as error:
                raise ToolError(f"Invalid arguments for {tool_name}: {error}") from None
            call = partial(function, **given, **dict.fromkeys(contexts, context))
            returned = call() if is_async else await _in_thread(call)
            return _as_result(await returned if inspect.isawaitable(returned) else returned)

        return FunctionTool(spec, run, timeout_s=timeout_s, title=title, in_thread=not is_async, function=function)

    return decorate if function is None else decorate(function)


def _parameters_of(function: Callable[..., Any]) -> tuple[dict[str, Member], list[str]]:
    """Those that the model gives, and the names of those that get the context."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("it must return its result, not yield it")
    hints, members, contexts = hints_of(function), {}, []
    for name, each in inspect.signature(function).parameters.items():
        if name not in hints or each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise TypeError(f"the parameter {name!r} must be an annotated, named parameter")
        if any((get_origin(kind) or kind) is ToolContext for kind in (hints[name], *_alternatives(hints[name]))):
            contexts.append(name)
        else:
            members[name] = Member(hints[name], each.default)
    return members, contexts


def _alternatives(kind: Any) -> tuple[Any, ...]:
    """So that `ToolContext | None = None` leaves the function easy to call."""
    return get_args(kind) if type(None) in get_args(kind) else ()


async def _in_thread(call: Callable[[], Any]) -> Any:
    """It shares no limit: it may wait for long, and on work that needs one of the 40 threads that trio shares out."""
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
        return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))
    except trio.Cancelled:
        with trio.CancelScope(deadline=trio.current_time() + _THREAD_GRACE_S, shield=True):
            await finished.wait()
        if not returned:
            raise
        return returned[0]


def _as_result(returned: Any) -> ToolDone:
    if isinstance(returned, ToolDone):
        return returned
    return ToolDone("Done." if returned is None else returned if isinstance(returned, str) else json_text(returned))
