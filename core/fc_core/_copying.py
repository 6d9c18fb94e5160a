"""`attrs.evolve` at half the price, for the few classes that every event copies."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

from attrs import fields

T = TypeVar("T")


@cache
def _layout(cls: Any) -> tuple[Callable[[Any], tuple[Any, ...]], dict[str, int]]:
    names = [each.name for each in fields(cls)]
    return attrgetter(*names), {name: index for index, name in enumerate(names)}


def changed(value: T, **changes: Any) -> T:
    """For a class of two or more fields, all positional."""
    cls: Any = type(value)
    read, places = _layout(cls)
    values = list(read(value))
    for name, new in changes.items():
        values[places[name]] = new
    copy: T = cls(*values)
    return copy
