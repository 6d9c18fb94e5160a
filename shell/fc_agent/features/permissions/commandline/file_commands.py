"""The files that common commands name, for the rules that restrict paths. Nothing is allowed because of this."""

import os
from typing import NamedTuple

from fc_agent.features.permissions.commandline.options import Arguments, split_arguments


class Named(NamedTuple):
    reads: list[str]
    writes: list[str]


_COPIERS = {"cp": "St", "mv": "St", "ln": "St", "install": "Stgmo"}
_CHANGERS = {"rm": "", "rmdir": "", "unlink": "", "tee": "", "touch": "drt", "mkdir": "m", "truncate": "rs"}
"""With the short options that take a value, like `_COPIERS`."""
_OF_ATTRIBUTES = ("chmod", "chown", "chgrp")
FILE_COMMANDS = frozenset((*_COPIERS, *_CHANGERS, *_OF_ATTRIBUTES, "sed", "sort", "dd"))


def files_named(program: str, words: list[str], folder: str) -> Named:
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
