"""The commands that are plainly read-only. Options are listed by what is safe, so an unknown one is not."""

import re
from typing import NamedTuple

from fc_agent.features.permissions.commandline.options import split_arguments


class Reading(NamedTuple):
    is_plain: bool
    paths: list[str]
    is_recursive: bool = False
    """It opens every file under its paths."""


_SEARCH = "count line-number ignore-case fixed-strings word-regexp invert-match files-with-matches color context"
_OPTIONS = {
    "cat": ("AbeEnstTuv", "", "number"),
    "head": ("qv0123456789", "nc", "lines bytes"),
    "tail": ("qv0123456789", "nc", "lines bytes"),
    "wc": ("clmwL", "", "lines words bytes chars"),
    "ls": ("1aAdFghilnprRsStuU", "", "all color group-directories-first"),
    "nl": ("", "bnsvw", ""),
    "cut": ("s", "bcdf", ""),
    "sort": ("bdfghMnrsuV", "kt", "reverse unique numeric-sort"),
    "uniq": ("cdiu", "", "count"),
    "diff": ("abBiqruwyN", "U", "brief unified"),
    "cmp": ("ls", "", ""),
    "stat": ("L", "c", "format"),
    "du": ("achkms", "d", "max-depth"),
    "sed": ("n", "", ""),
    "grep": ("abcEFGhHiIlLnoPqrsvwxz", "ABCem", f"{_SEARCH} recursive include exclude exclude-dir extended-regexp"),
    "rg": ("cFHiIlnNoPqsSUvwx", "ABCegmtT", f"{_SEARCH} files glob type no-heading"),
}
"""Short options without a value, those with one, and long ones. A long option's value must follow an `=`."""
_NEED_A_VALUE = ("--context", "--include", "--exclude", "--exclude-dir", "--glob", "--type")
"""Given apart, the value would be taken for the pattern."""
_OPEN_NOTHING = frozenset(("echo", "pwd", "true", "false", "basename", "dirname", "tr", "which", "uname", "whoami"))
_FIND_TESTS = re.compile(r"-(i?name|i?path|i?regex|type|m(ax|in)depth|size|[acm](time|min)|perm|user|printf)")
_FIND_FLAGS = re.compile(r"[()!]|-(o|a|or|and|not|print0?|prune|empty|ls|quit|executable)")
_GIT_VIEWS = ("status", "log", "diff", "show", "blame", "ls-files", "rev-parse")
_GIT_OPTIONS = re.compile(
    r"--|-[sbpuwzMn]+|-[nU]?\d+|-L[\d,+]*|--(short|branch|porcelain|oneline|(short|num)?stat|name-(only|status)|cached"
    r"|staged|graph|all|decorate|no-color|color|patch|no-patch|follow|reverse|no-merges|merges|author|since|until|grep"
    r"|max-count|abbrev-ref|show-toplevel|untracked-files|others|exclude-standard|unified|check|date|format|pretty)"
    r"(=(?!.*%G).*)?"  # %G runs gpg.
)
_GIT_LISTINGS = {"branch": ("-a", "-r", "-v", "-vv", "--list", "--show-current"), "tag": ("-l",), "remote": ("-v",)}


def is_listed(program: str) -> bool:
    return program in _OPTIONS or program in _OPEN_NOTHING or program in ("find", "git")


def reading(program: str, arguments: list[str]) -> Reading:
    if program in _OPEN_NOTHING:
        return Reading(True, [])
    if program in ("find", "git"):
        return _find(arguments) if program == "find" else _git(arguments)
    flags, valued, long = _OPTIONS[program]
    given = split_arguments(arguments, valued)
    safe = {f"-{letter}" for letter in flags + valued} | {f"--{name}" for name in long.split()}
    is_plain = all(name in safe and (value is not None or name not in _NEED_A_VALUE) for name, value in given.options)
    operands = given.operands
    if program == "sed":
        return Reading(is_plain and bool(operands and re.fullmatch(r"\d+(,(\d+|\$))?p", operands[0])), operands[1:])
    if program in ("grep", "rg"):
        paths = operands if given.has("-e", "-f", "--files") else operands[1:]
        is_recursive = program == "rg" or given.has("-r", "-R", "--recursive")
        return Reading(is_plain, paths or (["."] if is_recursive else []), is_recursive and not given.has("--files"))
    if program == "uniq":
        is_plain = is_plain and len(operands) < 2  # The second is written.
    return Reading(is_plain, operands or (["."] if program in ("ls", "du") else []), program == "diff")


def _find(arguments: list[str]) -> Reading:
    start = next((at for at, each in enumerate(arguments) if each.startswith(("-", "(", "!"))), len(arguments))
    is_plain, rest = True, iter(arguments[start:])
    for argument in rest:
        if _FIND_TESTS.fullmatch(argument):
            next(rest, None)
        elif not _FIND_FLAGS.fullmatch(argument):
            is_plain = False
    return Reading(is_plain, arguments[:start] or ["."])


def _git(arguments: list[str]) -> Reading:
    verb, *rest = (arguments[1:] if arguments[:1] == ["--no-pager"] else arguments) or [""]
    if verb in _GIT_LISTINGS:
        return Reading(all(each in _GIT_LISTINGS[verb] for each in rest), ["."])
    if verb not in _GIT_VIEWS:
        return Reading(False, [])
    operands = [each for each in rest if not each.startswith("-")]
    is_plain = all(_GIT_OPTIONS.fullmatch(each) for each in rest if each.startswith("-"))
    return Reading(is_plain, [".", *operands, *(each.rpartition(":")[2] for each in operands if ":" in each)])
