"""Turns blocks into lines of ANSI text. The 16 standard colours follow the user's own theme."""

import re
from collections.abc import Iterable
from io import StringIO
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement
from rich.syntax import Syntax
from rich.text import Text
from rich.theme import Theme

from fc_agent.cli.terminal.blocks import styled
from fc_agent.cli.terminal.screen import Block
from fc_agent.views.printing import inert

# rich would drop `List<int>` as HTML, and an entity could spell a control character.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable("entity")
_THEME = Theme({"markdown.code": "cyan"})
_PADDING = re.compile(r"(?<! ) ++(?=(?: |\x1b\[[0-9;]*m)*$)")
"""rich fills lines with spaces, which would wrap into blank rows when the window narrows."""


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        highlighted = Syntax(code, self.lexer_name, theme="ansi_dark").highlight(code)
        highlighted.rstrip()
        yield highlighted


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
    }

    def __init__(self, source: str) -> None:
        super().__init__("", hyperlinks=False)  # So that a link shows where it leads.
        self.parsed = _PARSER.parse(inert(source))


def ansi_lines(block: Block, width: int) -> list[str]:
    console = Console(
        file=(file := StringIO()), width=width, height=25, force_terminal=True, color_system="standard", theme=_THEME
    )
    if isinstance(block, Text):
        console.print(block, soft_wrap=bool(block.no_wrap))  # The terminal wraps code, so it can be copied whole.
    elif block.is_reasoning:
        console.print(styled(block.source.strip(), "dim italic"))
    else:
        console.print(_Markdown(block.source))
    lines = file.getvalue().removesuffix("\n").split("\n")
    if isinstance(block, Text):
        return [line.rstrip(" ") for line in lines]
    lines = [_PADDING.sub("", line) for line in lines]

    def first_filled(numbers: Iterable[int]) -> int | None:
        return next((each for each in numbers if Text.from_ansi(lines[each]).plain.strip()), None)

    first, last = first_filled(range(len(lines))), first_filled(reversed(range(len(lines))))
    return [] if first is None or last is None else ["", *lines[first : last + 1]]
