"""Which files a path and a glob pattern select. `glob` and `grep` share it, and so do their `access` functions."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import trio
from attrs import frozen

from fc_agent.runtime.tool import ToolError
from fc_agent.workspace.paths import label, resolve
from fc_agent.workspace.walk import one_line, walk
from fc_core.policies.permissions.access import Access

_MAX_ALTERNATIVES = 256
_WILDCARD = re.compile(r"[*?\[\\]")
_INNERMOST_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")


@frozen
class Glob:
    """Patterns without braces, matched name by name, which keeps the time polynomial and lets a walk skip folders."""

    patterns: tuple[tuple[str, ...], ...]

    def matcher(self) -> tuple[Callable[[str], bool], Callable[[str], bool]]:
        """Two tests of a relative path: whether to enter that folder, and whether to take that file."""

        @lru_cache(maxsize=1024)
        def remainders(folder: str) -> set[tuple[str, ...]]:
            rests = _with_stars_skipped(self.patterns)
            for name in folder.split("/") if folder else ():
                moved = [rest if rest[0] == "**" else rest[1:] for rest in rests if _name_matches(rest[0], name)]
                rests = _with_stars_skipped(moved)
            return rests

        def takes(file: str) -> bool:
            folder, _, name = file.rpartition("/")
            return any(len(rest) == 1 and _name_matches(rest[0], name) for rest in remainders(folder))

        return lambda folder: bool(remainders(folder.removesuffix("/"))), takes


def _with_stars_skipped(patterns: Iterable[tuple[str, ...]]) -> set[tuple[str, ...]]:
    found = set()
    for rest in patterns:
        while rest:
            found.add(rest)
            rest = rest[1:] if rest[0] == "**" else ()
    return found


def _name_matches(pattern: str, name: str) -> bool:
    # Equality comes first for names such as `[id]`, which web frameworks use for routes.
    return pattern == name or _name_regex(pattern).match(name) is not None


@lru_cache(maxsize=1024)
def _name_regex(pattern: str) -> re.Pattern[str]:
    pattern = re.sub(r"\\(.)|\[\^", lambda m: "[!" if not m[1] else f"[{m[1]}]" if m[1] in "*?[" else m[1], pattern)
    return re.compile(fnmatch.translate(pattern))


def expand_braces(pattern: str) -> list[str]:
    done, pending = [], [pattern]
    while pending:
        each = pending.pop()
        if braces := _INNERMOST_BRACES.search(each):
            pending += [each[: braces.start()] + part + each[braces.end() :] for part in braces[1].split(",")]
        else:
            done.append(each)
        if len(done) + len(pending) > _MAX_ALTERNATIVES:
            raise ToolError(f"The braces give more than {_MAX_ALTERNATIVES} patterns. Use a wildcard instead.")
    return done


def plan(workspace: Path, path: str, patterns: Iterable[str]) -> dict[Path, Glob]:
    """The resolved places to search, each with what to match below it. A pattern's fixed start is part of the place."""
    base = _resolved(workspace, path or ".")
    if not os.path.exists(base):
        raise ToolError(f"Path not found: {one_line(label(workspace, base))}. Leave `path` out to search everywhere.")
    if not os.path.isdir(base):
        return {base: Glob((("**",),))}
    places: dict[Path, list[tuple[str, ...]]] = {}
    for pattern in patterns:
        fixed, rest = _split(pattern)
        root = _resolved(base, fixed)
        if not os.path.exists(root) and (repeated := _resolved(workspace, fixed)).is_relative_to(base):
            root = repeated  # The pattern repeats the path, as in path="src" with "src/*.py".
        places.setdefault(root, []).append(rest)
    return {root: Glob(tuple(rests)) for root, rests in sorted(places.items())}


def _resolved(base: Path, given: str) -> Path:
    try:
        return resolve(base, given)
    except (OSError, ValueError) as error:
        raise ToolError(f"{given!r} is not a usable path: {error}") from error


def _split(pattern: str) -> tuple[str, tuple[str, ...]]:
    names = pattern.split("/")
    fixed = next((index for index, name in enumerate(names) if _WILDCARD.search(name)), len(names))
    rest = [name for name in names[fixed:] if name not in ("", ".")]
    if ".." in rest:
        raise ToolError("`..` cannot follow a wildcard. Put the folder to search in `path`.")
    if rest and rest[-1].startswith("**."):  # `**.py` can only mean `**/*.py`.
        rest[-1:] = ["**", rest[-1][1:]]
    if rest and pattern.endswith("/"):
        rest += ["*", "**"]
    start = "/".join(names[:fixed]) or ("/" if pattern.startswith("/") else ".")
    return start, tuple(rest)


def reads(make_plan: Callable[[], dict[Path, Glob]]) -> Access:
    try:
        return Access(reads=tuple(map(str, make_plan())))
    except ToolError:
        return Access()  # The call will fail in the same way, before it reads anything.


def select(workspace: Path, places: dict[Path, Glob]) -> list[str]:
    """The absolute paths, sorted. Runs in a trio worker thread, and stops when its task is cancelled."""
    return sorted({file for root, glob in places.items() for file in _files(workspace, root, glob)})


def _files(workspace: Path, root: Path, glob: Glob) -> Iterator[str]:
    if os.path.isfile(root):
        if () in glob.patterns or ("**",) in glob.patterns:
            yield str(root)
        return
    enters, takes = Glob(tuple(rest or ("**",) for rest in glob.patterns)).matcher()

    def enter(folder: str) -> bool:
        trio.from_thread.check_cancelled()
        return enters(folder)

    prefix = os.path.join(root, "")
    yield from (prefix + file for file in walk(root, workspace, enter) if takes(file))


def shown(workspace: Path, file: str) -> str:
    return one_line(file.removeprefix(os.path.join(workspace, "")))
