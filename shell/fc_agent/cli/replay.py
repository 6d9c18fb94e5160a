"""`fc-agent replay`."""

import os
from pathlib import Path

import click


@click.command()
@click.argument("target", metavar="ID_OR_DIR")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Replay under this setting. Repeatable.")
@click.option("-y", "--yes", is_flag=True, help="Run a recording without asking.")
def replay(target: str, assignments: tuple[str, ...], yes: bool) -> int:
    """Replay a session or a recording. Exits with 0 if it is identical, and otherwise with 1.

    A session (its id, a part of that, its folder or its journal) is decided again, and nothing runs. A recording from
    `run --record` goes through the real tools in a temporary copy of its workspace: its commands run for real,
    outside any sandbox, so at a terminal you are asked first.
    """
    from fc_agent.cli.replay_session import parse_overrides, replay_session
    from fc_agent.testing.recording.format import MANIFEST

    overrides, path = parse_overrides(assignments), Path(target)
    folder = path.parent if path.name == MANIFEST else path
    if os.path.isfile(folder / MANIFEST):
        from fc_agent.cli.recording import replay_recording

        return replay_recording(folder, overrides, ask_first=not yes)
    return replay_session(target, overrides)
