"""Spells values as short Python, so that a failing story can be read, and pasted into a test."""

from keyword import iskeyword
from typing import Any

import attrs

from fc_core.messages import ToolCall
from fc_core.outcomes import Answer
from fc_core.testing._scripted_host import answer


def spelled(value: object) -> str:
    """Like `repr`, without the fields that are at their defaults, and with repeated lines multiplied."""
    match value:
        case ToolCall():
            if all(name.isidentifier() and name != "id" and not iskeyword(name) for name in value.arguments):
                arguments = [f"{name}={spelled(each)}" for name, each in value.arguments.items()]
                return f"call({', '.join([repr(value.name), repr(value.id), *arguments])})"
            return f"ToolCall({value.id!r}, {value.name!r}, {value.arguments!r})"
        case Answer() if value == answer(*value.message.parts):
            return f"answer({', '.join(map(spelled, value.message.parts))})"
        case str():
            line, times = value[: value.find("\n") + 1], value.count("\n")
            return f"{line!r} * {times}" if times > 1 and line * times == value else repr(value)
        case tuple():
            return f"({', '.join(map(spelled, value))}{',' if len(value) == 1 else ''})"
        case _ if attrs.has(type(value)):
            return f"{type(value).__name__}({', '.join(_arguments(value))})"
        case _:
            return repr(value)


def _arguments(value: Any) -> list[str]:
    arguments, by_name = [], False
    for field in attrs.fields(type(value)):
        given, default = getattr(value, field.name), field.default
        if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
            default = attrs.NOTHING if default.takes_self else default.factory()
        by_name |= field.default is not attrs.NOTHING or field.kw_only or isinstance(given, bool)
        if field.init and given != default:
            arguments.append(f"{field.alias}={spelled(given)}" if by_name else spelled(given))
    return arguments
