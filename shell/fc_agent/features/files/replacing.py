"""What an edit makes of a file's bytes, and how that is reported. It touches no disk."""

from collections.abc import Iterator
from itertools import chain, islice

from fc_agent.features.files.advice import advice, numbered
from fc_agent.features.files.document import Document, Splice
from fc_agent.features.files.matching import FINDERS, exact_matches, tolerant_matches
from fc_agent.runtime.tool import ToolError
from fc_agent.views.wording import counted
from fc_core.jsonvalue import JsonObject

_LISTED_MATCHES = 10


def replaced(name: str, data: bytes, arguments: JsonObject) -> tuple[bytes, str]:
    """The file's new bytes, and what to tell the model."""
    document = Document.parse(data)
    if document is None:
        raise ToolError(f"{name} is a binary file, which cannot be edited as text.")
    view, replace_all = document.view, arguments.get("replace_all", False)
    old, new = document.as_viewed(arguments["old_string"]), document.as_viewed(arguments["new_string"])
    if old == new:
        raise ToolError("old_string and new_string are the same, line ends aside, so there is nothing to change.")
    if view and not old:
        raise ToolError(f"old_string is empty, but {name} is not. Give the text to replace, or use write.")
    for find in FINDERS:
        matches = find(view, old, new, overlapping=not (replace_all and old))
        if first := list(islice(matches, _LISTED_MATCHES + 1)):
            break
    else:
        raise ToolError(f"old_string was not found in {name}. Nothing was changed. {advice(view, old)}")
    if len(first) > 1 and not replace_all:
        raise ToolError(
            f"old_string matches more than once in {name}, at {_places(view, first)}. Nothing was changed. "
            "Add neighbouring lines to single one out, or set replace_all."
        )
    count = 0

    def counting() -> Iterator[Splice]:
        """There may be too many matches for a list."""
        nonlocal count
        for splice in chain(first, matches):
            count += 1
            yield splice

    if (edited := document.spliced(counting())) == data:
        raise ToolError(f"{name} already reads like new_string. To change its spaces or quotes, copy them exactly.")
    report = f"Edited {name}: {counted(count, 'replacement')}, at {_places(view, first)}."
    if find is exact_matches:
        return edited, report
    how = (
        "whitespace, so the file's indentation was"
        if find is tolerant_matches
        else "quotes, dashes or spaces, so the file's were"
    )
    return edited, f"{report} old_string differed in {how} kept. It now reads:\n{_lines_after(view, first[0])}"


def _lines_after(view: str, splice: Splice) -> str:
    start, end, text = splice
    line_end = view.find("\n", end)
    lines = view[view.rfind("\n", 0, start) + 1 : start] + text + view[end : len(view) if line_end < 0 else line_end]
    return numbered(lines.split("\n"), view.count("\n", 0, start) + 1)


def _places(view: str, splices: list[Splice]) -> str:
    numbers = ", ".join(str(view.count("\n", 0, splice.start) + 1) for splice in splices[:_LISTED_MATCHES])
    more = " and more" if len(splices) > _LISTED_MATCHES else ""
    return f"{'line' if len(splices) == 1 else 'lines'} {numbers}{more}"
