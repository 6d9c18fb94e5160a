"""How a turn's work is shown in lines: each call as its tool says, and the turn's end."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import orjson

from fc_agent.runtime.results import TurnResult
from fc_agent.runtime.tool import Tool
from fc_agent.runtime.updates import Frame, Update
from fc_agent.views.printing import one_line
from fc_agent.views.wording import cost_phrase, counted
from fc_core.config import Role
from fc_core.events import Answered, ToolCalled, ToolFinished
from fc_core.messages import ToolCall
from fc_core.policies.gates.receipt import Check
from fc_core.policies.permissions import NO_RETRY, UNANSWERED

Tools: TypeAlias = Mapping[str, Tool]
LINE_WIDTH = 110
_MAX_CHECKS, _COMMAND_WIDTH = 3, 50
_HIDES_FAILURE = r"(?:(?<!\|)\|&?\s*(tail|head|tee|grep|cat|sed|awk|sort|wc)|(?:\|\||;)\s*(true|echo))\b[^;|\n]*+\s*$"
"""A line has the exit code of its last command, as with `pytest | tail` or `pytest || true`."""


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


def activity_line(tools: Tools, update: Update) -> str | None:
    match update:
        case Frame(kind="notice"):
            return f"! {update.text}"
        case Answered(message=message) if message.calls:
            return message.text.strip() or None
        case ToolCalled():
            return f"{'  ' if update.parent else ''}> {call_summary(tools, update)}"
        case ToolFinished(is_error=True):
            said = update.output.strip().splitlines()
            lines = [line for line in said if not line.startswith("[Sandbox: ")] or ["failed"]  # That is for the model.
            telling = lines[-2:] if role_in(tools, update.name) == "command" else lines[:1]
            return f"  x {one_line(' '.join(telling), LINE_WIDTH)}"
        case _:
            return None


def receipt_line(checks: Sequence[Check]) -> str:
    """What ran after the last change, for a turn that changed files."""
    return f"After the last change: {', '.join(_receipt(checks))}." if checks else "Nothing ran after the last change."


def receipt_rows(checks: Sequence[Check]) -> str:
    """`receipt_line` with a row for each command, since on a screen they would wrap into each other."""
    return "\n  ".join(["After the last change:", *_receipt(checks)]) if len(checks) > 1 else receipt_line(checks)


def _receipt(checks: Sequence[Check]) -> list[str]:
    shown = [f"`{one_line(each.command, _COMMAND_WIDTH)}` {_ending(each)}" for each in checks[-_MAX_CHECKS:]]
    if earlier := checks[:-_MAX_CHECKS]:
        shown.insert(0, f"{len(earlier)} earlier ({sum(each.exit_code != 0 for each in earlier)} failed)")
    return shown


def _ending(check: Check) -> str:
    if check.exit_code is None:
        return "stopped"
    hiding = None if check.exit_code or "pipefail" in check.command else re.search(_HIDES_FAILURE, check.command)
    return f"exit {check.exit_code}" + (f" (from `{hiding[1] or hiding[2]}`, so it may have failed)" if hiding else "")


def closing_lines(result: TurnResult) -> list[str]:
    lines = [receipt_line(result.checks)] if result.files_changed else []
    if result.error is not None:
        lines.append(f"fc-agent: {result.error.kind} error: {result.error.message}")
    elif result.stop_reason == "unverified":
        lines.append(f"fc-agent: the work is unverified. {result.detail}".strip())
    elif result.stop_reason != "completed":
        lines.append(f"fc-agent: the turn ended early ({result.stop_reason}). {result.detail}".strip())
    if unattended := sorted({denial.name for denial in result.denials if denial.unattended}):
        lines.append(
            f"fc-agent: {', '.join(unattended)} needed approval and nobody could be asked. "
            "Run at a terminal, or choose a --mode that allows it."
        )
        reasons = (
            each.reason.removeprefix(UNANSWERED).removesuffix(NO_RETRY) for each in result.denials if each.unattended
        )
        lines += [f"  {one_line(reason, 600)}" for reason in list(dict.fromkeys(filter(str.strip, reasons)))[:10]]
    if result.steps and result.usage:
        usage, changed = result.usage, len(result.files_changed)
        lines.append(
            f"[{counted(result.steps, 'step')}, {counted(changed, 'file')} changed, "
            f"{usage.input:,} tokens in ({usage.cache_read:,} cached), {usage.output:,} out, "
            f"{cost_phrase(result.cost_usd)}]"
        )
    return lines
