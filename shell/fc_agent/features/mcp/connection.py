"""One connection to an MCP server. It lives in a task of its own, so its failures reach only its calls."""

import logging
import os
import shlex
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from importlib.metadata import version
from typing import Any, TypeVar

import httpx2
import mcp_types as types
import trio
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from fc_agent.features.mcp.config import Server
from fc_agent.features.mcp.login import stored_login
from fc_agent.features.mcp.transports import over_http, over_stdio
from fc_agent.providers.keys import without_keys
from fc_agent.runtime.tool import ToolError

T = TypeVar("T")

_MAX_PAGES = 100
_STDERR_BYTES = 4_000
_GOODBYE_S = 3
_LISTING_S = 5
_WRAPPED = "x-fc-agent-original"

# The SDK's loggers. With no handler at all, Python would print their tracebacks on the terminal.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Connection:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.listed: dict[str, types.Tool] = {}
        self.prompts: list[types.Prompt] = []
        self.has_resources = False
        self.instructions = ""
        self.left_out: list[str] = []
        self._tokens: tuple[str, ...] = ()
        """The OAuth tokens that were sent. A server may repeat one, and the model must not see it."""
        self.trouble = ""
        """What follows the server's name in a sentence. Empty while all is well."""
        self.settled, self.ended = trio.Event(), trio.Event()
        """`settled` is set once the start has succeeded or failed, and `ended` once nothing of it is left."""
        self._stopping, self._scope = trio.Event(), trio.CancelScope()
        self._client: Client | None = None
        self._stderr, self._fault = b"", ""
        self._is_sse = False
        self._status = 0
        """The status of the latest HTTP response."""

    def stop(self) -> None:
        self._stopping.set()
        self._scope.deadline = trio.current_time() + (_GOODBYE_S if self._client else 0)

    async def ask(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """Raises ToolError, whatever goes wrong."""
        subject = f"The MCP server {self.server.name!r}"
        if self._client is None:
            raise ToolError(f"{subject} {self.trouble or 'has been closed.'}")
        try:
            return await request(self._client)
        except Exception as error:
            if refusal := self._refusal(error):
                self._note(refusal)
                raise ToolError(f"{subject} {self.trouble}") from None
            if not isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise ToolError(f"{subject} failed the call: {self.printable(_said(error))}") from None
            if self._is_sse:  # That transport gives its reason only as it ends.
                self.stop()
                await self.ended.wait()
            if not self.trouble:
                self._note(f"is not connected: {self._fault or _said(error)}")
            raise ToolError(
                f"{subject} {self.trouble} This call may or may not have run. "
                "The next one connects anew, without what the server held in memory."
            ) from None

    async def serve(self) -> None:
        self._scope.deadline = min(self._scope.deadline, trio.current_time() + self.server.start_timeout_s)
        try:
            async with trio.open_nursery() as nursery:
                with self._scope:
                    try:
                        await self._hold_open(nursery, as_sse=self.server.transport == "sse")
                    except Exception:
                        # This is how a server of the older transport answers the newer one's first message.
                        if self.settled.is_set() or not self.server.may_be_sse or self._status not in (400, 404, 405):
                            raise
                        await self._hold_open(nursery, as_sse=True)
                nursery.cancel_scope.cancel()
            if not self.settled.is_set():
                self._note(f"did not answer within {self.server.start_timeout_s:g} s (start_timeout_s)")
        except Exception as error:
            failed = "failed" if self.settled.is_set() else "could not start"
            self._note(self._refusal(error) or f"{failed}: {self._fault or _said(error)}")
        finally:
            self._client = None
            self.settled.set()
            self.ended.set()

    async def _hold_open(self, nursery: trio.Nursery, *, as_sse: bool) -> None:
        self._is_sse = as_sse
        async with AsyncExitStack() as stack:
            client = Client(
                await self._transport(stack, nursery, as_sse=as_sse),
                client_info=types.Implementation(name="fc-agent", version=version("fc-agent")),
                cache=None,
                validate_tool_results=False,
                middleware=[_sparing_odd_schemas],
            )
            await stack.enter_async_context(client)
            if client.server_capabilities.tools is not None:
                self.listed = {tool.name: tool for tool in await _all_pages(client.list_tools, "tools")}
            if not self._stopping.is_set():
                self._scope.deadline = float("inf")
            self.instructions = client.instructions or ""
            await self._list_the_rest(client)
            if not self._stopping.is_set():
                self._client = client
            self.settled.set()
            await self._stopping.wait()

    async def _list_the_rest(self, client: Client) -> None:
        """A server that is slow or broken here keeps its tools."""

        async def prompts() -> None:
            self.prompts = await _all_pages(client.list_prompts, "prompts")

        async def resources() -> None:
            # The SDK's servers all claim to have resources, so the claim is not worth a tool.
            self.has_resources = bool(
                (await client.list_resources()).resources or (await client.list_resource_templates()).resource_templates
            )

        async def attempt(listing: Callable[[], Awaitable[None]]) -> None:
            try:
                with trio.fail_after(_LISTING_S):
                    await listing()
            except Exception as error:
                if not (isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND):
                    why = f"no answer within {_LISTING_S} s" if isinstance(error, trio.TooSlowError) else _said(error)
                    subject = f"The {listing.__name__} of the MCP server {self.server.name!r}"
                    self.left_out.append(f"{subject} are left out: {self.printable(why)}.")

        async with trio.open_nursery() as nursery:
            if client.server_capabilities.prompts is not None:
                nursery.start_soon(attempt, prompts)
            if client.server_capabilities.resources is not None:
                nursery.start_soon(attempt, resources)

    async def _transport(self, stack: AsyncExitStack, nursery: trio.Nursery, *, as_sse: bool) -> Any:
        server = self.server
        if server.url:
            auth = await stored_login(server) if server.can_log_in and server.token_key.exists() else None
            return over_http(server, auth, self._see, self._blame, as_sse=as_sse)
        if changed := server.changed_script():
            raise ValueError(f"{changed} has changed since it was trusted. Read it, then run `fc-agent trust`")
        reading, writing = os.pipe()
        nursery.start_soon(self._keep_end_of, trio.lowlevel.FdStream(reading))
        return over_stdio(server, stack.enter_context(os.fdopen(writing, "w")), self._blame)

    def _blame(self, fault: str) -> None:
        """Keeps a transport's reason for closing. The SDK will only say that the connection closed."""
        self._fault = fault

    def _see(self, response: httpx2.Response) -> None:
        if response.request.method != "DELETE":
            self._status = response.status_code
        token = response.request.headers.get("authorization", "").removeprefix("Bearer ")
        if self.server.can_log_in and token and token not in self._tokens:
            self._tokens += (token,)

    def _refusal(self, error: BaseException) -> str:
        if self._status != 401 and not isinstance(_first(error), AuthorizationRequiredError):
            return ""
        if not self.server.can_log_in:
            return "refused its Authorization header (HTTP 401)"
        return f"needs a login. Run `fc-agent mcp login {shlex.quote(self.server.name)}`"

    async def _keep_end_of(self, stderr: trio.lowlevel.FdStream) -> None:
        async with stderr:
            async for data in stderr:
                self._stderr = (self._stderr + data)[-_STDERR_BYTES:]

    def _note(self, trouble: str) -> None:
        last = self.printable(self._stderr.decode(errors="replace"))[-300:]
        self.trouble = self.printable(trouble).rstrip(".") + (f". Its stderr ends: {last!r}." if last else ".")

    def masked(self, text: str) -> str:
        """Whatever the server says goes through this."""
        return without_keys(text, (*self.server.keys, *self._tokens))

    def printable(self, text: str) -> str:
        text = " ".join(self.masked(text).split())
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


async def _all_pages(list_page: Callable[..., Awaitable[Any]], kind: str) -> list[Any]:
    found, cursor = [], None
    for _ in range(_MAX_PAGES):
        page = await list_page(cursor=cursor)
        found += getattr(page, kind)
        if not (cursor := page.next_cursor):
            return found
    raise ValueError(f"its list of {kind} has more than {_MAX_PAGES} pages")


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _said(error: BaseException) -> str:
    error = _first(error)
    if isinstance(error, httpx2.HTTPStatusError):  # Its own words quote the URL, which may hold a token.
        return f"HTTP {error.response.status_code}"
    return " ".join(str(error).split())[:500] or type(error).__name__
