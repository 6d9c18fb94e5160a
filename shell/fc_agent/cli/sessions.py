"""`fc-agent sessions`. None of these commands needs a provider, and each imports only what it uses."""

from itertools import islice
from typing import TYPE_CHECKING

import click

from fc_agent.cli.options import json_option
from fc_agent.views.printing import STDOUT, json_line, print_text, text_line, write, write_to

if TYPE_CHECKING:
    from fc_agent.storage.rewind import Rewound
    from fc_agent.storage.sql import OwnStore

_session_id = click.argument("given", metavar="ID")


@click.group()
def sessions() -> None:
    """List, read, fork, rewind and tidy stored sessions. The start or the end of an id is enough."""


@sessions.command("list")
@click.option("--all", "with_subagents", is_flag=True, help="Include the sessions of subagents.")
@click.option("-n", "--limit", type=click.IntRange(min=1), metavar="N", help="Only the newest N.")
@json_option
def list_sessions(with_subagents: bool, limit: int | None, as_json: bool) -> int:
    """List the stored sessions, newest first."""
    from fc_agent.cli.session_views import summary_view, table
    from fc_agent.storage.summaries import summaries

    found = list(islice((each for each in summaries(_store()) if with_subagents or not each.info.depth), limit))
    if as_json:
        return _print(json_line([summary_view(each) for each in found], indent=True))
    return _print(text_line(table(found) if found else "No sessions yet. Start one with: fc-agent run PROMPT"))


@sessions.command()
@_session_id
@json_option
def show(given: str, as_json: bool) -> int:
    """Print a session's conversation."""
    return _print(_rendered(given, "json" if as_json else "text"))


@sessions.command()
@_session_id
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "md", "json", "atif", "cassette"]),
    help="Default: markdown, or by FILE.",
)
@click.option("-o", "--output", "path", metavar="FILE", default="-", help="Write to FILE instead of stdout.")
def export(given: str, form: str | None, path: str) -> int:
    """Write out a whole conversation, tool results included. atif is Harbor's trajectory format.

    A cassette is a folder that a test can play.
    """
    if form == "cassette":
        from fc_agent.cli.cassettes import export_cassette

        return export_cassette(given, path)
    data = _rendered(given, form or ("json" if path.lower().endswith(".json") else "markdown"))
    return 0 if write_to(path, data, "-o") else 1


@sessions.command()
@_session_id
@click.option("--turn", type=int, metavar="N", help="The last turn to keep. Default: the last that ended.")
def fork(given: str, turn: int | None) -> None:
    """Copy a session and print the new id. Of a damaged one, copy the turns before the damage."""
    import trio

    from fc_agent.cli.session_choice import read_for_fork
    from fc_agent.storage.forks import records_until, write_fork

    store = _store()
    source, records = trio.run(read_for_fork, store, given)
    print_text(trio.run(write_fork, store, source, records_until(records, turn)))


