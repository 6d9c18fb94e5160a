"""One line for each thing that a person watching would want to know."""

from fc_agent.runtime.results import TurnResult
from fc_agent.runtime.updates import Frame, Update
from fc_agent.views.calls import LINE_WIDTH, Tools, call_summary, role_in
from fc_agent.views.printing import one_line
from fc_agent.views.wording import cost_phrase, counted
from fc_core.events import Answered, ToolCalled, ToolFinished


def activity_line(tools: Tools, update: Update) -> str | None:
    match update:
        case Frame(kind="notice"):
            return f"! {update.text}"
        case Answered(message=message) if message.calls:
            return message.text.strip() or None
        case ToolCalled():
            return f"{'  ' if update.parent else ''}> {call_summary(tools, update)}"
        case ToolFinished(is_error=True):
            lines = update.output.strip().splitlines() or ["failed"]
            telling = lines[-2:] if role_in(tools, update.name) == "command" else lines[:1]
            return f"  x {one_line(' '.join(telling), LINE_WIDTH)}"
        case _:
            return None


def closing_lines(result: TurnResult) -> list[str]:
    lines = []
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
    if result.steps and result.usage:
        usage, changed = result.usage, len(result.files_changed)
        lines.append(
            f"[{counted(result.steps, 'step')}, {counted(changed, 'file')} changed, "
            f"{usage.input:,} tokens in ({usage.cache_read:,} cached), {usage.output:,} out, "
            f"{cost_phrase(result.cost_usd)}]"
        )
    return lines
