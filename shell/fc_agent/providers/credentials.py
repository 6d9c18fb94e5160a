"""The secret headers of a request. None of this is journalled, and none goes to a server that it was not set for."""

import os
import signal
import subprocess
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import trio

from fc_agent.base.errors import SettingsError
from fc_agent.providers.addresses import origin_of
from fc_agent.providers.keys import Key, checked_headers, headers_for, key_for, vendor_headers
from fc_agent.providers.routes import chosen_url, preset_for
from fc_agent.settings.presets import COMMAND, Preset
from fc_agent.settings.schema import Options
from fc_core.config import Route

_FRESH_S = 300
_PATIENCE_S = 60


class KeyCommands:
    """Runs each `api_key_command` for all of a harness's agents, and keeps its key for five minutes."""

    def __init__(self) -> None:
        self.printed: set[str] = set()
        """Every key so far. One that was replaced may be valid still."""
        self._latest: dict[str, tuple[str, float]] = {}
        self._running: dict[str, trio.Lock] = defaultdict(trio.Lock)

    async def key_from(self, command: str, environ: Mapping[str, str], refused: str) -> str:
        async with self._running[command]:
            key, since = self._latest.get(command, (refused, 0.0))
            if key == refused or trio.current_time() - since >= _FRESH_S:
                key = await _printed_by(command, environ)
                self._latest[command] = key, trio.current_time()
                self.printed.add(key)
            return key


class Credentials:
    """One agent's secrets. The settings `api_key_command` and `headers` go only to the server they were set for."""

    def __init__(self, commands: KeyCommands, environ: Mapping[str, str]) -> None:
        self._commands, self._environ = commands, environ
        self._origins: dict[object, str] = {}
        """The server that each value of those two settings was first meant for."""

    async def for_route(self, route: Route, options: Options, refused: str = "") -> tuple[Key, dict[str, str]]:
        """The key, and all secret headers. A command runs again if its key is `refused`. Raises SettingsError."""
        environ, preset = self._environ, preset_for(options, route.provider, route.model)
        command, given = preset.key_command, preset.headers
        if (options.api_key_command or options.headers) and self._is_chosen_server(route, options):
            command = options.api_key_command or command
            given = {**given, **headers_for(route.base_url, options, environ)}
        if command:
            key = Key(await self._commands.key_from(command, environ, refused), COMMAND)
        else:
            key = key_for(preset, route.base_url, environ)
        more = vendor_headers(preset, route.base_url, environ) | checked_headers(given, environ, "headers")
        return key, _carrying(key, route, preset) | more

    def _is_chosen_server(self, route: Route, options: Options) -> bool:
        """False for a fallback's server, and for one that the session has since moved to."""
        origin, secrets = origin_of(route.base_url), (options.api_key_command, *options.headers.items())
        with suppress(SettingsError):
            if secrets not in self._origins:
                self._origins[secrets] = origin_of(chosen_url(options, self._environ))
        return self._origins.get(secrets) == origin


def _carrying(key: Key, route: Route, preset: Preset) -> dict[str, str]:
    from fc_core.wire import auth_headers

    if key.value and "auth" not in route.quirks and (names := preset.key_headers.get(key.source)):
        return {name: f"Bearer {key.value}" if name == "authorization" else key.value for name in names}
    return auth_headers(route, key.value)


async def _printed_by(command: str, environ: Mapping[str, str]) -> str:
    # Never in the workspace, whose files could stand in for the command's own.
    home = environ["HOME"] if os.path.isdir(environ.get("HOME", "")) else "/"
    try:
        with trio.fail_after(_PATIENCE_S):
            ended = await trio.run_process(
                ["/bin/sh", "-c", command],
                stdin=subprocess.DEVNULL,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                deliver_cancel=_kill_group,
                start_new_session=True,
                cwd=home,
                env=dict(environ),
            )
    except trio.TooSlowError:
        raise SettingsError(f"{COMMAND} printed no key within {_PATIENCE_S} s. Run it by hand to see why.") from None
    except (OSError, ValueError) as error:
        raise SettingsError(f"{COMMAND} could not start: {error}. Correct it.") from None
    if ended.returncode:
        said = " ".join(ended.stderr.decode(errors="replace").split())[-300:]
        raise SettingsError(f"{COMMAND} exited with {ended.returncode}. Run it by hand to see why. {said}".strip())
    key = ended.stdout.decode("utf-8-sig", "replace").strip()
    if not (0 < len(key) <= 2**14 and key.isascii() and key.isprintable()):
        raise SettingsError(f"{COMMAND} must print the key on one line, and nothing else. Run it by hand to check.")
    return key


async def _kill_group(process: trio.Process) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
