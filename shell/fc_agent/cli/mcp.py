"""`fc-agent mcp`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fc_agent.base.errors import AgentError, SettingsError, missing_extra
from fc_agent.cli.options import json_option, workspace_option
from fc_agent.views.printing import STDOUT, json_line, print_text, print_warnings, write

if TYPE_CHECKING:
    from fc_agent.features.mcp.config import Server, Sources
    from fc_agent.features.mcp.tools import ServerTools
    from fc_agent.settings.schema import Options
    from fc_agent.settings.sources import Standing

_SCOPES = click.Choice(["user", "project"])


@click.group()
def mcp() -> None:
    """Add, list and remove MCP servers, and log in to them."""


@mcp.command()
@click.argument("name")
@click.argument("target", nargs=-1, required=True, metavar="URL | -- COMMAND [ARGUMENT]...")
@click.option("-s", "--scope", type=_SCOPES, default="user", help="Your settings (the default), or .mcp.json.")
@click.option("-t", "--transport", type=click.Choice(["stdio", "http", "sse"]), help="By default, whichever fits.")
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="A variable for the program.")
@click.option("-H", "--header", multiple=True, metavar="'NAME: VALUE'", help="A header for the URL.")
@workspace_option
def add(
    name: str,
    target: tuple[str, ...],
    scope: str,
    transport: str | None,
    env: tuple[str, ...],
    header: tuple[str, ...],
    cwd: str,
) -> None:
    """Add a server, by its URL or by the command that starts it."""
    from attrs import evolve

    from fc_agent.features.mcp.config import server_from, slug_of

    sources, entry = _sources(cwd), dict[str, Any]({"type": transport} if transport else {})
    if transport in ("http", "sse") or (transport is None and re.match(r"(?i)https?://", target[0])):
        if env or target[1:]:
            raise click.UsageError("A URL takes no arguments and no --env. For a token, use --header.")
        entry |= {"url": target[0], "headers": _pairs(header, ":", "--header")}
    elif header:
        raise click.UsageError("--header is for a URL. For a program, use --env.")
    else:
        entry |= {"command": target[0], "args": list(target[1:]), "env": _pairs(env, "=", "--env")}
    entry = {key: value for key, value in entry.items() if value}
    try:  # A variable need not be set until the server is used.
        unset = dict.fromkeys(re.findall(r"\$\{(\w+)\}", str(entry)), "http://")
        server_from(name, entry, evolve(sources, environ=unset | dict(sources.environ)), sources.workspace)
    except ValueError as error:
        raise SettingsError(f"The MCP server {name!r} is not added: {error}.") from None
    path, key = _files(sources, scope)[0]
    if twin := next((each for each in _servers_in(path, key) if slug_of(each).lower() == slug_of(name).lower()), None):
        raise SettingsError(f"{path} already has the server {twin!r}. Remove it first, or choose another name.")
    _save(sources, path, key, name, entry)
    print_text(f"Added {name} to {path}. Try it with `fc-agent mcp list`.")


@mcp.command()
@click.argument("name")
@click.option("-s", "--scope", type=_SCOPES, help="Needed only if both have a server of this name.")
@workspace_option
def remove(name: str, scope: str | None, cwd: str) -> None:
    """Remove a server. To forget its login too, use logout first."""
    sources = _sources(cwd)
    files = _files(sources, scope)
    if not (found := [(path, key) for path, key in files if name in _servers_in(path, key)]):
        raise SettingsError(f"There is no MCP server {name!r} in {', '.join(str(path) for path, _ in files)}.")
    if scope is None and found[1:] and found[0] == files[0]:
        raise SettingsError(f"Both {found[0][0]} and {found[1][0]} have {name!r}. Choose with --scope.")
    _save(sources, *found[0], name, None)
    print_text(f"Removed {name} from {found[0][0]}.")


@mcp.command("list")
@workspace_option
@json_option
def list_servers(cwd: str, as_json: bool) -> None:
    """Start each server, and show whether it works."""
    import trio

    from fc_agent.features.mcp.config import configured_servers

    servers, problems = configured_servers(_sources(cwd))
    tried = trio.run(_tried, servers) if servers else []
    print_warnings(*problems, *(problem for each in tried for problem in each.left_out))
    if as_json:
        rows = [
            {
                "name": each.server.name,
                "transport": each.server.transport,
                "trouble": each.connection.trouble or None,
                "tools": [tool.spec.name for tool in each.tools],
                "prompts": [prompt.name for prompt in each.prompts],
            }
            for each in tried
        ]
        write(STDOUT, json_line(rows, indent=True))
    elif tried or not problems:
        print_text(
            "\n".join(each.describe()[0] for each in tried) or "No MCP servers. Add one with `fc-agent mcp add`."
        )


@mcp.command()
@click.argument("name")
@workspace_option
def login(name: str, cwd: str) -> int:
    """Log in to a server with OAuth, in your browser."""
    import trio

    server = _with_oauth(name, cwd)
    from fc_agent.features.mcp.login import log_in

    with _explained(f"Cannot log in to {name!r}"):
        trio.run(log_in, server)
    (tried,) = trio.run(_tried, [server])
    print_text(f"Logged in. {tried.describe()[0]}")
    return int(bool(tried.connection.trouble))


@mcp.command()
@click.argument("name")
@workspace_option
def logout(name: str, cwd: str) -> None:
    """Forget a server's tokens, and ask it to revoke them."""
    import trio

    server = _with_oauth(name, cwd)
    from fc_agent.features.mcp.login import stored_login

    with _explained(f"Cannot log out of {name!r}"):
        if auth := trio.run(stored_login, server) if server.token_key.exists() else None:
            trio.run(auth.delete_tokens)
    print_text(f"Logged out of {name}." if auth else f"You were not logged in to {name}.")


