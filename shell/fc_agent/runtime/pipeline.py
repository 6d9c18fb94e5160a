"""The shell's half of the tool pipeline: run a permitted call, see what it changed, and cut its output to size."""

import math
from collections.abc import Awaitable, Callable
from functools import partial

import trio
from attrs import evolve

from fc_agent.features.permissions import may_read
from fc_agent.providers.keys import HIDDEN, without_keys
from fc_agent.runtime.driver import Running, describe_exception
from fc_agent.runtime.plugin import overriding
from fc_agent.runtime.session import Services
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.runtime.updates import Frame
from fc_core.effects import Dispatch
from fc_core.messages import ToolCall
from fc_core.outcomes import ABORTED, Aborted, ToolDone
from fc_core.policies.context.pruning import budget_of

_SELF_REPORTING = ("write", "edit")
"""These name the files that they change, so the workspace need not be scanned."""
_MIN_OUTPUT_CHARS = 400
_PROGRAM_OUTPUT_CHARS = 200_000
"""A result that goes to a program takes no room in the window."""


async def run_call(services: Services, dispatch: Dispatch, running: Running) -> ToolDone | Aborted:
    call = dispatch.call
    tool, context = services.assembly.tools[call.name], _context(services, dispatch, running)
    if call.name == "write" and services.keys and HIDDEN in str(call.arguments.get("content")):
        return ToolDone(f"Nothing was written: {HIDDEN} would replace a real key. Use edit on the other lines.", True)
    mark = None
    if not dispatch.read_only and call.name not in _SELF_REPORTING and not tool.delegates:
        mark = await services.mutations.before()
        if trio.current_effective_deadline() == -math.inf:
            return Aborted(started=False)
    done = await _execute(services, tool, call, context)
    if (output := without_keys(done.output, services.keys)) != done.output:
        done = evolve(done, output=output)
    if not dispatch.read_only:
        # Shielded: what an aborted call changed is part of its result too.
        with trio.CancelScope(shield=True):
            if mark is not None:
                files = [*done.files, *await services.mutations.after(mark)]
            else:
                files = [evolve(each, tracked=await services.mutations.is_tracked(each.path)) for each in done.files]
            done = evolve(done, files=tuple(files))
    return services.outputs.fit(call.id, done, context.max_chars)


async def _execute(services: Services, tool: Tool, call: ToolCall, context: ToolContext) -> ToolDone:
    body: Callable[[], Awaitable[ToolDone]] = partial(tool.run, call.arguments, context)
    for plugin in reversed(overriding(services.setup.plugins, "around_tool")):
        body = partial(plugin.around_tool, call, context, body)
    try:
        with trio.move_on_after(tool.timeout_s or math.inf):
            done = await body()
            if not isinstance(done, ToolDone):
                raise TypeError(f"a tool must return ToolDone, not {type(done).__name__}")
            return await _with_fitted_images(done) if done.images and call.name != "read" else done
        return ToolDone(f"Timed out after {tool.timeout_s:g} s. It may have done part of its work.", is_error=True)
    except trio.Cancelled:
        return ToolDone(ABORTED, is_error=True)
    except ToolError as error:
        return ToolDone(str(error), is_error=True)
    except (Exception, SystemExit) as error:
        return ToolDone(f"The tool failed: {describe_exception(error)}", is_error=True)


async def _with_fitted_images(done: ToolDone) -> ToolDone:
    from fc_agent.workspace.images import UnusableImage, refit

    try:
        return evolve(
            done, images=tuple([await trio.to_thread.run_sync(refit, each, "An image") for each in done.images])
        )
    except UnusableImage as error:
        return evolve(done, images=(), output=f"{done.output}\n[The images are left out. {error}]")


def _context(services: Services, dispatch: Dispatch, running: Running) -> ToolContext:
    call = dispatch.call
    return ToolContext(
        call_id=call.id,
        workspace=services.setup.cwd,
        max_chars=_output_limit(services, call),
        vision=bool(services.agent.state.route and services.agent.state.route.vision),
        outputs=services.outputs,
        ledger=services.ledger,
        keys=services.keys,
        services=services,
        running=running,
        read_only=dispatch.read_only,
        mode=dispatch.mode,
        may_read=may_read(services, call),
        env=services.command_env,
        show=lambda text: services.observers.publish(Frame("output", text, call.id)),
    )


def _output_limit(services: Services, call: ToolCall) -> int:
    """A step's results together fit the pruning budget, and take about a quarter of a small window."""
    state, options = services.agent.state, services.assembly.settings.options
    if state.turn.nested is not None and state.turn.nested.call.id == call.id:
        return _PROGRAM_OUTPUT_CHARS
    window_as_chars = state.route.window if state.route else math.inf
    share = min(budget_of(state) or math.inf, window_as_chars) / len(state.turn.slots)
    return int(min(options.tool_output_chars, max(share, _MIN_OUTPUT_CHARS)))
