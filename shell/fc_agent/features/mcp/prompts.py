"""A server's prompts, as slash commands."""

import re
from collections.abc import Iterator
from functools import partial

import mcp_types as types
import trio

from fc_agent.base.errors import AgentError
from fc_agent.features.mcp.tools import ServerTools, contents_of, legal_names
from fc_agent.runtime.plugin import SlashCommand
from fc_agent.runtime.tool import ToolError

_WORD = re.compile(r"""\s*(?:([\w.-]+)=)?(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""")


def commands_of(server: ServerTools) -> Iterator[SlashCommand]:
    names = legal_names(server.server.name, [each.name for each in server.prompts])
    for prompt in server.prompts:
        description = server.connection.printable(f"{_usage(prompt)} {prompt.description or prompt.title or ''}")
        command = names[prompt.name]
        yield SlashCommand(command, description, partial(_text_of, server, prompt, command), is_prompt=True)


def _usage(prompt: types.Prompt) -> str:
    return " ".join(each.name if each.required else f"[{each.name}]" for each in prompt.arguments or ())


def arguments_in(typed: str, names: list[str]) -> tuple[dict[str, str], str]:
    """By `name=value`, or in order, the last taking all that is left. The second part is what had no place."""
    named: dict[str, str] = {}
    words = []
    for found in _WORD.finditer(typed):
        value = found[2] or found[3] or found[4] or ""
        if found[1] in names:
            named[found[1]] = value
        else:
            words.append((found[0].strip() if found[1] else value, found[0]))
    if not (free := [name for name in names if name not in named]):
        return named, "".join(written for _, written in words).strip()
    values = [value for value, _ in words]
    if len(words) > len(free):
        values[len(free) - 1] = "".join(written for _, written in words[len(free) - 1 :]).strip()
    return named | dict(zip(free, values, strict=False)), ""


async def _text_of(server: ServerTools, prompt: types.Prompt, command: str, typed: str) -> str:
    declared = prompt.arguments or ()
    arguments, rest = arguments_in(typed, [each.name for each in declared])
    if missing := [each.name for each in declared if each.required and each.name not in arguments]:
        raise AgentError(f"/{command} needs {', '.join(missing)}. Write: /{command} {_usage(prompt)}")
    try:
        with trio.fail_after(server.server.call_timeout_s):
            result = await server.ask(lambda client: client.get_prompt(prompt.name, arguments))
    except ToolError as error:
        raise AgentError(str(error)) from None
    except trio.TooSlowError:
        raise AgentError(f"The MCP server {server.server.name!r} gave no prompt within call_timeout_s.") from None
    is_dialogue = any(each.role != "user" for each in result.messages)
    parts = []
    for message in result.messages:
        texts, _ = contents_of([message.content])
        parts.append(f"{message.role}: " * is_dialogue + ("\n".join(texts) or "[An image is left out.]"))
    return server.connection.masked("\n\n".join([*parts, rest]).strip())
