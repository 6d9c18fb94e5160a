"""Commands and subagents that go on after the call that started them, and end with their agent."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, TypeAlias

import trio
from attrs import evolve

from fc_agent.runtime.driver import describe_exception
from fc_agent.runtime.tool import ToolContext, ToolError
from fc_agent.runtime.updates import Update
from fc_core.events import Discarded, Event, Inserted, ToolFinished, TurnEnded
from fc_core.inputs import Progress, Send
from fc_core.jsonvalue import clean_text
from fc_core.messages import UserMessage
from fc_core.outcomes import ToolDone
from fc_core.usage import NO_USAGE

if TYPE_CHECKING:
    from fc_agent.runtime.session import Services

_MAX_RUNNING = 10
_ROOM_FOR_STATUS = 300
# What the model is told is all that a journal holds of a job, so these must go on matching old sessions.
_STARTED = re.compile(r"Started job (j[\d-]+)\. You")
_ENDED = re.compile(r"\[?Job (j[\d-]+) (?:\(|has ended|is gone)")

Body: TypeAlias = Callable[["Job"], Awaitable[ToolDone]]
"""Writes to the job as it goes, and returns how it ended, in a line. When cancelled, it returns too."""


class Job:
    def __init__(self, job_id: str, kind: str, what: str, context: ToolContext) -> None:
        self.id, self.kind, self.title = job_id, kind, " ".join(what.split())[:100]
        self.scope, self.ended = trio.CancelScope(), trio.Event()
        self.result: ToolDone | None = None
        self._outputs, self._max_chars = context._outputs, max(context.max_chars - _ROOM_FOR_STATUS, 200)
        self._reads = 0
        self._unread = self._outputs.sink(f"{job_id}.0", self._max_chars)

    @property
    def status(self) -> str:
        return f"has ended: {self.result.output}" if self.result else "is still running"

    def write(self, text: str) -> None:
        self._unread.write(clean_text(text).encode())

    def read(self) -> ToolDone:
        """What is new since the last read. Each part is cut and stored like a call's output."""
        part = self._unread.finish()
        self._reads += 1
        self._unread = self._outputs.sink(f"{self.id}.{self._reads}", self._max_chars)
        text = f"[Job {self.id} {self.status}]\n{part.output or '[No new output]'}"
        if (result := self.result) is None:
            return ToolDone(text)
        self.result = evolve(result, files=(), denials=())
        return evolve(result, output=text)

    async def kill(self) -> None:
        self.scope.cancel()
        await self.ended.wait()


class Jobs:
    """One for each agent."""

    def __init__(self, services: "Services") -> None:
        self._services = services
        self.all: dict[str, Job] = {}
        services.agent.subscribe(self._observe)

    def start(self, kind: str, what: str, body: Body, context: ToolContext) -> ToolDone:
        if "job" not in self._services.assembly.tools:
            raise ToolError("Nothing ran: without the job tool, nothing can run in the background.")
        if self._services.agent._closing:
            raise ToolError("Nothing ran: the agent is closing.")
        if sum(job.result is None for job in self.all.values()) >= _MAX_RUNNING:
            raise ToolError(f"Nothing ran: {_MAX_RUNNING} jobs are running already. Wait for one, or kill one.")
        assert context._running is not None
        number = context._running.id  # An effect's number is never used again, so an id is not, even after a resume.
        job_id = f"j{number}-{len(self.all)}" if f"j{number}" in self.all else f"j{number}"
        job = self.all[job_id] = Job(job_id, kind, what, context)
        self._services.harness._lifecycle.start_task(self._run, job, body)
        return ToolDone(f"Started job {job_id}. You will be told when it ends. Read or wait for it with the job tool.")

    def find(self, job_id: str) -> Job:
        if job_id not in self.all:
            known = f"The jobs are: {', '.join(list(self.all)[-20:])}." if self.all else "There are no jobs."
            raise ToolError(
                f'No job has the id "{job_id[:100]}". {known} Jobs end when a session is closed, so one from before '
                "a resume is gone: start it again if you need it."
            )
        return self.all[job_id]

    async def aclose(self) -> None:
        for job in self.all.values():
            job.scope.cancel()
        for job in self.all.values():
            await job.kill()
            job.read()  # Closes its file.

    async def _run(self, job: Job, body: Body) -> None:
        result = ToolDone("Stopped", is_error=True)
        try:
            with job.scope:
                result = await body(job)
        except Exception as error:
            result = ToolDone(str(error) if isinstance(error, ToolError) else describe_exception(error), is_error=True)
        finally:
            job.result = evolve(result, output="Killed", is_error=False) if job.scope.cancel_called else result
            job.ended.set()
        if not job.scope.cancel_called:
            # The model need never read the job, and the gates must still see what it changed.
            self._services.agent._driver.post(Progress(None, NO_USAGE, "job", files=result.files))
            paths = [touch.path for touch in result.files]
            changed = f" Changed files ({len(paths)}): {', '.join(paths[:10])}." if paths else ""
            self._tell(job, f"{job.status}.{changed}")

    def _tell(self, job: Job, news: str) -> None:
        self._services.agent._driver.post(
            _note(f"Job {job.id} ({job.title}) {news} Read its output with the job tool.")
        )

    def _observe(self, update: Update) -> None:
        if isinstance(update, TurnEnded) and update.stop_reason == "budget":
            for job in self.all.values():
                if job.kind == "agent" and job.result is None and not job.scope.cancel_called:
                    job.scope.cancel()
                    self._tell(job, "was killed, because the turn went over its budget.")


def notes_on_lost_jobs(events: Iterable[Event]) -> list[Send]:
    """For a session that is opened again: a note for each job that, as far as the model knows, is still running."""
    unfinished: list[str] = []
    notes: dict[str, str] = {}
    for event in events:
        match event:
            case ToolFinished(name="bash" | "agent") if found := _STARTED.match(event.output):
                unfinished.append(found[1])
            case ToolFinished(name="job") if found := _ENDED.match(event.output):
                unfinished = [each for each in unfinished if each != found[1]]
            case Inserted(item) if item.message.source == "job" and (found := _ENDED.match(item.message.text)):
                notes[item.id] = found[1]
            case Discarded(ids):
                notes = {item_id: job_id for item_id, job_id in notes.items() if item_id not in ids}
            case _:
                pass
    gone = "is gone, with its unread output: no job carries over a resume or a fork. Start it again if you need it."
    return [_note(f"Job {job_id} {gone}") for job_id in unfinished if job_id not in notes.values()]


def _note(text: str) -> Send:
    return Send(UserMessage(text, source="job"), "next_step", wake=False)


def noting_changes(services: "Services", body: Body) -> Body:
    """Adds the files that changed while `body` ran, but for those that a call has reported meanwhile."""

    async def run(job: Job) -> ToolDone:
        reported: set[tuple[str, str]] = set()

        def note(update: Update) -> None:
            if isinstance(update, ToolFinished):
                reported.update((touch.path, touch.after) for touch in update.files if touch.before != touch.after)

        unsubscribe = services.agent.subscribe(note)
        try:
            mark = await services.mutations.before()
            done = await body(job)
            if services.agent._closing:
                return done
            with trio.CancelScope(shield=True):
                touches = await services.mutations.after(mark)
            return evolve(done, files=tuple(each for each in touches if (each.path, each.after) not in reported))
        finally:
            unsubscribe()

    return run
