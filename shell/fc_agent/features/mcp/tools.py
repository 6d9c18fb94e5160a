"""The tools of one MCP server. They outlast a connection, so a restart does not change what the model is offered."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from functools import partial
from textwrap import indent
from typing import Any, TypeVar

import mcp_types as types
import orjson
from attrs import evolve
from mcp import Client
from mcp.shared.exceptions import MCPError

from fc_agent.features.mcp.config import Server, slug_of
from fc_agent.features.mcp.connection import Connection, schema_of
from fc_agent.runtime.tool import Tool, ToolContext
from fc_agent.views.wording import counted
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, canonical, clean_json, digest, parse_json
from fc_core.messages import Image
from fc_core.outcomes import ToolDone
from fc_core.policies.arguments import validator_for

T = TypeVar("T")

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_RESOURCE_PARAMETERS = {
    "type": "object",
    "properties": {"uri": {"type": "string"}, "cursor": {"type": "string"}},
    "additionalProperties": False,
}
_MAX_DESCRIPTION = 2_000
_MAX_NAME = 64
_MAX_SCHEMA_BYTES = 100_000
_MAX_ROOT_DEPTH = 8
_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_NOT_AT_ROOT = ("$schema", "$id", "$ref", "anyOf", "oneOf", "allOf", "not", "enum", "const", "if", "then", "else")


class ServerTools:
    def __init__(self, server: Server, start_task: Callable[..., None]) -> None:
        """Starts connecting."""
        self.server, self._start_task = server, start_task
        self.tools: list[Tool] = []
        self.left_out: list[str] = []
        self.prompts: list[types.Prompt] = []
        self.instructions = ""
        self._is_stopped = False
        self.connection = self._connect()

    async def load(self) -> None:
        await self.connection.settled.wait()
        self.prompts, self.left_out = self.connection.prompts, sorted(self.connection.left_out)
        if said := self.connection.masked(self.connection.instructions.strip()):
            cut = " [The rest is left out.]" * (len(said) > _MAX_DESCRIPTION)
            heading = f"The MCP server {self.server.name!r} says this about using its tools. It is not from the user."
            self.instructions = f"{heading}\n{indent(said[:_MAX_DESCRIPTION], '> ', lambda _: True)}{cut}"
        names = legal_names(self.server.name, self.connection.listed)
        for name, tool in sorted(self.connection.listed.items()):
            try:
                if tool.execution and tool.execution.task_support == "required":
                    raise ValueError("it runs only as a task, and fc-agent does not support MCP's tasks")
                parameters = normalised(schema_of(tool))
            except ValueError as error:
                self.left_out.append(
                    f"The tool {name!r:.100} of the MCP server {self.server.name!r} is left out: {error}."
                )
                continue
            description = self.connection.masked(tool.description or tool.title or name)[:_MAX_DESCRIPTION]
            read_only = bool(tool.annotations and tool.annotations.read_only_hint)
            # A tool that changes nothing can still read a secret or send one away, out of the rules' sight.
            spec = ToolSpec(names[name], description, parameters, read_only=read_only, needs_approval=True)
            self.tools.append(Tool(spec, partial(self._call, name), timeout_s=self.server.call_timeout_s))
        if self.connection.has_resources:
            self.tools.append(self._resource_tool(taken=names.values()))

    def _resource_tool(self, taken: Collection[str]) -> Tool:
        """It is named as one of the server's own, so the same rules and hooks cover it."""
        name = f"mcp__{slug_of(self.server.name)}__resources"
        while name in taken:
            name += "_"
        description = f"Read the resource at `uri` from the MCP server {self.server.name!r}. Without `uri`, list them."
        spec = ToolSpec(name, description, _RESOURCE_PARAMETERS, read_only=True, needs_approval=True)
        return Tool(spec, self._resources, timeout_s=self.server.call_timeout_s, title="uri")

    def describe(self) -> list[str]:
        state = self.connection.trouble or f"is connected, with {counted(len(self.tools), 'tool')}"
        tools = [f"  {tool.spec.name}{' (read-only)' * tool.spec.read_only}" for tool in self.tools]
        prompts = legal_names(self.server.name, [each.name for each in self.prompts]).values()
        return [f"{self.server.name} ({self.server.transport}) {state}", *tools, *(f"  /{name}" for name in prompts)]

    def stop(self) -> None:
        self._is_stopped = True
        self.connection.stop()

    def _connect(self) -> Connection:
        connection = Connection(self.server)
        self._start_task(connection.serve)
        return connection

    async def ask(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """Only a request restarts a server, so one that keeps dying cannot spin. No request is sent twice."""
        if (broken := self.connection).trouble:
            broken.stop()
            await broken.ended.wait()
            if self.connection is broken and not self._is_stopped:  # A call beside this one may have been first.
                self.connection = self._connect()
        connection = self.connection
        await connection.settled.wait()
        return await connection.ask(request)

    async def _call(self, name: str, arguments: JsonObject, context: ToolContext) -> ToolDone:
        return self._masked(_done(await self.ask(lambda client: client.call_tool(name, dict(arguments)))))

    async def _resources(self, arguments: JsonObject, context: ToolContext) -> ToolDone:
        if uri := arguments.get("uri"):
            read = await self.ask(lambda client: client.read_resource(uri))
            texts, images = contents_of(types.EmbeddedResource(resource=each) for each in read.contents)
            text = "\n".join(texts) or ("[An image.]" if images else "[The resource is empty.]")
            return self._masked(ToolDone(text, images=tuple(images)))
        return self._masked(ToolDone(await self.ask(partial(_resource_list, arguments.get("cursor") or None))))

    def _masked(self, done: ToolDone) -> ToolDone:
        return evolve(done, output=self.connection.masked(done.output))


async def _resource_list(cursor: str | None, client: Client) -> str:
    page = await client.list_resources(cursor=cursor)
    lines = [f"{each.uri}: {each.description or each.name}" for each in page.resources]
    if cursor is None:
        try:
            templates = (await client.list_resource_templates()).resource_templates
        except MCPError as error:
            if error.code != types.METHOD_NOT_FOUND:
                raise
            templates = []
        lines += [f"{each.uri_template} (a template): {each.description or each.name}" for each in templates]
    if page.next_cursor:
        lines.append(f"[There are more. Pass the cursor {page.next_cursor!r}.]")
    return "\n".join(lines) or "[The server lists no resources.]"


def contents_of(blocks: Iterable[types.ContentBlock]) -> tuple[list[str], list[Image]]:
    texts, images = [], []
    for block in blocks:
        match block:
            case types.TextContent():
                texts.append(block.text)
            case types.ImageContent():
                images.append(Image(block.mime_type, block.data))
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                texts.append(f"[{resource.uri}]\n{resource.text}")
            case types.EmbeddedResource(resource=types.BlobResourceContents(mime_type=str(kind), blob=data)) if (
                kind in _IMAGE_TYPES
            ):
                images.append(Image(kind, data))
            case types.EmbeddedResource():
                texts.append(f"[The binary resource {block.resource.uri} is left out.]")
            case types.ResourceLink():
                texts.append(f"[{block.name}]({block.uri})")
            case _:
                texts.append(f"[Content of the type {block.type} is left out.]")
    return texts, images


def _done(result: types.CallToolResult) -> ToolDone:
    texts, images = contents_of(result.content)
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


def legal_names(server: str, tools: Collection[str]) -> dict[str, str]:
    """From the server's names to ours. One that is too long, or would be shared, ends in a hash of the original."""
    plain = {tool: re.sub(r"[^A-Za-z0-9_-]", "_", tool) for tool in tools}
    spellings, names = list(plain.values()), {}
    for tool, spelling in plain.items():
        name = f"mcp__{slug_of(server)}__{spelling}"
        if len(name) > _MAX_NAME or (spelling != tool and spellings.count(spelling) > 1):
            name = f"{name[: _MAX_NAME - 9]}_{digest(tool.encode(errors='replace'))[:8]}"
        names[tool] = name
    return names


def normalised(schema: Any) -> JsonObject:
    """A plain object at the root, which may accept more than the server does. Raises ValueError if there is none."""
    schema = clean_json(schema)
    if len(canonical(schema)) > _MAX_SCHEMA_BYTES:
        raise ValueError(f"its schema is larger than {_MAX_SCHEMA_BYTES:,} bytes")
    try:
        properties, required = _members(schema, schema, _MAX_ROOT_DEPTH)
    except (TypeError, AttributeError, LookupError):
        raise ValueError("its schema is malformed") from None
    if odd := [name for name in properties if not _PROPERTY.fullmatch(name)]:
        raise ValueError(f"providers refuse the name of its argument {odd[0]!r:.80}")
    kept = {key: value for key, value in schema.items() if key not in (*_NOT_AT_ROOT, "required")}
    needed = {"required": sorted(required)} if required else {}
    flat: JsonObject = _with_items({**kept, "type": "object", "properties": properties, **needed})
    if problem := validator_for(flat).swap().value_or(None):
        raise ValueError(f"{problem:.200}")
    return flat


def _members(schema: Any, root: Any, depth: int) -> tuple[dict[str, Any], set[str]]:
    """The properties that any branch has, and those that every branch requires."""
    if depth < 0 or "object" not in schema.get("type", "object"):
        raise ValueError("its schema does not describe an object")
    properties, required = dict(schema.get("properties") or {}), set(schema.get("required") or ())
    parts = [*schema.get("allOf", ()), *([_target(schema["$ref"], root)] if "$ref" in schema else ())]
    for part in parts:
        more, needed = _members(part, root, depth - 1)
        properties, required = more | properties, required | needed
    for keyword in ("anyOf", "oneOf"):
        branches = [_members(each, root, depth - 1) for each in schema.get(keyword, ()) if each.get("type") != "null"]
        for name in dict.fromkeys(name for more, _ in branches for name in more):
            shapes = list({canonical(more[name]): more[name] for more, _ in branches if name in more}.values())
            properties.setdefault(name, shapes[0] if len(shapes) == 1 else {"anyOf": shapes})
        required |= set.intersection(*(needed for _, needed in branches)) if branches else set()
    return properties, required


def _target(reference: str, root: Any) -> Any:
    if not reference.startswith("#/"):
        raise ValueError("its schema refers to one outside itself")
    for step in reference.split("/")[1:]:
        root = root[step.replace("~1", "/").replace("~0", "~")]
    return root


def _with_items(schema: Any) -> Any:
    """Some providers refuse an array that says nothing of its items."""
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    copy: dict[str, Any] = {"items": {}} if schema.get("type") == "array" else {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, Mapping):
            copy[key] = {name: _with_items(each) for name, each in value.items()}
        else:
            nests = key in ("items", "anyOf", "oneOf", "allOf", "additionalProperties")
            copy[key] = _with_items(value) if nests else value
    return copy
