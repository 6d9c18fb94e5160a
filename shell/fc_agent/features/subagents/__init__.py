"""Subagents: the `agent` tool, and those that a policy asks for."""

from types import MappingProxyType
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from fc_agent.base.errors import AgentError
from fc_agent.features.jobs import Job, Jobs
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_core.config import MODES, READ_ONLY_MODES, ToolSpec, lesser_mode
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ABORTED, ToolDone
from fc_core.policies import RunSubagent, SubagentEnded

if TYPE_CHECKING:
    from fc_agent.features.subagents.child import Subagent


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    from fc_agent.features.subagents.child import Errand, Subagent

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


async def _report_of(subagent: "Subagent") -> ToolDone:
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
    from fc_agent.features.subagents.child import Errand, Subagent

    errand = Errand(prompt=request.prompt, mode=request.mode, max_steps=request.max_steps)
    result = await Subagent(context, effect, errand).run()
    return SubagentEnded(result.text, result.stop_reason, result.session_id)


class Subagents(Plugin):
    tools = (AGENT,)
    request_handlers = MappingProxyType({RunSubagent: _run_for_policy})
