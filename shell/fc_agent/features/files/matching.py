"""Finding the text that an edit means: exactly, then apart from whitespace, and failing that what is nearest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from heapq import nlargest
from itertools import islice, pairwise

from fc_agent.features.files.document import Splice

_BLANKS = re.compile(r"[ \t]+")
_WORD = re.compile(r"\w+")


def exact_matches(view: str, old: str, new: str, *, overlapping: bool) -> Iterator[Splice]:
    return (Splice(start, start + len(old), new) for start in _find_all(view, old, 1 if overlapping else len(old)))


def tolerant_matches(view: str, old: str, new: str, *, overlapping: bool) -> Iterator[Splice]:
    """Matches that differ in indentation, trailing blanks or the length of a gap, with `new` indented to fit."""
    if not old.strip():
        return
    lines = view.split("\n")
    haystack = _squeeze("\n " + view.replace("\n", " \n ") + " ")
    needle = _squeeze(old.replace("\n", " \n "))
    if needle.startswith(" \n"):
        needle = needle[1:]
    if old.endswith("\n"):
        needle = needle[:-1]
    # Indented text begins a line: "    return" must not be found in "# return".
    anchor = "\n" if needle.startswith(" ") else ""
    file_has_tabs = view.count("\n\t") > view.count("\n ")
    row, row_start, counted_to, free_from = -1, 0, 0, 0
    for found in _find_all(haystack, anchor + needle, 1):
        start, end = found + len(anchor), found + len(anchor) + len(needle)
        if not start or _splits_word(haystack, start) or _splits_word(haystack, end):
            continue
        if start < free_from and not overlapping:
            continue
        next_row = row + haystack.count("\n", counted_to, start)
        row_start += sum(len(line) + 1 for line in lines[max(row, 0) : next_row])
        row, counted_to, free_from = next_row, start, end
        last_row = row + needle.count("\n")
        first = row_start + _column(lines[row], haystack, start)
        last = row_start + sum(len(line) + 1 for line in lines[row:last_row]) + _column(lines[last_row], haystack, end)
        yield Splice(first, last, reindent(view[first:last], old, new, bool(anchor), file_has_tabs))


def nearest_row(lines: list[str], old: str) -> int | None:
    """The index of the line at which `old` fits best, if any has something in common with it."""
    wanted = [line.strip() for line in old.split("\n")]
    offsets = {line: offset for offset, line in enumerate(wanted) if _WORD.search(line)}
    places = defaultdict(list)
    for row, line in enumerate(lines):
        if (stripped := line.strip()) in offsets:
            places[stripped].append(row)
    # Each line in common votes for a start, and the rarer it is the more it counts.
    votes: defaultdict[int, float] = defaultdict(float)
    for line, rows in places.items():
        for row in rows:
            votes[max(0, row - offsets[line])] += len(line) / len(rows)
    if votes:
        return max(votes, key=votes.__getitem__)
    longest = max(wanted, key=len)
    similar = _most_similar(lines, longest[:200])
    return None if similar is None else max(0, similar - wanted.index(longest))


def _most_similar(lines: list[str], wanted: str) -> int | None:
    """Shared fragments pick a shortlist, because difflib is too slow for every line of a large file."""
    from difflib import SequenceMatcher

    fragments = {part for word in _WORD.findall(wanted) for part in (word, word[:4], word[-4:])}
    shared: Counter[int] = Counter()
    for fragment in sorted(fragments, key=lambda part: (-len(part), part))[:12]:
        shared.update([row for row, line in enumerate(lines) if fragment in line])
    shortlist = nlargest(30, shared, key=shared.__getitem__)
    return max(shortlist, key=lambda row: SequenceMatcher(None, wanted, lines[row].strip()[:200]).ratio(), default=None)


def _find_all(text: str, part: str, step: int) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + step)


def _squeeze(text: str) -> str:
    return _BLANKS.sub(" ", text)


def _splits_word(text: str, offset: int) -> bool:
    return offset < len(text) and _WORD.fullmatch(text, offset - 1, offset + 1) is not None


def _column(line: str, haystack: str, offset: int) -> int:
    """The column in `line` of an offset into its padded and squeezed form."""
    squeezed_column = offset - haystack.rfind("\n", 0, offset) - 1
    unit = next(islice(re.finditer(r"[ \t]+|.", f" {line} "), squeezed_column, None), None)
    return len(line) if unit is None else max(0, unit.start() - 1)


_TAB = 4
"""Columns to a tab. Only ratios of widths matter, so the file's own tab stops do not."""


def reindent(found: str, old: str, new: str, starts_line: bool, file_has_tabs: bool) -> str:
    """`new`, indented as `found` is in place of `old`. Lines that it leaves as they were keep the file's spelling."""
    from difflib import SequenceMatcher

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
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old_lines, new_lines).get_opcodes():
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
