"""A call as its tool would have it spelt.

Each family of models has its own names for the same few tools. A tool declares the ones that can only mean itself, and
they are put right before anything judges the call, so no spelling gets round a rule or a hook. Whatever is in doubt is
left as it came, for validation to refuse.
"""

import posixpath
import re
import shlex
from collections.abc import Mapping
from typing import Any

from attrs import evolve

from fc_core.config import Config, ToolSpec
from fc_core.jsonvalue import JsonObject, parse_json
from fc_core.messages import ToolCall

_HEREDOC_START = re.compile(
    r"""(?:cd\ +(?P<folder>[\w./-]+|'[^']+'|"[^"$`\\]+")\ *&&\ *)?
        apply_?patch\ *<<-?\ *(?P<quote>['"]?)(?P<end>\w+)(?P=quote)""",
    re.VERBOSE,
)
_FLAGS: dict[str, bool] = {"true": True, "false": False}


def understood(config: Config, call: ToolCall) -> ToolCall:
    call = _forwarded(config, call)
    tool = config.tool(call.name) or _meant_by(config, call.name)
    if call.fault or tool is None or not (tool.other_names or tool.other_arguments):
        return call
    given = {**_implied_by(tool, call.name), **call.arguments}
    call = evolve(call, name=tool.name, arguments=_respelt(tool.parameters, tool.other_arguments, given))
    return _as_patch(config, _as_one_line(call)) if tool.role == "command" else call


def _forwarded(config: Config, call: ToolCall) -> ToolCall:
    tool, name = config.tool(call.name), call.arguments.get("name")
    if call.fault or tool is None or not tool.forwards or call.arguments.keys() - {"name", "arguments"}:
        return call
    if not isinstance(name, str) or (meant := config.tool(name)) is None or meant.forwards:
        return call
    given = call.arguments.get("arguments") or {}
    arguments = parse_json(given).value_or(None) if isinstance(given, str) else given
    return evolve(call, name=name, arguments=arguments) if isinstance(arguments, Mapping) else call


def _folded(name: str) -> str:
    """`filePath` is `file_path`, but `-c` is not `-C`."""
    return name if name.startswith("-") else name.replace("_", "").replace("-", "").lower()


def _bare(name: str) -> str:
    return _folded(name.removeprefix("functions.").partition(" ")[0])


def _implied_by(tool: ToolSpec, name: str) -> dict[str, str]:
    implying = (other for other in tool.other_names if " " in other and _bare(other) == _bare(name))
    pairs = (pair for other in implying for pair in other.split()[1:])
    return dict(pair.split("=") for pair in pairs)


def _meant_by(config: Config, name: str) -> ToolSpec | None:
    wanted = _folded(name.removeprefix("functions."))
    declaring = (tool for tool in config.tools + config.inner_tools if tool.other_names or tool.other_arguments)
    fitting = [tool for tool in declaring if wanted in map(_bare, (tool.name, *tool.other_names))]
    return fitting[0] if len(fitting) == 1 else None


def _respelt(schema: JsonObject, habits: Mapping[str, str], given: JsonObject) -> JsonObject:
    own = schema.get("properties", {})
    spelt = dict(given if given.keys() <= own.keys() else _renamed(own, habits, given))
    for name, value in spelt.items():
        items = own[name].get("items") if isinstance(own.get(name), Mapping) else None
        if isinstance(value, list) and isinstance(items, Mapping) and "properties" in items:
            spelt[name] = [_respelt(items, habits, each) if isinstance(each, Mapping) else each for each in value]
    return spelt


def _renamed(own: JsonObject, habits: Mapping[str, str], given: JsonObject) -> JsonObject:
    meanings = {_folded(name): meaning for name, meaning in (*habits.items(), *zip(own, own, strict=True))}
    spelt = {name: value for name, value in given.items() if name in own}
    # The end of a range comes last, since it is counted from the start.
    for name, value in sorted(given.items(), key=lambda item: ".." in meanings.get(_folded(item[0]), "")):
        if name not in own:
            meant = _meaning(meanings[_folded(name)], value, spelt) if _folded(name) in meanings else None
            agrees = meant is not None and all(spelt.get(key) in (None, each) for key, each in meant.items())
            spelt |= meant if meant is not None and agrees else {name: value}
    return spelt


def _meaning(meaning: str, value: Any, spelt: JsonObject) -> dict[str, Any] | None:
    """The forms are those of `ToolSpec.other_arguments`. None if the value does not fit."""
    if not meaning or value is None:
        return {}
    if ".." in meaning:
        start, count = meaning.split("..")
        return _range(start, count, value if isinstance(value, list) else [spelt.get(start) or 1, value])
    name, _, choice = meaning.removeprefix("not ").partition("=")
    if name == meaning:
        return {name: value}
    if (flag := _FLAGS.get(str(value).lower())) is None:
        return None
    return ({name: choice} if flag else {}) if choice else {name: not flag}


def _range(start: str, count: str, ends: list[Any]) -> dict[str, Any] | None:
    """Both ends are included. A last of -1 means all the rest."""
    match [int(each) if re.fullmatch(r"-1|[0-9]{1,15}", str(each)) else None for each in ends]:
        case [int(first), -1] if first > 0:
            return {start: ends[0]}
        case [int(first), int(last)] if 0 < first <= last:
            return {start: ends[0], count: last - first + 1}
    return None


def _as_one_line(call: ToolCall) -> ToolCall:
    """Some models give a command as a list of words."""
    match call.arguments.get("command"):
        case ["bash" | "sh", "-c" | "-lc", str(line)]:
            pass
        case ["apply_patch", str(patch)]:
            line = f"apply_patch <<'END_OF_PATCH'\n{patch}\nEND_OF_PATCH"
        case [str(program), *words] if " " not in program and all(_is_word(word) for word in words):
            line = shlex.join([program, *words])
        case _:
            return call
    return evolve(call, arguments={**call.arguments, "command": line})


def _is_word(word: object) -> bool:
    return isinstance(word, str) and word not in ("&&", "||", "|", ";", ">", ">>", "<")


def _as_patch(config: Config, call: ToolCall) -> ToolCall:
    """A command that does nothing but feed a here-document to `apply_patch` is a call of that tool."""
    command, folder = call.arguments.get("command"), call.arguments.get("workdir") or ""
    if not (isinstance(command, str) and isinstance(folder, str) and "*** Begin Patch" in command):
        return call
    tool = next((each for each in config.tools + config.inner_tools if each.role == "patch"), None)
    first, *lines = command.strip().split("\n")
    start = _HEREDOC_START.fullmatch(first.strip())
    if tool is None or start is None or lines[-1:] != [start["end"]] or start["end"] in lines[:-1]:
        return call
    if any(value for name, value in call.arguments.items() if name not in ("command", "workdir", "timeout")):
        return call
    folder = posixpath.join(folder, start["folder"].strip("'\"")) if start["folder"] else folder
    arguments = {"input": "\n".join(lines[:-1])} | ({"workdir": folder} if folder else {})
    return evolve(call, name=tool.name, arguments=arguments)
