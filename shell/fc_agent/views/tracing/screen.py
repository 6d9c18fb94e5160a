"""Where the reports are printed."""

import os
import shutil
from collections.abc import Iterable
from typing import NamedTuple

from fc_agent.views.printing import STDOUT, write


class Screen(NamedTuple):
    width: int
    colour: bool

    @classmethod
    def find(cls) -> "Screen":
        colour = os.isatty(STDOUT) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        return cls(shutil.get_terminal_size((120, 24)).columns, colour)

    def show(self, lines: Iterable[str]) -> bool:
        """The lines may hold colours, so whoever made them has made their text inert."""
        return write(STDOUT, "".join(f"{line}\n" for line in lines).encode(errors="replace"))


def paint(text: str, code: str, colour: bool) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if colour and code and text else text
