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
from fc_agent.workspace.links import described, linked_folders
from fc_agent.workspace.paths import label, resolve
from fc_agent.workspace.walk import one_line, walk
from fc_core.policies.permissions.access import Access

OTHER_ARGUMENTS = {
    **dict.fromkeys(("dir", "dir_path", "directory", "file_path", "target_directory"), "path"),
    **dict.fromkeys(("head_limit", "max_results", "max_matches"), "limit"),
    **dict.fromkeys(("description", "explanation"), ""),
}
_MAX_ALTERNATIVES = 256
_MAX_PATTERN_CHARS = 1000
_NAMED_FOLDERS = 3
_WILDCARD = re.compile(r"[*?\[\\]")
_INNERMOST_BRACES = re.compile(r"(?<!\\)\{([^{},]*+,[^{}]*+)\}")


@frozen
class Glob:
    """Patterns without braces, matched name by name, which keeps the time polynomial and lets a walk skip folders."""

    patterns: tuple[tuple[str, ...], ...]

    def matcher(self) -> tuple[Callable[[str], bool], Callable[[str], bool]]:
        """Two tests of a relative path: whether to enter that folder, and whether to take that file."""
        if () in self.patterns or ("**",) in self.patterns:
            return lambda folder: True, lambda file: True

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
    if len(pattern) > _MAX_PATTERN_CHARS:
        raise ToolError(f"The glob is over {_MAX_PATTERN_CHARS:,} characters. Use a shorter one.")
    done, pending = [], [re.sub(r"(?<![^/])(?:\*\*/)++", "**/", pattern)]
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


def files_in(workspace: Path, root: Path, glob: Glob, entered: set[str]) -> Iterator[str]:
    """Yields absolute paths, and adds each folder that it enters to `entered`. Call it in a thread of trio's."""
    if os.path.isfile(root):
        if () in glob.patterns or ("**",) in glob.patterns:
            yield str(root)
        return
    if not os.path.isdir(root):
        return
    (enters, takes), prefix = glob.matcher(), os.path.join(root, "")
    entered.add(str(root))

    def enter(folder: str) -> bool:
        trio.from_thread.check_cancelled()
        if is_wanted := enters(folder):
            entered.add(prefix + folder.removesuffix("/"))
        return is_wanted

    yield from (prefix + file for file in walk(root, workspace, enter) if takes(file))


def folder_notes(workspace: Path, places: dict[Path, Glob], folders: set[str]) -> list[str]:
    """Names what a search of `folders` has missed: those that may not be listed, and links to any others."""
    enters = {root: glob.matcher()[0] for root, glob in places.items()}
    links = [
        link
        for link in sorted(linked_folders(folders))
        if os.path.realpath(link) not in folders
        and any(Path(link).is_relative_to(root) and enters[root](os.path.relpath(link, root)) for root in places)
    ]
    closed = sorted(folder for folder in folders if not os.access(folder, os.R_OK | os.X_OK))
    notes = {
        "Linked folders are searched only when `path` names them": [
            described(link, shown(workspace, link)) for link in links
        ],
        "These folders could not be listed": [shown(workspace, folder) for folder in closed],
    }
    return [f"[{heading}: {_first_few(names)}.]" for heading, names in notes.items() if names]


def _first_few(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED_FOLDERS} more" if len(names) > _NAMED_FOLDERS else ""
    return ", ".join(name[:200] for name in names[:_NAMED_FOLDERS]) + more


def shown(workspace: Path, file: str) -> str:
    return one_line(file.removeprefix(os.path.join(workspace, "")))
