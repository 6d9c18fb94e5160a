"""Turns blocks into lines of ANSI text. The 16 standard colours follow the user's own theme."""

import re
from collections.abc import Iterable
from io import StringIO
from itertools import accumulate

from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text
from rich.theme import Theme

from fc_agent.cli.terminal.blocks import LINE_NUMBER, styled
from fc_agent.cli.terminal.screen import Block

_THEME = Theme({"markdown.code": "cyan", LINE_NUMBER: "dim"})
_PADDING = re.compile(r"(?<! ) ++(?=(?: |\x1b\[[0-9;]*m)*$)")
"""rich fills lines with spaces, which would wrap into blank rows when the window narrows."""


def ansi_lines(block: Block, width: int) -> list[str]:
    console = Console(
        file=(file := StringIO()), width=width, height=25, force_terminal=True, color_system="standard", theme=_THEME
    )
    if isinstance(block, Text):
        # The terminal itself wraps commands and their output, so that a line can be copied whole.
        console.print(_with_diffs_wrapped(block, width), soft_wrap=bool(block.no_wrap))
    elif block.is_reasoning:
        console.print(styled(block.source.strip(), "dim italic"))
    else:
        from fc_agent.cli.terminal.markdown import ModelsMarkdown  # The prompt need not wait for its parser.

        console.print(ModelsMarkdown(block.source))
    lines = file.getvalue().removesuffix("\n").split("\n")
    if isinstance(block, Text):
        return [line.rstrip(" ") for line in lines]
    lines = [_PADDING.sub("", line) for line in lines]

    def first_filled(numbers: Iterable[int]) -> int | None:
        return next((each for each in numbers if Text.from_ansi(lines[each]).plain.strip()), None)

    first, last = first_filled(range(len(lines))), first_filled(reversed(range(len(lines))))
    return [] if first is None or last is None else ["", *lines[first : last + 1]]


def _with_diffs_wrapped(block: Text, width: int) -> Text:
    if not any(span.style == LINE_NUMBER for span in block.spans):
        return block
    rows = []
    for row in block.split("\n", allow_blank=True):
        if margin := next((span.end + 1 for span in row.spans if span.style == LINE_NUMBER), 0):  # With the + or -.
            row.expand_tabs(8)
        if not margin or row.cell_len <= width:
            rows.append(row)
            continue
        pieces = chop_cells(row.plain[margin:], max(width - margin, 10))
        first, *rest = row.divide([margin + end for end in accumulate(map(len, pieces[:-1]))])
        rows += [first, *(Text(" " * margin) + piece for piece in rest)]
    return Text("\n").join(rows)
