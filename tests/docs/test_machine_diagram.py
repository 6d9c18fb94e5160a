"""To regenerate the diagram, run this file with Python."""

import re
from pathlib import Path

from fc_core.machine import TRANSITIONS

PAGE = Path(__file__).parents[2] / "docs" / "machine.md"


def with_fresh_diagram(page):
    arrows = [
        f"    {source.value} --> {target.value}: {event.type}"
        for source, exits in TRANSITIONS.items()
        for event, target in exits.items()
    ]
    diagram = "\n".join(["```mermaid", "stateDiagram-v2", "    [*] --> idle", *arrows, "```"])
    fresh, count = re.subn(r"(?s)(?<=<!-- diagram -->\n).*(?=<!-- /diagram -->)", f"{diagram}\n", page)
    assert count == 1
    return fresh


def test_the_diagram_shows_the_machines_own_table():
    page = PAGE.read_text(encoding="utf-8")
    assert page == with_fresh_diagram(page), f"The diagram is stale. Run: python {__file__}"


if __name__ == "__main__":
    PAGE.write_text(with_fresh_diagram(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
