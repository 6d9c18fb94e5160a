"""The `job` tool."""

import trio

from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone

_DEFAULT_WAIT_MS = 120_000


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    assert context._services is not None
    jobs = context._services.jobs
    if arguments["action"] == "list":
        lines = [f"{job.id} ({job.kind}: {job.title}) {job.status}" for job in jobs.all.values()]
        return ToolDone("\n".join(lines) or "There are no jobs.")
    if not arguments.get("id"):
        raise ToolError('Give the id of the job. The action "list" shows them.')
    job = jobs.find(arguments["id"])
    if arguments["action"] == "kill":
        await job.kill()
    elif arguments.get("wait"):
        with trio.move_on_after((arguments.get("timeout") or _DEFAULT_WAIT_MS) / 1000):
            await job.ended.wait()
    return job.read()


JOB = Tool(
    ToolSpec(
        "job",
        "List background jobs, read what one has printed since you last looked, or kill one. Jobs end with the "
        "session, so wait for any whose result you need.",
        {
            "type": "object",
            "properties": {
                "action": {"type": "string", "enum": ["list", "output", "kill"]},
                "id": {"type": "string"},
                "wait": {"type": "boolean", "description": "With output: first wait for the job to end"},
                "timeout": {"type": "integer", "minimum": 1, "description": "Of the wait, in ms; default 120000"},
            },
            "required": ["action"],
        },
        read_only=True,
    ),
    _run,
    timeout_s=None,
)
