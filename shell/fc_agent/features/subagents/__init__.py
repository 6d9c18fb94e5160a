"""Subagents: the `agent` tool, and those that a policy asks for."""

from types import MappingProxyType

import trio
from attrs import evolve, frozen

from fc_agent.base.errors import AgentError
from fc_agent.features.jobs import Job, Jobs
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.results import TurnResult
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.runtime.updates import Update
from fc_agent.views.calls import call_title
from fc_core.config import MODES, READ_ONLY_MODES, Mode, ToolSpec, lesser_mode
from fc_core.events import Answered, AttemptFailed, Configured, FilesReported, ToolCalled, ToolFinished, UsageReported
from fc_core.jsonvalue import JsonObject
from fc_core.messages import AssistantMessage, Message
from fc_core.outcomes import ABORTED, FileTouch, ToolDone
from fc_core.policies import RunSubagent, SubagentEnded
from fc_core.state import State

_PROGRESS_CHARS = 200
_BRIEFING = (
    "You are a subagent. Another agent gave you the task below and will see only your last message, so put all that "
    "it needs there. Nobody can answer questions."
)


@frozen(kw_only=True)
class Errand:
    prompt: str
    mode: Mode
    max_steps: int
    fork: bool = False
    call_id: str = ""
    in_background: bool = False
    """It outlives the effect that started it."""


class Subagent:
    """What it has changed stays readable after a cancel."""

    def __init__(self, parent: PluginContext, effect: Running, errand: Errand) -> None:
        self._parent, self._effect, self._errand = parent, effect, errand
        self._touches: dict[str, FileTouch] = {}

    @property
    def changes(self) -> tuple[FileTouch, ...]:
        return tuple(touch for touch in self._touches.values() if touch.before != touch.after)

    async def run(self) -> TurnResult:
        parent, errand = self._parent, self._errand
        history = _settled_history(parent.state) if errand.fork else ()
        child = await parent.start_child(self._effect, self._settings(), history)

        def follow_mode(update: Update) -> None:
            if isinstance(update, Configured) and update.change.mode:
                child.set_mode(self._mode())

        unsubscribe = parent.watch(follow_mode)
        try:
            async with child.agent:
                child.set_mode(self._mode())
                child.watch(self._observe)
                return await child.agent.run(f"{_BRIEFING}\n\n{errand.prompt}")
        finally:
            unsubscribe()

    def _mode(self) -> Mode:
        return lesser_mode(self._errand.mode, self._parent.state.config.mode)

    def _settings(self) -> JsonObject:
        route, call = self._parent.state.route, self._parent.state.call
        assert route is not None
        # The parent's budget covers the child's work. But an idle parent checks none, so a job keeps the same caps.
        budget = {} if self._errand.in_background else {"limits.max_turn_tokens": 0, "limits.max_cost": 0}
        return {
            **budget,
            "redirect.enabled": False,
            "limits.max_steps": self._errand.max_steps,
            "mode": self._mode(),
            "provider": route.provider,
            "model": route.model,
            "base_url": route.base_url or None,
            "context_window": route.window,
            "effort": call.effort,
            "temperature": call.temperature,
            "max_output_tokens": call.max_output_tokens,
        }

    def _observe(self, update: Update) -> None:
        match update:
            case Answered() | AttemptFailed() | UsageReported() if update.usage and self._errand.in_background:
                self._parent.report("job", usage=update.usage)
            case Answered() | AttemptFailed() | UsageReported() if update.usage:
                self._parent.report_spending(self._effect, update.usage)
            case ToolFinished() | FilesReported():
                if update.files and self._errand.in_background:
                    self._parent.report("job", files=update.files)
                for touch in update.files:
                    first = self._touches.get(touch.path, touch)
                    if touch.before != touch.after:
                        self._touches[touch.path] = evolve(touch, before=first.before)
            case ToolCalled() if not self._errand.in_background:
                line = " ".join(call_title(self._parent.tools, update)[:_PROGRESS_CHARS].split())
                self._parent.show(self._errand.call_id, f"{line}\n")
            case _:
                pass


def _settled_history(state: State) -> tuple[Message, ...]:
    """Without the answer whose calls are still open. What is left is the parent's cached prefix."""
    messages = state.transcript.messages
    if not state.turn.has_open_calls:
        return messages
    return messages[: max(index for index, each in enumerate(messages) if isinstance(each, AssistantMessage))]


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    session, effect = context.session, context.effect
    options, config = session.options, session.state.config
    if session.info.depth >= options.subagent_max_depth:
        raise ToolError(f"Subagents nest at most {options.subagent_max_depth} deep. Do this task yourself.")
    if not arguments["prompt"].strip():
        raise ToolError("The prompt is empty. Say what the subagent should do and report.")
    errand = Errand(
        prompt=arguments["prompt"],
        mode=lesser_mode(arguments.get("mode", config.mode), "plan" if context.read_only else context.mode),
        max_steps=options.subagent_max_steps,
        fork=arguments.get("fork", False),
        call_id=context.call_id,
    )
    if not arguments.get("run_in_background"):
        return await _report_of(Subagent(session, effect, errand))

    async def body(job: Job) -> ToolDone:
        done = await _report_of(Subagent(session, effect, evolve(errand, in_background=True)))
        job.write(done.output)
        return evolve(done, output="The subagent did not finish" if done.is_error else "The subagent finished")

    return session.plugin(Jobs).start("agent", errand.prompt, body, context)


async def _report_of(subagent: Subagent) -> ToolDone:
    try:
        result = await subagent.run()
    except trio.Cancelled:
        return ToolDone(ABORTED, is_error=True, files=subagent.changes)
    except AgentError as error:
        raise ToolError(f"The subagent could not start: {error}") from error
    text = result.text or "The subagent said nothing."
    if result.stop_reason != "completed":
        why = result.error.message if result.error else result.detail
        if result.stop_reason == "max_steps":  # Its detail names --max-steps, which is the parent's limit.
            why = "It reached its limit of steps (subagent_max_steps)."
        text = f"The subagent did not finish ({result.stop_reason}). {why}\nIts last words:\n{text}"
    return ToolDone(text, result.stop_reason != "completed", files=subagent.changes, denials=result.denials)


AGENT = Tool(
    ToolSpec(
        "agent",
        "Give a self-contained task to a subagent and get its final report. Use it for wide searches or work whose "
        "details you need not see. It knows only the prompt, so say what to do and what to report; with fork it also "
        "has this conversation. Subagents in explore mode change nothing and run in parallel.",
        {
            "type": "object",
            "properties": {
                "prompt": {"type": "string"},
                "mode": {"type": "string", "enum": list(MODES), "description": "Default and upper bound: your own"},
                "fork": {"type": "boolean"},
                "run_in_background": {"type": "boolean", "description": "Start it as a job"},
            },
            "required": ["prompt"],
        },
        read_only_when={"mode": READ_ONLY_MODES},
    ),
    _run,
    timeout_s=None,
    title="prompt",
    delegates=True,
)


async def _run_for_policy(request: RunSubagent, context: PluginContext, effect: Running) -> SubagentEnded:
    errand = Errand(prompt=request.prompt, mode=request.mode, max_steps=request.max_steps)
    result = await Subagent(context, effect, errand).run()
    effect.denials += result.denials
    return SubagentEnded(result.text, result.stop_reason, result.session_id)


class Subagents(Plugin):
    tools = (AGENT,)
    request_handlers = MappingProxyType({RunSubagent: _run_for_policy})
