"""The options of `run`, which the commands that start an agent share."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
_WORKSPACE_HELP = "The workspace. Default: the current directory."


def stacked(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def _names(context: click.Context, option: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [name.strip() for name in value.split(",") if name.strip()]


_SETTINGS = {
    "provider": click.option("--provider", metavar="NAME", help="A dialect or a preset. Default: by the key you set."),
    "model": click.option("--model", metavar="NAME", help="The model, or PROVIDER/NAME."),
    "base_url": click.option("--base-url", metavar="URL", help="As http://127.0.0.1:8080/v1."),
    "effort": click.option("--effort", metavar="LEVEL", help="How hard the model reasons, such as low or high."),
    "max_output_tokens": click.option("--max-output-tokens", type=int, metavar="N", help="The cap on one answer."),
    "temperature": click.option("--temperature", type=float, metavar="T", help="Sent where the model takes it."),
    "tools": click.option("--tools", metavar="NAME,...", callback=_names, help="Offer only these tools."),
    "system_prompt": click.option("--system-prompt", metavar="TEXT", help="Replace the base prompt."),
    "max_steps": click.option("--max-steps", type=int, metavar="N", help="End the turn after N steps. 0: no limit."),
    "max_turn_tokens": click.option(
        "--max-turn-tokens", type=int, metavar="N", help="Default 10,000,000. 0: no limit."
    ),
    "max_cost": click.option("--max-cost", type=float, metavar="USD", help="End the turn at this cost. 0: no limit."),
    "verify.command": click.option(
        "--verify", "verify_command", metavar="COMMAND", help="Must pass before the work counts as done."
    ),
    "trust": click.option("--trust", is_flag=True, default=None, help="Trust the project's settings for this run."),
    "permissions.allow": click.option(
        "--allow", "permissions_allow", metavar="RULE", multiple=True, help="Allow, as 'Bash(pytest *)'. Repeatable."
    ),
    "permissions.deny": click.option(
        "--deny", "permissions_deny", metavar="RULE", multiple=True, help="Deny in every mode. Repeatable."
    ),
    "add_dirs": click.option(
        "--add-dir",
        "add_dirs",
        type=click.Path(exists=True, file_okay=False, resolve_path=True),
        metavar="PATH",
        multiple=True,
        help="Treat this folder as a part of the workspace. Repeatable.",
    ),
    "sandbox.network": click.option(
        "--network", "sandbox_network", is_flag=True, default=None, help="Give the sandbox of auto mode the network."
    ),
    "mode": click.option(
        "--mode",
        type=click.Choice(["build", "auto", "plan", "explore", "danger"]),
        help="What the agent may do without asking. Default: build.",
    ),
}

PICK = "\0"
"""The value of a bare `--resume`. No real argument can hold NUL."""
_RESUME = click.option("--resume", metavar="ID", help="Go on with this session.")
_RESUME_OR_PICK = click.option(
    "--resume", metavar="[ID]", is_flag=False, flag_value=PICK, help="Go on with this session, or choose one."
)


def session_options(*, can_pick: bool = False) -> Callable[[F], F]:
    return stacked(
        click.option("-C", "cwd", metavar="DIR", help=_WORKSPACE_HELP),
        click.option("-c", "--continue", "latest", is_flag=True, help="Go on with this directory's latest session."),
        _RESUME_OR_PICK if can_pick else _RESUME,
        click.option("--fork", metavar="ID", help="Go on with a copy of this session."),
        click.option("--no-session", is_flag=True, help="Store nothing."),
        click.option("--agent", metavar="ID", help="Use an agent declared in the settings."),
    )


image_option = click.option(
    "--image", "images", multiple=True, metavar="PATH", help="Show the model an image. Repeatable."
)

output_option = click.option(
    "--output",
    type=click.Choice(["text", "json", "jsonl"]),
    default="text",
    help="text: the answer. json: one result object. jsonl: every event, then that object.",
)

record_option = click.option(
    "--record", metavar="DIR", help="Save a cassette, without secrets, for: fc-agent replay DIR."
)


setting_options = stacked(*_SETTINGS.values())
workspace_option = click.option("-C", "cwd", metavar="DIR", default=".", help=_WORKSPACE_HELP)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def take_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the options that are settings from `given`, and return those that were used, by their keys."""
    values = {key: given.pop(key.replace(".", "_")) for key in _SETTINGS}
    if values["verify.command"] is not None:
        values["verify.enabled"] = True
    return {key: value for key, value in values.items() if value is not None and value != ()}
