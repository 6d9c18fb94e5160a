"""The shell's half of the tool pipeline: run a permitted call, see what it changed, and cut its output to size."""

import math
from collections.abc import Awaitable, Callable
from functools import partial

import trio
from attrs import evolve

from fc_agent.providers.keys import without_keys
from fc_agent.runtime.driver import Running, describe_exception, log_error
from fc_agent.runtime.plugin import overriding
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_core.effects import Dispatch
from fc_core.jsonvalue import clean_json
from fc_core.messages import ToolCall
from fc_core.outcomes import ABORTED, Aborted, ToolDone
from fc_core.policies.context.pruning import budget_of

_MIN_OUTPUT_CHARS = 400
_PROGRAM_OUTPUT_CHARS = 200_000
"""A result that goes to a program takes no room in the window."""


async def run_call(session: LiveSession, dispatch: Dispatch, running: Running) -> ToolDone | Aborted:
    call = dispatch.call
    tool, context = session.tools[call.name], _context(session, dispatch, running)
    mark = None
    if not (dispatch.read_only or tool.reports_changes or tool.delegates):
        mark = await session.context.mutations.before()
        if trio.current_effective_deadline() == -math.inf:
            return Aborted(started=False)
    done = await _execute(session, tool, call, context)
    if (output := without_keys(done.output, session.keys)) != done.output:
        done = evolve(done, output=output)
    if running.denials:
        done = evolve(done, denials=tuple(dict.fromkeys(done.denials + running.denials)))
    if not dispatch.read_only:
        mutations = session.context.mutations
        # Shielded: what an aborted call changed is part of its result too.
        with trio.CancelScope(shield=True):
            if mark is not None:
                files = [*done.files, *await mutations.after(mark)]
            else:
                files = [evolve(each, tracked=await mutations.is_tracked(each.path)) for each in done.files]
            done = evolve(done, files=tuple(files))
    return session.outputs.fit(call.id, done, context.max_chars)


async def _execute(session: LiveSession, tool: Tool, call: ToolCall, context: ToolContext) -> ToolDone:
    body: Callable[[], Awaitable[ToolDone]] = partial(tool.run, call.arguments, context)
    for plugin in reversed(overriding(session.plugins, "around_tool")):
        body = partial(plugin.around_tool, call, context, body)
    try:
        with trio.move_on_after(tool.timeout_s or math.inf):
            done = await body()
            if not isinstance(done, ToolDone):
                raise TypeError(f"a tool must return ToolDone, not {type(done).__name__}")
            done = evolve(done, details=clean_json(done.details)) if done.details else done
            return await _with_fitted_images(done) if done.images else done
        return ToolDone(f"Timed out after {tool.timeout_s:g} s. It may have done part of its work.", is_error=True)
    except trio.Cancelled:
        return ToolDone(ABORTED, is_error=True)
    except ToolError as error:
        return ToolDone(str(error), is_error=True)
    except (Exception, SystemExit) as error:
        log_error(f"The tool {call.name!r}", error)
        return ToolDone(f"The tool failed: {describe_exception(error)}", is_error=True)


async def _with_fitted_images(done: ToolDone) -> ToolDone:
    from fc_agent.workspace.images import UnusableImage, refit

    try:
        return evolve(
            done, images=tuple([await trio.to_thread.run_sync(refit, each, "An image") for each in done.images])
        )
    except UnusableImage as error:
        return evolve(done, images=(), output=f"{done.output}\n[The images are left out. {error}]")


def _context(session: LiveSession, dispatch: Dispatch, running: Running) -> ToolContext:
    call, route = dispatch.call, session.driver.state.route
    return ToolContext(
        call_id=call.id,
        session=session.context,
        effect=running,
        max_chars=_output_limit(session, call),
        vision=bool(route and route.vision),
        mode=dispatch.mode,
        read_only=dispatch.read_only,
        show=partial(session.context.show, call.id),
    )


def _output_limit(session: LiveSession, call: ToolCall) -> int:
    """A step's results together fit the pruning budget, and take about a quarter of a small window."""
    state, options = session.driver.state, session.settings.options
    if state.turn.nested is not None and state.turn.nested.call.id == call.id:
        return _PROGRAM_OUTPUT_CHARS
    window_as_chars = state.route.window if state.route else math.inf
    share = min(budget_of(state) or math.inf, window_as_chars) / len(state.turn.slots)
    return int(min(options.tool_output_chars, max(share, _MIN_OUTPUT_CHARS)))
