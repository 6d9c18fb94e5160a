"""What `fc-agent doctor` checks. To add a check, write a function and give it a row in `_CHECKS`."""

import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from attrs import define, field, frozen

from fc_agent.base.errors import SettingsError, missing_extra
from fc_agent.base.homes import Homes
from fc_agent.cli.doctor_files import fates_of_files
from fc_agent.cli.mcp import server_sources
from fc_agent.cli.settings_in_force import settings_at
from fc_agent.features.mcp.config import Server, configured_servers
from fc_agent.harness.lifecycle import workspace_at
from fc_agent.providers.addresses import url_for
from fc_agent.providers.connections import Connections
from fc_agent.providers.credentials import Credentials
from fc_agent.providers.keys import Key, header_warnings, secret_values, without_keys
from fc_agent.providers.listing import Endpoint, EndpointError
from fc_agent.providers.probe import is_window_guessed, probe, window_warnings
from fc_agent.providers.routes import preset_for, resolve_route
from fc_agent.settings.layers import Layer, Settings
from fc_agent.settings.presets import COMMAND
from fc_agent.settings.schema import Options
from fc_agent.settings.sources import Standing
from fc_agent.workspace.paths import label
from fc_agent.workspace.sandbox import find_bwrap, why_unavailable
from fc_core.config import Route
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.policies.hooks import warnings_about

if TYPE_CHECKING:
    from fc_agent.cli.doctor_live import Trial

_APPARMOR = (
    "AppArmor may forbid it, as on Ubuntu 24.04. To allow it: sudo apt install apparmor-profiles && sudo cp "
    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && sudo systemctl reload apparmor"
)


@frozen
class Finding:
    status: Literal["ok", "warn", "fail", "skip"]
    detail: str = field(converter=clean_text)


_SKIPPED = Finding("skip", "It needs a check above to pass.")


@define
class _Case:
    """What the checks are given, and what each learns for the next."""

    given: JsonObject
    cwd: str
    environ: Mapping[str, str] = field(repr=False)
    connections: Connections = field(factory=Connections)
    options: Options | None = None
    standing: Standing | None = None
    settings: Settings | None = None
    route: Route | None = None
    key: Key | None = field(default=None, repr=False)
    trial: "Trial | None" = None
    listed: tuple[str, ...] = ()

    @property
    def workspace(self) -> Path:
        """Never raises: `_workspace` reports a bad folder, and the other checks go on."""
        try:
            return Path(self.cwd).expanduser().resolve()
        except (OSError, RuntimeError):
            return Path(os.devnull)


async def examine(given: JsonObject, cwd: str, environ: Mapping[str, str], live: bool = False) -> dict[str, Finding]:
    case, findings = _Case(given, cwd, environ), {}
    async with aclosing(case.connections):
        for name, check in (_CHECKS | _LIVE_CHECKS if live else _CHECKS).items():
            try:
                found = await check(case)
            except SettingsError as error:
                found = Finding("fail", str(error))
            keys = (*secret_values(case.options or Options(), environ), *case.connections.key_commands.printed)
            findings[name] = Finding(found.status, without_keys(found.detail, keys))
    return findings


async def _workspace(case: _Case) -> Finding:
    return Finding("ok", str(workspace_at(case.cwd)))


async def _settings(case: _Case) -> Finding:
    standing, settings = settings_at(case.workspace, case.given, case.environ)
    layers = [*standing.layers, Layer("options", case.given)]
    case.standing, case.settings, case.options = standing, settings, settings.options
    if warnings := (*standing.warnings, *settings.warnings, *warnings_about(settings.policies)):
        return Finding("warn", "\n".join(warnings))
    return Finding("ok", f"From {', '.join([each.origin for each in layers if each.values] or ['the defaults'])}.")


async def _route(case: _Case) -> Finding:
    if case.options is None:
        return _SKIPPED
    case.options = await probe(case.options, case.environ, case.connections)
    route = case.route = resolve_route(case.options, case.environ, ())
    return Finding("ok", f"{route.provider}/{route.model}, in the dialect {route.dialect}, at {route.base_url}")


async def _key(case: _Case) -> Finding:
    if case.route is None or case.options is None:
        return _SKIPPED
    key, _ = await Credentials(case.connections.key_commands, case.environ).for_route(case.route, case.options)
    case.key = key
    if key.kept_for:
        return Finding("warn", f"{key.source} is not sent: it is set for the server in {key.kept_for}.")
    if unsent := header_warnings(case.route.base_url, case.options, case.environ):
        return Finding("warn", unsent[0])
    if key.is_login:
        return Finding("ok", "It is the one from fc-agent login.")
    if key.source == COMMAND:
        return Finding("ok", f"{COMMAND} prints one.")
    return Finding("ok", f"{key.source} is set." if key.value else "None is set, so none is sent.")


async def _endpoint(case: _Case) -> Finding:
    if (route := case.route) is None or case.options is None or case.key is None:
        return _SKIPPED
    endpoint = Endpoint(route, case.options, case.environ, case.connections)
    preset = preset_for(case.options, route.provider, route.model)
    try:
        if preset.check_path == "/models":
            case.listed = tuple(await endpoint.entries())
        else:
            await endpoint.ask(url_for(route.base_url, preset.check_path))
    except EndpointError as error:
        if error.status == 404:
            return Finding("warn", f"{error} The key is untested; check the base URL, or add --live.")
        return Finding("fail", str(error))
    return Finding("ok", "It answers, and accepts the key." if case.key.value else "It answers.")


