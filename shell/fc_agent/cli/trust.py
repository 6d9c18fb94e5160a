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
    from fc_agent.workspace.instructions import project_folders
    from fc_core.policies import default_policies

    workspace = workspace_at(cwd)
    standing = load_standing(Homes.find(os.environ), os.environ, workspace, {}, default_policies())
    found = [
        (each.path, each.content, each.scripts, risky) for each in standing.files if (risky := each.content["settings"])
    ]
    parts = [standing.trust.content_of("scripts", workspace)]
    parts += [standing.trust.content_of("mcp", folder) for folder in project_folders(workspace)]
    found += [(path, content, scripts, content) for path, content, scripts in parts if content]
    for path, content, scripts, shown in found:
        if revoke:
            standing.trust.revoke(path)
        elif not show:
            standing.trust.grant(path, content, scripts)
        status = "Trusted until it changes" if standing.trust.holds(path, content, scripts) else "Not trusted"
        if "store" in shown:  # Only where it is: a password can stand in front of that, or in the query.
            shown = {**shown, "store": str(shown["store"]).rpartition("@")[2].partition("?")[0]}
        print_text(f"{status}: {path}\n{json_line(shown, indent=True).decode()}")
    if not found:
        print_text("Nothing in this project needs trust.")
    return 0
