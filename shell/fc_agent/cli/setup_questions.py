"""Questions that are asked before there is a session or a screen. They go to stderr."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from fc_agent.base.errors import SettingsError
from fc_agent.views.printing import STDERR, inert, one_row, text_line, write


def has_person() -> bool:
    return os.isatty(0) and os.isatty(STDERR)


def tell(text: str) -> None:
    write(STDERR, text_line(text))


def choose(title: str, labels: Sequence[str]) -> int:
    """The index of the chosen label. Ctrl-C or Ctrl-D ends the command."""
    tell("\n".join([title, *(f"{number:>3}. {one_row(label, 200)}" for number, label in enumerate(labels, 1))]))
    number: int = click.prompt("Number", type=click.IntRange(1, len(labels)), err=True)
    return number - 1


def confirm_replay(folder: Path, what: str) -> None:
    """Raises unless the person agrees that the recording does `what`."""
    question = (
        f"{folder} is a recording. This {what}, with your rights and under the recording's permissions, not "
        "yours.\nRun it only if you would run a script from its author. Run it? [y/N] "
    )
    write(STDERR, inert(question).encode(errors="replace"))
    if os.read(0, 4096).strip().lower() not in (b"y", b"yes"):
        raise SettingsError(f"Nothing ran. To see what it would do, read the files in {folder}.")
