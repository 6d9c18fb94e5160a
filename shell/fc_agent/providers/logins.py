"""The keys that `fc-agent login` stores. Each is filed under a base URL, and found only for that server."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import orjson

from fc_agent.base.atomic import write_privately
from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.providers.addresses import origin_of
from fc_agent.settings.files import one_writer_in, read_json_object


def logins(environ: Mapping[str, str]) -> dict[str, str]:
    """Keys by base URL. A host whose environment names no home gets none of the user's."""
    places = tuple(environ.get(name, "") for name in ("FC_AGENT_HOME", "HOME", "XDG_DATA_HOME"))
    return _read(path) if any(places) and os.path.lexists(path := _file_at(places)) else {}


def login_for(url: str, stored: Mapping[str, str]) -> str:
    """The key for this very URL, else for another at the same scheme, host and port. Empty if there is none."""
    return stored.get(url) or next((key for home, key in stored.items() if origin_of(home) == origin_of(url)), "")


def save_login(homes: Homes, url: str, key: str | None) -> None:
    """None removes it. Raises OSError or SettingsError."""
    with one_writer_in(homes.data):
        kept = {home: each for home, each in (_read(homes.logins) | {url: key}).items() if each}
        write_privately(homes.logins, orjson.dumps(kept, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


@lru_cache(maxsize=8)
def _file_at(places: tuple[str, ...]) -> Path:
    """Cached, because choosing a provider asks once for each preset."""
    return Homes.find({"FC_AGENT_HOME": places[0]}).logins


def _read(path: Path) -> dict[str, str]:
    stored = read_json_object(path)
    if not all(isinstance(key, str) and is_sendable(key) for key in stored.values()):
        raise SettingsError(f"{path} must map base URLs to keys. Remove it, and run: fc-agent login")
    return stored


def is_sendable(key: str) -> bool:
    return key.isascii() and key.isprintable()
