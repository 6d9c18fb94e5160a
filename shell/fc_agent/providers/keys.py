"""Which providers there are, where their keys are, and how keys are kept out of text."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from fc_agent.base.errors import SettingsError
from fc_agent.providers.addresses import base_url_of, origin_of
from fc_agent.providers.logins import is_sendable, login_for, logins
from fc_agent.settings.layers import LooseHeaders
from fc_agent.settings.presets import PRESETS, Preset
from fc_agent.settings.schema import Options

HIDDEN = "[key hidden by fc-agent]"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_HEADER = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^:/@]*:(.+)@|[?&]password=([^&]+)")
_SECRET_NAME = re.compile(r"(?:^|_)(?:API)?KEY(?:_|$)|TOKEN(?:_|$)|SECRET|PASSWORD|PASSWD|CREDENTIAL", re.IGNORECASE)


class Key(NamedTuple):
    value: str
    """Empty if there is none to send."""
    source: str
    """Where it came from, or else where one would."""
    kept_for: str = ""
    """If the key is withheld because it is meant for another server: the variable that names that server."""
    is_login: bool = False
    """It is from `fc-agent login`, and is sent as the one in `source` would be."""


def presets_of(options: Options) -> Mapping[str, Preset]:
    """The user's own replace the built-in ones of their names."""
    own = {
        name: Preset(
            each.dialect,
            each.base_url,
            each.key_variable or "",
            each.default_model,
            each.quirks,
            key_command=each.api_key_command,
            headers=each.headers,
        )
        for name, each in options.providers.items()
    }
    return PRESETS | own


def stored_key(preset: Preset, environ: Mapping[str, str]) -> Key:
    """The key for the preset's own address."""
    key = _in_environment(preset, environ)
    if not key.value and (stored := logins(environ)):
        with suppress(SettingsError):  # A cloud whose address is not known has no key.
            if value := login_for(base_url_of(None, preset, environ), stored):
                return Key(value, preset.key_variable, is_login=True)
    return key


def _in_environment(preset: Preset, environ: Mapping[str, str]) -> Key:
    # Beside a gateway's address, a token is the gateway's, and an API key may well be the vendor's.
    is_token_first = preset.other_key_variable.endswith("_AUTH_TOKEN") and preset.moved_to(environ)
    for variable in preset.key_variables[:: -1 if is_token_first else 1]:
        if value := environ.get(variable, "").strip():
            return Key(value, variable)
    return Key("", preset.key_variable)


def key_for(preset: Preset, url: str, environ: Mapping[str, str]) -> Key:
    """The key to send to `url`. A variable beats a login only at the address that the variable is meant for."""
    key = _in_environment(preset, environ)
    if (value := login_for(url, logins(environ))) and not (key.value and _is_own_address(preset, url, environ)):
        return Key(value, preset.key_variable, is_login=True)
    if key.value and _is_set_for_another(preset, url, environ):
        return Key("", key.source, preset.url_variable)
    if not is_sendable(key.value):
        raise SettingsError(f"{key.source} holds characters that no key has. Copy the key again.")
    return key


def vendor_headers(preset: Preset, url: str, environ: Mapping[str, str]) -> dict[str, str]:
    """The headers that the vendor's SDK would take from the environment."""
    found: dict[str, str] = {}
    if not _is_set_for_another(preset, url, environ):
        for variable, name in preset.header_variables.items():
            found |= _sendable({name: environ.get(variable, "")}, variable)
        found |= _sendable(_header_lines(preset, environ), preset.headers_variable)
    return found


def headers_for(url: str, options: Options, environ: Mapping[str, str]) -> Mapping[str, str]:
    """The setting `headers`. Written with no server, it is for a gateway: the one in a vendor's variable, if any."""
    if not isinstance(options.headers, LooseHeaders):
        return options.headers
    if gateways := {origin_of(moved) for each in PRESETS.values() if (moved := each.moved_to(environ))}:
        return options.headers if origin_of(url) in gateways else {}
    return {} if origin_of(url) in {origin_of(each.base_url) for each in PRESETS.values()} else options.headers


def header_warnings(url: str, options: Options, environ: Mapping[str, str]) -> list[str]:
    if not (url and options.headers) or headers_for(url, options, environ):
        return []
    return [f"The setting headers is not sent to {origin_of(url)}. To send it, write provider or base_url beside it."]