@sessions.command()
@_session_id
@click.option("--turn", type=int, metavar="N", help="The last turn to keep. Default: all but the last.")
@click.option("--only", type=click.Choice(["conversation", "files"]), help="Default: both.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@click.option("--undo", is_flag=True, help="Take back what the last rewind of this session did to files.")
@json_option
def rewind(given: str, turn: int | None, only: str | None, dry_run: bool, undo: bool, as_json: bool) -> int:
    """Go back to an earlier turn: fork there, and restore the files that later turns have changed."""
    if undo and (turn is not None or only):
        raise click.UsageError("--undo takes back a whole rewind, so it goes with neither --turn nor --only.")
    import trio
    from attrs import asdict

    from fc_agent.storage.forks import records_until, write_fork
    from fc_agent.storage.rewind import Rewound, held, restore_files, turn_to_keep, undo_rewind

    async def go_back(store: "OwnStore") -> Rewound:
        async with held(store, store.complete_id(given)) as source:
            if undo:
                return undo_rewind(source, dry_run=dry_run)
            kept, fork_id = turn_to_keep(source, turn), None
            if only != "files" and not dry_run:
                fork_id = await write_fork(store, source.info, records_until(source.records, kept))
            files = () if only == "conversation" else restore_files(source, kept, dry_run=dry_run)
        return Rewound(fork_id, kept, files)

    done = trio.run(go_back, _store())
    view = {**asdict(done), "dry_run": dry_run}
    undelivered = _print(json_line(view, indent=True) if as_json else text_line(_rewound_text(done, dry_run, undo)))
    return 1 if any(each.outcome == "failed" for each in done.files) else undelivered


def _rewound_text(done: "Rewound", dry_run: bool, undo: bool) -> str:
    point = "the files from before the rewind" if undo else f"the end of turn {done.turn}" if done.turn else "the start"
    lines = [f"Dry run: nothing was changed. Going back to {point} would give:" if dry_run else f"Back at {point}."]
    lines += [f"{each.outcome:<9}{each.path}{each.reason and f' ({each.reason})'}" for each in done.files]
    if not done.files:
        lines.append("No file changes.")
    elif not (dry_run or undo) and any(each.outcome in ("restored", "removed") for each in done.files):
        lines.append("To take this back, rewind the same session with --undo.")
    if done.session_id:
        lines.append(f"Go on with: fc-agent run --resume {done.session_id} PROMPT")
    return "\n".join(lines)


@sessions.command()
@_session_id
@click.option("--turn", type=int, metavar="N", help="Only this turn. Default: the whole session.")
@click.option("--binary", is_flag=True, help="Include binary files, as git does. Default: only name them.")
def diff(given: str, turn: int | None, binary: bool) -> int:
    """Print what a session changed in files, as a unified diff."""
    import os

    import trio

    from fc_agent.storage.diffs import session_diff
    from fc_agent.storage.files import FileStore
    from fc_agent.storage.rewind import Source
    from fc_agent.storage.undo import UndoLog

    store = _store()
    info, records = trio.run(store.read, store.complete_id(given))
    folder = store.root / info.id if isinstance(store, FileStore) else None
    patch = session_diff(Source(info, records, UndoLog(folder)), turn, binary=binary)
    # A program gets the very bytes, so that it can apply them. A terminal gets nothing that it would obey.
    return _print(
        text_line(patch.decode(errors="replace").removesuffix("\n")) if patch and os.isatty(STDOUT) else patch
    )


@sessions.command()
@_session_id
def archive(given: str) -> None:
    """Compress a session's journal. It still opens like any other."""
    import trio

    from fc_agent.base.errors import SessionError
    from fc_agent.storage.files import FileStore

    if not isinstance(store := _store(), FileStore):
        raise SessionError("Only a session in a folder can be archived, and the setting `store` names a database.")
    trio.run(store.archive, session_id := store.complete_id(given))
    print_text(f"Archived {session_id}")


@sessions.command()
@_session_id
def delete(given: str) -> None:
    """Delete a session for good. Its forks are not affected."""
    import trio

    store = _store()
    trio.run(store.delete, session_id := store.complete_id(given))
    print_text(f"Deleted {session_id}")
    if subagents := [each.id for each in store.sessions() if each.parent == session_id and each.depth]:
        print_text(f"The sessions of its subagents are kept: {' '.join(subagents)}")


def _store() -> "OwnStore":
    from fc_agent.cli.stores import chosen_store

    return chosen_store()


def _rendered(given: str, form: str) -> bytes:
    import trio

    from fc_agent.cli.session_views import as_markdown, as_text, session_view
    from fc_agent.storage.summaries import summary_of
    from fc_agent.views.conversation import conversation

    store = _store()
    info, records = trio.run(store.read, store.complete_id(given))
    if form == "atif":
        from fc_agent.hosts.atif import trajectory_of

        return json_line(trajectory_of(info, records), indent=True)
    summary = summary_of(store, info.id)
    entries = list(conversation(event for record in records for event in record.events))
    if form == "json":
        return json_line(session_view(summary, entries), indent=True)
    return text_line((as_text if form == "text" else as_markdown)(summary, entries))


def _print(data: bytes) -> int:
    return 0 if write(STDOUT, data) else 1
