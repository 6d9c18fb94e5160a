"""Where the hunks of a patch fit a file. They are found as `edit` finds its text, but only as whole lines."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise

from fc_agent.features.files.advice import advice
from fc_agent.features.files.document import Splice
from fc_agent.features.files.matching import FINDERS
from fc_agent.features.files.patch_format import Hunk
from fc_agent.runtime.tool import ToolError


def splices_for(name: str, view: str, hunks: Sequence[Hunk]) -> list[Splice]:
    # With a line end on both sides of every line, a match that has both is made of whole lines.
    lacks_last_end = view[-1:] not in ("", "\n")
    text = f"\n{view}\n" if lacks_last_end else f"\n{view}"
    found, cursor = [], 0
    to_come = Counter(tuple(hunk.old) for hunk in hunks)
    for hunk in hunks:
        for anchor in hunk.anchors:
            cursor = _line_with(name, text, anchor, cursor)
        found.append(_place(name, text, hunk, cursor, to_come[tuple(hunk.old)]))
        to_come[tuple(hunk.old)] -= 1
        cursor = found[-1].end - 1
    # The line end before a line in `text` has the offset that the line itself has in `view`.
    splices = sorted((Splice(start, end - 1, new[1:]) for start, end, new in found), key=lambda each: each[:2])
    if any(one.end > other.start for one, other in pairwise(splices)):
        raise ToolError(f"Two hunks for {name} overlap. Make them one.")
    return _without_last_end(splices, len(view)) if lacks_last_end else splices


def _line_with(name: str, text: str, anchor: str, cursor: int) -> int:
    """The offset of the line end before the next line that is, or else holds, `anchor`. Hunks may share one."""
    for find in FINDERS:
        if whole := next(find(text[cursor:], f"\n{anchor}\n", "", overlapping=False), None):
            return cursor + whole.start
    if (found := text.find(anchor, cursor)) >= 0:
        return text.rfind("\n", 0, found)
    if anchor in text:
        return cursor
    raise ToolError(f"{name} has no line {anchor[:200]!r}. After @@, put a line of the file or nothing.")


def _place(name: str, text: str, hunk: Hunk, cursor: int, alike: int) -> Splice:
    """`alike` hunks, this one among them, have yet to find these same lines."""
    old, new = ("".join(f"\n{line}" for line in lines) + "\n" for lines in (hunk.old, hunk.new))
    if not hunk.old:
        below = text.find("\n", cursor + 1) if hunk.anchors and not hunk.at_end else -1
        return Splice(below, below + 1, new) if below >= 0 else Splice(len(text) - 1, len(text), new)
    for start in dict.fromkeys((cursor, cursor if hunk.anchors else 0)):  # Hunks may come out of order.
        for find in FINDERS:
            matches = (
                Splice(start + each.start, start + each.end, each.text)
                for each in find(text[start:], old, new, overlapping=True)
                if not hunk.at_end or start + each.end == len(text)
            )
            fits = list(islice(matches, 1 if hunk.anchors else alike + 1))
            if len(fits) > alike:
                lines = ", ".join(str(text.count("\n", 0, each.start + 1)) for each in fits)
                raise ToolError(
                    f"A hunk fits {name} in more than one place, such as lines {lines}. Add lines of context, or name "
                    "its function after @@."
                )
            if fits:
                return fits[0]
    wanted = "\n".join(hunk.old)
    raise ToolError(f"The hunk with {hunk.old[0][:200]!r} was not found in {name}. {advice(text[1:], wanted)}")


def _without_last_end(splices: list[Splice], size: int) -> list[Splice]:
    """A file that did not end its last line still does not."""
    inside = [each for each in splices if each.end <= size]
    if not (last := splices[len(inside) :]):
        return inside
    text = "\n" * (last[0].start > size) + "".join(each.text for each in last)
    return [*inside, Splice(min(last[0].start, size), size, text.removesuffix("\n"))]
