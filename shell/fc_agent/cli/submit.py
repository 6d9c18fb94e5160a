"""`fc-agent submit`."""

from typing import Any

import click

from fc_agent.cli.options import output_option, setting_options, take_settings
from fc_agent.cli.worker import cluster_options, need_temporal


@click.command()
@click.argument("prompt", nargs=-1)
@setting_options
@cluster_options
@click.option("-C", "cwd", metavar="DIR", help="The workspace, as workers see it. Default: the current directory.")
@click.option("--resume", metavar="ID", help="Send to this session, whether it is running or not.")
@click.option("--follow", is_flag=True, help="Show the turn as run does, and exit with its code.")
@output_option
@click.option("--steer", is_flag=True, help="Add PROMPT to the running turn's next step.")
@click.option("--cancel", is_flag=True, help="Abort the running turn.")
@click.option("--wait-for-approval", is_flag=True, help="A call that needs approval waits, instead of being denied.")
@click.option("--approve", metavar="CALL", help="Let this waiting call run.")
@click.option(
    "--for", "scope", type=click.Choice(["once", "session", "project"]), default="once", help="With --approve."
)
@click.option("--decline", metavar="CALL", help="Refuse this waiting call. PROMPT tells the model why.")
@click.option(
    "--heartbeat-timeout",
    type=click.IntRange(2, 86_400),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="A worker that is silent for so long is lost.",
)
@click.option(
    "--max-history",
    type=click.IntRange(1),
    default=10_000,
    show_default=True,
    metavar="EVENTS",
    help="Continue as a new workflow run after so many.",
)
def submit(prompt: tuple[str, ...], **given: Any) -> int:
    """Give a task to the Temporal workers, and print its session's id."""
    actions = [f"--{name}" for name in ("steer", "cancel", "approve", "decline") if given[name]]
    if len(actions) > 1:
        raise click.UsageError(f"Choose one of {' and '.join(actions)}.")
    if actions and not given["resume"]:
        raise click.UsageError(f"{actions[0]} needs a session. Name it with --resume ID.")
    if prompt and (given["cancel"] or given["approve"]):
        raise click.UsageError(f"{actions[0]} takes no prompt. Send that on its own.")
    if given["follow"] and actions and not given["steer"]:
        raise click.UsageError(f"--follow follows a prompt, and {actions[0]} sends none.")
    need_temporal("submit")
    from fc_agent.hosts.temporal.submission import Submission, submit_command

    settings = take_settings(given)
    return submit_command(Submission(prompt=" ".join(prompt), settings=settings, **given))
