"""`fc-agent replay`."""

import os
from pathlib import Path

import click


@click.command()
@click.argument("target", metavar="ID_OR_DIR")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Replay under this setting. Repeatable.")
@click.option("--live", is_flag=True, help="Run a recording's tools, hooks and checks for real.")
@click.option("--exact", is_flag=True, help="Compare fc-agent's own wording too.")
@click.option("--update", is_flag=True, help="Record it again, with the real model and tools.")
@click.option("-y", "--yes", is_flag=True, help="Run a recording without asking.")
def replay(target: str, assignments: tuple[str, ...], live: bool, exact: bool, update: bool, yes: bool) -> int:
    """Replay a session or a recording. Exits with 0 if it is identical, and otherwise with 1.

    A session (its id, a part of that, its folder or its journal) is decided again, and nothing runs. A recording from
    `run --record` is played in a temporary copy of its workspace. With --live or --update its commands run for real,
    outside any sandbox, so at a terminal you are asked first.
    """
    from fc_agent.cli.replay_session import parse_overrides, replay_session
    from fc_agent.testing.recording.format import MANIFEST

    overrides, path = parse_overrides(assignments), Path(target)
    folder = path.parent if path.name == MANIFEST else path
    if not os.path.isfile(folder / MANIFEST):
        if live or exact or update:
            raise click.UsageError(
                f"--live, --exact and --update are for a recording, and {target} is none. "
                "Make one with: fc-agent run --record DIR"
            )
        return replay_session(target, overrides)
    from fc_agent.cli.cassettes import replay_cassette, update_recording
    from fc_agent.testing.cassettes.format import format_of

    if update:
        if exact:
            raise click.UsageError("--update compares nothing, so it cannot be used with --exact.")
        return update_recording(folder, overrides, ask_first=not yes)
    if format_of(folder) != 1:
        return replay_cassette(folder, overrides, live=live, exact=exact, ask_first=not yes)
    from fc_agent.cli.recording import replay_recording
    from fc_agent.cli.setup_questions import has_person

    # Where nobody can be asked, --live is consent.
    return replay_recording(folder, overrides, ask_first=not yes and (has_person() or not live), exact=exact)
