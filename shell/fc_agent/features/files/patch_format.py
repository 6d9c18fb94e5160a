"""Reads the format of patches that GPT models are trained on. The tool's description has an example."""

import re
from typing import Literal, NamedTuple

from attrs import define, field

from fc_agent.runtime.tool import ToolError

_BEGIN, _END = "*** Begin Patch", "*** End Patch"
_SECTION = re.compile(r"\*\*\* (Add|Delete|Update) File: *(\S.*)")
_LINE_NUMBERS = re.compile(r"-\d+(?:,\d+)? \+\d+(?:,\d+)? @@")
_KINDS: dict[str, Literal["add", "delete", "update"]] = {"Add": "add", "Delete": "delete", "Update": "update"}


@define
class Hunk:
    anchors: list[str] = field(factory=list)
    """Lines to pass first, such as the class and the method that the change is in."""
    old: list[str] = field(factory=list)
    new: list[str] = field(factory=list)
    at_end: bool = False


class Section(NamedTuple):
    kind: Literal["add", "delete", "update"]
    path: str
    content: str = ""
    hunks: tuple[Hunk, ...] = ()
    move_to: str = ""


def parse(patch: str) -> list[Section]:
    lines = patch.replace("\r\n", "\n").strip().split("\n")
    if len(lines) > 2 and (lines[0].startswith("```") or "<<" in lines[0]):  # Still in its fence or here-document.
        lines = lines[1:-1]
    if lines[0].strip() != _BEGIN or lines[-1].rstrip() != _END:
        raise ToolError(f"A patch starts with the line {_BEGIN} and ends with the line {_END}.")
    bodies: list[tuple[re.Match[str], list[str]]] = []
    for line in lines[1:-1]:
        if header := _SECTION.fullmatch(line.rstrip()):
            bodies.append((header, []))
        elif line.rstrip() in (_BEGIN, _END):
            continue
        elif bodies:
            bodies[-1][1].append(line)
        elif line.strip():
            raise ToolError(f"Expected *** Add File:, *** Update File: or *** Delete File:, not {line[:200]!r}.")
    if not bodies:
        raise ToolError("The patch names no file.")
    return [_section(_KINDS[header[1]], header[2], _without_last_blanks(body)) for header, body in bodies]


def _without_last_blanks(lines: list[str]) -> list[str]:
    while lines and not lines[-1]:
        lines.pop()
    return lines


def _section(kind: Literal["add", "delete", "update"], path: str, body: list[str]) -> Section:
    if kind == "update":
        moves = bool(body) and body[0].startswith("*** Move to:")
        move_to, hunks = body[0].removeprefix("*** Move to:").strip() if moves else "", _hunks(path, body[moves:])
        if not move_to and all(hunk.old == hunk.new for hunk in hunks):
            raise ToolError(f"The update of {path} changes nothing: mark lines with - and +.")
        return Section(kind, path, hunks=hunks, move_to=move_to)
    mark = "+" if kind == "add" else "-"
    if stray := next((line for line in body if line and line[0] != mark and line != "*** End of File"), None):
        raise ToolError(f"In {path}, each line must start with {mark}, and {stray[:200]!r} does not.")
    return Section(kind, path, "".join(f"{line[1:]}\n" for line in body if line[:1] in ("", "+")))


def _hunks(path: str, body: list[str]) -> tuple[Hunk, ...]:
    hunks = [Hunk()]
    for line in body:
        if line.startswith("@@"):
            if hunks[-1].old or hunks[-1].new:
                hunks.append(Hunk())
            named = line[2:].strip()
            if anchor := "" if _LINE_NUMBERS.match(named) else named.removesuffix("@@").strip():
                hunks[-1].anchors.append(anchor)
        elif line.rstrip() == "*** End of File":
            hunks[-1].at_end = True
        elif line[:1] in ("", " ", "-", "+"):  # An empty line is context that has lost its space.
            hunks[-1].old += [] if line[:1] == "+" else [line[1:]]
            hunks[-1].new += [] if line[:1] == "-" else [line[1:]]
        else:
            raise ToolError(f"In {path}, each line must start with a space, - or +, and {line[:200]!r} does not.")
    return tuple(hunk for hunk in hunks if hunk.old or hunk.new)
