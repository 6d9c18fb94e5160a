"""Which MCP servers an agent has: those of its settings, and those of a trusted `.mcp.json`."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from attrs import evolve, field, frozen

from fc_agent.base.errors import SettingsError
from fc_agent.runtime.context import PluginContext
from fc_agent.workspace.instructions import project_folders

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_MAX_SLUG = 40


@frozen(kw_only=True, repr=False)
class Server:
    """Has a `command` or a `url`. Variables are expanded, so any field may hold a secret."""

    name: str
    cwd: Path
    keys: tuple[str, ...]
    start_timeout_s: float
    call_timeout_s: float
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(factory=dict)
    url: str = ""
    headers: Mapping[str, str] = field(factory=dict)
    changed_script: Callable[[], str | None] = lambda: None
    """For a project's server: a script of its command that is no longer as it was trusted."""


class _Origin(NamedTuple):
    """The project's file that names a server, the digests of its scripts, and where the server runs."""

    path: Path
    scripts: Mapping[str, str]
    folder: Path


def slug_of(name: str) -> str:
    """Never with two underscores in a row, or the rule `mcp__a` would cover the server `a__b` too."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", name)[:_MAX_SLUG].strip("_") or "server"


def configured_servers(context: PluginContext) -> tuple[list[Server], list[str]]:
    """In order of name, with what is wrong with the others. Of two entries with one name, the stronger layer's wins."""
    problems: list[str] = []
    entries: dict[str, Any] = {}
    for layer in context.standing.layers:
        entries |= layer.values.get("mcp_servers", {})
    origins = {
        name: _Origin(file.path, file.scripts, context.workspace)
        for file in context.standing.files
        for name, entry in file.content["settings"].get("mcp_servers", {}).items()
        if entries.get(name) == entry
    }
    for folder in project_folders(context.workspace):
        try:
            found, origin = _of_project(context, folder)
            entries |= found
            origins |= dict.fromkeys(found, origin)
        except SettingsError as error:
            problems.append(str(error))
    entries |= (given := context.setup.settings.get("mcp_servers", {}))
    origins = {name: each for name, each in origins.items() if name not in given}
    servers: dict[str, Server] = {}
    for name, entry in sorted(entries.items()):
        if isinstance(entry, Mapping) and entry.get("disabled") is True:
            continue
        try:
            if twin := servers.get(slug := slug_of(name).lower()):
                raise ValueError(f"its tools would be named like those of {twin.name!r}. Rename one")
            folder = origins[name].folder if name in origins else context.workspace
            servers[slug] = _server(name, entry, context, folder)
            if name in origins:
                path, scripts, _ = origins[name]
                changed = partial(context.standing.trust.changed_script, path, scripts, entry, folder)
                servers[slug] = evolve(servers[slug], changed_script=changed)
        except ValueError as error:
            problems.append(f"The MCP server {name!r} is left out: {error}.")
    return list(servers.values()), problems


def _of_project(context: PluginContext, folder: Path) -> tuple[Mapping[str, Any], _Origin]:
    path, content, scripts = context.standing.trust.content_of("mcp", folder)
    origin = _Origin(path, scripts, folder)
    if content is None and not path.exists():
        return {}, origin
    if not isinstance(content, Mapping):
        raise SettingsError(f'{path} is ignored. It must hold {{"mcpServers": {{"NAME": {{...}}}}}}.')
    if content and not context.standing.trust.holds(path, content, scripts):
        raise SettingsError(
            f"{path} is not trusted as it now stands, so its MCP servers are not started. "
            "Read it, then run `fc-agent trust`, or pass --trust."
        )
    return content, origin


def _server(name: str, entry: Any, context: PluginContext, folder: Path) -> Server:
    if not isinstance(entry, Mapping):
        raise ValueError('it must be an object with a "command" or a "url"')
    if not isinstance(expands := entry.get("expand", True), bool):
        raise ValueError('"expand" must be true or false')
    variables = context.environ if expands else None
    common: dict[str, Any] = {
        "name": name,
        "cwd": folder / _expanded(entry.get("cwd", ""), "cwd", variables),
        "keys": context.keys,
        "start_timeout_s": _seconds(entry, "start_timeout_s", 30),
        "call_timeout_s": _seconds(entry, "call_timeout_s", 120),
    }
    match entry.get("type") or ("http" if "url" in entry else "stdio"):
        case "stdio":
            if not (command := _expanded(entry.get("command", ""), "command", variables)):
                raise ValueError('it needs a "command" or a "url"')
            if not isinstance(args := entry.get("args") or [], list | tuple):
                raise ValueError('"args" must be a list')
            env = dict(context.env) | _table(entry, "env", variables)
            return Server(
                command=command, args=tuple(_expanded(arg, "args", variables) for arg in args), env=env, **common
            )
        case "http" | "streamable-http" | "streamableHttp":
            if not re.match(r"(?i)https?://", url := _expanded(entry.get("url", ""), "url", variables)):
                raise ValueError('"url" must start with http:// or https://')
            headers = {key: value.strip() for key, value in _table(entry, "headers", variables).items()}
            # The HTTP library's own complaint would quote the value, which is usually a token.
            if bad := [key for key, value in headers.items() if not (value.isascii() and value.isprintable())]:
                raise ValueError(f"the header {bad[0]!r} holds characters that no header can")
            return Server(url=url, headers=headers, **common)
        case other:
            raise ValueError(f'the type {other!r} is not supported. Use "stdio" or "http"')


def _seconds(entry: Mapping[str, Any], key: str, default: float) -> float:
    value = entry.get(key, default)
    if isinstance(value, bool) or not isinstance(value, int | float) or value <= 0:
        raise ValueError(f'"{key}" must be a number of seconds above 0')
    return value


def _table(entry: Mapping[str, Any], key: str, variables: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(table := entry.get(key) or {}, Mapping):
        raise ValueError(f'"{key}" must be an object')
    return {name: _expanded(value, key, variables) for name, value in table.items()}


def _expanded(value: Any, key: str, variables: Mapping[str, str] | None) -> str:
    """With no variables, text is taken as it is."""
    if isinstance(value, int | float):  # People write ports and flags without quotes.
        return str(value).lower()
    if not isinstance(value, str):
        raise ValueError(f'"{key}" must hold text')
    return value if variables is None else _VARIABLE.sub(partial(_value_of, variables), value)


def _value_of(variables: Mapping[str, str], found: re.Match[str]) -> str:
    name, default = found.groups()
    if default is None and name not in variables:
        raise ValueError(f"the variable {name} is not set. Set it, or write ${{{name}:-default}}")
    return variables.get(name) or default or ""
