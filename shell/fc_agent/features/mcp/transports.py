"""How messages reach a server, with a limit on each that comes back. The SDK alone would buffer one without end."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import mcp_types as types
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.sse import sse_client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.shared.message import SessionMessage

from fc_agent.features.mcp.config import Server
from fc_core.jsonvalue import clean_json

MAX_MESSAGE_BYTES = 32 * 2**20
_TOO_LONG = f"it sent a message of more than {MAX_MESSAGE_BYTES // 2**20} MB"
_GRACE_S = 2
_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead, OSError)


@asynccontextmanager
async def over_stdio(server: Server, stderr: Any, on_fault: Callable[[str], None]) -> AsyncIterator[Any]:
    """Runs the program. A message is a line."""
    received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def read(process: Process) -> None:
        assert process.stdout
        lines = BufferedByteReceiveStream(process.stdout)
        with received, suppress(*_CLOSED):
            try:
                while True:
                    if message := _message_in(await lines.receive_until(b"\n", MAX_MESSAGE_BYTES)):
                        await received.send(message)
            except anyio.DelimiterNotFound:
                on_fault(_TOO_LONG)
                await process.stdout.aclose()

    async def write(process: Process) -> None:
        assert process.stdin
        with received, to_send, suppress(*_CLOSED):
            async for each in to_send:
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                await process.stdin.send(f"{line}\n".encode())

    with received, incoming, outgoing, to_send:
        env = get_default_environment() | dict(server.env)
        process = await anyio.open_process(
            [server.command, *server.args], env=env, stderr=stderr, cwd=server.cwd, start_new_session=True
        )
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(read, process)
                tasks.start_soon(write, process)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await _end(process)


async def _end(process: Process) -> None:
    assert process.stdin and process.stdout
    await process.stdin.aclose()
    with anyio.move_on_after(_GRACE_S):
        await process.wait()
    if process.returncode is None:
        await terminate_posix_process_tree(process, _GRACE_S)
    await process.stdout.aclose()


def _message_in(line: bytes) -> SessionMessage | None:
    """None for a banner or a stray print. Bytes and escapes that are no text are replaced."""
    adapter, text = types.jsonrpc_message_adapter, line.decode(errors="replace")
    with suppress(ValueError):
        return SessionMessage(adapter.validate_json(text, by_name=False))
    with suppress(ValueError, RecursionError):  # The SDK refuses half a surrogate pair, as in text that was cut.
        return SessionMessage(adapter.validate_python(clean_json(json.loads(text)), by_name=False))
    return None


@asynccontextmanager
async def over_http(
    server: Server,
    auth: httpx2.Auth | None,
    on_response: Callable[[httpx2.Response], None],
    on_fault: Callable[[str], None],
    *,
    as_sse: bool,
) -> AsyncIterator[Any]:
    async def watch(response: httpx2.Response) -> None:
        on_response(response)
        _limit_body(response, on_fault)

    def client(*_: Any, **__: Any) -> httpx2.AsyncClient:
        hooks = {"response": [watch]}
        return httpx2.AsyncClient(headers=dict(server.headers), auth=auth, timeout=None, event_hooks=hooks)

    if as_sse:
        async with sse_client(server.url, httpx_client_factory=client, max_sse_event_size=MAX_MESSAGE_BYTES) as streams:
            yield streams
        return
    async with (
        client() as http,
        streamable_http_client(
            server.url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=MAX_MESSAGE_BYTES
        ) as streams,
    ):
        yield streams


def _limit_body(response: Any, on_fault: Callable[[str], None]) -> None:
    """For a body that is read whole, once decompressed. A stream of events may go on, and is limited by the event."""
    read, chunks = response.aread, response.aiter_bytes

    async def counted(chunk_size: int | None = None) -> AsyncGenerator[bytes, None]:
        size = 0
        async with aclosing(chunks(chunk_size)) as body:
            async for chunk in body:
                if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                    on_fault(_TOO_LONG)
                    raise httpx2.ReadError(_TOO_LONG, request=response.request)
                yield chunk

    async def read_limited() -> Any:
        response.aiter_bytes = counted
        return await read()

    response.aread = read_limited
