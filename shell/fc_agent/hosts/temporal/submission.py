"""What `fc-agent submit` does."""

import asyncio
import os
import time
from typing import Any

import trio
from attrs import frozen

from fc_agent.base.errors import AgentError
from fc_agent.base.homes import Homes
from fc_agent.harness.lifecycle import workspace_at
from fc_agent.hosts.temporal.client import Remote, connect, is_unserved
from fc_agent.hosts.temporal.journal import Tail
from fc_agent.hosts.temporal.messages import Session
from fc_agent.storage.base import SessionInfo, new_session_id
from fc_agent.storage.files import JOURNAL, FileStore
from fc_agent.views.printing import STDOUT, Printer, json_line, text_line
from fc_agent.views.stdin import read_prompt
from fc_core.inputs import Cancel, Send
from fc_core.jsonvalue import clean_text
from fc_core.messages import UserMessage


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
        from fc_agent.hosts.temporal.follower import Follower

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
        journal, info, _ = await store.open(session_id)
    else:
        cwd = clean_text(str(workspace_at(asked.cwd or ".")))
        journal = await store.create(info := SessionInfo(id=session_id, created=round(time.time(), 3), cwd=cwd))
    await journal.close()
    return str(workspace_at(asked.cwd or info.cwd))
