"""How each thing looks. Outside text becomes a `Text` only through `styled`, so it is neither markup nor escapes."""

import re
from pathlib import Path

from rich.text import Text

from fc_agent.views.calls import Tools, call_preview, call_summary, role_in
from fc_agent.views.printing import inert, one_line
from fc_agent.views.wording import counted
from fc_core.events import ToolFinished
from fc_core.messages import ToolCall

_OUTPUT_LINES, _DIFF_LINES = 4, 30
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_TODO_LOOKS = {"completed": ("[x]", "dim"), "in_progress": ("[>]", "bold"), "pending": ("[ ]", "")}
_COUNTED = ("read", "search", "output", "fetch")
"""The roles whose results are for the model to read. A person is told only how long they are."""
_COLOUR_OR_MOVE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def styled(text: str, style: str = "") -> Text:
    return Text(inert(text), style)


def said(text: str) -> Text:
    return styled("\n› " + text.strip().replace("\n", "\n  "), "bold cyan")


def notice(text: str) -> Text:
    return styled(f"! {text}", "yellow")


def failure(text: str) -> Text:
    return styled(f"✗ {text}", "red")


def output_lines(output: str) -> list[str]:
    """A program's output without its colours, and with only the last state of a progress bar."""
    lines = _COLOUR_OR_MOVE.sub("", output).split("\n")
    kept = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines).strip("\n")
    return kept.split("\n") if kept else []


def preview(tools: Tools, call: ToolCall, workspace: Path) -> Text:
    """Whole, for approval."""
    title, *rest = call_preview(tools, call, workspace).split("\n")
    body = (
        _diff(rest)
        if role_in(tools, call.name) in ("edit", "write", "patch")
        else [styled(line, "bold") for line in rest]
    )
    return Text("\n", no_wrap=True).join([styled(f"\n{title}", "bold"), *body])


def finished_call(tools: Tools, call: ToolCall, result: ToolFinished, *, was_previewed: bool) -> Text:
    role = role_in(tools, call.name)
    name, _, subject = call_summary(tools, call).partition(" ")
    mark = styled("✗ ", "red") if result.is_error else styled("● ", "green")
    title = Text.assemble(mark, styled(name, "bold"), styled(f" {subject}"))
    lines = output_lines(result.output.removesuffix("[Exit code 0]"))
    if result.is_error:
        body = _excerpt(lines, "red", from_end=role == "command")
    elif role in ("edit", "write", "patch"):
        changes = [] if was_previewed else call_preview(tools, call).split("\n")[1:]
        body = _diff([line[:400] for line in changes[:_DIFF_LINES]]) + _more(len(changes) - _DIFF_LINES)
    elif role == "todos":
        body = [styled(f"{_TODO_LOOKS[status][0]} {text}", _TODO_LOOKS[status][1]) for status, text in todos_in(call)]
    elif (role in _COUNTED or "restate" in result.details) and len(lines) > 1:
        return title + styled(f" ({len(lines):,} lines)", "dim")
    else:
        body = _excerpt(lines, "dim", from_end=role == "command")
    is_prose = result.is_error and role != "command"
    return Text("\n", no_wrap=not is_prose).join([title, *(Text("  ") + line for line in body)])


def todos_in(call: ToolCall) -> list[tuple[str, str]]:
    """The status and text of each. A host's own `todowrite` may take other arguments."""
    todos = call.arguments.get("todos")
    return [
        (str(todo["status"]), one_line(str(todo.get("content", "")), 200))
        for todo in (todos if isinstance(todos, list) else ())
        if isinstance(todo, dict) and str(todo.get("status")) in _TODO_LOOKS
    ]


def _diff(lines: list[str]) -> list[Text]:
    return [styled(line, _DIFF_STYLES.get(line[:1], "dim")) for line in lines]


def _excerpt(lines: list[str], style: str, *, from_end: bool) -> list[Text]:
    kept = lines[-_OUTPUT_LINES:] if from_end else lines[:_OUTPUT_LINES]
    shown = [styled(line if len(line) <= 300 else f"{line[:299]}…", style) for line in kept]
    more = _more(len(lines) - len(kept))
    return more + shown if from_end else shown + more


def _more(count: int) -> list[Text]:
    return [styled(f"… {counted(count, 'more line')}", "dim")] if count > 0 else []
