"""Calls written as text, by a model or server that has no native ones."""

import re

from attrs import evolve

from fc_core.jsonvalue import parse_json
from fc_core.messages import AssistantMessage, Part, Text, ToolCall
from fc_core.wire._reader import Call

_OPEN, _CLOSE = "[TOOL_CALLS]", "[/TOOL_CALLS]"
_FENCE = re.compile(r"\s*(?:(?:[-*+>]|\d+[.)])\s+)?(`{3,}(?!.*`)|~{3,})(.*)")
_CALL = re.compile(r"\s*([A-Za-z_][\w.-]*)\s*:\s*(?=\{)")


def with_text_calls(message: AssistantMessage) -> AssistantMessage:
    """`message` with the calls that its text spells out, unless it has calls already.

    They are each closed `[TOOL_CALLS]` block outside code, or `<tool_call>` elements if the text is nothing else.
    """
    if message.calls:
        return message
    text, calls = _split(message.text) if _CLOSE in message.text else ("", _tagged_calls(message.text.strip()))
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


def _tagged_calls(text: str) -> list[ToolCall]:
    """All or none. What is not understood stays text, and the answer gate asks for it again."""
    if not (text.startswith("<tool_call>") and text.endswith("</tool_call>")):
        return []
    bodies = re.split(r"</tool_call>\s*<tool_call>", text.removeprefix("<tool_call>").removesuffix("</tool_call>"))
    calls = [call for body in bodies if (call := _json_call(body) or _xml_call(body.strip()))]
    return calls if len(calls) == len(bodies) else []


def _json_call(body: str) -> ToolCall | None:
    match parse_json(body).value_or(None):
        case {"name": str(name), "arguments": dict(arguments), **rest} if name and rest.keys() <= {"id", "type"}:
            return ToolCall("", name, arguments)
        case _:
            return None


def _xml_call(body: str) -> ToolCall | None:
    """As Qwen writes it. Every value is text, and the tool's schema converts it later."""
    if not (function := re.fullmatch(r"<function=([\w.-]+)>(.*)</function>", body, re.DOTALL)):
        return None
    *elements, rest = function[2].split("</parameter>")
    arguments = {}
    for element in elements:
        found = re.fullmatch(r"\s*<parameter=([\w.-]+)>(.*)", element, re.DOTALL)
        if not found or found[1] in arguments or "<parameter=" in found[2]:
            return None
        arguments[found[1]] = found[2].removeprefix("\n").removesuffix("\n")
    return None if rest.strip() else ToolCall("", function[1], arguments)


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
