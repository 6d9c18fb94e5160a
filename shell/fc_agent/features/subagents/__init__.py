"""Subagents: the `agent` tool, with its named kinds, and those that a policy asks for."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

import trio
from attrs import evolve, frozen

from fc_agent.base.errors import AgentError, SettingsError
from fc_agent.features.jobs import Job, Jobs
from fc_agent.providers.keys import without_keys
from fc_agent.runtime.agent import Agent
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import Announcement, Plugin
from fc_agent.runtime.results import TurnResult
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.runtime.updates import Update
from fc_agent.settings.schema import Options
from fc_agent.views.calls import call_title
from fc_agent.workspace.folders import folders_of
from fc_agent.workspace.markdown import listing, warnings_about
from fc_core.config import MODES, READ_ONLY_MODES, Mode, Route, ToolSpec, lesser_mode
from fc_core.events import Answered, AttemptFailed, Configured, FilesReported, ToolCalled, ToolFinished, UsageReported
from fc_core.jsonvalue import JsonObject
from fc_core.messages import AssistantMessage, Message
from fc_core.outcomes import ABORTED, FileTouch, ToolDone
from fc_core.policies import RunSubagent, SubagentEnded
from fc_core.policies.clipping import clipped
from fc_core.policies.hooks import SUBAGENT_TYPE
from fc_core.policies.permissions import judge_in
from fc_core.policies.requests import DIFF_HEADING
from fc_core.state import State

if TYPE_CHECKING:
    from fc_agent.features.subagents.definitions import Definition

_PROGRESS_CHARS = 200
_DIFF_CHARS = 20_000
_DESCRIPTION_CHARS = 600
_MAX_LIST_CHARS = 16_000
_HEADING = "## Subagents\n\nWhen a task fits one of these, give its name to the agent tool as subagent_type."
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
    agent_type: str | None = None
    model: str | None = None


class Subagent:
    """Runs one errand in a child session. Its `changes` can still be read after a cancel."""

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
        # Another model has limits of its own.
        model = self._errand.model or route.model
        is_same = model == route.model
        return {
            **budget,
            "agent_type": self._errand.agent_type,
            "redirect.enabled": False,
            "limits.max_steps": self._errand.max_steps,
            "mode": self._mode(),
            "provider": route.provider,
            "model": model,
            "base_url": None if route.url_from_environment else route.base_url or None,
            "context_window": route.window if is_same else None,
            "effort": call.effort,
            "temperature": call.temperature,
            "max_output_tokens": call.max_output_tokens if is_same else None,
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
    name = arguments.get("subagent_type")
    if name and (definition := session.plugin(Subagents).definitions.get(name)):
        errand = evolve(
            errand,
            agent_type=name,
            model=definition.model_at(session.state.route),
            mode=lesser_mode(errand.mode, definition.mode or errand.mode),
            max_steps=min(errand.max_steps, definition.max_steps or errand.max_steps),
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
            "additionalProperties": False,
        },
        other_names=("task",),
        other_arguments={"description": ""},
        read_only_when={"mode": READ_ONLY_MODES},
    ),
    _run,
    timeout_s=None,
    title="prompt",
    delegates=True,
)


async def _diff_section(context: PluginContext) -> str:
    try:
        diff = await context.mutations.turn_diff(judge_in(context.state).withholder())
    except (OSError, AgentError) as error:
        diff = f"The diff could not be made, so read the files: {error}"
    diff = clipped(without_keys(diff, context.keys), _DIFF_CHARS, "\n[... cut: read the files for the rest ...]\n")
    return f"{DIFF_HEADING}<diff>\n{diff}\n</diff>" if diff else ""


async def _run_for_policy(request: RunSubagent, context: PluginContext, effect: Running) -> SubagentEnded:
    prompt = request.prompt + (await _diff_section(context) if request.with_diff else "")
    errand = Errand(prompt=prompt, mode=request.mode, max_steps=request.max_steps)
    result = await Subagent(context, effect, errand).run()
    effect.denials += result.denials
    assert result.stop_reason != "waiting"  # What a subagent cannot get approved at once is denied.
    return SubagentEnded(result.text, result.stop_reason, result.session_id)


class Subagents(Plugin):
    tools: Sequence[Tool] = (AGENT,)
    request_handlers = MappingProxyType({RunSubagent: _run_for_policy})
    definitions: Mapping[str, "Definition"] = MappingProxyType({})
    _own: "Definition | None" = None

    async def prepare_agent(self, context: PluginContext) -> None:
        self._context, options = context, context.options
        is_offered = options.profile != "bare" and (options.tools is None or AGENT.spec.name in options.tools)
        if context.is_subagent:
            self.definitions = context.main.plugin(Subagents).definitions
        elif (is_offered or options.agent_type) and (
            folders := folders_of("agents", context.workspace, context.homes, context.environ.get("HOME"))
        ):
            from fc_agent.features.subagents.definitions import find_definitions

            self.definitions, skipped = find_definitions(folders)
            context.warn(*warnings_about(skipped))
        if name := options.agent_type:
            if name not in self.definitions:
                raise SettingsError(f"agent_type: no file in an agents/ folder defines {name!r}. Add one, or unset it.")
            self._own = self.definitions[name]
        parts = [self._own.page.body] if self._own else []
        if self.definitions and is_offered and (self._own is None or self._own.has_tool(AGENT.spec.name)):
            self.tools = (_with_types([*self.definitions]),)
            described = {name: each.page.description(_DESCRIPTION_CHARS) for name, each in self.definitions.items()}
            parts.append(listing(_HEADING, described, _MAX_LIST_CHARS))
        self.instructions = "\n\n".join(parts)

    def policy_values(self, context: PluginContext) -> Mapping[str, JsonObject]:
        return {"permissions": {"only": self._own.limits if self._own else []}}

    def arrange_tools(self, tools: dict[str, Tool], options: Options, route: Route) -> dict[str, Tool]:
        if (own := self._own) is None:
            return tools
        # Paging a long result and waiting for a job are part of whichever tools it has.
        return {name: tool for name, tool in tools.items() if own.has_tool(name) or tool.spec.role in ("output", "job")}

    async def announce(self, what: Announcement, agent: Agent) -> None:
        if what == "agent/created" and self.definitions and not self._context.is_subagent:
            from fc_agent.features.subagents.definitions import notice_about

            self._context.warn(*notice_about(self.definitions.values(), agent.state.route, self._context.tools))


def _with_types(names: list[str]) -> Tool:
    parameters = AGENT.spec.parameters
    choice = {"type": "string", "enum": list(dict.fromkeys([*names, SUBAGENT_TYPE]))}
    properties = {**parameters["properties"], "subagent_type": choice}
    return evolve(AGENT, spec=evolve(AGENT.spec, parameters={**parameters, "properties": properties}))
