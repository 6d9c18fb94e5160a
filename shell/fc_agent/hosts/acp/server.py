"""The process that serves an editor: the protocol's methods, and what they are sent in the agent's terms."""

import os
import re
import signal
from collections.abc import AsyncIterator, Awaitable, Sequence
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import trio
from acp import schema as s
from acp.exceptions import RequestError
from acp.meta import PROTOCOL_VERSION

from fc_agent import Harness, open_harness
from fc_agent.harness.harness import hurry_session_end
from fc_agent.hosts.acp.rpc import FAILED, INVALID_PARAMS, NOT_FOUND, Method, Peer
from fc_agent.hosts.acp.session import Session
from fc_agent.storage.base import new_session_id
from fc_agent.storage.sql import OwnStore
from fc_agent.storage.summaries import summaries
from fc_agent.views.printing import STDERR, STDOUT, Printer
from fc_core.messages import Image, UserMessage

_PAGE = 100
_KEY = s.AuthMethodAgent(
    id="key",
    name="Use a stored key",
    description="Run `fc-agent login` in a terminal, or put the provider's key in the agent's environment.",
)
_LOGIN = s.TerminalAuthMethod(type="terminal", id="login", name="Enter a provider's key", args=["--login"])
_GRACE_S = 5
"""How long requests that are under way get to be answered, after the end of input."""


def serve_stdio(settings: dict[str, Any], store: OwnStore) -> int:
    source, sink = _take_stdio()
    with Printer() as printer:
        peer = Peer(partial(printer.put, sink))
        return trio.run(_serve, peer, source, settings, store, restrict_keyboard_interrupt_to_checkpoints=True)


def _take_stdio() -> tuple[int, int]:
    """From here on a plugin's `print` goes to stderr, and no child process can read or write the protocol."""
    source, sink = os.dup(0), os.dup(STDOUT)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(STDERR, STDOUT)
    return source, sink


async def _serve(peer: Peer, source: int, settings: dict[str, Any], store: OwnStore) -> int:
    listening, code = trio.CancelScope(), 0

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
    def __init__(self, peer: Peer, harness: Harness, store: OwnStore) -> None:
        self._peer, self._harness, self._store = peer, harness, store
        self._sessions: dict[str, Session] = {}
        self.methods: dict[str, Method] = {
            "initialize": self._initialize,
            "authenticate": self._authenticate,
            "session/list": self._list,
            "session/set_config_option": self._set_option,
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
        client = s.InitializeRequest.model_validate(params).client_capabilities
        return s.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=s.Implementation(name="fc-agent", version=version("fc-agent")),
            auth_methods=[_LOGIN, _KEY] if client and client.auth and client.auth.terminal else [_KEY],
            agent_capabilities=s.AgentCapabilities(
                load_session=True,
                prompt_capabilities=s.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=s.McpCapabilities(http=True, sse=True),
                session_capabilities=s.SessionCapabilities(
                    close=s.SessionCloseCapabilities(), list=s.SessionListCapabilities()
                ),
            ),
        )

    def _authenticate(self, params: Any) -> s.AuthenticateResponse:
        """Nothing is checked here: which key is needed depends on a workspace's settings, so `session/new` tells."""
        if s.AuthenticateRequest.model_validate(params).method_id not in (_KEY.id, _LOGIN.id):
            raise RequestError(INVALID_PARAMS, "There is no such method. Use one that initialize listed.")
        return s.AuthenticateResponse()

    async def _list(self, params: Any) -> s.ListSessionsResponse:
        request = s.ListSessionsRequest.model_validate(params or {})
        return await trio.to_thread.run_sync(_page_of_sessions, self._store, request)

    async def _set_option(self, params: Any) -> s.SetSessionConfigOptionResponse:
        request = s.SetSessionConfigOptionSelectRequest.model_validate(params)
        session = self._session(request.session_id)
        await session.set_option(request.config_id, request.value)
        return s.SetSessionConfigOptionResponse(config_options=session.options)

    async def _new(self, params: Any) -> s.NewSessionResponse:
        request = s.NewSessionRequest.model_validate(params)
        settings, warnings = server_settings(request.mcp_servers, params.get("mcpServers"))
        session = Session(self._peer, new_session_id(), _workspace(request.cwd))
        agent = await self._harness.create(session.cwd, session_id=session.id, settings=settings, setup=session.set_up)
        session.attach(agent, warnings)
        self._sessions[session.id] = session
        await session.find_models()
        return s.NewSessionResponse(session_id=session.id, modes=session.modes, config_options=session.options)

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
        await session.find_models()
        return s.LoadSessionResponse(modes=session.modes, config_options=session.options)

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


