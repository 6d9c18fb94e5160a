"""What `fc-agent doctor` checks. To add a check, write a function and give it a row in `_CHECKS`."""

import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Literal

import trio
from attrs import define, field, frozen

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.cli.doctor_files import fates_of_files
from fc_agent.harness.assembly import settle_plugins, setup_at
from fc_agent.harness.lifecycle import workspace_at
from fc_agent.providers.catalogue import UNKNOWN, family_of
from fc_agent.providers.connections import Connections
from fc_agent.providers.keys import key_for, presets_of, secret_values, without_keys
from fc_agent.providers.network import NETWORK_ERRORS, connection_failure, reaching_advice
from fc_agent.providers.probe import listed_models, probe
from fc_agent.providers.routes import model_settings, resolve_route
from fc_agent.providers.transport import advice_for
from fc_agent.settings.layers import Layer
from fc_agent.settings.presets import Preset
from fc_agent.settings.schema import Options
from fc_agent.workspace.paths import label
from fc_agent.workspace.sandbox import find_bwrap, why_unavailable
from fc_core.config import CallOptions, Header, ModelRequest, Route
from fc_core.jsonvalue import JsonObject, clean_text, parse_json
from fc_core.messages import UserMessage
from fc_core.outcomes import Failed
from fc_core.policies.hooks import warnings_about
from fc_core.wire import Codec, Decoder, auth_headers

_PATIENCE_S = 10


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
    route: Route | None = None
    listed: tuple[str, ...] = ()

    @property
    def workspace(self) -> Path:
        """A bad one has a finding of its own, and the other checks go on."""
        try:
            return Path(self.cwd).expanduser().resolve()
        except (OSError, RuntimeError):
            return Path(os.devnull)

    def preset_of(self, route: Route) -> Preset:
        return presets_of(self.options or Options())[route.provider]


async def examine(given: JsonObject, cwd: str, environ: Mapping[str, str]) -> dict[str, Finding]:
    case, findings = _Case(given, cwd, environ), {}
    async with aclosing(case.connections):
        for name, check in _CHECKS.items():
            try:
                found = await check(case)
            except SettingsError as error:
                found = Finding("fail", str(error))
            keys = secret_values(case.options or Options(), environ)
            findings[name] = Finding(found.status, without_keys(found.detail, keys))
    return findings


async def _workspace(case: _Case) -> Finding:
    return Finding("ok", str(workspace_at(case.cwd)))


async def _settings(case: _Case) -> Finding:
    homes, workspace = Homes.find(case.environ), case.workspace
    standing, settings = settle_plugins(setup_at(workspace, case.given), homes, case.environ)
    layers = [*standing.layers, Layer("options", case.given)]
    case.options = settings.options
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
    if case.route is None:
        return _SKIPPED
    variable = case.preset_of(case.route).variable_in(case.environ)
    return Finding("ok", f"{variable} is set." if variable else "None is set, so none is sent.")


async def _endpoint(case: _Case) -> Finding:
    if (route := case.route) is None:
        return _SKIPPED
    preset = case.preset_of(route)
    key, url = key_for(preset, case.environ), route.base_url + preset.check_path
    # A real request's headers, which name the version of the API.
    sample = Codec().encode(ModelRequest(Header(route, CallOptions(), "", ()), (UserMessage("hello"),)))
    headers = {**sample.headers, "accept": "application/json", **auth_headers(route, key)}
    try:
        with trio.fail_after(_PATIENCE_S):
            response = await case.connections.client_for(route.base_url).get(url, headers=headers)
    except trio.TooSlowError:
        return Finding("fail", f"No response came within {_PATIENCE_S} s. {reaching_advice(route.base_url)}")
    except NETWORK_ERRORS as error:
        return Finding("fail", connection_failure(error, route.base_url).message)
    if response.status_code in (404, 405):
        return Finding("warn", f"A server answers, but has no {url}. The key is untested; check the base URL.")
    if not response.is_success:
        decoder = Decoder(route, response.status_code, dict(response.headers))
        decoder.feed(response.content)
        failure = decoder.finish()
        assert isinstance(failure, Failed)
        variable = preset.variable_in(case.environ) or preset.key_variable
        return Finding("fail", f"{failure.message} {advice_for(failure, route, variable)}")
    if (page := parse_json(response.text).value_or(None)) is None:
        return Finding("fail", f"{url} answers, but not with JSON. Check the base URL, which usually ends in /v1.")
    case.listed = tuple(name.removeprefix("models/") for name in listed_models(page))
    return Finding("ok", "It answers, and accepts the key." if key else "It answers.")


async def _model(case: _Case) -> Finding:
    if (route := case.route) is None or case.options is None:
        return _SKIPPED
    limits = f"Window {route.window:,} tokens, {'with' if route.vision else 'without'} images."
    # Only a warning: lists come in pages, and leave out aliases.
    if case.listed and not {route.model, f"{route.model}:latest"} & set(case.listed):
        return Finding("warn", f"The endpoint does not list {route.model}. It lists {', '.join(case.listed[:8])}.")
    entries = model_settings(case.options, route.provider, route.model)
    is_given = case.options.context_window or any(each.context_window for each in entries)
    if not is_given and (case.preset_of(route).local or family_of(route.model) is UNKNOWN):
        return Finding("warn", f"{limits} That is a guess for {route.model}: set context_window.")
    return Finding("ok", limits)


async def _files(case: _Case) -> Finding:
    if case.options is None:
        return _SKIPPED
    homes = Homes.find(case.environ)
    standing, settings = settle_plugins(setup_at(case.workspace, case.given), homes, case.environ)
    fates = fates_of_files(standing, settings, homes, case.environ, case.route)
    lines = [f"{label(case.workspace, path)}: {fate}" for path, fate in fates.items()]
    is_whole = not any(fate.startswith(("not used", "used in part")) for fate in fates.values())
    return Finding("ok" if is_whole else "warn", "\n".join(lines) or "No instructions, subagents, commands or skills.")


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
        return Finding("warn", f"{why} Without a sandbox, commands ask in auto mode.")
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
}
