"""What common programs do with their arguments: which files they name, and whether they plainly only read.

Options are listed by what is safe, so a command with an unknown one is not read-only.
"""

import os
import re
from collections.abc import Collection
from typing import NamedTuple


class Arguments(NamedTuple):
    """Options and operands, told apart as getopt does."""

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
    filters: tuple[str, ...] = ()
    """The options that choose among those files."""
    opens_files: bool = True
    opens_more: bool = False
    """It may also open files that `paths` do not tell of, as when it follows links."""


_SEARCH = (
    "count line-number ignore-case fixed-strings word-regexp invert-match files-with-matches files-without-match "
    "only-matching quiet no-filename with-filename line-regexp no-messages text null color "
    "context= after-context= before-context= max-count= regexp="
)
_OPTIONS = {
    "cat": ("AbeEnstTuv", "", "number"),
    "head": ("qv0123456789", "nc", "lines= bytes="),
    "tail": ("qv0123456789", "nc", "lines= bytes="),
    "wc": ("clmwL", "", "lines words bytes chars"),
    "ls": ("1aAcCdFgGhilmnoprRsStuUvxX", "", "all almost-all color group-directories-first human-readable sort="),
    "nl": ("", "bnsvw", ""),
    "cut": ("s", "bcdf", "delimiter= fields= characters="),
    "sort": ("bdfghMnrsuV", "kt", "reverse unique numeric-sort key="),
    "uniq": ("cdiu", "", "count"),
    "diff": ("abBiqruwyN", "Ux", "brief unified recursive color exclude="),
    "cmp": ("ls", "", ""),
    "comm": ("123", "", ""),
    "stat": ("L", "c", "format="),
    "du": ("abchkms", "d", "max-depth= exclude="),
    "df": ("hikT", "", ""),
    "tree": ("adfFhis", "ILP", "dirsfirst gitignore noreport"),
    "file": ("biL", "", "brief mime mime-type"),
    "realpath": ("ems", "", "relative-to="),
    "readlink": ("efmn", "", ""),
    "tac": ("", "", ""),
    "rev": ("", "", ""),
    "paste": ("s", "d", ""),
    "column": ("t", "s", ""),
    "od": ("bcdovx", "AjNt", ""),
    "hexdump": ("Ccv", "ns", ""),
    "strings": ("a", "n", ""),
    **dict.fromkeys(("md5sum", "sha1sum", "sha256sum", "sha512sum", "cksum"), ("", "", "")),
    "sed": ("nEr", "", ""),
    "jq": ("aCcejMnrRsS", "", "raw-output compact-output sort-keys slurp exit-status null-input tab indent="),
    "grep": (
        "abcEFGhHiIlLnoPqrsvwxzZ0123456789",
        "ABCem",
        f"{_SEARCH} recursive extended-regexp perl-regexp include= exclude= exclude-dir=",
    ),
    "rg": (
        "acFHiIlnNoPqsSuUvwx0.",
        "ABCdegjmMrtT",
        f"{_SEARCH} files heading no-heading hidden no-ignore smart-case case-sensitive multiline pcre2 json column "
        "vimgrep stats trim count-matches no-line-number color= glob= iglob= type= type-not= max-depth= max-columns= "
        "max-filesize= replace= sort=",
    ),
}
"""Short options without a value, those with one, and long ones. A long one that ends in `=` takes a value."""
_RG_FILTERS = frozenset(
    "-u -. -d -g -t -T --hidden --no-ignore --glob --iglob --type --type-not --max-depth".split()  # noqa: SIM905
)
_OPEN_NOTHING = frozenset(
    "echo pwd true false basename dirname tr which type uname whoami id nproc seq".split()  # noqa: SIM905
)
_TOOLCHAINS = frozenset(
    "python python3 node npm ruby perl gcc g++ clang make cmake uv java".split()  # noqa: SIM905
)
"""They tell their version without running anything of the project's. yarn, cargo and go may."""
_DATE = re.compile(r"\+.*|-[uR]|-I\w*|--(utc|iso-8601|rfc-3339)(=\w+)?", re.DOTALL)
_FIND_TESTS = re.compile(r"-(i?name|i?path|i?regex|type|m(ax|in)depth|size|[acm](time|min)|newer|perm|user|printf)")
_FIND_FLAGS = re.compile(r"[()!]|-(o|a|or|and|not|print0?|prune|empty|ls|quit|executable)")
_GIT_VIEWS = frozenset(
    """status log diff show blame ls-files ls-tree rev-parse rev-list shortlog describe merge-base cat-file show-ref
    check-ignore grep""".split()  # noqa: SIM905
)
_GIT_OPTIONS = re.compile(
    r"--|-[sbpuwzMnrtleivcEFhHI]+|-[nUABC]?\d*|-L[\d,+]*|-[SG].*|--(short|branch|porcelain|oneline|(short|num)?stat"
    r"|name-(only|status)|cached|staged|graph|all|decorate|no-color|color|patch|no-patch|follow|reverse|no-merges|merges"
    r"|author|since|until|after|before|grep|max-count|abbrev-ref|abbrev-commit|show-toplevel|git-dir|untracked-files"
    r"|others|exclude-standard|unified|check|date|format|pretty|count|tags|always|verify|is-inside-work-tree|summary"
    r"|first-parent|diff-filter|word-diff|ignored|modified|line-number|ignore-case|no-ext-diff|left-right|quiet)"
    r"(=(?!.*%G).*)?"  # %G runs gpg.
)
_GIT_LISTINGS = {
    "branch": ("-a", "-r", "-v", "-vv", "-av", "-avv", "--all", "--list", "--show-current", "--merged", "--no-merged"),
    "tag": ("-l", "--list", "-n"),
    "remote": ("-v",),
}
_GIT_SUBVIEWS = (["stash", "list"], ["stash", "show"], ["worktree", "list"], ["reflog", "show"], ["reflog"])


