"""Searches a short name with somebody else's regular expression, in bounded time.

`re` backtracks and cannot be interrupted, so `(.*)*!` would hold the whole process. Here `re` only parses the pattern
and tests single characters. Each part of the pattern takes the set of places that the parts before it can reach, so
no place is tried twice for the sake of another way to get there.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

_MAX_STEPS = 20_000


class _UndecidedError(Exception):
    pass


@lru_cache(maxsize=4096)
def may_match(pattern: str, name: str) -> bool:
    """As `re.search`, but true when in doubt: a guard that runs too often is better than one that is lost."""
    tree = _parser.parse(pattern)
    try:
        return bool(_Search(name).after(tree, set(range(len(name) + 1)), tree.state.flags))
    except (_UndecidedError, RecursionError):
        return True


class _Search:
    def __init__(self, name: str) -> None:
        self._name, self._steps = name, 0

    def after(self, parts: Iterable[tuple[Any, Any]], places: set[int], flags: int) -> set[int]:
        """Where a match of these parts can end, if it starts at one of `places`."""
        self._spend(1)
        for kind, value in parts:
            if not places:
                break
            self._spend(len(places))
            places = self._after_one(kind, value, places, flags)
        return places

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise _UndecidedError

    def _after_one(self, kind: Any, value: Any, places: set[int], flags: int) -> set[int]:
        match kind.name:
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN" | "AT" | "FAILURE":
                test = _single(kind, tuple(value) if isinstance(value, list) else value, flags)
                return {found.end() for place in places if (found := test.match(self._name, place))}
            case "BRANCH":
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
                for _ in range(min(least, len(self._name) + 1)):  # More rounds than that can only match nothing.
                    places = self.after(inner, places, flags)
                reached, rounds = set(places), least
                while places and rounds < most:
                    places, rounds = self.after(inner, places, flags) - reached, rounds + 1
                    reached |= places
                return reached
            case _:  # A back-reference or an atomic group depends on the way taken.
                raise _UndecidedError


@lru_cache(maxsize=1024)
def _single(kind: Any, value: Any, flags: int) -> re.Pattern[str]:
    compiled: re.Pattern[str] = _compiler.compile(_parser.SubPattern(_parser.State(), [(kind, value)]), flags)
    return compiled
