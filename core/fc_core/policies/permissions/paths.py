"""Path patterns, as in `.gitignore`, matched one name at a time.

All the patterns of a list share one tree, and a path is a walk through it. So nothing backtracks, a thousand rules
cost little more than one, and whoever searches a disk can tell in which folders no pattern could match.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

_TOKEN = re.compile(r"\\.|\*+|\?|\[[!^]?[^\]/]{1,255}\]|.", re.DOTALL)


class Places(NamedTuple):
    workspace: str
    project: str
    home: str
    added: tuple[str, ...] = ()
    """Folders that count as a part of the workspace."""


class Node:
    """A place in the tree of patterns."""

    def __init__(self, is_deep: bool = False) -> None:
        self.is_deep = is_deep
        """It stands for `**`, so a walk stays here whatever the name."""
        self.named: dict[str, Node] = {}
        self.spellings: set[str] = set()
        """The keys of `named` in the case in which they were written."""
        self.wild: dict[str, Node] = {}
        """By regular expression."""
        self.deep: Node | None = None
        self.ends: int | None = None
        """The number of the first pattern that ends here."""
        self._compiled: dict[str, re.Pattern[str]] = {}
        self._any: re.Pattern[str] | None = None

    def after(self, name: str, flags: int) -> Iterator["Node"]:
        if self.is_deep:
            yield self
        if (node := self.named.get(name.lower() if flags & re.IGNORECASE else name)) is not None:
            yield node
        if self.wild:
            self._any = self._any or re.compile("|".join(self.wild), flags)
            if self._any.fullmatch(name):
                self._compiled = self._compiled or {each: re.compile(each, flags) for each in self.wild}
                yield from (self.wild[each] for each, regex in self._compiled.items() if regex.fullmatch(name))


Position: TypeAlias = frozenset[Node]
"""Everywhere that a path has led. Empty if nothing at or below it can match."""


class PathPatterns:
    """`widely` is for rules that restrict: they ignore case, as some disks do, and hold from the project's root."""

    def __init__(self, patterns: Iterable[str], places: Places, widely: bool) -> None:
        self._flags = re.DOTALL | (re.IGNORECASE if widely else 0)
        top = Node()
        for number, pattern in enumerate(patterns):
            roots, steps = anchored(pattern, places, widely)
            for root in roots:
                node = top
                for name in filter(None, root.split("/")):
                    node = self._named(node, name)
                for step in steps:
                    node = self._extended(node, step)
                node.ends = number if node.ends is None else node.ends
        self.start = _with_deep([top])

    def step(self, position: Position, name: str) -> Position:
        return _with_deep(found for node in position for found in node.after(name, self._flags))

    def first(self, path: str) -> int | None:
        """The number of a pattern that names this absolute path or a folder above it."""
        position = self.start
        for name in filter(None, path.split("/")):
            if not position or ending(position) is not None:
                break
            position = self.step(position, name)
        return ending(position)

    def _named(self, node: Node, name: str) -> Node:
        node.spellings.add(name)
        return node.named.setdefault(name.lower() if self._flags & re.IGNORECASE else name, Node())

    def _extended(self, node: Node, step: str) -> Node:
        if step == "**":
            node.deep = node.deep or Node(is_deep=True)
            return node.deep
        if (name := literal(step)) is not None:
            return self._named(node, name)
        return node.wild.setdefault(name_regex(step), Node())


def ending(position: Position) -> int | None:
    return min((node.ends for node in position if node.ends is not None), default=None)


def _with_deep(nodes: Iterable[Node]) -> Position:
    return frozenset(each for node in nodes for each in (node, node.deep) if each is not None)


def anchored(pattern: str, places: Places, widely: bool) -> tuple[list[str], list[str]]:
    """The folders from which a pattern starts, and its steps from there."""
    project = places.project or places.workspace
    if pattern.startswith("//"):
        roots = [""]
    elif pattern == "~" or pattern.startswith("~/"):
        roots, pattern = [places.home], pattern[1:]
    else:
        roots = [places.workspace, project] if widely else [project if pattern.startswith("/") else places.workspace]
        if "/" not in pattern.rstrip("/") and pattern not in (".", ".."):
            pattern = f"**/{pattern}"
        if widely and pattern.startswith("**/"):
            roots += places.added
    steps: list[str] = []
    for step in pattern.split("/"):
        if step == ".." and steps:
            steps.pop()
        elif step == "..":
            roots = [root.rpartition("/")[0] for root in roots]
        elif step not in ("", ".") and not (step == "**" and steps[-1:] == ["**"]):
            steps.append(step)
    return roots, steps[:-1] if steps[-1:] == ["**"] else steps


def literal(step: str) -> str | None:
    """The one name that it matches, if it has no wildcard."""
    tokens = _TOKEN.findall(step)
    is_wild = any(each[0] in "*?" or (each[0] == "[" and len(each) > 1) for each in tokens)
    return None if is_wild else "".join(each[-1] for each in tokens)


def name_regex(step: str) -> str:
    """What stands between two stars is taken where it first fits and never tried again, which keeps it linear."""
    pieces = [""]
    for token in _TOKEN.findall(step):
        if token[0] == "*":
            pieces.append("")
        else:
            pieces[-1] += _one_character(token)
    first, *rest = pieces
    return first + "".join(f"(?>.*?{piece})" for piece in rest[:-1]) + "".join(f".*{piece}" for piece in rest[-1:])


def _one_character(token: str) -> str:
    if token[0] == "[" and len(token) > 1:
        members = re.sub(r"[\\\[&~|]", r"\\\g<0>", token[1:-1])
        return f"[^/{members[1:]}]" if members[0] in "!^" else f"[{members}]"
    return "." if token == "?" else re.escape(token[-1])
