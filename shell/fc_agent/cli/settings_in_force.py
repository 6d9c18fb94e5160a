"""The settings that a run would have, for the commands that start no agent."""

import os
from collections.abc import Mapping
from pathlib import Path

from fc_agent.base.homes import Homes
from fc_agent.harness.assembly import settle_plugins, setup_at
from fc_agent.settings.layers import Settings
from fc_agent.settings.sources import Standing
from fc_core.jsonvalue import JsonObject


def settings_at(
    workspace: Path, given: JsonObject, environ: Mapping[str, str] = os.environ
) -> tuple[Standing, Settings]:
    """`given` are the command's options."""
    return settle_plugins(setup_at(workspace, given), Homes.find(environ), environ)
