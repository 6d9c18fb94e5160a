"""`attrs.evolve` at a tenth of the price, for the few classes that every event copies."""

from typing import Any, TypeVar

T = TypeVar("T")
_set = object.__setattr__


def changed(value: T, **changes: Any) -> T:
    """For a class without slots, converters or validators."""
    copy = object.__new__(type(value))
    _set(copy, "__dict__", value.__dict__ | changes)
    return copy
