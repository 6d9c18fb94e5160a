"""The commands for cassettes: `run --record DIR`, `replay DIR` and `sessions export --format cassette`."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import trio
from attrs import evolve

from fc_agent.base.errors import SettingsError
from fc_agent.cli.run import run_turn
from fc_agent.cli.session_choice import SessionChoice, load_enabled_plugins
from fc_agent.cli.setup_questions import confirm_replay, has_person
from fc_agent.cli.stores import chosen_store
from fc_agent.harness.outside import Outside
from fc_agent.runtime.agent import Agent
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.setup import Approver, Asker, Surroundings
from fc_agent.settings.schema import ALIASES
from fc_agent.storage.base import SessionInfo
from fc_agent.storage.sql import OwnStore
from fc_agent.testing.cassettes.capture import capture
from fc_agent.testing.cassettes.export import export
from fc_agent.testing.cassettes.format import Contents, End, Opening, Prompt, Track, format_of, load, save
from fc_agent.testing.cassettes.player import Player
from fc_agent.testing.cassettes.recorder import Recorder
from fc_agent.testing.cassettes.redaction import Redaction
from fc_agent.testing.recording import format as format_1
from fc_agent.testing.recording.format import SavedWorkspace
from fc_agent.testing.recording.workspace import omissions, programs_only, temporary_copy
from fc_agent.views.printing import print_error, print_text
from fc_core.config import Route
from fc_core.events import TurnEnded
from fc_core.jsonvalue import JsonObject
from fc_core.messages import UserMessage


class _Tape:
    """Takes the place of a `Cassette` in the harness, and raises nothing: the command's verdict is its exit code."""

    def __init__(self, deck: Recorder | Player) -> None:
        self._deck = deck

    def _in_harness(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _outside_for(self, info: SessionInfo, parent: Outside | None) -> Outside:
        return self._deck.outside_for(info, parent)


# Recording


def record_turn(
    folder: Path,
    prompt: UserMessage,
    settings: dict[str, Any],
    choice: SessionChoice,
    output: str,
    around: Surroundings,
) -> int:
    if choice.fork is not None or choice.agent is not None:
        raise SettingsError(
            "--record starts at the beginning of a session, so it cannot be used with --fork or --agent."
        )
    earlier, is_new = None, False
    if choice.latest or choice.resume is not None:
        earlier = _to_go_on_with(folder, choice, chosen_store(settings, choice.cwd, around.homes, around.environ))
        choice = evolve(choice, latest=False, resume=earlier.session)
    else:
        is_new = _claim(folder)
    saved: list[SavedWorkspace] = []

    def save_workspace(session: LiveSession, redaction: Redaction) -> None:
        saved.append(capture(session.setup.cwd, around.homes, Path.home(), redaction))

    recorder = Recorder(on_opening=None if earlier else save_workspace)
    try:
        code = run_turn(prompt, settings, choice, output, around, tape=_Tape(recorder))
    finally:
        has_run = any(take.track for take in recorder.takes)
        if is_new and not has_run:
            with suppress(OSError):
                folder.rmdir()
    if not has_run:
        print_error("no turn ran, so nothing was recorded.")
        return code
    contents = recorder.contents(earlier)
    if earlier is None:
        contents.workspace, contents.session = saved[0], "" if choice.no_session else recorder.takes[0].session_id
    if not _saved(contents, folder, " The turn's own work is kept."):
        return code or 1
    if earlier is None:
        own = " and of your instructions, skills and memories" if saved[0].user_files else ""
        print_error(f"recorded in {folder}, with a copy of the workspace{own}. Left out: {omissions(saved[0])}.")
    else:
        print_error(f"recorded in {folder}, as turn {_turns_in(contents.tracks[0])}.")
    return code


def _to_go_on_with(folder: Path, choice: SessionChoice, store: OwnStore) -> Contents:
    if format_of(folder) is None:
        raise SettingsError(
            f"{folder} holds no recording to add a turn to. Record the first turn without --continue or --resume, "
            "or export a whole session: fc-agent sessions export ID --format cassette -o DIR"
        )
    contents = load(folder)
    if not contents.session or not contents.tracks:
        raise SettingsError(f"The recording in {folder} has no stored session to go on with. Record in a new folder.")
    if choice.resume is not None and store.complete_id(choice.resume) != contents.session:
        raise SettingsError(f"{folder} is a recording of the session {contents.session}. Use --continue.")
    _, records = trio.run(store.read, store.complete_id(contents.session))
    stored_turns = sum(isinstance(each, TurnEnded) for record in records for each in record.events)
    if stored_turns != _turns_in(contents.tracks[0]):
        raise SettingsError(
            f"The session {contents.session} has turns that are not in {folder}. To have them all, run: "
            f"fc-agent sessions export {contents.session} --format cassette -o DIR"
        )
    return contents


def _turns_in(track: Track) -> int:
    return sum(isinstance(each, End) for each in track)


def _claim(folder: Path, option: str = "--record") -> bool:
    """Whether the folder had to be made. It stays empty during a turn, where the agent's tools may see it."""
    try:
        if folder.is_dir() and not any(folder.iterdir()):
            return False
        folder.mkdir(mode=0o700, parents=True)
    except FileExistsError:
        raise SettingsError(f"{folder} exists and is not an empty folder. Give {option} a new one.") from None
    except OSError as error:
        raise SettingsError(f"Cannot record in {folder}: {error.strerror}. Give {option} another folder.") from None
    return True


def _saved(contents: Contents, folder: Path, comfort: str = "") -> bool:
    try:
        save(contents, folder)
    except OSError as error:
        print_error(f"the recording could not be saved in {folder}: {error.strerror}.{comfort}")
        return False
    return True


def export_cassette(given: str, path: str) -> int:
    if path == "-":
        raise SettingsError("A cassette is a folder. Name a new one with -o DIR.")
    store, folder = chosen_store(), Path(path)
    contents, left_out = trio.run(export, store, store.complete_id(given), load_enabled_plugins(), os.environ)
    _claim(folder, "-o")
    for change in left_out:
        print_error(f"warning: the change to {change.path} is left out: {change.left_out}.")
    return 0 if _saved(contents, folder) else 1


# Replaying


class _Run(NamedTuple):
    """One opening of a session, and the prompt of each of its turns."""

    opening: Opening
    prompts: list[UserMessage]


def _runs_in(track: Track, contents: Contents, redaction: Redaction) -> list[_Run]:
    runs: list[_Run] = []
    is_in_turn = False
    for entry in track:
        if isinstance(entry, Prompt) and not is_in_turn:
            if entry.opening is not None or not runs:
                runs.append(_Run(contents.openings[entry.opening or 0], []))
            runs[-1].prompts.append(
                UserMessage(redaction.expand(entry.text), entry.images, output_schema=entry.output_schema)
            )
        is_in_turn = isinstance(entry, Prompt) or (is_in_turn and not isinstance(entry, End))
    return runs


class _Nobody:
    """Approvals and answers come from the recording, so nobody at the terminal is asked."""

    session_id: str | None = None

    def approver(self, person: Approver | None) -> None:
        return None

    def asker(self, person: Asker | None) -> None:
        return None

    def watch(self, agent: Agent) -> None:
        self.session_id = agent.session_id


def replay_cassette(folder: Path, overrides: JsonObject, *, live: bool, exact: bool, ask_first: bool) -> int:
    contents = load(folder)
    if live:
        _get_consent(folder, contents.workspace, ask_first, "runs the commands, hooks and file changes in it")
    player = Player(contents, "all" if live else "none", is_exact=exact, has_application=False)
    how = (
        "but its commands run for real"
        if live
        else "and nothing runs: results and file changes come from the recording"
    )
    print_error(f"replaying a recording in a temporary copy of its workspace. No model is called, {how}.")
    for track in takewhile(lambda _: not player.mismatch, contents.tracks):
        with _copy_of(contents.workspace, with_keys=False) as (workspace, around, redaction):
            nobody = _Nobody()
            for opening, (first, *others) in _runs_in(track, contents, redaction):
                player.openings = iter([opening])
                choice = SessionChoice(cwd=str(workspace), resume=nobody.session_id)
                settings = _settings(redaction.played(opening.given), overrides)
                code = run_turn(first, settings, choice, "text", around, nobody, tape=_Tape(player), followups=others)
                if code > 128 and not player.has_cancelled:
                    return code
                if player.mismatch:
                    break
    if problem := player.finish():
        left_out = (
            f"\nLeft out of the recording: {omissions(contents.workspace)}." if live and contents.workspace else ""
        )
        print_text(f"Diverged. {problem}{left_out}")
        return 1
    for note in player.notes:
        print_text(f"Note: {note}")
    print_text(f"Identical: every request is as recorded ({len(player.requests)} in all).")
    return 0


def update_recording(folder: Path, overrides: JsonObject, *, ask_first: bool) -> int:
    """Put the recorded prompts to the real model, in a copy of the recorded workspace."""
    old = _outline_of_format_1(folder) if format_of(folder) == 1 else load(folder)
    urls = (_settings({"base_url": each.routes[0].base_url}, overrides)["base_url"] for each in old.openings)
    what = f"sends its prompts and your key to {' and '.join(map(str, dict.fromkeys(urls)))}, and runs what comes back"
    _get_consent(folder, old.workspace, ask_first, what)
    recorder = Recorder()
    with _copy_of(old.workspace, with_keys=True) as (workspace, around, redaction):
        for opening, (first, *others) in (run for track in old.tracks[:1] for run in _runs_in(track, old, redaction)):
            route = opening.routes[0]
            recorded = {**opening.found, **opening.given, "provider": route.provider, "model": route.model}
            settings = _settings(redaction.played(recorded | {"base_url": route.base_url or None}), overrides)
            choice = SessionChoice(cwd=str(workspace), resume=recorder.takes[0].session_id if recorder.takes else None)
            code = run_turn(first, settings, choice, "text", around, tape=_Tape(recorder), followups=others)
            ends = [each.stop_reason for take in recorder.takes for each in take.track if isinstance(each, End)]
            if code > 128 or not ends or "error" in ends:
                print_error(f"a turn failed, so {folder} is left as it was.")
                return code or 1
        contents = recorder.contents()
    contents.workspace = old.workspace
    if not _saved(contents, folder):
        return 1
    print_text(f"Recorded again in {folder}.")
    return 0


def _outline_of_format_1(folder: Path) -> Contents:
    """Enough to record it again."""
    old = format_1.load(folder)
    route = Route(
        str(old.settings.get("provider")), "", str(old.settings.get("model")), str(old.settings.get("base_url", ""))
    )
    track: Track = [Prompt(text=old.prompt, images=old.images)]
    return Contents(openings=[Opening(routes=(route,), given=old.settings)], tracks=[track], workspace=old.workspace)


def _settings(recorded: JsonObject, overrides: JsonObject) -> dict[str, Any]:
    return {**recorded, **{ALIASES.get(key, key): value for key, value in overrides.items()}}


def _get_consent(folder: Path, workspace: SavedWorkspace | None, ask_first: bool, what: str) -> None:
    """The flag that leads here is consent. Whoever is at a terminal is also told what it means."""
    if workspace is None:
        raise SettingsError(
            f"{folder} holds no workspace for its tools to run in: only `run --record` saves one. "
            'From a test, use live="all", or pytest --fc-record=rewrite.'
        )
    if ask_first and has_person():
        confirm_replay(folder, what)


@contextmanager
def _copy_of(saved: SavedWorkspace | None, *, with_keys: bool) -> Iterator[tuple[Path, Surroundings, Redaction]]:
    """A temporary workspace and home, with the user's programs but not the user's settings."""
    saved = saved or SavedWorkspace(path="workspace")
    with temporary_copy(saved, programs_only(with_keys=with_keys)) as (workspace, environ, homes, _):
        yield workspace, Surroundings(environ=environ, homes=homes), Redaction(workspace, homes, environ)
