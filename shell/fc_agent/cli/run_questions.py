"""What `fc-agent run` asks a person: approvals, the model's questions, and whether to carry out a plan.

Each question goes to stderr, and its answer is one line from the descriptor `source`.
"""

import os
import termios
from contextlib import suppress

import trio

from fc_agent.cli.answers import AFTER_PLAN, CARRY_OUT, NextStep, approval_for, rules_line, step_after_plan
from fc_agent.views.printing import STDERR, Printer, inert, write
from fc_core.policies import Approval

_ONE_AT_A_TIME = trio.StrictFIFOLock()
"""Subagents that run side by side share one terminal."""


async def _ask_line(source: int, printer: Printer, question: str) -> str | None:
    """None at the end of input."""
    async with _ONE_AT_A_TIME:
        await trio.to_thread.run_sync(printer.drain)
        with suppress(termios.error):
            termios.tcflush(source, termios.TCIFLUSH)  # Keys typed earlier were not an answer to this.
        write(STDERR, inert(question).encode(errors="replace"))
        await trio.lowlevel.wait_readable(source)
        line = os.read(source, 4096)
    return line.decode(errors="replace").strip() if line else None


async def ask_approval(source: int, printer: Printer, preview: str, reason: str) -> Approval:
    rules = rules_line(reason)
    lasting = "for this [s]ession, for this [p]roject, " if rules else ""
    lines = ("", preview, f"This needs approval: {reason}.", *filter(None, [rules]))
    question = f"Allow it? [y]es once, {lasting}[n]o, or say what to do instead: "
    answer = await _ask_line(source, printer, "\n".join((*lines, question)))
    return Approval("nobody") if answer is None else approval_for(answer, reason)


async def ask_after_plan(source: int, printer: Printer) -> NextStep:
    listed = "".join(f"\n  {number}. {label}" for number, label in enumerate(AFTER_PLAN.values(), 1))
    answer = await _ask_line(source, printer, f"\n{CARRY_OUT}{listed}\nA number, or what to change: ")
    return step_after_plan(answer or "")


async def ask_choice(source: int, printer: Printer, question: str, options: tuple[str, ...]) -> str | None:
    """An option by its number, or whatever is typed."""
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    listed = "".join(f"\n  {number}. {option}" for number, option in numbered.items())
    answer = await _ask_line(source, printer, f"\n{question}{listed}\nYour answer: ")
    return answer and numbered.get(answer, answer)
