"""What `fc-agent submit` does."""

import asyncio
import os
import shlex
import signal
import time
from contextlib import suppress
from typing import Any

import trio
from attrs import frozen

from fc_agent.base.errors import AgentError, SessionError
from fc_agent.base.homes import Homes
from fc_agent.harness.features import built_in_tools, new_features
from fc_agent.harness.lifecycle import workspace_at, workspace_of
from fc_agent.hosts.temporal.client import Remote, connect, is_unserved
from fc_agent.hosts.temporal.journal import Tail
from fc_agent.hosts.temporal.messages import Session
from fc_agent.runtime.accounting import Accounting
from fc_agent.runtime.results import PromptWatch, TurnResult
from fc_agent.runtime.updates import Frame, Observers, Update
from fc_agent.storage.base import SessionInfo, new_session_id
from fc_agent.storage.files import JOURNAL, FileStore
from fc_agent.views.calls import activity_line, call_summary, closing_lines
from fc_agent.views.json_views import event_view, exit_code, result_view
from fc_agent.views.notices import Notices, latest_cache_status
from fc_agent.views.printing import STDOUT, Printer, json_line, text_line
from fc_agent.views.stdin import read_prompt
from fc_core.events import Answered, Asked, Event, Inserted, TurnStarted
from fc_core.inputs import Cancel, Send
from fc_core.jsonvalue import clean_text
from fc_core.machine import apply, initial_state
from fc_core.messages import UserMessage
from fc_core.policies import Approve, default_policies
from fc_core.state import State

_POLL_S = 0.1


@frozen(kw_only=True)
class Submission:
    prompt: str
    settings: dict[str, Any]
    address: str | None
    namespace: str | None
    queue: str
    cwd: str | None
    resume: str | None
    follow: bool
    output: str
    steer: bool
    cancel: bool
    wait_for_approval: bool
    approve: str | None
    scope: str
    decline: str | None
    heartbeat_timeout: int
    max_history: int


def submit_command(asked: Submission) -> int:
    homes = Homes.find(os.environ)
    if asked.cancel or asked.approve or asked.decline:
        asyncio.run(_control(asked, homes))
        return 0
    message = Send(UserMessage(read_prompt(asked.prompt)), "next_step" if asked.steer else "next_turn")
    with Printer() as printer:
        code = asyncio.run(_send(asked, message, homes, printer))
    return code or int(printer.lost_stdout)


async def _control(asked: Submission, homes: Homes) -> None:
    session_id = FileStore(homes.sessions).complete_id(asked.resume or "")
    remote = Remote(await connect(asked.address, asked.namespace, homes), session_id)
    if call_id := asked.approve or asked.decline:
        await remote.approve(call_id, asked.scope if asked.approve else "no", clean_text(asked.prompt))
    else:
        await remote.post(Cancel())


async def _send(asked: Submission, message: Send, homes: Homes, printer: Printer) -> int:
    store = FileStore(homes.sessions)
    session_id = store.complete_id(asked.resume) if asked.resume else new_session_id()
    client = await connect(asked.address, asked.namespace, homes)
    remote = Remote(client, session_id)
    is_running = bool(asked.resume) and await remote.is_running()
    if is_running and (asked.settings or asked.cwd):
        printer.note("fc-agent: warning: the session is running, so it keeps its settings and its workspace.")
    if not is_running and await is_unserved(client, asked.queue):
        printer.note(
            f"fc-agent: warning: no worker serves the queue {asked.queue}. The task waits for: fc-agent worker"
        )
    session = Session(
        session_id,
        await asyncio.to_thread(trio.run, _prepare, store, session_id, asked, is_running),
        asked.settings,
        wait_for_approval=asked.wait_for_approval,
        heartbeat_s=asked.heartbeat_timeout,
        max_history=asked.max_history,
    )
    try:
        if not asked.follow:
            await remote.send(message, session, asked.queue)
            view = {"type": "submitted", "session_id": session_id}
            printer.put(STDOUT, text_line(session_id) if asked.output == "text" else json_line(view))
            return 0
        follower = Follower(session_id, homes, asked.output, printer, asked.wait_for_approval or is_running)
        await remote.send(message, session, asked.queue)
        printer.note(f"fc-agent: session {session_id}")
        return await follower.follow(remote, message)
    except AgentError:
        if not asked.resume and not Tail(store.root / session_id / JOURNAL).read() and not await remote.is_running():
            await asyncio.to_thread(trio.run, store.delete, session_id)
        raise


