"""Asks the person at the terminal whether a call may run."""

import difflib
import os
import termios
from contextlib import suppress
from pathlib import Path

import orjson
import trio

from fc_agent.base.text import decode_text, is_binary
from fc_agent.views.printing import STDERR, Printer, inert, write
from fc_core.messages import ToolCall
from fc_core.policies import Approval

_MAX_COMPARED_BYTES = 200_000
_ONE_AT_A_TIME = trio.StrictFIFOLock()
"""Subagents that run side by side share one terminal."""


def terminal() -> int | None:
    """Where answers can be read, if anyone can see the question."""
    if not os.isatty(STDERR):
        return None
    if os.isatty(0):
        return 0
    try:
        return os.open("/dev/tty", os.O_RDONLY)
    except OSError:
        return None


def call_preview(call: ToolCall, workspace: Path | None = None) -> str:
    """All that the call would do, since a person cannot approve what is cut off.

    Give the workspace before the call has run, to compare a `write` with the file that it would replace.
    """
    arguments = call.arguments
    match call.name, arguments:
        case "bash", {"command": command}:
            return f"$ {command}"
        case "write", {"file_path": path, "content": content}:
            if workspace is not None and (replaced := _text_at(workspace, path)) is not None:
                old, new = (text.removesuffix("\n").split("\n") for text in (replaced, content))
                diff = list(difflib.unified_diff(old, new, lineterm=""))
                return "\n".join([f"write {path} (replaces the file)", *diff[2:]])
            return "\n".join([f"write {path}", *(f"+{line}" for line in content.removesuffix("\n").split("\n"))])
        case "edit", {"file_path": path, "old_string": old, "new_string": new}:
            diff = list(difflib.unified_diff(old.split("\n"), new.split("\n"), lineterm="", n=3))
            return "\n".join([f"edit {path}{' (every match)' if arguments.get('replace_all') else ''}", *diff[3:]])
        case _:
            return f"{call.name} {orjson.dumps(arguments, option=orjson.OPT_INDENT_2).decode()}"


def _text_at(workspace: Path, given: str) -> str | None:
    """None unless it is a text file that is small enough to compare."""
    with suppress(OSError, ValueError):
        path = workspace / os.path.expanduser(given)
        if path.is_file() and path.stat().st_size <= _MAX_COMPARED_BYTES:
            return None if is_binary(data := path.read_bytes()) else decode_text(data)
    return None


async def ask_line(source: int, printer: Printer, question: str) -> str | None:
    """None at the end of input."""
    async with _ONE_AT_A_TIME:
        return await _ask_line(source, printer, question)


async def _ask_line(source: int, printer: Printer, question: str) -> str | None:
    await trio.to_thread.run_sync(printer.drain)
    with suppress(termios.error):
        termios.tcflush(source, termios.TCIFLUSH)  # Keys typed earlier were not an answer to this.
    write(STDERR, inert(question).encode(errors="replace"))
    await trio.lowlevel.wait_readable(source)
    line = os.read(source, 4096)
    return line.decode(errors="replace").strip() if line else None


async def ask_approval(source: int, printer: Printer, workspace: Path, call: ToolCall, reason: str) -> Approval:
    question = (
        f"\n{call_preview(call, workspace)}\nThis needs approval: {reason}.\nAllow it? "
        "[y]es once, for this [s]ession, for this [p]roject, [n]o, or say what to do instead: "
    )
    answer = await ask_line(source, printer, question)
    if answer is None:
        return Approval("nobody")
    if answer.lower() in ("y", "yes"):
        return Approval("once")
    if answer.lower() in ("s", "session"):
        return Approval("session")
    if answer.lower() in ("p", "project"):
        return Approval("project")
    return Approval("no", "" if answer.lower() in ("", "n", "no") else f"They said: {answer}")


async def ask_choice(source: int, printer: Printer, question: str, options: tuple[str, ...]) -> str | None:
    """An option by its number, or whatever is typed."""
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    listed = "".join(f"\n  {number}. {option}" for number, option in numbered.items())
    answer = await ask_line(source, printer, f"\n{question}{listed}\nYour answer: ")
    return answer and numbered.get(answer, answer)
