"""`fc-agent run --record DIR`."""

import inspect
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
from attrs import evolve

from fc_agent.base.errors import SettingsError
from fc_agent.cli.choosing import SessionChoice
from fc_agent.cli.run import run_turn
from fc_agent.harness.assembly import Approver, Asker, Assembly, Surroundings
from fc_agent.harness.lifecycle import workspace_at
from fc_agent.providers.connections import Connections
from fc_agent.providers.keys import is_secret_name
from fc_agent.runtime.agent import Agent
from fc_agent.runtime.updates import Update
from fc_agent.testing.recording.format import GivenApproval, Recording, save
from fc_agent.testing.recording.masking import Mask
from fc_agent.testing.recording.transports import Recorder
from fc_agent.testing.recording.workspace import capture, omissions, project_root
from fc_agent.views.printing import print_error
from fc_core.events import Cancelled, ToolStarted, TurnEnded
from fc_core.jsonvalue import JsonObject
from fc_core.messages import ToolCall, UserMessage
from fc_core.policies import Approval


def record_turn(
    folder: Path,
    prompt: UserMessage,
    settings: dict[str, Any],
    choice: SessionChoice,
    output: str,
    around: Surroundings,
) -> int:
    if choice.latest or any(each is not None for each in (choice.resume, choice.fork, choice.agent)):
        raise SettingsError(
            "--record needs a new session, so it cannot be used with --continue, --resume, --fork or --agent. "
            "To replay a session of many turns, run: fc-agent replay ID"
        )
    workspace, homes, home = workspace_at(choice.cwd or "."), around.homes, Path.home()
    mask = Mask({"workspace": workspace, "root": project_root(workspace), "config": homes.config, "home": home})
    mask.add_secrets(value for name, value in around.environ.items() if is_secret_name(name))
    recorder, notes = Recorder(mask), _Notes(mask)
    is_new = _claim(folder)
    try:
        saved = capture(workspace, homes, home, mask)
        code = run_turn(prompt, settings, choice, output, evolve(around, connections=Connections(recorder.wrap)), notes)
    finally:
        if is_new and notes.stop_reason is None:
            with suppress(OSError):
                folder.rmdir()
    if notes.stop_reason is None:
        print_error("no turn ran, so nothing was recorded.")
        return code
    recording = Recording(
        label="recorded",
        prompt=mask.text(prompt.text),
        images=prompt.images,
        settings=orjson.loads(mask.text(orjson.dumps(notes.settings).decode())),
        no_session=choice.no_session,
        approvals=tuple(notes.approvals),
        replies=None if notes.replies is None else tuple(notes.replies),
        stop_reason=notes.stop_reason,
        cancelled_after_calls=notes.cancelled_after_calls,
        exchanges=tuple(recorder.exchanges()),
        workspace=saved,
    )
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # The turn may have cleaned it away.
        save(recording, folder)
    except OSError as error:
        print_error(f"the recording could not be saved in {folder}: {error.strerror}. The turn's own work is kept.")
        return code or 1
    own = " and of your instructions, skills and memories" if saved.user_files else ""
    print_error(f"recorded in {folder}, with a copy of the workspace{own}. Left out: {omissions(saved)}.")
    return code


def _claim(folder: Path) -> bool:
    """Whether the folder had to be made. It stays empty during the turn, where the agent's tools may see it."""
    try:
        if folder.is_dir() and not any(folder.iterdir()):
            return False
        folder.mkdir(mode=0o700, parents=True)
    except FileExistsError:
        raise SettingsError(f"{folder} exists and is not an empty folder. Give --record a new one.") from None
    except OSError as error:
        raise SettingsError(f"Cannot record in {folder}: {error.strerror}. Give --record another folder.") from None
    return True


class _Notes:
    """What a turn depends on, besides the model and the workspace."""

    def __init__(self, mask: Mask) -> None:
        self.settings: JsonObject = {}
        self.approvals: list[GivenApproval] = []
        self.replies: list[str | None] | None = None
        self.stop_reason: str | None = None
        self.cancelled_after_calls: int | None = None
        self._mask = mask
        self._calls = 0

    def approver(self, person: Approver | None) -> Approver | None:
        if person is None:
            return None

        async def ask(call: ToolCall, reason: str) -> Approval:
            asked = person(call, reason)
            said = await asked if inspect.isawaitable(asked) else asked
            approval = said if isinstance(said, Approval) else Approval("once" if said else "no")
            self.approvals.append(GivenApproval(call.id, evolve(approval, reason=self._mask.text(approval.reason))))
            return approval

        return ask

    def asker(self, person: Asker | None) -> Asker | None:
        if person is None:
            return None
        replies = self.replies = []

        async def ask(question: str, options: tuple[str, ...]) -> str | None:
            asked = person(question, options)
            said = await asked if inspect.isawaitable(asked) else asked
            replies.append(said and self._mask.text(said))
            return said

        return ask

    def watch(self, agent: Agent) -> None:
        self.settings = _effective(agent._services.assembly)
        agent.subscribe(self._note)

    def _note(self, update: Update) -> None:
        if isinstance(update, ToolStarted):
            self._calls += 1
        elif isinstance(update, Cancelled) and update.cause != "disposed":
            self.cancelled_after_calls = self._calls
        elif isinstance(update, TurnEnded):
            self.stop_reason = update.stop_reason


def _effective(assembly: Assembly) -> JsonObject:
    """Every setting that was given anywhere, and the route, which a key in the environment may have chosen."""
    settings, route = assembly.settings, assembly.change.route
    assert route is not None
    # What trust let in is among these already.
    given = {key: settings.value_of(key) for key in settings.origins if key not in ("agents", "trust")}
    return given | {"provider": route.provider, "model": route.model, "base_url": route.base_url}