async def _prepare(store: FileStore, session_id: str, asked: Submission, is_running: bool) -> str:
    """Leaves a plain journal for the workflow, which is how a worker knows that it shares it. Returns the workspace."""
    if is_running:
        return (await store.read(session_id))[0].cwd
    if asked.resume:
        journal, info, records = await store.open(session_id)
    else:
        cwd, records = clean_text(str(workspace_at(asked.cwd or "."))), ()
        journal = await store.create(info := SessionInfo(id=session_id, created=round(time.time(), 3), cwd=cwd))
    await journal.close()
    return str(workspace_of(records, asked.cwd or info.cwd))


class Follower:
    """Shows a turn as it reaches the journal. Make it before sending the prompt, so that it can tell what is new."""

    def __init__(self, session_id: str, homes: Homes, output: str, printer: Printer, asks: bool) -> None:
        self._id, self._homes, self._output, self._printer, self._asks = session_id, homes, output, printer, asks
        self._tail = Tail(homes.sessions / session_id / JOURNAL)
        self._state, self._tools = initial_state(default_policies()), built_in_tools()
        self._turn: list[tuple[Event, State]] = []
        for record in self._tail.read():
            self._fold(record.events)
        self._watch, self._observers = PromptWatch(), Observers()
        self._observers.subscribe(self._show)
        self._observers.subscribe(Notices(lambda: self._state, self._observers, new_features()).observe)

    async def follow(self, remote: Remote, sent: Send) -> int:
        """Returns the exit code. Ctrl-C cancels the turn; a second one leaves."""
        loop, interrupted = asyncio.get_running_loop(), asyncio.Event()

        def interrupt() -> None:
            loop.remove_signal_handler(signal.SIGINT)
            interrupted.set()

        loop.add_signal_handler(signal.SIGINT, interrupt)
        ended, awaited = asyncio.create_task(remote.wait(self._printer.note)), [sent.message]
        last_chance = float("inf")
        while not self._watch.done.is_set():
            if interrupted.is_set():
                interrupted.clear()
                with suppress(SessionError):  # It has just ended.
                    await remote.post(Cancel())
            if ended.done():
                ended.result()
                last_chance = min(last_chance, time.monotonic() + 60)  # Shared storage may lag.
                if time.monotonic() > last_chance:
                    raise SessionError("The workflow has ended, and the journal here does not show the turn's end.")
            await asyncio.sleep(_POLL_S)
            for record in self._tail.read():
                for event in record.events:
                    if not self._watch.done.is_set():
                        self._fold((event,))
                        if isinstance(event, Inserted) and event.item.message in awaited:
                            awaited.clear()
                            self._watch.follow(event.item.id)
                        self._observers.publish(event)
                        self._watch.observe(event)
        ended.cancel()
        return self._finish(await asyncio.to_thread(trio.run, self._result))

    def _fold(self, events: tuple[Event, ...]) -> None:
        for event in events:
            self._state = apply(self._state, event)
            if isinstance(event, TurnStarted):
                self._turn.clear()
            self._turn.append((event, self._state))

    def _show(self, update: Update) -> None:
        if (self._output == "text" or isinstance(update, Frame)) and (line := activity_line(self._tools, update)):
            self._printer.note(line)
        if self._output == "jsonl" and update is self._turn[-1][0]:
            view = event_view(self._state.seq, self._turn[-1][0])
            if isinstance(update, Answered):
                view["cache"] = latest_cache_status(self._state)
            self._printer.put(STDOUT, json_line(view))
        if self._asks and isinstance(update, Asked) and isinstance(update.request, Approve):
            call = self._state.turn.slot(update.request.call_id).call
            answer = shlex.join(["fc-agent", "submit", "--resume", self._id, "--approve", call.id])
            self._printer.note(f"? {call_summary(self._tools, call)}: {update.request.reason}\n  {answer}")

    async def _result(self) -> TurnResult:
        if (ended := self._watch.ended) is None:
            return TurnResult(session_id=self._id, stop_reason="aborted", detail="Its turn never started.")
        then = self._state
        books = Accounting(lambda: then, Observers(), self._homes, has_store=False, is_subagent=False)
        for event, state in self._turn:
            then = state  # Each answer is priced by the route of its own time.
            books.observe(event)
        return self._watch.result(self._id, await books.cost_of(ended.turn))

    def _finish(self, result: TurnResult) -> int:
        if self._output != "text":
            self._printer.put(STDOUT, json_line(result_view(result)))
        elif result.text and result.error is None:
            self._printer.put(STDOUT, text_line(result.text.rstrip("\n")))
        for line in closing_lines(result):
            self._printer.note(line)
        return exit_code(result)
