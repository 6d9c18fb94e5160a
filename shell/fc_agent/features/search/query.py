"""What a call of `grep` asks for, and what either of its two engines answers."""

from typing import NamedTuple

from attrs import Factory, define


class Query(NamedTuple):
    pattern: str
    ignore_case: bool
    multiline: bool
    before: int
    after: int
    matches: int
    """How many matching lines are wanted with their text. The rest are only counted."""


@define
class Findings:
    """Filled as the search goes, so that what was found outlives a time limit. Paths are absolute."""

    counts: dict[str, int] = Factory(dict)
    """Of each file that was searched, how many lines match."""
    rows: dict[str, list[tuple[int, bool, str]]] = Factory(dict)
    """Line number, whether the line matches, and its text."""
    skipped: dict[str, str] = Factory(dict)
    """Why each of these files was not searched."""
    folders: set[str] = Factory(set)
    is_incomplete: bool = False
    """Some files could not be opened, and it is not known which."""
