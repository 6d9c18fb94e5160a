"""To regenerate the diagrams, run this file with Python."""

import re
from pathlib import Path

from fc_core.machine import TRANSITIONS
from fc_core.state import STAGES

PAGE = Path(__file__).parents[2] / "docs" / "machine.md"


def diagram(table):
    arrows = [
        f"    {source.name.lower()} --> {target.name.lower()}: {event.type}"
        for source, exits in table.items()
        for event, target in exits.items()
    ]
    return "\n".join(["```mermaid", "stateDiagram-v2", f"    [*] --> {next(iter(table)).name.lower()}", *arrows, "```"])


def with_fresh_diagrams(page):
    for name, table in {"phases": TRANSITIONS, "stages": STAGES}.items():
        page, count = re.subn(rf"(?s)(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)", f"{diagram(table)}\n", page)
        assert count == 1
    return page


def test_the_diagrams_show_the_machines_own_tables():
    page = PAGE.read_text(encoding="utf-8")
    assert page == with_fresh_diagrams(page), f"A diagram is stale. Run: python {__file__}"


if __name__ == "__main__":
    PAGE.write_text(with_fresh_diagrams(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
