"""Searches with somebody else's regular expression in a bounded number of steps, and answers as `re.search` would.

`re` backtracks and cannot be interrupted, so `(a+)+$` would hold the whole process. A timeout is no use either, since a
replay must decide the same. So the work is counted, and there are two ways to do it:

- The shape of the pattern and the length of the text give the most that `re` could need (`_worst_case`). For most
  patterns that is little, and `re` does the search.
- Otherwise `re` only tests single characters (`_Walk`). Each part of the pattern takes the set of places that the parts
  before it can reach, so no place is tried twice for the sake of another way to get there.

A linear-time library such as RE2 would refuse the look-aheads that real schemas use, and read some classes otherwise.
"""

import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, TypeAlias

_Parts: TypeAlias = Iterable[tuple[Any, Any]]
"""A pattern as `re` parses it."""

_STEPS_FOR_A_NAME = 20_000
_STEPS_FOR_A_VALUE = 1_000_000
_RE_STEPS_IN_ONE = 32
"""`re` runs in C, so about this many of its steps take as long as one of ours."""
_ENDLESS = 2**62
_SINGLE = ("LITERAL", "NOT_LITERAL", "ANY", "IN", "AT", "FAILURE")


class UndecidedError(ValueError):
    """The steps ran out. Whether the text fits the pattern is not known."""


@lru_cache(maxsize=4096)
def may_match(pattern: str, name: str) -> bool:
    """As `re.search`, but true when in doubt: a guard that runs too often is better than one that is lost."""
    try:
        return Searcher(_STEPS_FOR_A_NAME).finds(pattern, name)
    except UndecidedError:
        return True


class Searcher:
    """All its searches share one allowance of steps, so that many texts cannot add up to a long wait."""

    def __init__(self, steps: int = _STEPS_FOR_A_VALUE) -> None:
        self._left = steps
        self._costs: dict[tuple[str, int], int] = {}

    def finds(self, pattern: str, text: str) -> bool:
        """Raises `UndecidedError`."""
        if self._cost(pattern, text) > 50 + 4 * len(text):  # About what a walk takes.
            tree = _parsed(pattern)
            try:
                return bool(_Walk(text, self._spend).after(tree, range(len(text) + 1), tree.state.flags))
            except (_CannotWalkError, RecursionError):
                pass
        self.afford(pattern, text)
        return bool(re.search(pattern, text))

    def afford(self, pattern: str, text: str) -> None:
        """Raises `UndecidedError` unless there are steps enough to leave this search to `re`."""
        if not self._spend(self._cost(pattern, text)):
            raise UndecidedError(
                f"checking {len(text):,} characters against the pattern {pattern!r:.100} would take too long"
            )

    def _spend(self, steps: int) -> bool:
        self._left -= steps
        return self._left >= 0

    def _cost(self, pattern: str, text: str) -> int:
        """The most that `re` could need, in our steps."""
        key = (pattern, len(text))
        if key not in self._costs:
            self._costs[key] = _cost_of_search(_parsed(pattern), len(text)) if self._spend(len(pattern)) else _ENDLESS
        return self._costs[key]


@lru_cache(maxsize=512)
def _parsed(pattern: str) -> Any:
    return _parser.parse(pattern)


# What `re` could need


def _cost_of_search(tree: Any, length: int) -> int:
    try:
        steps, ends = _worst_case(tree, length)
    except RecursionError:
        return _ENDLESS
    is_anchored = tree.data[:1] == [(_parser.AT, _parser.AT_BEGINNING)] and not tree.state.flags & re.MULTILINE
    starts = 1 if is_anchored else length + 1
    copying: int = 1 + tree.state.groups // 16  # A step may save the places of all groups.
    return 2 + (length + starts * (steps + ends) * copying) // _RE_STEPS_IN_ONE


