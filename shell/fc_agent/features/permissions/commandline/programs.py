"""What common programs do with their arguments: which files they name, and whether they plainly only read.

Options are listed by what is safe, so a command with an unknown one is not read-only.
"""

import os
import re
from collections.abc import Collection
from typing import NamedTuple


class Arguments(NamedTuple):
    """Told apart as getopt does."""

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


class Named(NamedTuple):
    reads: list[str]
    writes: list[str]


_COPIERS = {"cp": "St", "mv": "St", "ln": "St", "install": "Stgmo"}
_CHANGERS = {"rm": "", "rmdir": "", "unlink": "", "tee": "", "touch": "drt", "mkdir": "m", "truncate": "rs"}
"""With the short options that take a value, like `_COPIERS`."""
_OF_ATTRIBUTES = ("chmod", "chown", "chgrp")
FILE_COMMANDS = frozenset((*_COPIERS, *_CHANGERS, *_OF_ATTRIBUTES, "sed", "sort", "dd"))


def files_named(program: str, words: list[str], folder: str) -> Named:
    """For the rules that restrict paths. Nothing is allowed because of this."""
    if program in _COPIERS:
        return _copying(program, split_arguments(words, _COPIERS[program], ["--target-directory"]), folder)
    if program in _CHANGERS:
        return Named([], split_arguments(words, _CHANGERS[program]).operands)
    if program in _OF_ATTRIBUTES:
        operands = split_arguments(words, "").operands
        return Named([], operands[1:] or operands)  # In `chmod -x a` the mode looks like an option.
    if program == "sed":
        given = split_arguments(words, "efl", ["--expression", "--file"])
        files = given.operands if given.has("-e", "-f", "--expression", "--file") else given.operands[1:]
        return Named(files, files if given.has("-i", "--in-place") else [])
    if program == "sort":
        return Named([], _values(split_arguments(words, "kto", ["--output"]), "-o", "--output"))
    return Named(*([word[3:] for word in words if word.startswith(key)] for key in ("if=", "of=")))


def _copying(program: str, given: Arguments, folder: str) -> Named:
    if targets := _values(given, "-t", "--target-directory"):
        sources, target = given.operands, targets[-1]
    elif len(given.operands) > 1:
        *sources, target = given.operands
    else:
        sources, target = given.operands, "."
    is_folder = os.path.isdir(os.path.join(folder, target)) and not given.has("-T", "--no-target-directory")
    made = [os.path.join(target, os.path.basename(each.rstrip("/"))) for each in sources] if is_folder else [target]
    return Named(sources, made + sources if program == "mv" else made)


def _values(given: Arguments, *names: str) -> list[str]:
    return [value for name, value in given.options if name in names and value]
