"""`fc-agent replay DIR` for a recording of format 1, which runs its turn again with all real but the network."""

from pathlib import Path
from typing import Any, Literal, TypeAlias

import orjson

from fc_agent.base.errors import AgentError
from fc_agent.cli.run import run_turn
from fc_agent.cli.session_choice import SessionChoice
from fc_agent.cli.setup_questions import confirm_replay, has_person
from fc_agent.providers.connections import Connections
from fc_agent.runtime.agent import Agent, session_of
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.setup import Approver, Asker, Surroundings
from fc_agent.runtime.updates import Live, Update
from fc_agent.settings.presets import PRESETS
from fc_agent.settings.schema import ALIASES
from fc_agent.testing.recording.confinement import RecordedResults, can_confine, disarmed, run_confined
from fc_agent.testing.recording.conversation import Gist
from fc_agent.testing.recording.format import Recording, load
from fc_agent.testing.recording.masking import SECRET, Mask
from fc_agent.testing.recording.transports import Player
from fc_agent.testing.recording.workspace import omissions, programs_only, scratch_folder, temporary_copy
from fc_agent.views.printing import print_error, print_text
from fc_core.events import Event, ToolFinished, ToolStarted, TurnEnded
from fc_core.jsonvalue import JsonObject
from fc_core.messages import ToolCall, UserMessage
from fc_core.policies import Approval
from fc_core.serde import from_json, to_json
from fc_core.state import State

_JOB = "replay.json"
_SILENCE_S = 0.5
"""A recorded response comes at once or never, so a timeout need not take as long as it did."""


_How: TypeAlias = Literal["real", "confined", "recorded"]
_NOTICES: dict[_How, str] = {
    "real": "its commands run for real",
    "confined": "its commands run for real only inside the sandbox",
    "recorded": "there is no sandbox here, so nothing runs and tool results come from the recording",
}
_LIMITS: dict[_How, str] = {
    "real": "",
    "confined": "\nIt had no network and could not write outside its copy. If you trust it, --yes lifts that.",
    "recorded": "\nIts tools, hooks and checks did not run. If you trust it, --yes runs them.",
}


def replay_recording(folder: Path, overrides: JsonObject, *, ask_first: bool, exact: bool = False) -> int:
    recording = load(folder)
    if ask_first and has_person():
        confirm_replay(folder, "runs the commands, hooks and file changes in it")
    elif ask_first:
        return _replay_unvouched(recording, overrides, exact)
    return _replay(recording, overrides, exact, "real")


def _replay_unvouched(recording: Recording, overrides: JsonObject, exact: bool) -> int:
    with scratch_folder() as scratch:
        if not can_confine(scratch):
            return _replay(disarmed(recording), overrides, exact, "recorded")
        (scratch / _JOB).write_bytes(orjson.dumps([to_json(recording), overrides, exact]))
        code = f"from {__name__} import replay_in_here; raise SystemExit(replay_in_here())"
        return run_confined(code, scratch, _environment() | {"HOME": str(scratch), "FC_AGENT_HOME": str(scratch)})


def replay_in_here() -> int:
    """The sandboxed process's main function."""
    recording, overrides, exact = orjson.loads(Path(_JOB).read_bytes())
    try:
        return _replay(from_json(recording, Recording).unwrap(), overrides, exact, "confined")
    except AgentError as error:
        print_error(str(error))
        return 2


def _replay(recording: Recording, overrides: JsonObject, exact: bool, how: _How) -> int:
    with temporary_copy(recording.workspace, _environment()) as (workspace, environ, homes, mask):
        playback = _Playback(
            recording, mask, None if exact else Gist(recording, overrides), runs_tools=how != "recorded"
        )
        print_error(
            f"replaying a {recording.label} turn in a temporary copy of its workspace. "
            f"No model is called{'; ' if how == 'recorded' else ', but '}{_NOTICES[how]}."
        )
        around = Surroundings(environ=environ, homes=homes, connections=Connections(playback.player.wrap))
        prompt = UserMessage(mask.expand(recording.prompt), recording.images)
        settings = _settings(recording, overrides, mask)
        choice = SessionChoice(cwd=str(workspace), no_session=recording.no_session)
        code = run_turn(prompt, settings, choice, "text", around, playback)
    if code > 128 and not playback.has_cancelled:
        return code
    if problem := playback.problem():
        print_text(f"Diverged. {problem}\nLeft out of the recording: {omissions(recording.workspace)}.{_LIMITS[how]}")
        return 1
    print_text(f"Identical: every request is as recorded ({len(recording.exchanges)} in all).")
    if reworded := playback.player.reworded:
        print_text(f"Note: fc-agent's own wording has changed in {reworded} of them. --exact shows how.")
    return 0