def _page_of_sessions(store: OwnStore, request: s.ListSessionsRequest) -> s.ListSessionsResponse:
    """Blocks. A cursor is the number of sessions before its page."""
    if not re.fullmatch(r"[0-9]{1,9}", cursor := request.cursor or "0"):
        raise RequestError(INVALID_PARAMS, "The cursor must be the nextCursor of an earlier page.")
    start, cwd = int(cursor), request.cwd and os.path.realpath(request.cwd)
    wanted = (
        each for each in summaries(store) if not each.info.depth and each.info.cwd and cwd in (None, each.info.cwd)
    )
    found = list(islice(wanted, start, start + _PAGE + 1))
    sessions = [
        s.SessionInfo(
            session_id=each.info.id,
            cwd=each.info.cwd,
            title=" ".join(each.first_prompt.split())[:200] or None,
            updated_at=datetime.fromtimestamp(each.updated, UTC).isoformat(),
        )
        for each in found[:_PAGE]
    ]
    return s.ListSessionsResponse(sessions=sessions, next_cursor=str(start + _PAGE) if len(found) > _PAGE else None)


def _workspace(cwd: str) -> Path:
    if not os.path.isabs(cwd) or not os.path.isdir(cwd):
        raise RequestError(INVALID_PARAMS, f"cwd must be the absolute path of a directory, not {cwd!r}.")
    return Path(cwd)


def user_message(blocks: Sequence[object]) -> UserMessage:
    """A mention stays at its place in the sentence, and what it embeds follows the prompt."""
    words: list[str] = []
    attached: list[str] = []
    images: list[Image] = []
    for block in blocks:
        match block:
            case s.TextContentBlock():
                words.append(block.text)
            case s.ImageContentBlock():
                images.append(Image(block.mime_type, block.data))
            case s.ResourceContentBlock():
                words.append(_place(block.uri))
            case s.EmbeddedResourceContentBlock(resource=s.TextResourceContents(uri=uri, text=text)):
                words.append(_place(uri))
                attached.append(f"<attached from={_place(uri)!r}>\n{text}\n</attached>")
            case s.EmbeddedResourceContentBlock(resource=s.BlobResourceContents() as binary):
                if (kind := binary.mime_type or "").startswith("image/"):
                    images.append(Image(kind, binary.blob))
                else:
                    attached.append(f"[The content of {_place(binary.uri)} is binary, and is left out.]")
                words.append(_place(binary.uri))
            case _:
                raise RequestError(INVALID_PARAMS, "Audio is not supported. Send text, images or resources.")
    message = UserMessage("\n\n".join([_joined(words), *attached]), tuple(images))
    if message.is_empty:
        raise RequestError(INVALID_PARAMS, "The prompt is empty. Give it some text or an image.")
    return message


def _joined(pieces: list[str]) -> str:
    text = ""
    for piece in filter(None, pieces):
        is_apart = not text or text[-1].isspace() or piece[0].isspace()
        text += piece if is_apart else f" {piece}"
    return text


def _place(uri: str) -> str:
    """A local file as the path that tools take, with any range of lines."""
    if not uri.startswith(("file:///", "file://localhost/")):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def server_settings(servers: Sequence[object], as_sent: object) -> tuple[dict[str, Any], list[str]]:
    """The settings that start the editor's MCP servers, and warnings. The schema drops bad entries in silence."""
    entries: dict[str, Any] = {}
    for server in servers:
        match server:
            case s.McpServerStdio():
                env = {each.name: each.value for each in server.env}
                entries[server.name] = {"command": server.command, "args": server.args, "env": env, "expand": False}
            case s.HttpMcpServer() | s.SseMcpServer():
                headers = {each.name: each.value for each in server.headers}
                entries[server.name] = {"url": server.url, "headers": headers, "expand": False}
                entries[server.name] |= {"type": "sse"} if isinstance(server, s.SseMcpServer) else {}
            case _:
                pass
    lost = len(as_sent) - len(entries) if isinstance(as_sent, list) else 0
    warning = (
        f"Left out {lost} of the editor's MCP servers. Each needs a name of its own, "
        'and either command, args and env, or the type "http" or "sse", url and headers.'
    )
    return {"mcp_servers": entries} if entries else {}, [warning] if lost else []
