"""`fc-agent trust`."""

import os

import click

from fc_agent.cli.options import workspace_option
from fc_agent.views.printing import json_line, print_text


@click.command()
@workspace_option
@click.option("--show", is_flag=True, help="Only show what needs trust, and whether it has it.")
@click.option("--revoke", is_flag=True, help="Take the trust back.")
def trust(cwd: str, show: bool, revoke: bool) -> int:
    """Trust this project's settings, hooks, MCP servers and package scripts, as they now stand."""
    from fc_agent.base.homes import Homes
    from fc_agent.harness.lifecycle import workspace_at
    from fc_agent.settings.sources import load_standing
    from fc_agent.settings.trust import PARTS
    from fc_core.policies import default_policies

    standing = load_standing(Homes.find(os.environ), {}, workspace_at(cwd), {}, default_policies())
    found = [(file.path, file.content, risky) for file in standing.files if (risky := file.content["settings"])]
    found += [(path, content, content) for path, content in map(standing.trust.content_of, PARTS) if content]
    for path, content, shown in found:
        if revoke:
            standing.trust.revoke(path)
        elif not show:
            standing.trust.grant(path, content)
        status = "Trusted until it changes" if standing.trust.holds(path, content) else "Not trusted"
        print_text(f"{status}: {path}\n{json_line(shown, indent=True).decode()}")
    if not found:
        print_text("Nothing in this project needs trust.")
    return 0
