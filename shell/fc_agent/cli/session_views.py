"""Sessions as a table, as text, as Markdown and as JSON. The JSON names are promised."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import orjson

from fc_agent.harness.features import built_in_tools
from fc_agent.storage.summaries import Summary
from fc_agent.views.calls import call_summary
from fc_agent.views.conversation import Entry
from fc_agent.views.printing import one_line

_SHOWN_LINES = 6


def summary_view(summary: Summary) -> dict[str, Any]:
    info = summary.info
    return {
        "id": info.id,
        "session_id": info.id,
        "cwd": info.cwd,
        "created": _iso(info.created),
        "updated": _iso(summary.updated),
        "parent": info.parent,
        "depth": info.depth,
        "turns": summary.turns,
        "stop_reason": summary.stop_reason,
        "first_prompt": summary.first_prompt,
        "archived": summary.archived,
        "problem": summary.problem,
    }


def session_view(summary: Summary, entries: Sequence[Entry]) -> dict[str, Any]:
    return {**summary_view(summary), "messages": [_entry_view(entry) for entry in entries]}


def table(summaries: Sequence[Summary]) -> str:
    rows = [("ID", "UPDATED", "TURNS", "STATE", "DIRECTORY", "FIRST PROMPT"), *map(_row, summaries)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_text(summary: Summary, entries: Sequence[Entry]) -> str:
    lines = [f"Session {summary.info.id}", *_facts(summary)]
    for turn, group in groupby(entries, lambda entry: entry.turn):
        lines += ["", f"--- {_turn_title(turn)} ---"]
        lines += [line for entry in group for line in _text_lines(entry)]
    return "\n".join(lines)


def as_markdown(summary: Summary, entries: Sequence[Entry]) -> str:
    """All of the session's text is inside code fences, so that none of it can act as Markdown or HTML."""
    blocks = [f"# Session `{summary.info.id}`", _fenced("\n".join(_facts(summary)))]
    for turn, group in groupby(entries, lambda entry: entry.turn):
        blocks.append(f"## {_turn_title(turn)}")
        blocks += [block for entry in group for block in _markdown_blocks(entry)]
    return "\n\n".join(blocks)


def _entry_view(entry: Entry) -> dict[str, Any]:
    view: dict[str, Any] = {"turn": entry.turn, "role": entry.role, "text": entry.text}
    if entry.role == "user":
        view["images"] = entry.images
    if entry.role == "assistant":
        view["tool_calls"] = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in entry.calls]
    if result := entry.result:
        view |= {"id": result.call_id, "name": result.name, "is_error": result.is_error}
    if inner := entry.inner:
        view |= {"parent": inner.parent, "arguments": inner.arguments}
    return view


def _row(summary: Summary) -> tuple[str, ...]:
    when = datetime.fromtimestamp(summary.updated).strftime("%Y-%m-%d %H:%M")
    where, prompt = one_line(summary.info.cwd, 200), one_line(summary.first_prompt, 60)
    return one_line(summary.info.id, 128), when, str(summary.turns), _state(summary), where, prompt


def _state(summary: Summary) -> str:
    state = summary.problem or summary.stop_reason or ("open" if summary.turns else "new")
    return f"{state}, archived" if summary.archived else state


def _facts(summary: Summary) -> list[str]:
    info = summary.info
    facts = {"Directory": info.cwd, "Started": _iso(info.created), "Parent": info.parent, "State": _state(summary)}
    return [f"{name}: {value}" for name, value in facts.items() if value]


def _turn_title(turn: int) -> str:
    return f"Turn {turn}" if turn else "Earlier history"


def _text_lines(entry: Entry) -> Iterator[str]:
    """What was said is indented, so that it cannot pass for a heading."""
    lines = _with_images(entry).strip("\n").split("\n")
    if entry.result:
        mark = "x" if entry.result.is_error else "|"
        if inner := entry.inner:
            yield f"    > {call_summary(built_in_tools(), inner)}"
            mark = f"  {mark}"
        yield from (f"    {mark} {line if len(line) <= 200 else line[:199] + '…'}" for line in lines[:_SHOWN_LINES])
        if len(lines) > _SHOWN_LINES:
            yield f"    {mark} … {len(lines) - _SHOWN_LINES} more"
        return
    yield f"\n{entry.role.title()}:"
    if any(lines):
        yield from (f"  {line}" for line in lines)
    yield from (f"  > {call_summary(built_in_tools(), call)}" for call in entry.calls)


def _markdown_blocks(entry: Entry) -> Iterator[str]:
    if inner := entry.inner:
        yield "### Tool call by the program"
        yield _fenced_call(inner.name, inner.id, inner.arguments)
    if result := entry.result:
        yield "### Tool error" if result.is_error else "### Tool result"
        yield _fenced(f"{result.name} ({result.call_id})\n{entry.text}")
    elif text := _with_images(entry):
        yield f"### {entry.role.title()}"
        yield _fenced(text)
    for call in entry.calls:
        yield "### Tool call"
        yield _fenced_call(call.name, call.id, call.arguments)


def _fenced_call(name: str, call_id: str, arguments: object) -> str:
    return _fenced(f"{name} ({call_id})\n{orjson.dumps(arguments, option=orjson.OPT_INDENT_2).decode()}")


def _with_images(entry: Entry) -> str:
    return entry.text + "\n[image]" * entry.images


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([f"{fence}text", text.removesuffix("\n"), fence])


def _iso(seconds: float) -> str | None:
    try:
        return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds") if seconds else None
    except (ValueError, OverflowError, OSError):  # From a damaged header.
        return None
