"""Commands and subagents that go on after the call that started them, and end with their agent unless kept."""

import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

import trio
from attrs import evolve

from fc_agent.base.errors import AgentError
from fc_agent.runtime.agent import Agent
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running, describe_exception
from fc_agent.runtime.plugin import Announcement, Plugin, SlashCommand
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.runtime.updates import Update
from fc_agent.workspace.handover import Handover
from fc_core.config import ToolSpec
from fc_core.events import Continued, Discarded, Event, Inserted, ToolFinished, TurnEnded
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.messages import UserMessage
from fc_core.outcomes import ToolDone
from fc_core.policies.gates.jobs import JobsAtRisk, ListJobs
from fc_core.policies.roles import details_of, tool_for
from fc_core.state import State

_MAX_RUNNING = 10
_ROOM_FOR_STATUS = 300
_LAST_OUTPUT_CHARS = 4_000
_DEFAULT_WAIT_MS = 120_000
_GONE = "is gone, with its unread output: no job carries over a resume or a fork. Start it again if you need it."
_SPEC = ToolSpec(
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
        "additionalProperties": False,
    },
    read_only=True,
    role="job",
    other_names=(
        *(f"{name} action=output" for name in ("bash_output", "task_output", "job_output")),
        *(f"{name} action=kill" for name in ("kill_shell", "kill_bash", "task_stop", "job_kill")),
    ),
    other_arguments={
        **dict.fromkeys(("job_id", "bash_id", "shell_id", "task_id"), "id"),
        "block": "wait",
        "timeout_ms": "timeout",
    },
)

Body: TypeAlias = Callable[["Job"], Awaitable[ToolDone]]
"""Writes to the job as it goes, and returns how it ended, in a line. When cancelled, it returns too."""


class Job:
    def __init__(self, job_id: str, kind: str, what: str, context: ToolContext) -> None:
        self.id, self.kind, self.title = job_id, kind, " ".join(what.split())[:100]
        self.scope, self.ended = trio.CancelScope(), trio.Event()
        self.result: ToolDone | None = None
        self.handover = Handover()
        self.is_awaited = False
        """Its end starts a turn, if none is running."""
        self.last_output = ""
        """For a person, whose looking must not use up what the model has yet to read."""
        self._outputs, self._max_chars = context.session.outputs, max(context.max_chars - _ROOM_FOR_STATUS, 200)
        self._reads = 0
        self._unread = self._outputs.sink(f"{job_id}.0", self._max_chars)

    @property
    def status(self) -> str:
        return f"has ended: {self.result.output}" if self.result else "is still running"

    def write(self, text: str) -> None:
        self._unread.write((text := clean_text(text)).encode())
        self.last_output = (self.last_output + text)[-_LAST_OUTPUT_CHARS:]

    def read(self) -> ToolDone:
        """What is new since the last read. Each part is cut and stored like a call's output."""
        part = self._unread.finish()
        self._reads += 1
        self._unread = self._outputs.sink(f"{self.id}.{self._reads}", self._max_chars)
        text = f"[Job {self.id} {self.status}]\n{part.output or '[No new output]'}"
        if (result := self.result) is None:
            return ToolDone(text, details={"job": self.id, "running": True})
        self.result = evolve(result, files=(), denials=())
        return evolve(result, output=text, details={**result.details, "job": self.id, "running": False})

    async def kill(self) -> None:
        self.scope.cancel()
        await self.ended.wait()