def _sources(cwd: str) -> "Sources":
    from fc_agent.cli.settings_in_force import settings_at
    from fc_agent.harness.lifecycle import workspace_at

    standing, settings = settings_at(workspace_at(cwd), {})
    print_warnings(*standing.warnings)
    return server_sources(standing, settings.options, os.environ)


def server_sources(standing: "Standing", options: "Options", environ: Mapping[str, str]) -> "Sources":
    from fc_agent.features.mcp.config import Sources
    from fc_agent.providers.keys import presets_of, secret_values
    from fc_agent.workspace.processes import command_environment

    keys = secret_values(options, environ)
    variables = {name for preset in presets_of(options).values() for name in preset.key_variables}
    return Sources(standing, standing.trust.workspace, environ, command_environment(environ, keys, variables), keys)


def _pairs(given: Sequence[str], separator: str, option: str) -> dict[str, str]:
    pairs = [each.partition(separator) for each in given]
    if not all(name.strip() and found for name, found, _ in pairs):
        raise click.UsageError(f"Write {option} 'NAME{separator}VALUE'.")
    return {name.strip(): value.strip() if separator == ":" else value for name, _, value in pairs}


def _files(sources: "Sources", scope: str | None) -> list[tuple[Path, str]]:
    """The files of this scope, each with the key that holds its servers.

    The user's comes first, then the project's from the nearest. A project that has none gets one at its root.
    """
    from fc_agent.workspace.instructions import project_folders

    paths = [folder / ".mcp.json" for folder in project_folders(sources.workspace)]
    project = [(path, "mcpServers") for path in [each for each in reversed(paths) if each.exists()] or paths[:1]]
    user = [(sources.standing.trust.homes.settings, "mcp_servers")]
    return user * (scope != "project") + project * (scope != "user")


def _servers_in(path: Path, key: str) -> dict[str, Any]:
    from fc_agent.settings.files import read_json_object

    if not isinstance(servers := read_json_object(path).get(key, {}), dict):
        raise SettingsError(f"{path}: {key} must be an object, with the servers by name.")
    return servers


def _save(sources: "Sources", path: Path, key: str, name: str, entry: dict[str, Any] | None) -> None:
    """The user's own change keeps a project's file trusted. It never makes trusted what someone else wrote there."""
    from fc_agent.settings.editing import save_entry

    trust, is_users = sources.standing.trust, key == "mcp_servers"
    stays_trusted = not is_users and (not _servers_in(path, key) or trust.holds(*trust.content_of("mcp", path.parent)))
    save_entry(path, key, name, entry, is_private=is_users)  # An entry may hold a token.
    if stays_trusted:
        trust.grant(*trust.content_of("mcp", path.parent))


def _require_sdk() -> None:
    if find_spec("mcp") is None:
        raise missing_extra("mcp", "Using MCP servers")


async def _tried(servers: Sequence["Server"]) -> list["ServerTools"]:
    import trio

    _require_sdk()
    from fc_agent.features.mcp.tools import ServerTools

    async with trio.open_nursery() as nursery:
        started = [ServerTools(server, nursery.start_soon) for server in servers]
        for each in started:
            await each.load()
            each.stop()
    return started


def _with_oauth(name: str, cwd: str) -> "Server":
    from fc_agent.features.mcp.config import configured_servers

    servers, problems = configured_servers(_sources(cwd))
    if (server := next((each for each in servers if each.name == name), None)) is None:
        known = ", ".join(each.name for each in servers) or "none"
        raise SettingsError(" ".join([f"There is no MCP server {name!r}. The servers are: {known}.", *problems]))
    if not server.can_log_in:
        why = "its entry has an Authorization header" if server.url else "it is a program. Give it a token in its env"
        raise SettingsError(f"The MCP server {name!r} has no login: {why}.")
    _require_sdk()
    return server


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    from sqlite3 import Error as StoreError

    from mcp.client.oauth import OAuthError, PreRegistrationRequiredError

    try:
        yield
    except PreRegistrationRequiredError:
        raise AgentError(
            f"{failure}: it registers no clients by itself. Register one there, and put it in the server's entry: "
            '"oauth": {"clientId": "...", "callbackPort": 8765}.'
        ) from None
    except (OAuthError, OSError, StoreError, ValueError) as error:
        raise AgentError(f"{failure}: {error}") from None
