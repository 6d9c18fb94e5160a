"""The protocol's methods, and the process that serves them."""

import os
import signal
from collections.abc import AsyncIterator, Awaitable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import trio
from acp import schema as s
from acp.exceptions import RequestError
from acp.meta import PROTOCOL_VERSION

from fc_agent import FileStore, Harness, Store, open_harness
from fc_agent.hosts.acp.incoming import server_settings, user_message
from fc_agent.hosts.acp.rpc import FAILED, INVALID_PARAMS, NOT_FOUND, Method, Peer
from fc_agent.hosts.acp.session import Session
from fc_agent.runtime.agent import hurry_session_end
from fc_agent.storage.base import new_session_id
from fc_agent.views.printing import STDERR, STDOUT, Printer

_GRACE_S = 5
"""How long requests that are under way get to be answered, after the end of input."""


def serve_stdio(settings: dict[str, Any]) -> int:
    source, sink = _take_stdio()
    with Printer() as printer:
        peer = Peer(partial(printer.put, sink))
        return trio.run(_serve, peer, source, settings, restrict_keyboard_interrupt_to_checkpoints=True)


def _take_stdio() -> tuple[int, int]:
    """From here on a plugin's `print` goes to stderr, and no child process can read or write the protocol."""
    source, sink = os.dup(0), os.dup(STDOUT)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(STDERR, STDOUT)
    return source, sink


async def _serve(peer: Peer, source: int, settings: dict[str, Any]) -> int:
    store, listening, code = FileStore(), trio.CancelScope(), 0

    async def stop_on(signals: AsyncIterator[int], harness: Harness) -> None:
        nonlocal code
        code = 128 + await anext(signals)
        for agent in harness.agents.values():
            hurry_session_end(agent)
        listening.cancel()

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with open_harness(settings, store=store, declared=False) as harness, trio.open_nursery() as requests:
            server = _Server(peer, harness, store)
            async with trio.open_nursery() as watchers:
                watchers.start_soon(stop_on, signals, harness)
                with listening:
                    await peer.listen(source, server.methods, requests)
                watchers.cancel_scope.cancel()
            server.cancel_all()
            requests.cancel_scope.deadline = trio.current_time() + _GRACE_S
    return code


class _Server:
    def __init__(self, peer: Peer, harness: Harness, store: Store) -> None:
        self._peer, self._harness, self._store = peer, harness, store
        self._sessions: dict[str, Session] = {}
        self.methods: dict[str, Method] = {
            "initialize": self._initialize,
            "session/new": self._new,
            "session/load": self._load,
            "session/prompt": self._prompt,
            "session/cancel": self._cancel,
            "session/set_mode": self._set_mode,
            "session/close": self._close,
        }

    def cancel_all(self) -> None:
        for session in self._sessions.values():
            session.cancel()

    def _initialize(self, params: Any) -> s.InitializeResponse:
        s.InitializeRequest.model_validate(params)
        return s.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=s.Implementation(name="fc-agent", version=version("fc-agent")),
            agent_capabilities=s.AgentCapabilities(
                load_session=True,
                prompt_capabilities=s.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=s.McpCapabilities(http=True),
                session_capabilities=s.SessionCapabilities(close=s.SessionCloseCapabilities()),
            ),
        )

    async def _new(self, params: Any) -> s.NewSessionResponse:
        request = s.NewSessionRequest.model_validate(params)
        settings, warnings = server_settings(request.mcp_servers, params.get("mcpServers"))
        session = Session(self._peer, new_session_id(), _workspace(request.cwd))
        agent = await self._harness.create(session.cwd, session_id=session.id, settings=settings, setup=session.set_up)
        session.attach(agent, warnings)
        self._sessions[session.id] = session
        return s.NewSessionResponse(session_id=session.id, modes=session.modes)

    async def _load(self, params: Any) -> s.LoadSessionResponse:
        request = s.LoadSessionRequest.model_validate(params)
        settings, warnings = server_settings(request.mcp_servers, params.get("mcpServers"))
        session = Session(self._peer, request.session_id, _workspace(request.cwd))
        if earlier := self._sessions.get(session.id):
            if earlier.is_busy:
                raise RequestError(FAILED, f"The session {session.id} is in a turn. Cancel that, then load it.")
            await self._sessions.pop(session.id).aclose()
        agent = await self._harness.resume(session.id, cwd=session.cwd, settings=settings, setup=session.set_up)
        try:
            _, records = await self._store.read(session.id)
            session.attach(agent, warnings, (event for record in records for event in record.events))
        except BaseException:
            await agent.aclose()
            raise
        self._sessions[session.id] = session
        return s.LoadSessionResponse(modes=session.modes)

    def _prompt(self, params: Any) -> Awaitable[s.PromptResponse]:
        request = s.PromptRequest.model_validate(params)
        return self._session(request.session_id).prompt(user_message(request.prompt))

    def _cancel(self, params: Any) -> None:
        self._session(s.CancelNotification.model_validate(params).session_id).cancel()

    async def _set_mode(self, params: Any) -> s.SetSessionModeResponse:
        request = s.SetSessionModeRequest.model_validate(params)
        await self._session(request.session_id).set_mode(request.mode_id)
        return s.SetSessionModeResponse()

    async def _close(self, params: Any) -> s.CloseSessionResponse:
        session = self._session(s.CloseSessionRequest.model_validate(params).session_id)
        await self._sessions.pop(session.id).aclose()
        return s.CloseSessionResponse()

    def _session(self, session_id: str) -> Session:
        if session_id not in self._sessions:
            raise RequestError(NOT_FOUND, f"No session {session_id!r} is open. Use session/new or session/load.")
        return self._sessions[session_id]


def _workspace(cwd: str) -> Path:
    if not os.path.isabs(cwd) or not os.path.isdir(cwd):
        raise RequestError(INVALID_PARAMS, f"cwd must be the absolute path of a directory, not {cwd!r}.")
    return Path(cwd)