class Jobs(Plugin):
    """Other features start jobs here, so this one lies below them."""

    _session: PluginContext

    def __init__(self) -> None:
        self.tools = (
            Tool(
                _SPEC, self._run_tool, timeout_s=None, title=lambda given: str(given.get("id") or given.get("action"))
            ),
        )
        self.request_handlers = {ListJobs: self._list_at_risk}
        self.all: dict[str, Job] = {}
        self.refusal = ""
        """Set by a host that has no background."""
        self.may_wake = False
        """Set by a host that attends to turns that it did not start."""
        self.on_end: Callable[[Job], None] = lambda job: None
        self.by_call: dict[str, str] = {}
        """The job that each call started or read, so that a resumed session can show it."""
        self._believed_running: list[str] = []
        self._told_of_end: dict[str, str] = {}
        """Job ids, by the id of the message that says so."""

    async def prepare_agent(self, context: PluginContext) -> None:
        self._session = context

    def subagent_settings(self, context: PluginContext) -> JsonObject:
        """A subagent closes when its one turn ends."""
        return {"job_gate.headless": True}

    def slash_commands(self, context: PluginContext) -> list[SlashCommand]:
        return [SlashCommand("jobs", "List background jobs; ID shows one, kill ID ends it", self._run_command)]

    async def _run_command(self, arguments: str) -> str:
        match arguments.split():
            case []:
                return self._listing()
            case [job_id] if job := self.all.get(job_id):
                return f"{job.last_output.rstrip() or '[No output]'}\n[Job {job.id} {job.status}]"
            case ["kill", job_id] if job := self.all.get(job_id):
                if job.result is None:
                    self._tell(job, "was killed by the user.")
                    await job.kill()
                return f"Job {job.id} {job.status}"
            case [job_id] | ["kill", job_id] if job_id != "kill":
                raise AgentError(f"There is no job {job_id}.\n{self._listing()}")
            case _:
                raise AgentError(f"Use /jobs, /jobs ID or /jobs kill ID.\n{self._listing()}")

    def _listing(self) -> str:
        lines = [f"{job.id} ({job.kind}: {job.title}) {job.status}" for job in self.all.values()]
        return "\n".join(lines) or "There are no jobs."

    def notice_for(self, event: Event, state: State) -> str | None:
        return "Jobs are still running, so the model is asked about them." if event == Continued("job_gate") else None

    def fold_event(self, event: Event, state: State) -> None:
        """Follows what the model knows of its jobs, which is all that outlives the process."""
        if type(event) is ToolFinished and (job_id := (details := details_of(state.config, event)).get("job")):
            self.by_call[event.id] = job_id
            others = [each for each in self._believed_running if each != job_id]
            self._believed_running = [*others, job_id] if details.get("running") else others
        elif type(event) is Inserted and event.item.message.source == "job":
            self._told_of_end[event.item.id] = event.item.message.text.removeprefix("Job ").partition(" ")[0]
        elif type(event) is Discarded:
            self._told_of_end = {item: job for item, job in self._told_of_end.items() if item not in event.ids}

    def lost(self) -> list[str]:
        """The jobs that the model would wait for in vain if the process ended now."""
        return [each for each in self._believed_running if each not in self._told_of_end.values()]

    async def announce(self, what: Announcement, agent: Agent) -> None:
        if what == "agent/created":
            self._session.watch(self._observe)
            for job_id in self.lost():
                await agent.inject(UserMessage(f"Job {job_id} {_GONE}", source="job"))
        elif what == "agent/disposed":
            await self._end_all()

    async def _end_all(self) -> None:
        running = self.running()
        for job in running:
            job.handover.is_wanted = self._is_kept(job.kind)
            job.scope.cancel()
        for job in self.all.values():
            await job.kill()
            job.read()  # Closes its file.
        for job in running:
            if pid := job.handover.pid:
                self._session.main.notify(
                    f"Job {job.id} ({job.title}) is left running as process {pid}. "
                    f"Its output goes on in {shlex.quote(job.handover.log)}. To stop it: kill -- -{pid}"
                )
            elif self._session.setting("job_gate.headless"):
                why = job.handover.failure and f" It could not be kept: {job.handover.failure}"
                self._session.main.notify(f"Job {job.id} ({job.title}) was still running, and is killed.{why}")

    def running(self) -> list[Job]:
        return [job for job in self.all.values() if job.result is None]

    def _is_kept(self, kind: str) -> bool:
        """A subagent lives in this process, and cannot outlive it."""
        return kind != "agent" and bool(self._session.setting("job_gate.keep_commands"))

    async def _list_at_risk(self, request: ListJobs, context: PluginContext, effect: Running) -> JobsAtRisk:
        return JobsAtRisk(tuple(f"{job.id}: {job.title}" for job in self.running() if not self._is_kept(job.kind)))

    def start(self, kind: str, what: str, body: Body, context: ToolContext) -> ToolDone:
        if self.refusal:
            raise ToolError(f"Nothing ran: {self.refusal}")
        if not tool_for(self._session.state.config, "job"):
            raise ToolError("Nothing ran: without the job tool, nothing can run in the background.")
        if self._session.is_closing:
            raise ToolError("Nothing ran: the agent is closing.")
        if len(self.running()) >= _MAX_RUNNING:
            raise ToolError(f"Nothing ran: {_MAX_RUNNING} jobs are running already. Wait for one, or kill one.")
        number = context.effect.id  # An effect's number is never used again, so an id is not, even after a resume.
        job_id = f"j{number}-{len(self.all)}" if f"j{number}" in self.all else f"j{number}"
        job = self.all[job_id] = Job(job_id, kind, what, context)
        self._session.start_task(self._run, job, body)
        started = f"Started job {job_id}. You will be told when it ends. Read or wait for it with the job tool."
        if self._is_kept(kind):
            started += " In this run it is left running after your answer."
        elif self.may_wake and kind == "agent":
            job.is_awaited = True  # A subagent is started for its answer. A command may be a server.
            started += " If you have answered by then, its end wakes you."
        elif self.may_wake:
            started += " To be woken by its end after you have answered, wait for it once, however briefly."
        return ToolDone(started, details={"job": job_id, "running": True})

    async def _run_tool(self, arguments: JsonObject, context: ToolContext) -> ToolDone:
        if arguments["action"] == "list":
            return ToolDone(self._listing())
        if not arguments.get("id"):
            raise ToolError('Give the id of the job. The action "list" shows them.')
        job = self._find(arguments["id"])
        if arguments["action"] == "kill":
            await job.kill()
        elif arguments.get("wait"):
            with trio.move_on_after((arguments.get("timeout") or _DEFAULT_WAIT_MS) / 1000):
                job.is_awaited = False  # This call will have the news.
                await job.ended.wait()
            if self.may_wake and job.result is None:
                job.is_awaited = True
                done = job.read()
                return evolve(done, output=f"{done.output}\n[You may answer now: its end will wake you.]")
        return job.read()

    def _find(self, job_id: str) -> Job:
        if job_id not in self.all:
            known = f"The jobs are: {', '.join(list(self.all)[-20:])}." if self.all else "There are no jobs."
            raise ToolError(
                f'No job has the id "{job_id[:100]}". {known} Jobs end when a session is closed, so one from before '
                "a resume is gone: start it again if you need it."
            )
        return self.all[job_id]

    async def _run(self, job: Job, body: Body) -> None:
        result = ToolDone("Stopped", is_error=True)
        try:
            with job.scope, job.handover.offered():
                result = await body(job)
        except Exception as error:
            result = ToolDone(str(error) if isinstance(error, ToolError) else describe_exception(error), is_error=True)
        finally:
            job.result = evolve(result, output="Killed", is_error=False) if job.scope.cancel_called else result
            job.ended.set()
        self.on_end(job)
        if not job.scope.cancel_called:
            # The model need never read the job, and the gates must still see what it changed.
            self._session.report("job", files=result.files)
            paths = [touch.path for touch in result.files]
            changed = f" Changed files ({len(paths)}): {', '.join(paths[:10])}." if paths else ""
            if job.is_awaited and self.may_wake:
                with suppress(AgentError):  # The agent has closed, or has said already why it cannot go on.
                    await self._session.agent.steer(UserMessage(_news(job, f"{job.status}.{changed}"), source="job"))
            else:
                self._tell(job, f"{job.status}.{changed}")

    def _tell(self, job: Job, news: str) -> None:
        self._session.tell_model(_news(job, news), "job")

    def _observe(self, update: Update) -> None:
        if not isinstance(update, TurnEnded) or update.stop_reason in ("completed", "unverified"):
            return
        for job in self.running():
            job.is_awaited = False  # What the user or a limit has stopped must not start again by itself.
            if update.stop_reason == "budget" and job.kind == "agent" and not job.scope.cancel_called:
                job.scope.cancel()
                self._tell(job, "was killed, because the turn went over its budget.")


def _news(job: Job, news: str) -> str:
    return f"Job {job.id} ({job.title}) {news} Read its output with the job tool."


def noting_changes(session: PluginContext, body: Body) -> Body:
    """Adds the files that changed while `body` ran, but for those that a call has reported meanwhile."""

    async def run(job: Job) -> ToolDone:
        reported: set[tuple[str, str]] = set()

        def note(update: Update) -> None:
            if isinstance(update, ToolFinished):
                reported.update((touch.path, touch.after) for touch in update.files if touch.before != touch.after)

        unsubscribe = session.watch(note)
        try:
            mark = await session.mutations.before()
            try:
                done = await body(job)
            finally:  # Also if it failed to start, or the user's later edits would pass for the job's.
                with trio.CancelScope(shield=True):
                    touches = () if session.is_closing else await session.mutations.after(mark)
        finally:
            unsubscribe()
        return evolve(done, files=tuple(each for each in touches if (each.path, each.after) not in reported))

    return run
