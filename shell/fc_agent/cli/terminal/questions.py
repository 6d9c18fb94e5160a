"""Puts approvals and choices to the person, one at a time."""

from collections.abc import Sequence

import trio
from rich.text import Text

from fc_agent.cli.answers import (
    AFTER_PLAN,
    CARRY_OUT,
    NextStep,
    approval_for,
    approvals_on_offer,
    rules_line,
    step_after_plan,
)
from fc_agent.cli.terminal import blocks
from fc_agent.cli.terminal.screen import Question, Screen
from fc_core.policies import Approval


class Questions:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._one_at_a_time = trio.StrictFIFOLock()

    async def approve(self, preview: Text, reason: str) -> Approval:
        async with self._one_at_a_time:
            self._screen.show(preview)
            self._screen.show(blocks.styled(f"This needs approval: {reason}.", "yellow"))
            offered = approvals_on_offer(reason)
            if rules := rules_line(reason):
                self._screen.show(blocks.styled(rules, "yellow"))
            options = _numbered(list(offered.values()))
            answer = await self._screen.ask(Question("Allow it?", options, _hint("what to do instead"), True))
        if answer is None:
            return Approval("no")
        approval = approval_for(answer, reason)
        self._confirm(f"No: {answer}" if approval.reason else offered.get(approval.answer, offered["once"]))
        return approval

    async def after_plan(self) -> NextStep:
        options = _numbered(list(AFTER_PLAN.values()))
        async with self._one_at_a_time:
            answer = await self._screen.ask(Question(CARRY_OUT, options, _hint("what to change"), True))
        return step_after_plan(answer or "")

    async def ask(self, question: str, options: tuple[str, ...]) -> str | None:
        """An option, or whatever is typed."""
        numbered = _numbered(options)
        async with self._one_at_a_time:
            self._screen.show(blocks.styled(f"\n{question}", "bold yellow"))
            answer = await self._screen.ask(Question("", numbered, "a number, or your own words" if options else ""))
        if answer is not None:
            answer = numbered.get(answer, answer)
            self._confirm(answer)
        return answer

    async def pick(self, title: str, labels: Sequence[str], *, current: str | None = None) -> int | None:
        """The index of the chosen label. From ten labels on, a digit may be the start of a number."""
        numbered = _numbered([f"{label} (in use)" if label == current else label for label in labels])
        async with self._one_at_a_time:
            answer = await self._screen.ask(Question(title, numbered, "a number", len(labels) < 10))
        if answer is not None and answer in numbered:
            return int(answer) - 1
        self._screen.show(blocks.notice("Nothing was chosen."))
        return None

    def _confirm(self, answer: str) -> None:
        self._screen.show(blocks.styled(f"  → {answer}", "cyan"))


def _numbered(labels: Sequence[str]) -> dict[str, str]:
    return {str(number): label for number, label in enumerate(labels, 1)}


def _hint(words: str) -> str:
    return f"a number, or type {words}"