def _worst_case(parts: _Parts, length: int) -> tuple[int, int]:
    """From one place: the most steps spent in these parts, and the most ways to get through them to what follows."""
    steps, ways = 1, 1
    for kind, value in parts:
        its_steps, its_ways = _worst_case_of_one(kind.name, value, length)
        steps, ways = min(steps + ways * its_steps, _ENDLESS), min(ways * its_ways, _ENDLESS)
    return steps, ways


def _worst_case_of_one(kind: str, value: Any, length: int) -> tuple[int, int]:
    match kind:
        case _ if kind in _SINGLE:
            return _steps_for(value), 1
        case "GROUPREF":
            return length + 1, 1
        case "BRANCH":
            branches = [_worst_case(branch, length) for branch in value[1]]
            return sum(steps for steps, _ in branches), sum(ways for _, ways in branches)
        case "SUBPATTERN":
            return _worst_case(value[-1], length)
        case "ASSERT" | "ASSERT_NOT" | "ATOMIC_GROUP":
            return _worst_case(value if kind == "ATOMIC_GROUP" else value[-1], length)[0], 1
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            least, most, inner = value
            (steps, ways), shortest = _worst_case(inner, length), inner.getwidth()[0]
            rounds = min(most, length // shortest + 1 if shortest else least + length + 1)
            if ways == 1:
                return 1 + rounds * steps, 1 + max(rounds - least, 0)
            tries = sum(ways**each for each in range(rounds)) if rounds < 62 else _ENDLESS
            return 1 + tries * steps, 1 + tries * ways
        case _:
            return _ENDLESS, _ENDLESS


def _steps_for(single: Any) -> int:
    """`re` may have to go through a long class of characters range by range."""
    return 1 + len(single) // 16 if isinstance(single, list) else 1


# Searching without backtracking


class _CannotWalkError(Exception):
    pass


class _Walk:
    def __init__(self, text: str, spend: Callable[[int], bool]) -> None:
        self._text, self._spend = text, spend

    def after(self, parts: _Parts, places: Collection[int], flags: int) -> Collection[int]:
        """Where a match of these parts can end, if it starts at one of `places`."""
        self._take(1)
        for kind, value in parts:
            if not places:
                break
            self._take(len(places) * _steps_for(value))
            places = self._after_one(kind, value, places, flags)
        return places

    def _take(self, steps: int) -> None:
        if not self._spend(steps):
            raise _CannotWalkError

    def _after_one(self, kind: Any, value: Any, places: Collection[int], flags: int) -> Collection[int]:
        match kind.name:
            case name if name in _SINGLE:
                test = _single(kind, tuple(value) if isinstance(value, list) else value, flags)
                return {found.end() for place in places if (found := test.match(self._text, place))}
            case "BRANCH":
                self._take(len(places) * len(value[1]))
                return {end for branch in value[1] for end in self.after(branch, places, flags)}
            case "SUBPATTERN":
                _, added, removed, inner = value
                return self.after(inner, places, (flags | added) & ~removed)
            case "ASSERT" | "ASSERT_NOT":
                direction, inner = value
                back, wanted = inner.getwidth()[0] if direction < 0 else 0, kind.name == "ASSERT"
                return {at for at in places if bool(at >= back and self.after(inner, {at - back}, flags)) == wanted}
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, inner = value
                for _ in range(min(least, len(self._text) + 1)):  # More rounds than that can only match nothing.
                    places = self.after(inner, places, flags)
                reached, rounds = set(places), least
                while places and rounds < most:
                    places, rounds = set(self.after(inner, places, flags)) - reached, rounds + 1
                    reached |= places
                return reached
            case _:  # A back-reference or an atomic group depends on the way taken.
                raise _CannotWalkError


@lru_cache(maxsize=1024)
def _single(kind: Any, value: Any, flags: int) -> re.Pattern[str]:
    compiled: re.Pattern[str] = _compiler.compile(_parser.SubPattern(_parser.State(), [(kind, value)]), flags)
    return compiled
