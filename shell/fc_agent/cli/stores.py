"""Where the command keeps sessions: in its own folder, or in the database that the setting `store` names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.settings.files import read_json_object
from fc_agent.settings.layers import Layer, environment_layers, merge
from fc_agent.settings.sources import load_standing
from fc_agent.storage.files import FileStore
from fc_agent.storage.sql import OwnStore, SqlStore
from fc_agent.views.printing import print_warnings
from fc_core.policies import default_policies


def chosen_store(
    given: Mapping[str, Any] | None = None,
    cwd: str | None = None,
    homes: Homes | None = None,
    environ: Mapping[str, str] = os.environ,
) -> OwnStore:
    """`given` are a run's own settings. A mistake in any other setting does not keep sessions from being read."""
    is_run = given is not None  # A run reports a mistake itself, when it reads all of the settings.
    homes, given = homes or Homes.find(environ), given or {}
    try:
        layers = load_standing(homes, environ, Path(cwd or ".").resolve(), given, default_policies()).layers
    except (SettingsError, OSError):  # A project's file that cannot be read is not trusted, so it names no store.
        layers = (*_users_own(homes, is_quiet=is_run), *environment_layers(environ))
    naming = [
        Layer(each.origin, {"store": each.values["store"]})
        for each in (*layers, Layer("options", given))
        if "store" in each.values
    ]
    url = merge(naming, ()).options.store if naming else None
    return SqlStore(url) if url else FileStore(homes.sessions)


def _users_own(homes: Homes, *, is_quiet: bool) -> list[Layer]:
    path = homes.settings
    try:
        return [Layer(str(path), read_json_object(path))]
    except SettingsError:
        if not is_quiet:
            print_warnings(f"{path} cannot be read, so any store that it names is not used.")
        return []
