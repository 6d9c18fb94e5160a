"""`fc-agent config`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from fc_agent.cli.options import json_option, setting_options, take_settings, workspace_option
from fc_agent.views.printing import STDOUT, json_line, print_text, print_warnings, write

_SECRET_NAME = re.compile(r"(?i)authorization|cookie|secret|password|api[-_]?key|token$|^env$|^headers$")
_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=[?&])[\w-]+=[^&\s]+")


@click.group(invoke_without_command=True)
@setting_options
@workspace_option
@json_option
def config(cwd: str, as_json: bool, **given: Any) -> int:
    """Show every setting in force, and where it came from."""
    if click.get_current_context().invoked_subcommand:
        if take_settings(given) or as_json or cwd != ".":
            raise click.UsageError("config set takes no options: fc-agent config set KEY VALUE")
        return 0
    from fc_agent.cli.settings_in_force import settings_at
    from fc_agent.harness.lifecycle import workspace_at
    from fc_agent.providers.keys import secret_values
    from fc_agent.settings.layers import setting_keys
    from fc_agent.settings.schema import ALIASES
    from fc_core.policies.hooks import warnings_about

    standing, settings = settings_at(workspace_at(cwd), take_settings(given))
    keys, short = secret_values(settings.options, os.environ), {key: alias for alias, key in ALIASES.items()}
    rows = {
        short.get(key, key): {
            "value": "[hidden]"
            if key == "headers" and settings.options.headers
            else _masked(settings.value_of(key), keys),
            "origin": settings.origins.get(key, "default"),
        }
        for key in sorted(setting_keys(settings.policies), key=lambda key: key not in settings.origins)
    }
    print_warnings(*standing.warnings, *settings.warnings, *warnings_about(settings.policies))
    if as_json:
        write(STDOUT, json_line(rows, indent=True))
        return 0
    width = max(map(len, rows))
    for key, row in rows.items():
        print_text(f"{key:<{width}}  {json_line(row['value']).decode().strip():<12}  ({row['origin']})")
    return 0


@config.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
def set_one(key: str, value: str) -> None:
    """Save one setting in your own settings.json. VALUE is JSON, or else plain text."""
    from pathlib import Path

    from fc_agent.base.errors import SettingsError
    from fc_agent.base.homes import Homes
    from fc_agent.cli.session_choice import load_enabled_plugins
    from fc_agent.cli.settings_in_force import settings_at
    from fc_agent.settings.editing import save_settings
    from fc_agent.settings.schema import ADDITIVE, ALIASES
    from fc_core.jsonvalue import parse_json

    if key == "trust":
        raise SettingsError("trust has no effect in a file. In the project, run: fc-agent trust")
    path, policies = Homes.find(os.environ).settings, load_enabled_plugins()
    parsed = parse_json(value).value_or(value)
    try:
        save_settings(path, {key: parsed}, policies)
    except SettingsError as as_json:
        if not isinstance(parsed, int | float):
            raise
        try:
            save_settings(path, {key: value}, policies)  # A model named 4, or the command true.
        except SettingsError:
            raise as_json from None
    print_text(f"Saved {key} in {path}.")
    with suppress(SettingsError):  # `load_enabled_plugins` has already warned of it.
        origin = settings_at(Path.cwd(), {})[1].origins.get(ALIASES.get(key, key))
        if origin not in (None, str(path)) and key not in ADDITIVE:
            print_warnings(f"here, {origin} overrides it.")


def _masked(value: Any, keys: Sequence[str]) -> Any:
    from fc_agent.providers.keys import without_keys

    if isinstance(value, dict):
        return {name: "[hidden]" if _SECRET_NAME.search(name) else _masked(item, keys) for name, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, keys) for item in value]
    return _URL_SECRETS.sub("[hidden]", without_keys(value, keys)) if isinstance(value, str) else value
