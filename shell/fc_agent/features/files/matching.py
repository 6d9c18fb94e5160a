"""Finding the text that an edit means: exactly, then apart from whitespace, then apart from typography.

Each way takes time and memory in proportion to the file.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from fc_agent.features.files.document import Splice

_BLANKS = re.compile(r"[ \t]*")
_WORD = re.compile(r"\w+")
_TYPOGRAPHIC = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u00a0\u2007\u2009\u202f", " "),
}


def exact_matches(view: str, old: str, new: str, *, overlapping: bool) -> Iterator[Splice]:
    start = view.find(old)
    while start >= 0:
        yield Splice(start, start + len(old), new)
        start = view.find(old, start + (1 if overlapping else len(old)))


def tolerant_matches(view: str, old: str, new: str, *, overlapping: bool) -> Iterator[Splice]:
    """Matches that differ in indentation, trailing blanks or the length of a gap, with `new` indented to fit."""
    if not old.strip():
        return
    haystack = _squeeze(f"\n{view} ")
    needle = _squeeze(old)
    if needle.startswith(" \n"):
        needle = needle[1:]
    if old.endswith("\n"):
        needle = needle[:-1]
    # Indented text begins a line: "    return" must not be found in "# return".
    anchor = "\n" if needle.startswith(" ") else ""
    file_has_tabs = view.count("\n\t") > view.count("\n ")
    fitted = lru_cache(maxsize=64)(lambda found: reindent(found, old, new, bool(anchor), file_has_tabs))
    starts, ends, search_from = _Cursor(view, haystack), _Cursor(view, haystack), 1
    while (found := haystack.find(anchor + needle, search_from)) >= 0:
        start, end, search_from = found + len(anchor), found + len(anchor) + len(needle), found + 1
        if start > 1 and not (_splits_word(haystack, start) or _splits_word(haystack, end)):
            first, last = starts.offset_of(start), ends.offset_of(end)
            yield Splice(first, last, fitted(view[first:last]))
            search_from = search_from if overlapping else max(search_from, end - len(anchor))


def look_alike_matches(view: str, old: str, new: str, *, overlapping: bool) -> Iterator[Splice]:
    """Matches that differ in the shape of quotes, dashes or spaces. What `new` leaves alone keeps the file's shapes."""
    plain_view, plain_old = _plain(view), _plain(old)
    if (plain_view, plain_old) == (view, old):
        return
    find = exact_matches if plain_old in plain_view else tolerant_matches
    for start, end, text in find(plain_view, plain_old, new, overlapping=overlapping):
        yield Splice(start, end, _with_shapes(view[start:end], text))


FINDERS = (exact_matches, tolerant_matches, look_alike_matches)
"""The strictest first."""


def _plain(text: str) -> str:
    for fancy, plain in _TYPOGRAPHIC.items():
        text = text.replace(fancy, plain)
    return text


def _with_shapes(found: str, new: str) -> str:
    from fc_agent.base.diff import Matcher

    theirs, ours = (re.findall(r"\w+|\W", text) for text in (found, new))
    for start, new_start, size in Matcher([*map(_plain, theirs)], [*map(_plain, ours)]).get_matching_blocks():
        ours[new_start : new_start + size] = theirs[start : start + size]
    return "".join(ours)


def _squeeze(text: str) -> str:
    """One space for each gap, and one on both sides of each line end. A regex would hold every piece in memory."""
    text = text.replace("\t", " ").replace("\n", " \n ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text


def _splits_word(text: str, offset: int) -> bool:
    return offset < len(text) and _WORD.fullmatch(text, offset - 1, offset + 1) is not None


class _Cursor:
    """Carries rising offsets from the squeezed text back to the view. Both have the same characters, blanks aside."""

    def __init__(self, view: str, haystack: str) -> None:
        self._view, self._haystack = view, haystack
        self._in_view, self._in_haystack = 0, len(" \n")  # After the line end that was put in front.

    def offset_of(self, offset: int) -> int:
        to_pass = offset - self._in_haystack - self._haystack.count(" ", self._in_haystack, offset)
        self._in_haystack = offset
        while to_pass:
            start, self._in_view = self._in_view, self._in_view + to_pass
            to_pass = self._view.count(" ", start, self._in_view) + self._view.count("\t", start, self._in_view)
        gap = self._haystack[offset - 1] == " " and _BLANKS.match(self._view, self._in_view)
        return gap.end() if gap else self._in_view


_TAB = 4
"""Columns to a tab. Only ratios of widths matter, so the file's own tab stops do not."""


def reindent(found: str, old: str, new: str, starts_line: bool, file_has_tabs: bool) -> str:
    """`new`, indented as `found` is in place of `old`. Lines that it leaves as they were keep the file's spelling."""
    from fc_agent.base.diff import Matcher

    found_lines, old_lines, new_lines = found.split("\n"), old.split("\n"), new.split("\n")
    skipped = 0 if starts_line else 1  # A match that begins inside a line says nothing of that line's indentation.
    pairs = {
        row: (_indent(old_lines[row]), _indent(found_lines[row]))
        for row in range(skipped, len(old_lines))
        if old_lines[row].strip() or (row == len(old_lines) - 1 and old_lines[row])
    }
    indents = dict(reversed(pairs.values()))
    in_file = "".join(indents.values())
    tabs = "\t" in in_file if in_file else file_has_tabs
    scale = _scale(indents, [_indent(line) for line in new_lines[skipped:] if line.strip()], tabs)
    result: list[str] = []
    for kind, start, end, new_start, new_end in Matcher(old_lines, new_lines).get_opcodes():
        # The lines that these replace are the best guide to their indentation.
        nearby = indents | dict(pairs[row] for row in reversed(range(start, end)) if row in pairs)
        for row in range(new_start, new_end):
            source, line = start + row - new_start, new_lines[row]
            if kind == "equal" and (starts_line or (source == 0) == (row == 0)):
                line = found_lines[source]
            elif row >= skipped and line:
                line = _translate(_indent(line), nearby, scale, tabs) + line.lstrip(" \t")
            result.append(line)
    return "\n".join(result)


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _width(indent: str) -> int:
    return len(indent.expandtabs(_TAB))


def _scale(indents: dict[str, str], new_indents: list[str], tabs: bool) -> float:
    """Columns in the file for each of the model's."""
    widths = sorted((_width(given), _width(actual)) for given, actual in indents.items())
    for (given, actual), (next_given, next_actual) in pairwise(widths):
        if next_given > given and next_actual > actual:
            return (next_actual - actual) / (next_given - given)
    given_indents = [*indents, *new_indents]
    if "\t" in "".join(given_indents):
        return 0.5 if not tabs and widths and widths[0][0] == 2 * widths[0][1] > 0 else 1
    if not tabs or any(given == actual > 0 for given, actual in widths):
        return 1
    step = min((b - a for a, b in pairwise(sorted(set(map(_width, given_indents))))), default=_TAB)
    return _TAB / step if step in (2, 3, 8) else 1


def _translate(indent: str, known: dict[str, str], scale: float, tabs: bool) -> str:
    if indent in known:
        return known[indent]
    if not known:
        return indent
    nearest = min(known, key=lambda given: abs(_width(given) - _width(indent)))
    width = max(0, _width(known[nearest]) + round((_width(indent) - _width(nearest)) * scale))
    return "\t" * (width // _TAB) + " " * (width % _TAB) if tabs else " " * width
