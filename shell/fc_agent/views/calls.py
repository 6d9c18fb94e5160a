"""How a tool call is shown. Its tool says how, and one that is not at hand is shown by its arguments."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import orjson

from fc_agent.runtime.tool import Tool
from fc_agent.views.printing import one_line
from fc_core.config import Role
from fc_core.events import ToolCalled
from fc_core.messages import ToolCall

Tools: TypeAlias = Mapping[str, Tool]
LINE_WIDTH = 110


def role_in(tools: Tools, name: str) -> Role:
    return (tools[name].spec.role if name in tools else None) or "plain"


def call_title(tools: Tools, call: ToolCall | ToolCalled) -> str:
    """The tool and what it works on, at any length."""
    title, arguments = tools[call.name].title if call.name in tools else "", call.arguments
    subject = title(arguments) if callable(title) else arguments.get(title)
    if subject is None:
        subject = " ".join(f"{key}={value}" for key, value in arguments.items())
    return f"{call.name} {subject}"


def call_summary(tools: Tools, call: ToolCall | ToolCalled) -> str:
    return one_line(call_title(tools, call), LINE_WIDTH)


def call_preview(tools: Tools, call: ToolCall, workspace: Path | None = None) -> str:
    """All that the call would do, since a person cannot approve what is cut off. Give the workspace before it runs."""
    if call.name in tools and (preview := tools[call.name].preview):
        with suppress(Exception):  # The arguments, spelt out, are the truth too.
            return preview(call.arguments, workspace)
    return f"{call.name} {orjson.dumps(call.arguments, option=orjson.OPT_INDENT_2).decode()}"
