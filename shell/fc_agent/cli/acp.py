"""`fc-agent acp`: the agent inside an editor."""

from importlib.util import find_spec
from typing import Any

import click

from fc_agent.base.errors import missing_extra
from fc_agent.cli.options import setting_options, take_settings
from fc_agent.settings.presets import named_provider


@click.command()
@setting_options
@click.option("--login", is_flag=True, help="Ask for a key and exit. An editor adds this to its command.")
def acp(login: bool, **given: Any) -> int:
    """Serve an editor: the Agent Client Protocol on stdin and stdout."""
    if login:
        from fc_agent.cli.onboarding import login_command

        login_command(given["provider"] or named_provider(given["model"]), given["base_url"], False)
        return 0
    if find_spec("acp") is None:
        raise missing_extra("acp", "fc-agent acp")
    from fc_agent.cli.stores import chosen_store
    from fc_agent.hosts.acp.server import serve_stdio

    settings = take_settings(given)
    return serve_stdio(settings, chosen_store(settings))
