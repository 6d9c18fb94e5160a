"""The shell's half of the tool pipeline: run a permitted call, see what it changed, and cut its output to size."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio
from attrs import evolve

from fc_agent.providers.keys import without_keys
from fc_agent.runtime.driver import Running, describe_exception, log_error
from fc_agent.runtime.plugin import overriding
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_core.config import READ_ONLY_MODES
from fc_core.effects import Dispatch
from fc_core.jsonvalue import clean_json
from fc_core.messages import ToolCall
from fc_core.outcomes import ABORTED, UNKNOWN_PATH, Aborted, FileTouch, ToolDone
from fc_core.policies.context.pruning import budget_of

_UNKNOWN_CHANGE = FileTouch(UNKNOWN_PATH, "unknown", "")
"""It counts as a mutation, so that no gate passes because a scan failed."""
_MIN_OUTPUT_CHARS = 400
_PROGRAM_OUTPUT_CHARS = 200_000
"""A result that goes to a program takes no room in the window."""


async def run_call(session: LiveSession, dispatch: Dispatch, running: Running) -> ToolDone | Aborted:
    call = dispatch.call
    tool, context = session.tools[call.name], _context(session, dispatch, running)
    if dispatch.read_only or session.driver.state.config.profile == "bare" or await _cannot_write(session, dispatch):
        done = await _execute(session, tool, call, context)
    elif tool.reports_changes or tool.delegates:
        done = await _with_reported_changes(session, tool, call, context)
    elif (found := await _with_found_changes(session, tool, call, context)) is None:
        return Aborted(started=False)
    else:
        done = found
    if (output := without_keys(done.output, session.keys)) != done.output:
        done = evolve(done, output=output)
    if running.denials:
        done = evolve(done, denials=tuple(dict.fromkeys(done.denials + running.denials)))
    return session.outputs.fit(call.id, done, context.max_chars)


async def _cannot_write(session: LiveSession, dispatch: Dispatch) -> bool:
    """Whether it is a command that plainly only reads, or one that gets the read-only sandbox."""
    tool, context = session.tools[dispatch.call.name], session.context
    if not tool.spec.may_be_read_only:
        return False
    if dispatch.call == context.reading_call:
        return True
    return tool.sandboxed and dispatch.mode in READ_ONLY_MODES and await context.can_confine(dispatch.mode)


async def _with_reported_changes(session: LiveSession, tool: Tool, call: ToolCall, context: ToolContext) -> ToolDone:
    mutations = session.context.mutations
    await mutations.catch_up()
    done = await _execute(session, tool, call, context)
    mutations.keep_written(done.files)
    # Shielded: what an aborted call changed is part of its result too. If there is no telling, a change counts.
    with trio.CancelScope(shield=True), suppress(OSError):
        files = [evolve(each, tracked=await mutations.is_tracked(each.path)) for each in done.files]
        done = evolve(done, files=tuple(files))
    return done


async def _with_found_changes(
    session: LiveSession, tool: Tool, call: ToolCall, context: ToolContext
) -> ToolDone | None:
    """None if it was aborted before it began."""
    mutations = session.context.mutations
    try:
        mark = await mutations.before()
    except OSError as error:
        why = f"the workspace could not be read ({error.strerror or error}), so its changes could not be undone"
        return ToolDone(f"Nothing ran: {why}. Try again, or tell the user.", is_error=True)
    is_aborted = trio.current_effective_deadline() == -math.inf
    done = None if is_aborted else await _execute(session, tool, call, context)
    with trio.CancelScope(shield=True):
        try:
            files, note = await mutations.after(mark), ""
        except OSError as error:
            files = (_UNKNOWN_CHANGE,)
            note = f"\n[It ran, but which files it changed is not known: {error.strerror or error}.]"
    return done and evolve(done, output=done.output + note, files=(*done.files, *files))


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