async def _tool_call(case: _Case) -> Finding:
    if case.route is None or case.settings is None or case.key is None:
        return _SKIPPED
    from fc_agent.cli.doctor_live import try_live

    trial = case.trial = await try_live(case.settings, case.route.window, case.environ)
    lines = [
        f"Request {number}: {each.usage.input:,} tokens in, {each.usage.output:,} out, {each.timing.total_ms:,} ms."
        for number, each in enumerate(trial.answers, 1)
    ] + trial.lessons
    if error := trial.error:
        status = f", HTTP {error.status}" if error.status else ""
        said = f"Request {len(trial.answers) + 1} failed ({error.kind}{status}): {error.message}"
        return Finding("fail", "\n".join([*lines, said]))
    if not trial.was_called:
        advice = "It answers, but made no valid tool call. Check that the model and its server support tools."
        return Finding("fail", "\n".join([advice, *lines]))
    return Finding("ok", "\n".join(["The model called a tool, and took its result.", *lines]))


async def _cache(case: _Case) -> Finding:
    if case.trial is None or len(case.trial.answers) < 2:
        return _SKIPPED
    usage = case.trial.answers[1].usage
    if not usage.cache_read:
        return Finding("warn", "The second request reported no cached tokens, so each step may be paid for in full.")
    return Finding("ok", f"The second request read {usage.cache_read:,} of its {usage.input:,} tokens from the cache.")


async def _versions(case: _Case) -> Finding:
    import platform
    from importlib.metadata import version

    return Finding("ok", f"fc-agent {version('fc-agent')}, Python {platform.python_version()}, {platform.platform()}")


async def _model(case: _Case) -> Finding:
    if (route := case.route) is None or case.options is None:
        return _SKIPPED
    limits = f"Window {route.window:,} tokens, {'with' if route.vision else 'without'} images."
    # Only a warning: lists come in pages, and leave out aliases.
    if case.listed and not {route.model, f"{route.model}:latest"} & set(case.listed):
        return Finding("warn", f"The endpoint does not list {route.model}. It lists {', '.join(case.listed[:8])}.")
    if warnings := window_warnings(route, case.options):
        return Finding("warn", warnings[0])
    if is_window_guessed(route, case.options):
        return Finding("warn", f"{limits} That is a guess for {route.model}: set context_window.")
    return Finding("ok", limits)


async def _files(case: _Case) -> Finding:
    if case.standing is None or case.settings is None:
        return _SKIPPED
    fates = fates_of_files(case.standing, case.settings, Homes.find(case.environ), case.environ, case.route)
    lines = [f"{label(case.workspace, path)}: {fate}" for path, fate in fates.items()]
    is_whole = not any(fate.startswith(("not used", "used in part")) for fate in fates.values())
    return Finding("ok" if is_whole else "warn", "\n".join(lines) or "No instructions, subagents, commands or skills.")


async def _mcp(case: _Case) -> Finding:
    """Starts no server, since `doctor` contacts only the model's endpoint."""
    if case.standing is None or case.options is None:
        return _SKIPPED
    servers, problems = configured_servers(server_sources(case.standing, case.options, case.environ))
    problems += [
        without_keys(f"The MCP server {each.name!r} cannot start: there is no program {each.command!r}.", each.keys)
        for each in servers
        if each.command and not _has_program(each)
    ]
    if servers and find_spec("mcp") is None:
        problems.append(str(missing_extra("mcp", "Using MCP servers")))
    names = ", ".join(f"{each.name} ({each.transport})" for each in servers)
    lines = [f"Configured: {names}. To try them, run: fc-agent mcp list"] if servers else []
    return Finding("warn" if problems else "ok", "\n".join(lines + problems) or "No servers are configured.")


def _has_program(server: Server) -> bool:
    command = str(server.cwd / server.command) if "/" in server.command else server.command
    return shutil.which(command, path=server.env.get("PATH")) is not None


async def _sessions(case: _Case) -> Finding:
    folder = Homes.find(case.environ).sessions
    try:
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as trial:
            trial.write(b"x")
    except OSError as error:
        return Finding("fail", f"Cannot write in {folder}: {error.strerror}. Set FC_AGENT_HOME to another folder.")
    return Finding("ok", str(folder))


async def _sandbox(case: _Case) -> Finding:
    settings, bwrap = (case.options or Options()).sandbox, find_bwrap(case.environ, case.workspace)
    if why := await why_unavailable(bwrap) if settings.enabled else "sandbox.enabled is false.":
        cure = f"\n{_APPARMOR}" if "RTM_NEWADDR" in why or "uid map" in why else ""
        return Finding("warn", f"{why} Without a sandbox, commands ask in auto mode.{cure}")
    return Finding("ok", f"{bwrap}, {'with' if settings.network else 'without'} network")


async def _ripgrep(case: _Case) -> Finding:
    return _program(case, "rg", "Searches work without it, but slower. Install ripgrep.")


async def _git(case: _Case) -> Finding:
    return _program(case, "git", "The agent cannot run git commands. Install git.")


def _program(case: _Case, name: str, without_it: str) -> Finding:
    path = shutil.which(name, path=case.environ.get("PATH"))
    return Finding("ok", path) if path else Finding("warn", f"Not on the PATH. {without_it}")


_CHECKS: dict[str, Callable[[_Case], Awaitable[Finding]]] = {
    "workspace": _workspace,
    "settings": _settings,
    "route": _route,
    "key": _key,
    "endpoint": _endpoint,
    "model": _model,
    "sessions": _sessions,
    "sandbox": _sandbox,
    "rg": _ripgrep,
    "git": _git,
    "files": _files,
    "mcp": _mcp,
}
_LIVE_CHECKS = {"tool call": _tool_call, "cache": _cache, "versions": _versions}
