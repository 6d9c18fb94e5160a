"""Permission rules in Claude Code's syntax: reading them, matching them and writing them."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from fc_core.messages import ToolCall
from fc_core.policies.permissions.access import UNKNOWN
from fc_core.policies.permissions.paths import PathPatterns, Places, anchored, literal, name_regex

_RULE = re.compile(r"([\w.*-]+)(?:\((.*)\))?", re.DOTALL)
_FAMILIES = {
    "write": "edit",
    "multiedit": "edit",
    "apply_patch": "edit",
    "grep": "read",
    "glob": "read",
    "task": "agent",
}
_ARGUMENTS = {
    "bash": ("run_in_background", "outside_sandbox", "dangerouslyDisableSandbox"),
    "agent": ("run_in_background", "subagent_type", "mode", "fork"),
}
"""The arguments that a rule may name. Any other name, as in Bash(timeout:*), means a program."""
_OUR_ARGUMENTS = {"dangerouslyDisableSandbox": "outside_sandbox"}
_SUBJECTS = {"agent": "subagent_type", "skill": "name"}


class Rule(NamedTuple):
    text: str
    tool: str
    """In lower case."""
    pattern: str | None

    @property
    def family(self) -> str:
        return _FAMILIES.get(self.tool, self.tool)

    @property
    def is_idle(self) -> bool:
        """It has a pattern, and its tool has nothing to try one on."""
        return (
            self.pattern is not None and self.family not in ("bash", "read", "edit", "webfetch") and not self.argument
        )

    @property
    def argument(self) -> tuple[str, str] | None:
        """The name and value that it looks for among a call's arguments, as in Bash(run_in_background:true)."""
        name, _, value = (part.strip() for part in (self.pattern or "").partition(":"))
        if value and name in _ARGUMENTS.get(self.family, ()):
            return _OUR_ARGUMENTS.get(name, name), value
        return (_SUBJECTS[self.family], self.pattern) if self.pattern and self.family in _SUBJECTS else None

    def matches_argument(self, call: ToolCall) -> bool:
        if self.argument is None or not self.names(call.name):
            return False
        name, value = self.argument
        given = call.arguments.get(name, "general-purpose" if name == "subagent_type" else None)
        return given is not None and any(_fits(shape, str(given).lower()) for shape in _command_shapes(value.lower()))

    def names(self, tool: str) -> bool:
        """Whether it is about this tool, whatever its pattern."""
        tool = tool.lower()
        if self.tool.startswith("mcp__") and tool.startswith(f"{self.tool}__"):
            return True
        same = self.family if self.tool == "task" or tool == "apply_patch" else self.tool
        return same in (tool, _FAMILIES.get(tool), tool.replace("_", "")) or _fits(self.tool.split("*"), tool)


@lru_cache(maxsize=64)
def parsed(texts: tuple[str, ...]) -> tuple[Rule, ...]:
    """Raises ValueError for a malformed rule."""
    return tuple(map(_parse, texts))


def _parse(text: str) -> Rule:
    if (found := _RULE.fullmatch(text.strip())) is None:
        raise ValueError(f"{text!r} is not a rule. Write Tool or Tool(pattern), such as Bash(git status:*)")
    pattern = found[2] and found[2].strip()
    rule = Rule(text, found[1].lower(), None if pattern == "*" else pattern)
    if pattern == "":
        raise ValueError(f"the rule {text!r} has an empty pattern. For every use of the tool, write {found[1]}")
    if rule.pattern is None:
        return rule
    if rule.tool == "webfetch" and not re.fullmatch(r"domain:[^\s/]+", rule.pattern):
        raise ValueError(f"the rule {text!r} must name a host, as in WebFetch(domain:example.com)")
    if rule.tool.startswith("mcp__"):
        raise ValueError(f"the rule {text!r} cannot have a pattern. Write mcp__server or mcp__server__tool")
    if rule.family in ("read", "edit"):
        try:
            for step in rule.pattern.split("/") if "[" in rule.pattern else ():
                re.compile(name_regex(step))
        except re.error as error:
            raise ValueError(f"the path in the rule {text!r} is not a valid pattern: {error.msg}") from None
    return rule


