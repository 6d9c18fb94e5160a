"""`fc-agent acp`: the agent inside an editor."""

from importlib.util import find_spec
from typing import Any

import click

from fc_agent.base.errors import missing_extra
from fc_agent.cli.options import setting_options, take_settings


@click.command()
@setting_options
def acp(**given: Any) -> int:
    """Serve an editor: the Agent Client Protocol on stdin and stdout."""
    if find_spec("acp") is None:
        raise missing_extra("acp", "fc-agent acp")
    from fc_agent.cli.stores import chosen_store
    from fc_agent.hosts.acp.server import serve_stdio

    settings = take_settings(given)
    return serve_stdio(settings, chosen_store(settings))
