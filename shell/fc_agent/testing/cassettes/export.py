"""Makes a cassette of a stored session: its journal holds every effect and its outcome."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from fc_agent.base.errors import SessionError
from fc_agent.base.homes import Homes
from fc_agent.runtime.driver import Work
from fc_agent.storage.base import SessionInfo
from fc_agent.storage.sql import OwnStore
from fc_agent.storage.undo import UndoLog
from fc_agent.testing.cassettes.changes import change_to, is_playable
from fc_agent.testing.cassettes.format import (
    Action,
    Ask,
    Background,
    Call,
    Contents,
    FileChange,
    Heading,
    Opening,
    Performed,
    Prompt,
    Track,
)
from fc_agent.testing.cassettes.recorder import Take, complete, fallbacks_in
from fc_agent.testing.cassettes.redaction import Redaction
from fc_agent.testing.cassettes.transcriber import Transcriber, number_in
from fc_core import events
from fc_core.config import Config
from fc_core.events import Event
from fc_core.inputs import Outcome, Recover
from fc_core.jsonvalue import digest
from fc_core.machine import apply, initial_state
from fc_core.outcomes import FileTouch, ToolDone
from fc_core.policies import Approval
from fc_core.policies.roles import undeclared_halt
from fc_core.policy import Policy
from fc_core.records import Record
from fc_core.state import State


async def export(
    store: OwnStore, session_id: str, policies: Sequence[Policy[Any]], environ: Mapping[str, str]
) -> tuple[Contents, list[FileChange]]:
    """Also gives the changes whose content could not be found."""
    info, records = await store.read(session_id)
    homes = Homes.find(environ)
    exporter = _Exporter(store, policies, Redaction(Path(info.cwd), homes, environ), homes)
    track, configs = await exporter.track_of(info, records, None)
    if not configs:
        raise SessionError(f"The session {info.id} has no turn, so there is nothing to export.")
    contents = Contents(label="exported", tracks=[[]])
    starts = [0, *list(configs)[1:], len(track)]
    for (start, end), config in zip(pairwise(starts), configs.values(), strict=True):
        take = Take(info.id, exporter.redaction, _opening(config, policies), track[start:end], exporter.headings)
        take.add_to(contents, contents.tracks[0])
    return contents, exporter.left_out


class _Exporter:
    def __init__(self, store: OwnStore, policies: Sequence[Policy[Any]], redaction: Redaction, homes: Homes) -> None:
        self._store, self._policies, self.redaction, self._homes = store, policies, redaction, homes
        self._children = sorted(
            (each for each in store.sessions() if each.parent_effect), key=lambda each: each.created
        )
        self.headings: list[Heading] = []
        self.left_out: list[FileChange] = []

    async def track_of(
        self, info: SessionInfo, records: Sequence[Record], parent: Transcriber | None
    ) -> tuple[Track, dict[int, Config]]:
        """Also gives the configuration of each opening, by the place of its first prompt in the track."""
        transcriber = Transcriber(partial(number_in, self.headings), parent, info.parent_effect)
        transcriber.opening = None if parent else 0
        state = initial_state(self._policies)
        configs: dict[int, Config] = {}
        track: Track = []
        running: dict[int, Performed] = {}
        started: dict[int, Performed] = {}
        is_aborting = False
        for record in records:
            if isinstance(record.input, Outcome) and (ended := running.pop(record.input.id, None)):
                complete(ended, record.input, is_aborting)
                if isinstance(ended, Call) and isinstance(ended.reply, ToolDone):
                    ended.changes = self._changes(info, ended.reply.files, ended)
            elif isinstance(record.input, Recover):
                transcriber.opening = None if parent else 0
                while running:
                    running.popitem()[1].was_cut_short = True
            for event in record.events:
                state = apply(state, event)
                if isinstance(event, events.Configured):  # A session can be resumed in another folder.
                    self.redaction.add_place("workspace", state.config.workspace)
                elif isinstance(event, events.ToolFinished) and (why := undeclared_halt(state.config, event)):
                    _declare_halt(track, event.id, why)
                for entry in transcriber.entries_for(event):
                    if isinstance(entry, Prompt) and entry.opening is not None:
                        configs[len(track)] = state.config
                    if isinstance(entry, Background) and isinstance(event, events.FilesReported):
                        entry.changes = self._changes(info, event.files, None)
                    track.append(entry)
                is_aborting = isinstance(event, events.Aborting) or (
                    is_aborting and not isinstance(event, events.Closing | events.TurnEnded)
                )
                if (work := _work_of(event, state)) and (begun := transcriber.entry_for(work, state)):
                    running[work.id] = started[work.id] = begun
                    track.append(begun)
        for lost in running.values():
            lost.was_cut_short = True
        for child in self._children:
            if child.parent == info.id and isinstance(starter := started.get(child.parent_effect), Action):
                starter.subagents.append((await self.track_of(*await self._store.read(child.id), transcriber))[0])
        return track, configs

    def _changes(self, info: SessionInfo, touches: Sequence[FileTouch], call: Call | None) -> tuple[FileChange, ...]:
        changes = []
        for touch in (each for each in touches if each.before != each.after):
            data = next((each for each in self._contents(info, touch, call) if digest(each) == touch.after), None)
            changes.append(change_to(touch, data, self.redaction))
        self.left_out += [each for each in changes if each.left_out]
        return tuple(changes)

    def _contents(self, info: SessionInfo, touch: FileTouch, call: Call | None) -> Iterator[bytes]:
        """A journal has only digests. The bytes may be in the call, in what was kept for an undo, or still on disk."""
        yield from (each.encode() for each in (call.arguments.values() if call else ()) if isinstance(each, str))
        if kept := UndoLog(self._homes.sessions / info.id).content(touch.after):
            yield kept
        if is_playable(touch.path) and (path := Path(info.cwd, touch.path)).is_file():
            with suppress(OSError):  # It is then named as left out.
                yield path.read_bytes()


def _work_of(event: Event, state: State) -> Work | None:
    """The effect that this event starts."""
    if isinstance(event, events.RequestSent | events.ToolStarted | events.Asked):
        return next(each for each in state.open_effects if each.id == event.effect)
    return None


def _declare_halt(track: Track, call_id: str, why: str) -> None:
    """The first release said only in words that a hook's refusal ends the turn. Today's policies go by `ends_turn`."""
    for entry in reversed(track):
        if isinstance(entry, Ask) and isinstance(entry.reply, Approval) and entry.request.get("call_id") == call_id:
            entry.reply = Approval("no", why, ends_turn=True)
            return


def _opening(config: Config, policies: Sequence[Policy[Any]]) -> Opening:
    assert config.route is not None
    defaults, recorded = {each.name: each.settings() for each in policies}, config.policies or {}
    values = {
        policy: {name: value for name, value in fields.items() if value != defaults.get(policy, {}).get(name)}
        for policy, fields in recorded.items()
    }
    # Inner tools say nothing here: on-demand MCP tools and unoffered ways to edit are inner too.
    are_programs = [each.role == "program" for each in config.tools]
    found = {
        "mode": config.mode,
        "max_parallel_tool_calls": config.max_parallel,
        "tool_presentation": ("code" if all(are_programs) else "both") if any(are_programs) else "native",
        **{name: getattr(config.call, name) for name in ("effort", "temperature", "max_output_tokens")},
    }
    tools = (*config.tools, *config.inner_tools)
    return Opening(
        routes=(config.route, *fallbacks_in(recorded)),
        found={key: value for key, value in found.items() if value is not None},
        policy_values={policy: fields for policy, fields in values.items() if fields},
        sources={each.name: "" for each in tools},
        tools=tools,
    )
