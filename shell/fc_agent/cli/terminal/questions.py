"""Puts approvals and choices to the person, one at a time."""

from collections.abc import Sequence
from typing import Literal

import trio
from rich.text import Text

from fc_agent.cli.terminal import blocks
from fc_agent.cli.terminal.screen import Question, Screen
from fc_core.policies import Approval

_APPROVALS = {"y": "Yes, once", "s": "Yes, for this session", "p": "Yes, for this project", "n": "No"}
_ANSWERS: dict[str, Literal["once", "session", "project", "no"]] = {
    **dict.fromkeys(("y", "yes"), "once"),
    **dict.fromkeys(("s", "session"), "session"),
    **dict.fromkeys(("p", "project"), "project"),
    **dict.fromkeys(("n", "no"), "no"),
}


class Questions:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._one_at_a_time = trio.StrictFIFOLock()

    async def approve(self, preview: Text, reason: str) -> Approval:
        async with self._one_at_a_time:
            self._screen.show(preview)
            self._screen.show(blocks.styled(f"This needs approval: {reason}.", "yellow"))
            answer = await self._screen.ask(Question("Allow it?", _APPROVALS, "a letter, or what to do instead"))
        if answer is None:
            return Approval("no")
        known = _ANSWERS.get(answer.lower())
        self._confirm(_APPROVALS[answer[0].lower()] if known else f"No: {answer}")
        return Approval(known) if known else Approval("no", f"They said: {answer}")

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

    async def pick(self, title: str, labels: Sequence[str]) -> int | None:
        """The index of the chosen label."""
        numbered = _numbered(labels)
        async with self._one_at_a_time:
            answer = await self._screen.ask(Question(title, numbered, "a number"))
        if answer is not None and answer in numbered:
            return int(answer) - 1
        self._screen.show(blocks.notice("Nothing was chosen."))
        return None

    def _confirm(self, answer: str) -> None:
        self._screen.show(blocks.styled(f"  → {answer}", "cyan"))


def _numbered(labels: Sequence[str]) -> dict[str, str]:
    return {str(number): label for number, label in enumerate(labels, 1)}
