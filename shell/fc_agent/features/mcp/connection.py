"""One connection to an MCP server. It lives in a task of its own, so its failures reach only its calls."""

import logging
import os
from contextlib import AsyncExitStack
from typing import Any

import httpx2
import mcp_types as types
import trio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from fc_agent.features.mcp.config import Server
from fc_agent.providers.keys import without_keys
from fc_agent.runtime.tool import ToolError
from fc_core.jsonvalue import JsonObject

_MAX_PAGES = 100
_STDERR_BYTES = 4_000
_GOODBYE_S = 3
_WRAPPED = "x-fc-agent-original"

# The SDK's loggers. With no handler at all, Python would print their tracebacks on the terminal.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Connection:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.listed: dict[str, types.Tool] = {}
        self.trouble = ""
        """What follows the server's name in a sentence. Empty while all is well."""
        self.settled, self.ended = trio.Event(), trio.Event()
        self._stopping, self._scope = trio.Event(), trio.CancelScope()
        self._client: Client | None = None
        self._stderr = b""

    def stop(self) -> None:
        self._stopping.set()
        self._scope.deadline = trio.current_time() + (_GOODBYE_S if self._client else 0)

    async def call(self, name: str, arguments: JsonObject) -> types.CallToolResult:
        subject = f"The MCP server {self.server.name!r}"
        if self._client is None:
            raise ToolError(f"{subject} {self.trouble or 'has been closed.'}")
        try:
            return await self._client.call_tool(name, dict(arguments))
        except (ConnectionClosedError, SessionNotFoundError) as error:
            self._note(f"is not connected: {_said(error)}")
            raise ToolError(
                f"{subject} {self.trouble} This call may or may not have run. "
                "The next one connects anew, without what the server held in memory."
            ) from None
        except Exception as error:
            raise ToolError(f"{subject} failed the call: {self._printable(_said(error))}") from None

    async def serve(self) -> None:
        self._scope.deadline = min(self._scope.deadline, trio.current_time() + self.server.start_timeout_s)
        try:
            async with trio.open_nursery() as nursery:
                with self._scope:
                    await self._hold_open(nursery)
                nursery.cancel_scope.cancel()
            if not self.settled.is_set():
                self._note(f"did not answer within {self.server.start_timeout_s:g} s (start_timeout_s)")
        except Exception as error:
            self._note(f"{'failed' if self.settled.is_set() else 'could not start'}: {_said(error)}")
        finally:
            self._client = None
            self.settled.set()
            self.ended.set()

    async def _hold_open(self, nursery: trio.Nursery) -> None:
        async with AsyncExitStack() as stack:
            transport = await self._transport(stack, nursery)
            client = Client(transport, cache=None, validate_tool_results=False, middleware=[_sparing_odd_schemas])
            await stack.enter_async_context(client)
            self.listed = await _listed(client)
            if not self._stopping.is_set():
                self._client, self._scope.deadline = client, float("inf")
            self.settled.set()
            await self._stopping.wait()

    async def _transport(self, stack: AsyncExitStack, nursery: trio.Nursery) -> Any:
        server = self.server
        if server.url:
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=dict(server.headers), timeout=None))
            return streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)
        if changed := server.changed_script():
            raise ValueError(f"{changed} has changed since it was trusted. Read it, then run `fc-agent trust`")
        reading, writing = os.pipe()
        nursery.start_soon(self._keep_end_of, trio.lowlevel.FdStream(reading))
        program = StdioServerParameters(
            command=server.command, args=list(server.args), env=dict(server.env), cwd=server.cwd
        )
        return stdio_client(program, stack.enter_context(os.fdopen(writing, "w")))

    async def _keep_end_of(self, stderr: trio.lowlevel.FdStream) -> None:
        async with stderr:
            async for data in stderr:
                self._stderr = (self._stderr + data)[-_STDERR_BYTES:]

    def _note(self, trouble: str) -> None:
        last = self._printable(self._stderr.decode(errors="replace"))[-300:]
        self.trouble = self._printable(trouble).rstrip(".") + (f". Its stderr ends: {last!r}." if last else ".")

    def _printable(self, text: str) -> str:
        text = " ".join(without_keys(text, self.server.keys).split())
        return "".join(each if each.isprintable() else " " for each in text)


def schema_of(tool: types.Tool) -> Any:
    """As the server sent it."""
    return tool.input_schema.get(_WRAPPED, tool.input_schema)


async def _sparing_odd_schemas(message: Any, call_next: Any) -> Any:
    """The SDK refuses a whole list for one odd schema. Wrapped, that one gets through to be judged alone."""
    result = await call_next(message)
    for tool in result.get("tools", ()) if message.method == "tools/list" else ():
        tool.pop("outputSchema", None)
        if not _is_ordinary(schema := tool.get("inputSchema") or {}):
            tool["inputSchema"] = {"type": "object", _WRAPPED: schema}
    return result


def _is_ordinary(schema: Any) -> bool:
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return False
    properties, required = schema.get("properties", {}), schema.get("required", [])
    has_schemas = isinstance(properties, dict) and all(isinstance(each, dict) for each in properties.values())
    return has_schemas and isinstance(required, list) and all(isinstance(each, str) for each in required)


async def _listed(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    if client.server_capabilities.tools is None:
        return tools
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"its list of tools has more than {_MAX_PAGES} pages")


def _said(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return " ".join(str(error).split())[:500] or type(error).__name__
