"""Which providers there are, where their keys are, and how keys are kept out of text."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from fc_agent.base.errors import SettingsError
from fc_agent.settings.presets import PRESETS, Preset
from fc_agent.settings.schema import Options

HIDDEN = "[key hidden by fc-agent]"
_URL_PASSWORD = re.compile(r"://[^:/@]*:(.+)@|[?&]password=([^&]+)")
_SECRET_NAME = re.compile(r"(?:^|_)(?:API)?KEY(?:_|$)|TOKEN(?:_|$)|SECRET|PASSWORD|PASSWD|CREDENTIAL", re.IGNORECASE)


def presets_of(options: Options) -> Mapping[str, Preset]:
    """The user's own replace the built-in ones of their names."""
    own = {
        name: Preset(each.dialect, each.base_url, each.key_variable or "", each.default_model, each.quirks)
        for name, each in options.providers.items()
    }
    return PRESETS | own


def key_for(preset: Preset, environ: Mapping[str, str]) -> str:
    variable = preset.variable_in(environ)
    key = environ[variable].strip() if variable else ""
    if not (key.isascii() and key.isprintable()):
        raise SettingsError(f"{variable} holds characters that no key has. Copy the key again.")
    return key


def secret_values(options: Options, environ: Mapping[str, str]) -> tuple[str, ...]:
    """Every provider's key that is set, in use or not, and the store's password."""
    presets = (*PRESETS.values(), *presets_of(options).values())
    values = {environ.get(name, "").strip() for preset in presets for name in preset.key_variables}
    return tuple(sorted((values | _passwords_in(options.store) | _passwords_in(environ.get("FC_AGENT_STORE"))) - {""}))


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
