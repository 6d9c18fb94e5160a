"""The tools of one MCP server. They outlast a connection, so a restart does not change what the model is offered."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mcp_types as types
import orjson

from fc_agent.features.mcp.config import Server
from fc_agent.features.mcp.connection import Connection, schema_of
from fc_agent.features.mcp.specs import legal_names, normalised
from fc_agent.runtime.tool import Tool, ToolContext
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, parse_json
from fc_core.messages import Image
from fc_core.outcomes import ToolDone

_MAX_DESCRIPTION = 2_000


class ServerTools:
    def __init__(self, server: Server, start_task: Callable[..., None]) -> None:
        """Starts connecting."""
        self.server, self._start_task = server, start_task
        self.tools: list[Tool] = []
        self.left_out: list[str] = []
        self._is_stopped = False
        self.connection = self._connect()

    async def load(self) -> None:
        await self.connection.settled.wait()
        names = legal_names(self.server.name, self.connection.listed)
        for name, tool in sorted(self.connection.listed.items()):
            try:
                parameters = normalised(schema_of(tool))
            except ValueError as error:
                self.left_out.append(
                    f"The tool {name!r:.100} of the MCP server {self.server.name!r} is left out: {error}."
                )
                continue
            description = (tool.description or tool.title or name)[:_MAX_DESCRIPTION]
            read_only = bool(tool.annotations and tool.annotations.read_only_hint)
            # A tool that changes nothing can still read a secret or send one away, out of the rules' sight.
            spec = ToolSpec(names[name], description, parameters, read_only=read_only, needs_approval=True)
            self.tools.append(Tool(spec, partial(self._call, name), timeout_s=self.server.call_timeout_s))

    def stop(self) -> None:
        self._is_stopped = True
        self.connection.stop()

    def _connect(self) -> Connection:
        connection = Connection(self.server)
        self._start_task(connection.serve)
        return connection

    async def _call(self, name: str, arguments: JsonObject, context: ToolContext) -> ToolDone:
        """Only a call restarts a server, so one that keeps dying cannot spin. No call is ever sent twice."""
        if (broken := self.connection).trouble:
            broken.stop()
            await broken.ended.wait()
            if self.connection is broken and not self._is_stopped:  # A call beside this one may have been first.
                self.connection = self._connect()
        connection = self.connection
        await connection.settled.wait()
        return _done(await connection.call(name, arguments))


def _done(result: types.CallToolResult) -> ToolDone:
    texts, images = [], []
    for block in result.content:
        match block:
            case types.TextContent():
                texts.append(block.text)
            case types.ImageContent():
                images.append(Image(block.mime_type, block.data))
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                texts.append(f"[{resource.uri}]\n{resource.text}")
            case types.EmbeddedResource():
                texts.append(f"[The binary resource {block.resource.uri} is left out.]")
            case types.ResourceLink():
                texts.append(f"[{block.name}]({block.uri})")
            case _:
                texts.append(f"[Content of the type {block.type} is left out.]")
    if result.structured_content is not None and not _is_repeated(result.structured_content, texts):
        texts.append(orjson.dumps(result.structured_content).decode())
    fallback = "[An image.]" if images else "[The tool returned nothing.]"
    return ToolDone("\n".join(texts) or fallback, bool(result.is_error), tuple(images))


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """Most servers send the same data as text too. The official SDK wraps a bare value as `result`."""
    if texts and isinstance(structured, dict) and list(structured) == ["result"]:
        structured = structured["result"]
    values = [parse_json(text).value_or(text) for text in texts]
    return structured in (*texts, *values) or (bool(texts) and structured in (texts, values))
