"""Questions that are asked before there is a session or a screen. They go to stderr."""

import os
from collections.abc import Sequence

import click

from fc_agent.views.printing import STDERR, one_row, text_line, write


def has_person() -> bool:
    return os.isatty(0) and os.isatty(STDERR)


def tell(text: str) -> None:
    write(STDERR, text_line(text))


def choose(title: str, labels: Sequence[str]) -> int:
    """The index of the chosen label. Ctrl-C or Ctrl-D ends the command."""
    tell("\n".join([title, *(f"{number:>3}. {one_row(label, 200)}" for number, label in enumerate(labels, 1))]))
    number: int = click.prompt("Number", type=click.IntRange(1, len(labels)), err=True)
    return number - 1
