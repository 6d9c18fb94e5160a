"""Comparing two texts in about linear time. `difflib` alone is quadratic when the changes are many and scattered."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher

_WINDOW = 100
"""The most items of each side that `difflib` is given at once."""


class Matcher(SequenceMatcher[str]):
    """Items that occur once on each side cut the work into short stretches. The diff may not be minimal."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        for a, b, size in _matches(self._old, self._new):
            if blocks and (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size) == (a, b):
                blocks[-1] = blocks[-1]._replace(size=blocks[-1].size + size)
            elif size:
                blocks.append(Match(a, b, size))
        return [*blocks, Match(len(self._old), len(self._new), 0)]


def unified(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """The hunks of a unified diff of these lines."""
    for group in Matcher(old, new).get_grouped_opcodes():
        yield f"@@ -{_span(group[0][1], group[-1][2])} +{_span(group[0][3], group[-1][4])} @@"
        for kind, start, end, new_start, new_end in group:
            yield from ((" " if kind == "equal" else "-") + line for line in old[start:end])
            if kind != "equal":
                yield from ("+" + line for line in new[new_start:new_end])


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _matches(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    a = b = 0
    for next_a, next_b in _anchors(old, new) if max(len(old), len(new)) > _WINDOW else ():
        yield from _between(old, new, a, next_a, b, next_b)
        yield next_a, next_b, 1
        a, b = next_a + 1, next_b + 1
    yield from _between(old, new, a, len(old), b, len(new))


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The longest series of unique items that both sides have in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {item: b for b, item in enumerate(new) if in_new[item] == 1 == in_old[item]}
    ends: list[tuple[int, int]] = []
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((a, places[item]) for a, item in enumerate(old) if item in places):
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    series, last = [], ends[-1] if ends else None
    while last:
        series.append(last)
        last = previous[last]
    return series[::-1]


def _between(
    old: Sequence[str], new: Sequence[str], a: int, a_end: int, b: int, b_end: int
) -> Iterator[tuple[int, int, int]]:
    tail = 0
    while a < a_end and b < b_end and old[a_end - 1] == new[b_end - 1]:
        a_end, b_end, tail = a_end - 1, b_end - 1, tail + 1
    while a < a_end and b < b_end:
        if old[a] == new[b]:
            yield a, b, 1
            a, b = a + 1, b + 1
            continue
        left, right = old[a : min(a + _WINDOW, a_end)], new[b : min(b + _WINDOW, b_end)]
        *blocks, _ = SequenceMatcher(None, left, right).get_matching_blocks()
        yield from ((a + block.a, b + block.b, block.size) for block in blocks)
        # Going on from the last match keeps the sides in step, unless that gains too little.
        done = (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size) if blocks else (0, 0)
        a, b = (a + done[0], b + done[1]) if sum(done) >= _WINDOW // 2 else (a + len(left), b + len(right))
    yield a_end, b_end, tail
