"""Tells a program's options from its operands, as getopt does."""

from collections.abc import Collection
from typing import NamedTuple


class Arguments(NamedTuple):
    options: list[tuple[str, str | None]]
    """Each as `-x` or `--name`, with its value if it has one."""
    operands: list[str]

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)


def split_arguments(words: list[str], valued: str, valued_long: Collection[str] = ()) -> Arguments:
    """`valued` are the short options that take a value. `valued_long` take the next word if they have no `=`."""
    options: list[tuple[str, str | None]] = []
    operands, rest = [], iter(words)
    for word in rest:
        if word == "--":
            operands += list(rest)
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            options.append((name, value if equals else next(rest, None) if name in valued_long else None))
        elif word.startswith("-") and word != "-":
            for at, letter in enumerate(word[1:], 2):
                if letter in valued:
                    options.append((f"-{letter}", word[at:] or next(rest, None)))
                    break
                options.append((f"-{letter}", None))
        else:
            operands.append(word)
    return Arguments(options, operands)
