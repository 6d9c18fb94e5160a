"""The entries under a hook event in the settings, in Claude Code's shape, and which of them apply."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from fc_core.jsonvalue import JsonObject
from fc_core.policies.permissions.rules import parsed

Entries: TypeAlias = tuple[JsonObject, ...]

_EXAMPLE = '{"matcher": "Bash", "hooks": [{"type": "command", "command": "./check.sh"}]}'
_SPELLINGS = {
    **{name.lower(): (name,) for name in ("Bash", "Read", "Edit", "Write", "Glob", "Grep", "TodoWrite", "WebFetch")},
    "apply_patch": ("Edit", "Write"),
    "websearch": ("WebSearch",),
    "skill": ("Skill",),
    "question": ("AskUserQuestion",),
    "agent": ("Task", "Agent"),
}
_TOOL_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")
_SUBJECTS = {
    "SessionStart": ("startup", "resume"),
    "Notification": ("permission_prompt",),
    "SessionEnd": ("other",),
}
"""All that these events' matchers are ever tried on. Claude Code has more."""


def tool_names(name: str) -> tuple[str, ...]:
    """All that a matcher may call this tool. Scripts are given the first."""
    return (*_SPELLINGS.get(name, ()), name)


def problem_of(entry: JsonObject) -> str | None:
    return next(_problems(entry), None)


def check_entries(_: object, __: object, entries: Entries) -> None:
    for number, entry in enumerate(entries, 1):
        if problem := problem_of(entry):
            raise ValueError(f"in entry {number}, {problem}")


def matching(entries: Entries, names: Sequence[str]) -> list[JsonObject]:
    """The command hooks for a subject with these names. An event with no subject has no names, and runs them all."""
    found = (hook for entry in entries if _matches(entry.get("matcher"), names) for hook in entry["hooks"])
    commands = (hook for hook in found if hook["type"] == "command")
    return list({(hook["command"], hook.get("if"), *hook.get("args", ())): hook for hook in commands}.values())


def unsupported(event: str, entries: Entries) -> Iterator[str]:
    """Why hooks that are well formed will never run."""
    subjects = _SUBJECTS.get(event, ())
    for entry in entries:
        if not _matches(entry.get("matcher"), subjects):
            yield f"the matcher {entry['matcher']!r} never fits. This event has only: {', '.join(subjects)}."
        for hook in entry["hooks"]:
            if hook["type"] != "command":
                yield f"a hook of type {hook['type']!r} is ignored. Only the type 'command' runs."
            elif "if" in hook and event not in _TOOL_EVENTS:
                yield "a hook with 'if' never runs here, since this event is not about a call."


def unmatched(event: str, entries: Entries, tools: Iterable[str]) -> Iterator[str]:
    """The matchers that fit none of these tools, and no built-in one that an agent may merely lack today."""
    names = [name for tool in (*_SPELLINGS, *tools) for name in tool_names(tool)]
    if event in _TOOL_EVENTS:
        yield from (entry["matcher"] for entry in entries if not _matches(entry.get("matcher"), names))


def _matches(matcher: str | None, names: Sequence[str]) -> bool:
    if not matcher or matcher == "*" or not names:
        return True
    if re.fullmatch(r"[\w|, -]+", matcher):
        return any(each in names for each in re.split(r"[|, ]+", matcher))
    from fc_core.patterns import may_match  # Few runs have such a matcher.

    return any(may_match(matcher, name) for name in names)


def _problems(entry: JsonObject) -> Iterator[str]:
    matcher, hooks = entry.get("matcher"), entry.get("hooks")
    if not isinstance(matcher, str | None):
        yield "matcher must be text, such as Edit|Write"
    elif matcher and matcher != "*":
        try:
            re.compile(matcher)
        except (re.error, OverflowError, RecursionError) as error:
            yield f"matcher is not a regular expression ({error})"
    if isinstance(hooks, list | tuple):
        yield from filter(None, map(_problem_of_hook, hooks))
    else:
        yield f"hooks must be a list, as in {_EXAMPLE}"


def _problem_of_hook(hook: Any) -> str | None:
    if not isinstance(hook, Mapping) or not isinstance(hook.get("type"), str):
        return f"each hook must be an object with a type, as in {_EXAMPLE}"
    if hook["type"] != "command":
        return None
    command, timeout = hook.get("command"), hook.get("timeout", 1)
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        return "command must be a command line"
    if type(timeout) not in (int, float) or not 0 < timeout < 1e9:
        return "timeout must be a number of seconds above 0"
    arguments, condition = hook.get("args", ()), hook.get("if", "Bash")
    if not isinstance(arguments, list | tuple) or not all(isinstance(each, str) for each in arguments):
        return "args must be a list of texts"
    if not isinstance(condition, str):
        return "if must be a rule, such as Bash(git *)"
    try:
        parsed((condition,))
    except ValueError as error:
        return f"if is wrong: {error}"
    return None
