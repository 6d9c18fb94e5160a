"""Seeded choices that are the same on every Python."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

_MASK = 2**64 - 1


class Dice:
    """SplitMix64."""

    def __init__(self, seed: int) -> None:
        self._state = seed & _MASK
        self.calm = False
        """The faults have stopped."""

    def below(self, limit: int) -> int:
        self._state = mixed = (self._state + 0x9E3779B97F4A7C15) & _MASK
        mixed = ((mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9) & _MASK
        mixed = ((mixed ^ mixed >> 27) * 0x94D049BB133111EB) & _MASK
        return (mixed ^ mixed >> 31) % limit

    def chance(self, probability: float) -> bool:
        return self.below(1_000_000) < probability * 1_000_000

    def fault(self, probability: float) -> bool:
        """Like `chance`, but never once the faults have stopped."""
        return not self.calm and self.chance(probability)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def weighted(self, rows: Sequence[tuple[int, T]]) -> T:
        roll = self.below(sum(weight for weight, _ in rows))
        for weight, option in rows:
            if (roll := roll - weight) < 0:
                return option
        raise ValueError("weights cannot be negative")
