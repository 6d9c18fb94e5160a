"""Finding the text that an edit means: exactly, then apart from whitespace, and failing that what is nearest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from heapq import nlargest
from itertools import islice

from fc_agent.features.files.document import Splice
from fc_agent.features.files.indenting import reindent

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
