"""Calls written as text, by a model or server that has no native ones."""

import re

from attrs import evolve

from fc_core.messages import AssistantMessage, Part, Text, ToolCall
from fc_core.wire._reader import Call

_OPEN, _CLOSE = "[TOOL_CALLS]", "[/TOOL_CALLS]"
_FENCE = re.compile(r"\s*(?:(?:[-*+>]|\d+[.)])\s+)?(`{3,}(?!.*`)|~{3,})(.*)")
_CALL = re.compile(r"\s*([A-Za-z_][\w.-]*)\s*:\s*(?=\{)")


def with_text_calls(message: AssistantMessage) -> AssistantMessage:
    """`message` with each closed block outside code turned into calls, unless it has calls already."""
    if message.calls or _CLOSE not in message.text:
        return message
    text, calls = _split(message.text)
    if not calls:
        return message
    parts: list[Part] = []
    for part in message.parts:
        if not isinstance(part, Text):
            parts.append(part)
        elif text or part.opaque:
            parts.append(evolve(part, text=text))
            text = ""
    return evolve(message, parts=(*parts, *calls))


def _split(text: str) -> tuple[str, list[ToolCall]]:
    """The text without its blocks, and their calls."""
    lines: list[str] = []
    calls: list[ToolCall] = []
    fence, opened_at = "", None
    for line in text.split("\n"):
        lines.append(line)
        if fence or _FENCE.match(line):
            fence, opened_at = _fence_after(line, fence), None
            continue
        if _opens(line):
            opened_at = len(lines) - 1
        # A line that ends in a brace is a call, which may well hold the marker in a string.
        if opened_at is not None and _CLOSE in line and not line.rstrip().endswith("}"):
            before, _, rest = "\n".join(lines[opened_at:]).partition(_OPEN)
            block, _, after = rest.rpartition(_CLOSE)
            if found := _calls(block):
                calls += found
                lines[opened_at:] = [before + after]
            opened_at = None
    return "\n".join(lines).strip(), calls


def _fence_after(line: str, fence: str) -> str:
    """The fence that is open after `line`, or ""."""
    found = _FENCE.match(line)
    if found is None:
        return fence
    if not fence:
        return found[1]
    return "" if found[1].startswith(fence) and not found[2].strip() else fence


def _opens(line: str) -> bool:
    before, marker, _ = line.partition(_OPEN)
    return bool(marker) and before.count("`") % 2 == 0 and not _CALL.match(before)


def _calls(block: str) -> list[ToolCall]:
    """Nothing if the block does not begin with a call. A later line that begins none continues the one before."""
    drafts: list[Call] = []
    for line in block.strip().split("\n"):
        if found := _CALL.match(line):
            drafts.append(Call(name=found[1], pieces=[line[found.end() :]]))
        elif drafts:
            drafts[-1].pieces.append("\n" + line)
        else:
            return []
    return [draft.part(cut_by=None) for draft in drafts]
