"""Which MCP servers an agent has: those of its settings, and those of a trusted `.mcp.json`."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl

from attrs import evolve, field, frozen

from fc_agent.base.errors import SettingsError
from fc_agent.providers.keys import secrets_among
from fc_agent.settings.sources import Standing
from fc_agent.workspace.instructions import project_folders

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_MAX_SLUG = 40


@frozen(repr=False)
class Sources:
    """All that decides which servers there are. The command `mcp` has these without an agent."""

    standing: Standing
    workspace: Path
    environ: Mapping[str, str]
    env: Mapping[str, str]
    """What a server's program gets: `environ` without the providers' `keys`."""
    keys: tuple[str, ...]
    given: Mapping[str, Any] = field(factory=dict)
    """The entries of this run's own settings."""


@frozen(repr=False)
class OAuthOptions:
    """All are optional: most servers register a client by themselves."""

    client_id: str = ""
    client_secret: str = ""
    callback_port: int = 0
    scopes: tuple[str, ...] = ()


@frozen(kw_only=True, repr=False)
class Server:
    """Has a `command` or a `url`. Variables are expanded, so any field may hold a secret."""

    name: str
    cwd: Path
    keys: tuple[str, ...] = ()
    """What is hidden if the server repeats it: the providers' keys, and the secrets that its entry gives it."""
    start_timeout_s: float
    call_timeout_s: float
    token_key: Path
    """The key to the stored OAuth tokens, in their folder. It exists from the first login."""
    on_demand: bool | None = None
    """Whether its tools are found by a search. None leaves that to their size."""
    transport: Literal["stdio", "http", "sse"] = "stdio"
    may_be_sse: bool = False
    """Its entry has a URL and no type."""
    oauth: OAuthOptions = OAuthOptions()
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(factory=dict)
    url: str = ""
    headers: Mapping[str, str] = field(factory=dict)
    changed_script: Callable[[], str | None] = lambda: None
    """For a project's server, names a script of its command that has changed since it was trusted."""

    @property
    def can_log_in(self) -> bool:
        return bool(self.url) and "authorization" not in map(str.lower, self.headers)


class _Origin(NamedTuple):
    """The project's file that names a server, the digests of its scripts, and where the server runs."""

    path: Path
    scripts: Mapping[str, str]
    folder: Path


def slug_of(name: str) -> str:
    """Never with two underscores in a row, or the rule `mcp__a` would cover the server `a__b` too."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", name)[:_MAX_SLUG].strip("_") or "server"


def configured_servers(sources: Sources) -> tuple[list[Server], list[str]]:
    """The usable servers in order of name, and what is wrong with the others. A stronger layer's entry wins."""
    problems: list[str] = []
    entries: dict[str, Any] = {}
    for layer in sources.standing.layers:
        entries |= layer.values.get("mcp_servers", {})
    origins = {
        name: _Origin(file.path, file.scripts, sources.workspace)
        for file in sources.standing.files
        for name, entry in file.content["settings"].get("mcp_servers", {}).items()
        if entries.get(name) == entry
    }
    for folder in project_folders(sources.workspace):
        try:
            found, origin = _of_project(sources, folder)
            entries |= found
            origins |= dict.fromkeys(found, origin)
        except SettingsError as error:
            problems.append(str(error))
    entries |= sources.given
    origins = {name: each for name, each in origins.items() if name not in sources.given}
    servers: dict[str, Server] = {}
    for name, entry in sorted(entries.items()):
        if isinstance(entry, Mapping) and entry.get("disabled") is True:
            continue
        try:
            if twin := servers.get(slug := slug_of(name).lower()):
                raise ValueError(f"its tools would be named like those of {twin.name!r}. Rename one")
            folder = origins[name].folder if name in origins else sources.workspace
            servers[slug] = server_from(name, entry, sources, folder)
            if name in origins:
                path, scripts, _ = origins[name]
                changed = partial(sources.standing.trust.changed_script, path, scripts, entry, folder)
                servers[slug] = evolve(servers[slug], changed_script=changed)
        except ValueError as error:
            problems.append(f"The MCP server {name!r} is left out: {error}.")
    return list(servers.values()), problems


