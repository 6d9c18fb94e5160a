"""Listens to live agents, and makes a cassette's contents of what they did."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from re import Pattern
from typing import Any

import trio
from attrs import define, evolve, field

from fc_agent.features.mcp import McpServers
from fc_agent.features.memory import Memories
from fc_agent.harness.outside import Outside
from fc_agent.runtime.driver import Running, Work, describe_exception, outcome_for
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.setup import Assembly, Setup
from fc_agent.settings.layers import Layer, merge
from fc_agent.settings.sources import Standing
from fc_agent.storage.base import SessionInfo
from fc_agent.testing.cassettes.changes import changes_now
from fc_agent.testing.cassettes.format import (
    OWN,
    Action,
    Background,
    Contents,
    End,
    Heading,
    Model,
    Opening,
    Performed,
    Prompt,
    Track,
    parsed,
    requests_in,
    track_as_json,
    track_from_json,
)
from fc_agent.testing.cassettes.redaction import Redaction
from fc_agent.testing.cassettes.transcriber import Application, Transcriber, as_kept, marks_of, number_in
from fc_agent.workspace.mutations import MutationTracker
from fc_core.config import Route
from fc_core.effects import Perform
from fc_core.events import Claimed, FilesReported
from fc_core.inputs import Outcome
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import Failed, ToolDone
from fc_core.payloads import Reply
from fc_core.policies import RunCheck
from fc_core.policies.hooks import RunHooks
from fc_core.policy import Policy
from fc_core.serde import to_json

_RECORDED_ERROR = "A turn ended in an error, and was recorded so. Unless that is meant, record it again."


@define
class Take:
    """One opening of one agent, with its subagents, as it happened. It is redacted last, when all secrets are known."""

    session_id: str
    redaction: Redaction
    opening: Opening
    track: Track = field(factory=list)
    headings: list[Heading] = field(factory=list)

    def add_to(self, contents: Contents, track: Track) -> None:
        hide, opening = self.redaction, self.opening
        hide.learn_from_files()
        settings: dict[str, Any] = {
            name: hide.without_credentials(getattr(opening, name)) for name in ("given", "found", "of_project")
        }
        contents.openings.append(parsed(hide.stored(to_json(evolve(opening, **settings))), Opening))
        entries = track_from_json(hide.stored(track_as_json(self.track)))
        numbers = [number_in(contents.headings, parsed(hide.stored(to_json(each)), Heading)) for each in self.headings]
        for request in requests_in([entries]):
            request.heading = numbers[request.heading]
        for entry in entries:
            if isinstance(entry, Prompt) and entry.opening is not None:
                entry.opening = len(contents.openings) - 1
        track += entries


class Recorder:
    def __init__(
        self, patterns: Sequence[Pattern[str]] = (), on_opening: Callable[[LiveSession, Redaction], None] | None = None
    ) -> None:
        self.takes: list[Take] = []
        self.patterns, self.on_opening = patterns, on_opening
        self.scrubbed: dict[str, str] = {}

    @property
    def notes(self) -> list[str]:
        """A test may well record a failure on purpose, but more often the provider was down."""
        has_error = any(entry == End(stop_reason="error") for take in self.takes for entry in take.track)
        return [_RECORDED_ERROR] if has_error else []

    def outside_for(self, info: SessionInfo, parent: Outside | None) -> Outside:
        assert parent is None or isinstance(parent, _Listener)
        return _Listener(self, info, parent)

    def contents(self, earlier: Contents | None = None) -> Contents:
        """A session that was opened more than once has one track. `earlier` is the recording to add to."""
        contents = earlier or Contents()
        tracks = {contents.session: contents.tracks[0]} if contents.tracks else {}
        for take in self.takes:
            take.add_to(contents, tracks.setdefault(take.session_id, []))
        contents.tracks = [each for each in tracks.values() if each]
        prompts = [[each for each in track if isinstance(each, Prompt)] for track in contents.tracks]
        beginnings = Counter(each[0].text for each in prompts if each)
        for of_track in prompts:
            for number, prompt in enumerate(of_track):
                if number or beginnings[prompt.text] == 1:
                    prompt.marks = ()
        return contents


class _Listener(Outside):
    take: Take
    track: Track
    transcriber: Transcriber

    def __init__(self, recorder: Recorder, info: SessionInfo, parent: "_Listener | None") -> None:
        self._recorder, self._info, self._parent = recorder, info, parent
        self._is_listening = False
        self.entries: dict[int, Performed] = {}

    def assembled(self, session: LiveSession, setup: Setup, assembly: Assembly) -> Assembly:
        application = Application.of(session, setup, assembly.settings)
        if not self._is_listening:
            self._is_listening = True
            self._listen(session, _opening(session, setup, assembly, application))
        self.transcriber.application = application
        return assembly

    def _listen(self, session: LiveSession, opening: Opening) -> None:
        recorder, parent, around = self._recorder, self._parent, session.host.around
        if parent is None:
            redaction = Redaction(session.setup.cwd, around.homes, around.environ, recorder.patterns, recorder.scrubbed)
            redaction.add_secrets(session.keys)
            for settings in (opening.given, *(layer.values for layer in session.standing.layers)):
                redaction.without_credentials(settings)
            self.take = Take(self._info.id, redaction, opening)
            self.track = self.take.track
            recorder.takes.append(self.take)
            if recorder.on_opening:
                recorder.on_opening(session, redaction)
        else:
            self.take, self.track = parent.take, []
            if isinstance(starter := parent.entries.get(self._info.parent_effect), Action):
                starter.subagents.append(self.track)
        number_of = partial(number_in, self.take.headings)
        self.transcriber = Transcriber(number_of, parent.transcriber if parent else None, self._info.parent_effect)
        self.transcriber.opening = None if parent else 0
        session.context.watch(partial(self._observe, session))

    def _observe(self, session: LiveSession, update: object) -> None:
        if isinstance(update, Claimed):
            session.given.observe(update)  # The agent hears it after us, and the marks need this turn's deps.
        for entry in self.transcriber.entries_for(update):
            if isinstance(entry, Background) and isinstance(update, FilesReported):
                entry.changes = changes_now(update.files, session.setup.cwd, self.take.redaction)
            elif isinstance(entry, Prompt) and entry.opening is not None:
                entry.marks = marks_of(session, self._info)
            self.track.append(entry)

    async def handle(self, session: LiveSession, work: Work, running: Running) -> Reply:
        if (entry := self.transcriber.entry_for(work, session.driver.state)) is None:
            return await super().handle(session, work, running)
        self.track.append(entry)
        self.entries[work.id], workspace = entry, session.setup.cwd
        # Nothing else asks what a hook or a check changes. A tracker of its own leaves the agent's as it was.
        runs_commands = isinstance(work, Perform) and isinstance(work.request, RunHooks | RunCheck)
        tracker, mark, reply = MutationTracker(workspace) if runs_commands else None, None, None
        try:
            mark = await tracker.before() if tracker else None
            return (reply := await super().handle(session, work, running))
        except Exception as error:
            return (reply := Failed("internal", describe_exception(error)))
        finally:
            complete(entry, outcome_for(running, reply or running.if_aborted()), running.scope.cancel_called)
            if not isinstance(entry, Model):
                touches = reply.files if isinstance(reply, ToolDone) else ()
                with trio.CancelScope(shield=True):
                    touches += await tracker.after(mark) if tracker and mark else ()
                entry.changes = changes_now(touches, workspace, self.take.redaction)


def complete(entry: Performed, outcome: Outcome, was_cut_short: bool) -> None:
    entry.reply, entry.usage, entry.was_cut_short = as_kept(outcome.reply), outcome.usage, was_cut_short
    if isinstance(entry, Model):
        entry.stream = outcome.stream


def _opening(session: LiveSession, setup: Setup, assembly: Assembly, application: Application) -> Opening:
    change, standing = assembly.change, session.standing
    assert change.route is not None and change.policies is not None
    brought = {tool.spec.name: feature.name for feature in session.features for tool in feature.tools}
    memories = next((each for each in session.features if isinstance(each, Memories)), None)
    servers = next((each for each in session.features if isinstance(each, McpServers)), McpServers())
    return Opening(
        routes=(change.route, *fallbacks_in(change.policies)),
        given=values_of([Layer("options", setup.settings)], assembly.policies),
        found=values_of(standing.layers, assembly.policies),
        of_project=values_of(project_layers(standing), assembly.policies),
        policy_values=memories.policy_values(session.context) if memories else {},
        sources={name: OWN if name in application.tools else brought.get(name, "") for name in assembly.tools},
        tools=(*(change.tools or ()), *(change.inner_tools or ())),
        on_demand=servers.on_demand,
        mcp_instructions=servers.instructions,
    )


def fallbacks_in(policies: JsonObject) -> list[Route]:
    return [parsed(each, Route) for each in policies.get("recovery", {}).get("routes", ())]


def project_layers(standing: Standing) -> Sequence[Layer]:
    """The layers of the project's files, which follow that of the user's own file."""
    return standing.layers[1 : 1 + len(standing.files)]


def values_of(layers: Sequence[Layer], policies: Sequence[Policy[Any]]) -> JsonObject:
    """The merged settings, by dotted key. `trust` is left out: what it let in is among them already."""
    settings = merge(layers, policies)
    return {key: settings.value_of(key) for key in settings.origins if key not in ("agents", "store", "trust")}