def checked_headers(given: Mapping[str, str], environ: Mapping[str, str], setting: str) -> dict[str, str]:
    """With `${NAME}` filled in."""
    for variable in _VARIABLE.findall(" ".join(given.values())):
        if not environ.get(variable):
            raise SettingsError(f"{setting} uses ${{{variable}}}, which is not set. Set it, or remove the header.")
    return _sendable({name: _expanded(value, environ) for name, value in given.items()}, setting)


def _is_own_address(preset: Preset, url: str, environ: Mapping[str, str]) -> bool:
    with suppress(SettingsError):
        return origin_of(base_url_of(None, preset, environ)) == origin_of(url)
    return False


def _is_set_for_another(preset: Preset, url: str, environ: Mapping[str, str]) -> bool:
    return bool(moved := preset.moved_to(environ)) and origin_of(moved) != origin_of(url)


def _header_lines(preset: Preset, environ: Mapping[str, str]) -> dict[str, str]:
    lines = environ.get(preset.headers_variable, "").split("\n")
    return {name.strip(): value for name, colon, value in (line.partition(":") for line in lines) if colon}


def _expanded(value: str, environ: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: environ.get(found[1], "").strip(), value)


def _sendable(headers: Mapping[str, str], source: str) -> dict[str, str]:
    found = {name.lower(): value.strip() for name, value in headers.items() if value.strip()}
    for name, value in found.items():
        if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
            raise SettingsError(f"{source} holds a header that cannot be sent. Use plain ASCII, on one line.")
    return found


def secret_values(options: Options, environ: Mapping[str, str]) -> tuple[str, ...]:
    """Every provider's key and login, in use or not, the store's password, and headers that look like keys."""
    presets = (*PRESETS.values(), *presets_of(options).values())
    values = {environ.get(name, "").strip() for preset in presets for name in preset.key_variables}
    values.update(logins(environ).values())
    of_vendors = [_header_lines(each, environ) for each in PRESETS.values() if each.headers_variable in environ]
    for headers in (options.headers, *(each.headers for each in options.providers.values()), *of_vendors):
        for name, given in headers.items():
            value = _SCHEME.sub("", _expanded(given, environ).strip())
            # Hiding a value such as a team's name would garble the files that mention it.
            if _SECRET_HEADER.search(name) or _VARIABLE.search(given) or re.fullmatch(r"(?=.*\d)\S{16,}", value):
                values.add(value)
    return tuple(sorted((values | _passwords_in(options.store) | _passwords_in(environ.get("FC_AGENT_STORE"))) - {""}))


def secrets_among(named: Iterable[tuple[str, str]]) -> set[str]:
    """Those among pairs of a name and a value, such as variables or headers. A path or a short word is no secret."""
    found: set[str] = set()
    for name, given in named:
        value, name = _SCHEME.sub("", given.strip()), name.lower().replace("-", "_")
        is_named = is_secret_name(name) or name in ("authorization", "cookie")
        if is_named and not value.startswith(("/", "~", "./")) and (len(value) >= 16 or "passw" in name):
            found.add(value)
        found |= _passwords_in(value) - {value}
    return found


def _passwords_in(url: str | None) -> set[str]:
    """With the URL itself, so that a variable that holds it reaches no command, however short the password."""
    found = {each for pair in _URL_PASSWORD.findall(url or "") for each in pair if each}
    return found | {*map(unquote, found), url} if url and found else set()


def without_keys(text: str, keys: Iterable[str]) -> str:
    # The longest first, since one key may be the start of another.
    for key in sorted(keys, key=len, reverse=True):
        if not _is_placeholder(key):
            text = text.replace(key, HIDDEN)
    return text


class KeyFilter:
    """`without_keys` for bytes that arrive in pieces. It holds back only an end that may be the start of a key."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = sorted((key.encode(errors="replace") for key in keys if not _is_placeholder(key)), key=len)[::-1]
        self.held = b""

    def passed(self, data: bytes) -> bytes:
        data = self.held + data
        for key in self._keys:
            data = data.replace(key, HIDDEN.encode())
        starts = (size for key in self._keys for size in range(1, len(key)) if data.endswith(key[:size]))
        cut = len(data) - max(starts, default=0)
        self.held = data[cut:]
        return data[:cut]


def _is_placeholder(key: str) -> bool:
    """Local servers are given keys such as "EMPTY" or "anything", and hiding those would garble ordinary text."""
    return len(key) < (20 if key.isalpha() else 8)


def is_secret_name(variable: str) -> bool:
    return _SECRET_NAME.search(variable) is not None