def is_listed(program: str) -> bool:
    return program in _OPTIONS or program in _OPEN_NOTHING | _TOOLCHAINS or program in ("find", "git", "date")


def reading(program: str, arguments: list[str]) -> Reading:
    if program in _OPEN_NOTHING:
        return Reading(True, [], opens_files=False)
    if program in _TOOLCHAINS or (program == "git" and arguments == ["--version"]):
        return Reading(arguments == ["--version"], ["."] * (program == "git"), opens_files=False)
    if program == "date":
        return Reading(all(map(_DATE.fullmatch, arguments)), [], opens_files=False)
    if program in ("find", "git"):
        return _find(arguments) if program == "find" else _git(arguments)
    flags, valued, long = _OPTIONS[program]
    given = split_arguments(arguments, valued, [f"--{name[:-1]}" for name in long.split() if name.endswith("=")])
    safe = {f"-{letter}" for letter in flags + valued} | {f"--{name.rstrip('=')}" for name in long.split()}
    unknown = [value for name, value in given.options if name not in safe]
    is_plain, operands = not unknown, given.operands
    if program in ("grep", "rg"):
        return _search(program, given, is_plain)
    if program == "sed":
        return Reading(
            is_plain and bool(operands and re.fullmatch(r"(\d+|\$)(,(\d+|\$))?p", operands[0])), operands[1:]
        )
    if program == "jq":  # A filter can read the environment, and other files as modules.
        is_simple = not re.search(r"\b(env|ENV|import|include)\b", "".join(operands[:1]))
        return Reading(is_plain and is_simple, operands[1:] if is_plain else operands)
    if program == "uniq":
        is_plain = is_plain and len(operands) < 2  # The second is written.
    paths = [*operands, *filter(None, unknown)] or (["."] if program in ("ls", "du", "tree") else [])
    return Reading(is_plain, paths, program == "diff")


def _search(program: str, given: Arguments, is_plain: bool) -> Reading:
    is_recursive = program == "rg" or given.has("-r", "-R", "--recursive")
    if not is_plain:
        # An unknown option may take a value, so any word may be the pattern and any a path.
        return Reading(False, [*given.operands, *["."] * is_recursive], is_recursive, opens_more=True)
    paths = given.operands if given.has("-e", "--regexp", "--files") else given.operands[1:]
    filters = [word for option in given.options if option[0] in _RG_FILTERS for word in option if word is not None]
    return Reading(True, paths or ["."] * is_recursive, is_recursive and not given.has("--files"), tuple(filters))


def _find(arguments: list[str]) -> Reading:
    start = next((at for at, each in enumerate(arguments) if each.startswith(("-", "(", "!"))), len(arguments))
    is_plain, rest = True, iter(arguments[start:])
    for argument in rest:
        if _FIND_TESTS.fullmatch(argument):
            next(rest, None)
        elif not _FIND_FLAGS.fullmatch(argument):
            is_plain = False
    return Reading(is_plain, arguments[:start] or ["."], opens_files=False)


def _git(arguments: list[str]) -> Reading:
    """Its first path is the folder that git works in."""
    folder, at = ".", 0
    while arguments[at : at + 1] == ["--no-pager"] or (arguments[at : at + 1] == ["-C"] and arguments[at + 1 :]):
        folder, at = (os.path.join(folder, arguments[at + 1]), at + 2) if arguments[at] == "-C" else (folder, at + 1)
    verb, *rest = arguments[at:] or [""]
    if verb in _GIT_LISTINGS:
        return Reading(all(each in _GIT_LISTINGS[verb] for each in rest), [folder], opens_files=False)
    words = [each for each in rest if not each.startswith("-")]
    if verb not in _GIT_VIEWS and not ([verb, *words] in _GIT_SUBVIEWS and rest[: len(words)] == words):
        return Reading(False, [], opens_files=False)
    is_plain = all(_GIT_OPTIONS.fullmatch(each) for each in rest if each.startswith("-"))
    named = [*words, *(each.rpartition(":")[2] for each in words if ":" in each)]
    # `blame -S FILE` quotes the lines of that file in its errors.
    is_plain &= verb != "blame" or not any(each.startswith("-S") for each in rest)
    return Reading(is_plain, [folder, *(os.path.join(folder, each) for each in named)], verb == "grep")


class Named(NamedTuple):
    reads: list[str]
    writes: list[str]


_COPIERS = {"cp": "St", "mv": "St", "ln": "St", "install": "Stgmo"}
_CHANGERS = {"rm": "", "rmdir": "", "unlink": "", "tee": "", "touch": "drt", "mkdir": "m", "truncate": "rs"}
"""Both tables give each program's short options that take a value."""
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
