"""The `output` tool, which pages and searches a result that was cut or pruned, and what compaction dropped."""

import io
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from fc_agent.base.errors import SessionError
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.workspace.processes import StartError, run_process
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone

if TYPE_CHECKING:
    from fc_agent.features.output.paging import Query

_HISTORY = "history"
_DEFAULT_LIMIT = 2000
_SEARCH_TIMEOUT_S = 15.0


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    from fc_agent.features.output.paging import Query

    source = await (
        _history(context) if arguments["id"] == _HISTORY else context.session.outputs.fetch(arguments["id"])
    )
    if source is None and arguments["id"] in context.session.outputs.cut:
        raise ToolError("The full text of that result was not kept. Only the excerpt that you saw is left.")
    if source is None:
        raise ToolError(f'No output has the id "{arguments["id"][:200]}". Use the id in the marker of a cut result.')
    query = Query(
        offset=max(int(arguments.get("offset") or 1), 1),
        column=max(int(arguments.get("column") or 1), 1),
        limit=max(int(arguments.get("limit") or _DEFAULT_LIMIT), 1),
        pattern=arguments.get("pattern") or "",
        max_chars=context.max_chars,
    )
    if query.pattern:
        return ToolDone(await _search(source, query, context))
    return ToolDone(await trio.to_thread.run_sync(_read, source, query))


async def _history(context: ToolContext) -> bytes:
    from fc_agent.features.output.history import dropped_history

    try:
        past = await context.session.past()
    except SessionError as error:
        raise ToolError(f"The history cannot be read here. {error}") from error
    if not (text := await trio.to_thread.run_sync(dropped_history, past, abandon_on_cancel=True)):
        raise ToolError("Compaction has dropped nothing: the whole conversation is still before you.")
    return text


def _read(source: Path | bytes, query: "Query") -> str:
    from fc_agent.features.output import paging

    try:
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as stream:
            return paging.page(stream, query)
    except OSError as error:
        raise ToolError(f"The stored output cannot be read: {error.strerror}.") from error


async def _search(source: Path | bytes, query: "Query", context: ToolContext) -> str:
    from fc_agent.features.output import paging

    path, text = (str(source.absolute()), b"") if isinstance(source, Path) else (None, source)
    found, complaint = bytearray(), bytearray()
    try:
        ended = await run_process(
            [sys.executable, "-I", "-S", "-Wignore", paging.__file__],
            cwd=Path("/"),
            env=context.env,
            on_output=found.extend,
            on_stderr=complaint.extend,
            stdin=json.dumps([query, path]).encode() + b"\n" + text,
            timeout_s=_SEARCH_TIMEOUT_S,
        )
    except StartError as error:
        raise ToolError(str(error)) from error
    if ended.timed_out:
        raise ToolError(f"The search was stopped after {_SEARCH_TIMEOUT_S:g} s. Use a simpler pattern.")
    if ended.code:
        raise ToolError(complaint.decode(errors="replace").strip() or "The search failed. Use a simpler pattern.")
    return found.decode()


OUTPUT = Tool(
    ToolSpec(
        "output",
        "Read or search the full text of an earlier tool result that was cut or pruned, instead of running the "
        "tool again. Returns numbered lines.",
        {
            "type": "object",
            "properties": {
                "id": {
                    "type": "string",
                    "description": f"From the result's marker, or {_HISTORY} for all that compaction dropped",
                },
                "offset": {"type": "integer", "minimum": 0, "description": "First line, from 1"},
                "limit": {"type": "integer", "minimum": 1, "description": "Most lines to return"},
                "pattern": {"type": "string", "description": "Return only lines matching this regex"},
                "column": {"type": "integer", "minimum": 0, "description": "Where to start in a very long first line"},
            },
            "required": ["id"],
            "additionalProperties": False,
        },
        read_only=True,
        role="output",
    ),
    _run,
    title="id",
)


class Output(Plugin):
    tools = (OUTPUT,)