# Commands


def matches_command(rule: Rule, command: str) -> bool:
    return rule.pattern is None or any(_fits(pieces, command) for pieces in _command_shapes(rule.pattern))


def might_match_command(rule: Rule, form: str) -> bool:
    """For a command whose end is only known once it runs."""
    if not form.endswith(UNKNOWN):
        return False
    known = form.removesuffix(UNKNOWN)
    starts = _command_shapes(rule.pattern or "*")
    return any(
        each[0].startswith(known) or each[0] == known.rstrip() or (len(each) > 1 and known.startswith(each[0]))
        for each in starts
    )


def is_mentioned(rule: Rule, line: str) -> bool:
    """Whether the program that the rule is about stands anywhere in a line, however it is quoted."""
    program = re.split(r"[\s:*]", rule.pattern or "")[0]
    return re.search(rf"(?<!\w){re.escape(program)}", re.sub(r"""\\\n|['"\\]""", "", line)) is not None


@lru_cache(maxsize=16_384)
def _command_shapes(pattern: str) -> tuple[list[str], ...]:
    """The texts between the wildcards. A last ` *` or `:*` also stands for no arguments at all."""
    shapes = (f"{pattern[:-2]} *", pattern[:-2]) if pattern.endswith((" *", ":*")) else (pattern,)
    return tuple([piece.replace("\\*", "*") for piece in re.split(r"(?<!\\)\*", shape)] for shape in shapes)


def _fits(pieces: list[str], text: str) -> bool:
    """Without backtracking, so that no command line can make a rule slow."""
    if len(pieces) == 1:
        return text == pieces[0]
    first, *middle, last = pieces
    at = len(first)
    for piece in middle:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.startswith(first) and text.endswith(last) and at <= len(text) - len(last)


def command_rule(command: str) -> str:
    return "Bash({})".format(command.replace("*", "\\*"))


# Hosts


def matches_host(rule: Rule, host: str) -> bool:
    wanted = (rule.pattern or "*").removeprefix("domain:").lower().rstrip(".")
    return _fits(wanted.split("*"), host.lower().rstrip("."))


# Paths


class PathRules:
    """Those of a list of rules that are about reading, or about editing."""

    def __init__(self, rules: tuple[Rule, ...], family: str, places: Places, widely: bool) -> None:
        # A bare `Write` or `Grep` restricts that tool, and no path.
        self.rules = [
            rule for rule in rules if rule.family == family and (rule.pattern or rule.tool == family or not widely)
        ]
        self.patterns = PathPatterns((rule.pattern or "//" for rule in self.rules), places, widely)

    def matching(self, path: str) -> Rule | None:
        number = self.patterns.first(path) if self.rules else None
        return None if number is None else self.rules[number]


path_rules = lru_cache(maxsize=64)(PathRules)


@lru_cache(maxsize=64)
def named_paths(rules: tuple[Rule, ...], family: str, places: Places) -> Callable[[str], bool]:
    """Whether one of the rules spells out this very file, with no wildcard."""
    whole: set[str] = set()
    endings: list[tuple[str, str]] = []
    for rule in rules:
        if rule.family == family and rule.pattern and not re.search(r"(?<!\\)[*?\[]", rule.pattern):
            [root], steps = anchored(rule.pattern, places, False)
            if steps[:1] == ["**"]:
                endings.append((f"{root.rstrip('/')}/", f"/{literal(steps[-1])}"))
            else:
                whole.add("/".join([root.rstrip("/"), *(literal(step) or step for step in steps)]))
    return lambda path: path in whole or any(path.startswith(root) and path.endswith(name) for root, name in endings)


def path_rule(tool: str, path: str) -> str:
    return "{}(/{})".format(tool, re.sub(r"([*?\[\\])", r"\\\1", path))