def _of_project(sources: Sources, folder: Path) -> tuple[Mapping[str, Any], _Origin]:
    path, content, scripts = sources.standing.trust.content_of("mcp", folder)
    origin = _Origin(path, scripts, folder)
    if content is None and not path.exists():
        return {}, origin
    if not isinstance(content, Mapping):
        raise SettingsError(f'{path} is ignored. It must hold {{"mcpServers": {{"NAME": {{...}}}}}}.')
    if content and not sources.standing.trust.holds(path, content, scripts):
        raise SettingsError(
            f"{path} is not trusted as it now stands, so its MCP servers are not started. "
            "Read it, then run `fc-agent trust`, or pass --trust."
        )
    return content, origin


def server_from(name: str, entry: Any, sources: Sources, folder: Path) -> Server:
    if not isinstance(entry, Mapping):
        raise ValueError('it must be an object with a "command" or a "url"')
    if not isinstance(expands := entry.get("expand", True), bool):
        raise ValueError('"expand" must be true or false')
    variables = sources.environ if expands else None
    if not isinstance(on_demand := entry.get("on_demand"), bool | None):
        raise ValueError('"on_demand" must be true or false')
    common: dict[str, Any] = {
        "name": name,
        "cwd": folder / _expanded(entry.get("cwd", ""), "cwd", variables),
        "token_key": sources.standing.trust.homes.data / "mcp-logins" / "tokens.key",
        "on_demand": on_demand,
        "start_timeout_s": _seconds(entry, "start_timeout_s", 30),
        "call_timeout_s": _seconds(entry, "call_timeout_s", 120),
    }
    match entry.get("type") or ("http" if "url" in entry else "stdio"):
        case "stdio":
            if not (command := _expanded(entry.get("command", ""), "command", variables)):
                raise ValueError('it needs a "command" or a "url"')
            if not isinstance(args := entry.get("args") or [], list | tuple):
                raise ValueError('"args" must be a list')
            env, args = _table(entry, "env", variables), tuple(_expanded(arg, "args", variables) for arg in args)
            named = [*env.items(), *_named_in(args)]
            server = Server(command=command, args=args, env={**sources.env, **env}, **common)
        case "http" | "streamable-http" | "streamableHttp" | "sse":
            if not re.match(r"(?i)https?://", url := _expanded(entry.get("url", ""), "url", variables)):
                raise ValueError('"url" must start with http:// or https://')
            headers = {key: value.strip() for key, value in _table(entry, "headers", variables).items()}
            # The HTTP library's own complaint would quote the value, which is usually a token.
            if bad := [key for key, value in headers.items() if not (value.isascii() and value.isprintable())]:
                raise ValueError(f"the header {bad[0]!r} holds characters that no header can")
            named = [*headers.items(), *_named_in((url,))]
            server = Server(
                transport="sse" if entry.get("type") == "sse" else "http",
                may_be_sse=not entry.get("type"),
                url=url,
                headers=headers,
                oauth=_oauth(entry.get("oauth") or {}, variables),
                **common,
            )
        case other:
            raise ValueError(f'the type {other!r} is not supported. Use "stdio", "http" or "sse"')
    named += [(variable, sources.environ.get(variable, "")) for variable, _ in _VARIABLE.findall(repr(entry))]
    return evolve(server, keys=(*sources.keys, *secrets_among(named)))


def _named_in(words: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Each value with its name: `--token X`, `--token=X`, `Authorization: X` and `?token=X`. A bare word has none."""
    for before, word in pairwise(("", *words)):
        yield before if re.fullmatch(r"-[\w-]+", before) and not word.startswith("-") else "", word
        if found := re.fullmatch(r"([\w-]+)[=:](.+)", word):
            yield found[1], found[2]
        yield from parse_qsl(word.partition("?")[2])


def _oauth(given: Any, variables: Mapping[str, str] | None) -> OAuthOptions:
    if not isinstance(given, Mapping):
        raise ValueError('"oauth" must be an object')

    def text(key: str) -> str:
        value = given.get(key) or ""
        return " ".join(_expanded(each, key, variables) for each in (value if isinstance(value, list) else [value]))

    if not (port := text("callbackPort") or "0").isdecimal() or int(port) > 65_535:
        raise ValueError('"callbackPort" must be the number of a port')
    return OAuthOptions(text("clientId"), text("clientSecret"), int(port), tuple(text("scopes").split()))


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
