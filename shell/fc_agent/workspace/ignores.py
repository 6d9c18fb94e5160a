"""Git's ignore rules, judged without running git. A property test holds them to git's own answers.

A glob becomes a regular expression in which every wildcard but the last takes its first match for good. That loses no
match, and no pattern can make it backtrack, as the translations of the glob libraries do.
"""

import os
import re
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeAlias

from fc_agent.workspace.gitfiles import common_dir, excludes_file, read_small


class _Kind(NamedTuple):
    ignores: bool
    only_folders: bool
    anchored: bool


class IgnoreFile(NamedTuple):
    prefix_length: int
    """Of the folder that its patterns start from."""
    patterns: tuple[tuple[_Kind, re.Pattern[str]], ...]


Rules: TypeAlias = tuple[IgnoreFile, ...]
"""Nearest first."""


def rules_in(folder: str, inherited: Rules) -> Rules:
    """Those that hold for the entries of `folder`, given those of the folder above."""
    here = Path(folder)
    sources = [here / ".gitignore"]
    if os.path.exists(here / ".git"):  # Another repository's rules end here.
        sources += [common_dir(here) / "info" / "exclude", excludes_file(here)]
        inherited = ()
    length = len(folder.rstrip("/")) + 1
    return (*(IgnoreFile(length, _compile(text)) for text in map(read_small, sources) if text), *inherited)


def rules_above(folder: Path, top: Path, workspace: Path) -> Rules | None:
    """What `folder` inherits from the folders up to `top`. None if it is ignored, or lies in one that is."""
    rules: Rules = ()
    path = str(top)
    for name in folder.relative_to(top).parts:
        rules, path = rules_in(path, rules), os.path.join(path, name)
        if is_ignored(rules, path, name, True):
            if not workspace.is_relative_to(path):
                return None
            rules = ()  # A workspace is a project of its own, even when a repository around it ignores it.
    return rules


def is_ignored(rules: Rules, path: str, name: str, is_folder: bool) -> bool:
    """Of this entry alone, as git asks while it descends. `path` is absolute."""
    for prefix_length, patterns in rules:
        for kind, regex in patterns:
            if (is_folder or not kind.only_folders) and regex.match(path[prefix_length:] if kind.anchored else name):
                return kind.ignores
    return False


def glob_matches(glob: str, path: str) -> bool:
    """Whether the glob, read as git reads one, names this whole relative path. A broken one names only itself."""
    try:
        return re.match(_path_regex(glob), path, re.DOTALL) is not None
    except (ValueError, KeyError):
        return glob == path


def ignores_itself(folder: str) -> bool:
    """As a virtual environment or a cache does, with a `.gitignore` of `*`."""
    patterns = _compile(read_small(Path(folder, ".gitignore")))
    names = ("\x01", ".gitignore")  # Only a bare wildcard matches the first.
    return all(kind.ignores for kind, _ in patterns) and all(
        is_ignored((IgnoreFile(0, patterns),), name, name, False) for name in names
    )


@lru_cache(maxsize=256)
def _compile(text: str) -> tuple[tuple[_Kind, re.Pattern[str]], ...]:
    """Last rule first. Neighbours that agree share a regex for each kind, so a long file costs few calls."""
    rules = [rule for line in reversed(text.split("\n")) if (rule := _rule(line))]
    merged: list[tuple[_Kind, re.Pattern[str]]] = []
    for _, run in groupby(rules, key=lambda rule: rule[0].ignores):
        by_kind: dict[_Kind, list[str]] = {}
        for kind, regex in run:
            by_kind.setdefault(kind, []).append(regex)
        merged += [(kind, re.compile("|".join(each), re.DOTALL)) for kind, each in by_kind.items()]
    return tuple(merged)


def _rule(line: str) -> tuple[_Kind, str] | None:
    line = line.removesuffix("\r")
    trimmed = line.rstrip(" ")
    line = trimmed + " " if trimmed.endswith("\\") and trimmed != line else trimmed
    body = line.removeprefix("!").removesuffix("/")
    if not body or line.startswith("#"):
        return None
    kind = _Kind(ignores=not line.startswith("!"), only_folders=line.endswith("/"), anchored="/" in body)
    try:
        return kind, _path_regex(body.removeprefix("/") + ("/*" if body.endswith("/**") else ""))
    except (ValueError, KeyError):
        return None  # Git, too, passes over a broken line.


def _path_regex(glob: str) -> str:
    runs = [""]  # Of names, between one `**` and the next.
    *folders, last = glob.split("/")
    for name in folders:
        if len(name) > 1 and not name.strip("*"):
            runs.append("")
        else:
            runs[-1] += _name_regex(name) + "/"
    runs[-1] += _name_regex(last) + r"\Z"
    return runs[0] + "".join(f"(?>(?:[^/]++/)*?{run})" for run in runs[1:])


_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w+):\]|(\\.|.)(?:-(\\.|.))?", re.DOTALL)
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


def _name_regex(glob: str) -> str:
    runs = [""]  # Of single characters, between one `*` and the next.
    for token in (found[0] for found in _TOKEN.finditer(glob)):
        if token in ("[", "\\"):
            raise ValueError(glob)
        if token == "*":
            runs.append("")
        else:
            runs[-1] += "[^/]" if token == "?" else _set_regex(token) if token[0] == "[" else re.escape(token[-1])
    runs[-1] += "(?![^/])"
    return runs[0] + "".join(f"(?>[^/]*?{run})" for run in runs[1:])


def _set_regex(token: str) -> str:
    is_negated, members = token[1] in "!^", ""
    for named, low, high in _MEMBER.findall(token[1 + is_negated : -1]):
        members += _CLASSES[named] if named else re.escape(low[-1])
        if high and high[-1] > low[-1]:
            members += "-" + re.escape(high[-1])
    return f"(?!/)[{'^' * is_negated}{members}]"
