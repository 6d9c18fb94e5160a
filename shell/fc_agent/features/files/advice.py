"""What to tell a model whose text was not found: the nearest lines, and any character there that deceives the eye."""

import re
import unicodedata
from collections import Counter, defaultdict
from heapq import nlargest

_WORD = re.compile(r"\w+")
_SHOWN_LINES = 30
_SHOWN_LINE_CHARS = 300
_SEARCHED_CHARS = 1_000_000


def advice(view: str, old: str) -> str:
    begin = _promising_start(view, old)
    lines = view[begin : begin + _SEARCHED_CHARS].removesuffix("\n").split("\n")
    row = _nearest_row(lines, old)
    if row is None:
        return "No line is close to it. Read the file and copy the text from there."
    start = max(0, row - 2)
    nearest = numbered(lines[start : row + old.count("\n") + 3], view.count("\n", 0, begin) + start + 1)
    odd = odd_characters("".join(lines[row : row + old.count("\n") + 1]), old)
    return f"{odd}The nearest lines follow; copy from them, without the line numbers.\n{nearest}"


def numbered(lines: list[str], first: int) -> str:
    return "\n".join(
        f"{number}\t{line[:_SHOWN_LINE_CHARS]}{' [line cut]' if len(line) > _SHOWN_LINE_CHARS else ''}"
        for number, line in enumerate(lines[:_SHOWN_LINES], first)
    )


def odd_characters(real: str, given: str) -> str:
    """Names the characters beyond ASCII that only one side has, if they are so few that they may pass unnoticed."""
    sentences = ""
    for who, one, other in (("The real text", real, given), ("Yours", given, real)):
        odd = sorted(each for each in set(one) - set(other) if not each.isascii())
        if 0 < len(odd) <= 4:
            names = (f"U+{ord(each):04X} {unicodedata.name(each, '')}".strip() for each in odd)
            sentences += f"{who} has {', '.join(names)}, and the other does not. "
    return sentences


def _promising_start(view: str, old: str) -> int:
    """Of a very large file, only the part around the first line or word in common is looked at."""
    if len(view) <= _SEARCHED_CHARS:
        return 0
    parts = [*nlargest(5, map(str.strip, old.split("\n")), key=len), *nlargest(5, _WORD.findall(old), key=len)]
    found = next((place for part in parts if part and (place := view.find(part)) >= 0), 0)
    return view.rfind("\n", 0, max(0, found - _SEARCHED_CHARS // 2)) + 1


def _nearest_row(lines: list[str], old: str) -> int | None:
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
