"""CPU time of the terminal for a long code block and a long diff, at two sizes. Linear work doubles."""

import time

from fc_agent.base.diff import unified
from fc_agent.cli.terminal import blocks
from fc_agent.cli.terminal.narrator import Paragraphs
from fc_agent.cli.terminal.rendering import ansi_lines
from fc_agent.cli.terminal.screen import Prose


def code_block(deltas: int) -> None:
    paragraphs = Paragraphs()
    paragraphs.feed("```python\n")
    for number in range(deltas):
        paragraphs.feed(("value", " = ", "call", "(", "1", ", ", "2", ")", " ", "\n")[number % 10])
        assert paragraphs.visible
    ansi_lines(Prose(paragraphs.unfinished), 100)


def diff(lines: int) -> None:
    old = [f"line {number}" for number in range(lines)]
    new = [line + "!" * (number % 2) for number, line in enumerate(old)]
    ansi_lines(blocks.patch("\n".join(unified(old, new))), 100)


if __name__ == "__main__":
    for work, size in ((code_block, 50_000), (code_block, 100_000), (diff, 5_000), (diff, 10_000)):
        start = time.process_time()
        work(size)
        print(f"{work.__name__:<11}{size:>8,}  {time.process_time() - start:.2f} s")