def _environment() -> dict[str, str]:
    """A provider wants a key, although the recording answers in its place."""
    return programs_only() | {preset.key_variable: SECRET for preset in PRESETS.values() if preset.key_variable}


def _settings(recording: Recording, overrides: JsonObject, mask: Mask) -> dict[str, Any]:
    settings: dict[str, Any] = orjson.loads(mask.expand(orjson.dumps(recording.settings).decode(), in_json=True))
    settings |= {ALIASES.get(key, key): value for key, value in overrides.items()}
    exchanges = recording.exchanges if recording.cancelled_after_calls is None else recording.exchanges[:-1]
    if any(exchange.ending == "abandoned" for exchange in exchanges):
        settings |= {"header_timeout_s": _SILENCE_S, "stall_timeout_s": _SILENCE_S}
    return settings


class _Failures(Plugin):
    """Tells the player which calls have failed."""

    name = "recorded_failures"

    def __init__(self, outputs: set[str], mask: Mask) -> None:
        self._outputs, self._mask = outputs, mask

    def fold_event(self, event: Event, state: State) -> None:
        self.note(event)

    def note(self, update: Update) -> None:
        if isinstance(update, ToolFinished) and update.is_error:
            self._outputs.add(self._mask.request(update.output.encode()))


class _Playback:
    """Stands in for the person: gives their answers, and cancels where they did."""

    def __init__(self, recording: Recording, mask: Mask, gist: Gist | None, *, runs_tools: bool) -> None:
        self.player = Player(recording.exchanges, mask, gist, self._cancel_if_due)
        self._played = () if runs_tools else (RecordedResults(self.player.results(), mask),)
        self.has_cancelled = False
        self._recording, self._mask = recording, mask
        self._answers = list(recording.approvals)
        self._agent: Agent | None = None
        self._calls = 0
        self._stop_reason = "no turn"

    def approver(self, person: Approver | None) -> Approver:
        return self._answer

    def asker(self, person: Asker | None) -> Asker | None:
        if self._recording.replies is None:
            return None
        replies = (reply and self._mask.expand(reply) for reply in self._recording.replies)
        return lambda question, options: next(replies, None)

    def watch(self, agent: Agent) -> None:
        self._agent, session = agent, session_of(agent)
        failures = _Failures(self.player.failures, self._mask)
        session.setup.plugins += [failures, *self._played]  # For subagents.
        session.plugins += self._played
        agent.subscribe(failures.note)
        agent.subscribe(self._note)

    def problem(self) -> str | None:
        total, recorded = len(self._recording.exchanges), self._recording.stop_reason
        if self.player.mismatch:
            return self.player.mismatch
        if self.player.unused:
            return f"The recording was not used up: {self.player.unused} of its {total} requests were never made."
        if self._stop_reason != recorded:
            return f"The turn ended as {self._stop_reason}, but the recorded one ended as {recorded}."
        return None

    def _answer(self, call: ToolCall, reason: str) -> Approval:
        for answer in self._answers:
            if answer.call_id == call.id:
                self._answers.remove(answer)
                return Approval(answer.approval.answer, self._mask.expand(answer.approval.reason))
        # A played call is harmless, and if it was refused its recorded result says so.
        return Approval("once" if self._played else "nobody")

    def _note(self, update: Update) -> None:
        self._calls += isinstance(update, ToolStarted)
        if isinstance(update, TurnEnded):
            self._stop_reason = update.stop_reason
        elif not isinstance(update, Live):
            self._cancel_if_due()

    def _cancel_if_due(self) -> None:
        calls = self._recording.cancelled_after_calls
        is_due = self.player.mismatch or (calls is not None and self._calls >= calls and not self.player.unused)
        if is_due and self._agent is not None and not self.has_cancelled:
            self.has_cancelled = True
            self._agent.cancel()
