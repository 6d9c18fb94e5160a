"""Programs that run the command in their arguments."""

import re
from collections.abc import Iterator

from fc_agent.features.permissions.commandline.expansion import Word

_UNKNOWN = Word("", None)
_SHELLS = frozenset(("bash", "sh", "dash", "zsh", "ksh", "ash", "fish", "su"))
_WRAPPERS = {
    **dict.fromkeys(("command", "builtin", "nohup", "setsid", "busybox", "coproc", "unbuffer"), ("", 0)),
    "env": ("uCa", 0),
    "exec": ("a", 0),
    "time": ("fo", 0),
    "nice": ("n", 0),
    "ionice": ("cnp", 0),
    "stdbuf": ("ioe", 0),
    "sudo": ("ughpCDRrtTU", 0),
    "doas": ("uC", 0),
    "strace": ("eops", 0),
    "watch": ("n", 0),
    "xargs": ("adEILnPs", 0),
    "timeout": ("sk", 1),
    "flock": ("wE", 1),
    "chroot": ("", 1),
    "taskset": ("", 1),
    "chrt": ("", 1),
}
"""The short options that take a value, and the number of operands before the command."""


def inner_commands(program: str, arguments: list[Word]) -> Iterator[list[Word] | str]:
    """What it runs, as words or as a script. Where its options leave a choice, every candidate."""
    if program in _SHELLS:
        yield from _of_shell(arguments)
    elif program == "eval":
        yield _script(arguments[1:] if arguments and arguments[0].value == "--" else arguments)
    elif program == "trap":
        if operands := [each for each in arguments if each.value != "--"]:
            yield _script(operands[:1])
    elif program == "alias":
        yield from ((each.value or "").partition("=")[2] or [_UNKNOWN] for each in arguments)
    elif program == "find":
        yield from _of_find(arguments)
    elif program == "git" and (rest := next(_after_options(arguments, "Cc", 0), arguments)) != arguments:
        yield [Word("git", "git"), *rest]
    elif program in _WRAPPERS and not (program == "command" and arguments and arguments[0].value in ("-v", "-V")):
        if program in ("env", "flock") and any(re.match(r"-\w*[Sc]|--(sp|com)", a.value or "") for a in arguments[:3]):
            yield from (each.value for each in arguments if each.value and " " in each.value)
            yield [_UNKNOWN]
        for rest in _after_options(arguments, *_WRAPPERS[program]):
            yield _script(rest) if program == "watch" else _fed(rest) if program == "xargs" else rest


def _script(words: list[Word]) -> list[Word] | str:
    if any(each.value is None or each.glob for each in words):
        return [_UNKNOWN]
    return " ".join(each.value or "" for each in words)


def _fed(words: list[Word]) -> list[Word]:
    """A command that is given more arguments as it runs."""
    return [*(Word(each.raw, None) if each.value == "{}" else each for each in words), _UNKNOWN]


def _of_shell(arguments: list[Word]) -> Iterator[list[Word] | str]:
    values = [each.value for each in arguments]
    operands = [
        each
        for before, each in zip([None, *values], arguments, strict=False)
        if not (each.value or "").startswith(("-", "+"))
        and not re.fullmatch(r"[-+]\w*[oO]|--rcfile|--init-file", before or "")
    ]
    options = " ".join(each.value or "" for each in arguments[: arguments.index(operands[0]) if operands else None])
    if operands and re.search(r"(?<!\S)-\w*c", options):
        yield _script(operands[:1])
    elif "-c" in values[:-1]:
        yield _script([arguments[values.index("-c") + 1]])
    elif not operands or re.search(r"(?<!\S)-\w*s", options) or (operands[0].value or "/dev/").startswith("/dev/"):
        yield [_UNKNOWN]  # The script comes from a pipe.


def _of_find(arguments: list[Word]) -> Iterator[list[Word]]:
    values = [each.value for each in arguments]
    for at, value in enumerate(values):
        if value in ("-exec", "-execdir", "-ok", "-okdir"):
            end = next((end for end in range(at, len(values)) if values[end] in (";", "+")), None)
            yield _fed(arguments[at + 1 : end])


def _after_options(arguments: list[Word], valued: str, operands: int) -> Iterator[list[Word]]:
    at = 0
    while at < len(arguments):
        word = arguments[at].value or arguments[at].raw
        if not word.startswith("-") and not re.match(r"\w+=", word):
            break
        at += 1
        if word.startswith("--") and word != "--" and "=" not in word:
            # A long option may or may not take the next word.
            if at + 1 < len(arguments) and not arguments[at].raw.startswith("-"):
                yield from _after_options(arguments[at:], valued, operands)
                at += 1
        elif valued and re.fullmatch(rf"-[^-{valued}]*[{valued}]", word):
            at += 1
    if rest := arguments[at + operands :]:
        yield rest
