"""Stands in for the world with a cassette's contents.

A `Player` holds what is left of the cassette, and the verdict. Each agent gets a `_StandIn` as its outside world. For
each effect that finds the recorded entry, marks it as used, and either plays its outcome or lets the effect really run.
After the first difference every effect fails, so that the turn ends and the difference can be raised.
"""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import takewhile
from re import Pattern
from typing import Any, TypeVar

import trio
from attrs import evolve

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.harness.outside import Outside
from fc_agent.providers.base import Attempt, stream_again
from fc_agent.runtime.driver import Running, Work, follow
from fc_agent.runtime.handlers import RunTask
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.setup import Assembly, Setup, Surroundings
from fc_agent.settings.layers import Layer, Settings
from fc_agent.settings.sources import Standing
from fc_agent.storage.base import SessionInfo
from fc_agent.testing.cassettes.changes import make
from fc_agent.testing.cassettes.comparison import Comparison, Differs
from fc_agent.testing.cassettes.format import (
    OWN,
    Action,
    Ask,
    Background,
    Call,
    Contents,
    End,
    Entry,
    FileChange,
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
from fc_agent.testing.cassettes.recorder import project_layers, values_of
from fc_agent.testing.cassettes.redaction import Redaction, holds_scrubbed, scrubbed_late
from fc_agent.testing.cassettes.substitutes import no_model, only_recorded, with_substitutes
from fc_agent.testing.cassettes.transcriber import Application, Transcriber, marks_of, number_in
from fc_agent.views.wording import counted
from fc_core.config import Profile, Route
from fc_core.effects import Dispatch, Perform
from fc_core.events import Claimed
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import Aborted, Deferred, Done, Failed, FileTouch, Stream, ToolDone
from fc_core.payloads import Reply, Request
from fc_core.policies import Approval, Approve, AskUser, Inspect, RunCheck, RunSubagent
from fc_core.policies.gates.result import OfferResultTool
from fc_core.policies.gates.syntax import CheckSyntax
from fc_core.policies.hooks import RunHooks
from fc_core.policy import Policy
from fc_core.serde import to_json

E = TypeVar("E", bound=Entry)
T = TypeVar("T")
_PATIENCE_S = 2.0
"""How long the application has to cancel where it did when it was recorded. Then playback does."""
_ENDED_FROM_OUTSIDE = ("aborted", "interrupted")
_AROUND_COMPACTION = ("PreCompact", "PostCompact", "SessionStart")
_ASK_IDENTITY = ("type", "call_id", "event", "command", "plugin", "checkpoint")
"""The other fields of a request hold paths, times and our wording."""
_TWINS = (
    "Several recorded agents begin with the same prompt, and nothing tells them apart. "
    "Give each its own metadata=, or start them one after another in a fixed order."
)
_MADE_UP = (
    "The model used a value that scrub hid and that nothing in this run supplied, such as a date of its own choice. "
    "Narrow the pattern to what really varies, and record again."
)


class Player:
    """`live` is `own`, `all`, `none` or tools' names.

    `fc-agent replay` has no application: the user's tools, plugins and prompts are played too, and not compared.
    """

    def __init__(
        self,
        contents: Contents,
        live: str | Collection[str],
        *,
        is_exact: bool,
        patterns: Sequence[Pattern[str]] = (),
        has_application: bool = True,
    ) -> None:
        self.scrubbed: dict[str, str] = {}
        contents = _with_scrub(contents, patterns, self.scrubbed)
        self.contents, self.live, self.is_exact = contents, live, is_exact
        self.patterns, self.has_application = patterns, has_application
        self.mismatch: str | None = None
        self.has_cancelled = False
        self.notes: list[str] = []
        self.hints: list[str] = []
        """What may explain a mismatch."""
        self.headings: list[Heading] = []
        """Those of this run."""
        self.sessions: dict[str, _Place] = {}
        self.requests = {id(each): number for number, each in enumerate(requests_in(contents.tracks), 1)}
        """The number of each recorded request, for messages."""
        self.lock = threading.Lock()
        """Several harnesses can share a cassette, each in a thread of its own."""
        self._unclaimed = [_Place(each) for each in contents.tracks]
        self.openings = iter(contents.openings)

    def outside_for(self, info: SessionInfo, parent: Outside | None) -> Outside:
        if parent is None:
            return _StandIn(self, info, next(self.openings, self.contents.openings[-1]), self._unclaimed, None)
        assert isinstance(parent, _StandIn)
        return _StandIn(self, info, parent.opening, parent.children.get(info.parent_effect, []), parent)

    def is_live(self, name: str, source: str) -> bool:
        if isinstance(self.live, str):
            return self.live == "all" or (self.live == "own" and source == OWN)
        return name in self.live

    def note(self, text: str) -> None:
        number_in(self.notes, text)

    def hint(self, text: str) -> None:
        number_in(self.hints, text)

    def finish(self) -> str | None:
        """What is wrong, now that no more will be played."""
        places = (*self.sessions.values(), *self._unclaimed)
        return self.mismatch or self.unused_among([entry for place in places for entry in place.left])

    def unused_among(self, entries: Track) -> str | None:
        if not (left := list(filter(self._must_be_used, entries))):
            return None
        first = left[0]
        what = (
            f"the prompt {first.text!r:.80}" if isinstance(first, Prompt)
            else f"the call of {first.name}" if isinstance(first, Call)
            else f"the ask {_identity(first)}" if isinstance(first, Ask)
            else f"request {self.requests[id(first)]}"
        )  # fmt: skip
        never = sum(1 for _ in requests_in([left]))
        return (
            f"The recording was not used up: {never} of its {counted(len(self.requests), 'request')} were never made. "
            f"The first thing left is {what}."
        )

    def _must_be_used(self, entry: Entry) -> bool:
        if isinstance(entry, Prompt) or (isinstance(entry, Model) and entry.is_aside):
            return self.has_application  # The command repeats neither steering nor a compaction that was asked for.
        if isinstance(entry, Ask) and entry.request.get("event") in _AROUND_COMPACTION:
            return self.has_application
        if isinstance(entry, Ask):
            return entry.request.get("type") in (RunHooks.type, RunCheck.type, RunSubagent.type)
        return isinstance(entry, Model | Call)


def _with_scrub(contents: Contents, patterns: Sequence[Pattern[str]], scrubbed: dict[str, str]) -> Contents:
    """Scrub an export, or a recording made without patterns. Its values are played until this run has its own."""
    if not patterns:
        return contents
    stored = [to_json(contents.headings), [track_as_json(each) for each in contents.tracks]]
    if holds_scrubbed(stored):
        return contents
    headings, tracks = scrubbed_late(stored, patterns, scrubbed)
    return evolve(
        contents,
        headings=[parsed(each, Heading) for each in headings],
        tracks=[track_from_json(each) for each in tracks],
    )


class _Place:
    """What is left of one track."""

    def __init__(self, track: Track) -> None:
        self.left = list(track)

    def in_turn(self, kind: type[E]) -> Iterator[E]:
        """The unused entries of this kind, up to the end of the turn that is being played."""
        for entry in self.left:
            if isinstance(entry, kind):
                yield entry
            if isinstance(entry, End):
                return

    def use(self, entry: Entry) -> None:
        del self.left[next(index for index, each in enumerate(self.left) if each is entry)]

    def has_unasked_approval(self, call: Call) -> bool:
        asks = (each.request for each in takewhile(lambda each: each is not call, self.left) if isinstance(each, Ask))
        return any((ask.get("type"), ask.get("call_id")) == (Approve.type, call.id) for ask in asks)

    @property
    def was_cancelled(self) -> bool:
        return any(each.stop_reason in _ENDED_FROM_OUTSIDE for each in self.in_turn(End))


class _StandIn(Outside):
    """For one agent. Agents may start in any order, so its first prompt picks its track from `candidates`."""

    _session: LiveSession
    _redaction: Redaction
    _comparison: Comparison

    def __init__(
        self, player: Player, info: SessionInfo, opening: Opening, candidates: list[_Place], parent: "_StandIn | None"
    ) -> None:
        self._player, self._info, self.opening, self._candidates = player, info, opening, candidates
        self.children: dict[int, list[_Place]] = {}
        self.transcriber: Transcriber = Transcriber(
            lambda heading: number_in(player.headings, heading),
            parent.transcriber if parent else None,
            info.parent_effect,
        )
        self._is_watching = self._has_waited = False
        self._compared: set[tuple[int, int]] = set()

    # Opening

    def standing(
        self, homes: Homes, environ: Mapping[str, str], setup: Setup, policies: Sequence[Policy[Any]]
    ) -> Standing:
        """The recorded settings replace this machine's. What has changed in the project since still counts."""
        player, real = self._player, super().standing(homes, {}, setup, policies)
        self._redaction = hide = Redaction(setup.cwd, homes, environ, player.patterns, player.scrubbed)
        self._comparison = Comparison(hide, player.note, player.hint, is_exact=player.is_exact)
        project = values_of(project_layers(real), policies)
        changed = {
            key: value for key, value in project.items() if not hide.agrees(self.opening.of_project.get(key), value)
        }
        servers = {key: value for key, value in values_of(real.layers, policies).items() if key == "mcp_servers"}
        layers = Layer("the cassette", hide.played(self.opening.found)), Layer("the project", changed | servers)
        return evolve(real, layers=layers, stamps={}, warnings=())

    def features(self, profile: Profile) -> list[Plugin]:
        player = self._player
        return with_substitutes(
            super().features(profile),
            self.opening,
            self._redaction,
            needed={source for name, source in self.opening.sources.items() if player.is_live(name, source)},
            runs_hooks=player.live == "all",
            has_application=player.has_application,
        )

    async def routes(
        self, settings: Settings, around: Surroundings, custom: Collection[str]
    ) -> tuple[Route, list[Route], list[str]]:
        options, (first, *fallbacks) = settings.options, self.opening.routes
        known = (first, *fallbacks, *(each.route for each in self._player.contents.headings))
        named = [each for each in known if options.model in (None, each.model, f"{each.provider}/{each.model}")]
        same_provider = [each for each in named if options.provider in (None, each.provider)]
        route = (same_provider or named or [evolve(first, model=options.model or "")])[0]
        vision = route.vision if options.vision is None else options.vision
        return evolve(route, window=options.context_window or route.window, vision=vision), fallbacks, []

    def assembled(self, session: LiveSession, setup: Setup, assembly: Assembly) -> Assembly:
        self.transcriber.application = Application.of(session, setup, assembly.settings)
        if not self._is_watching:
            self._is_watching, self._session = True, session
            session.context.watch(self._observe)
        known = {*assembly.tools, *(name for each in self._player.contents.openings for name in each.sources)}
        if not isinstance(live := self._player.live, str) and (unknown := sorted({*live} - known)):
            raise SettingsError(
                f"live names {unknown[0]!r}, which is no tool. The tools are: {', '.join(sorted(known))}."
            )
        routes = (*self.opening.routes, *(each.route for each in self._player.contents.headings))
        return evolve(assembly, providers={each.provider: no_model for each in routes})

    # Events

    def _place(self, prompt: Prompt | None = None) -> _Place:
        player = self._player
        with player.lock:
            if self._info.id not in player.sessions:
                place = (prompt and self._best_for(prompt)) or next(iter(self._candidates), None)
                if place is not None:
                    self._candidates.remove(place)
                player.sessions[self._info.id] = place or _Place([])
        return player.sessions[self._info.id]

    def _best_for(self, prompt: Prompt) -> _Place | None:
        firsts = [(each, first) for each in self._candidates for first in list(each.in_turn(Prompt))[:1]]
        marks = marks_of(self._session, self._info) if any(first.marks for _, first in firsts) else ()
        firsts.sort(key=lambda pair: -sum(map(str.__eq__, pair[1].marks, marks)))
        for place, first in firsts:
            if self._redaction.agrees(_asked(first), _asked(prompt)):
                if first.marks and any(other is not first and other.marks == first.marks for _, other in firsts):
                    self._player.hint(_TWINS)
                return place
        return None

    def _observe(self, update: object) -> None:
        if isinstance(update, Claimed):
            self._session.given.observe(update)  # The agent hears it after us, and the marks need this turn's deps.
        for now in self.transcriber.entries_for(update):
            try:
                if isinstance(now, Prompt):
                    self._check_prompt(now)
                elif isinstance(now, End):
                    self._check_end(now)
            except Differs as difference:
                self._fail(difference)

    def _fail(self, difference: Exception) -> Failed:
        self._player.mismatch = self._player.mismatch or str(difference)
        return Failed("internal", "The run differs from its recording, so it cannot go on.")

    def _check_prompt(self, now: Prompt) -> None:
        place = self._place(now)
        if (recorded := next(place.in_turn(Prompt), None)) is None:
            raise Differs(f"The prompt {now.text!r:.200} is not in the recording.")
        place.use(recorded)
        if self._player.has_application:
            is_yours = recorded.is_yours and now.is_yours
            self._comparison.values("The prompt", _asked(recorded), _asked(now), is_yours=is_yours)

    def _check_end(self, now: End) -> None:
        place = self._place()
        if (recorded := next(place.in_turn(End), None)) is None:
            return
        left = place.left[: next(index for index, each in enumerate(place.left) if each is recorded) + 1]
        del place.left[: len(left)]
        if now.stop_reason == "aborted" and recorded.stop_reason in _ENDED_FROM_OUTSIDE:
            return  # How far a turn gets before a cancel is a matter of timing.
        if unused := self._player.unused_among(left):
            raise Differs(f"{unused} The turn ended as {now.stop_reason}.")
        if now.stop_reason != recorded.stop_reason:
            raise Differs(f"The turn ended as {now.stop_reason}, but the recorded one ended as {recorded.stop_reason}.")

    # Effects

    async def handle(self, session: LiveSession, work: Work, running: Running) -> Reply:
        await trio.lowlevel.checkpoint()
        now = self.transcriber.entry_for(work, session.driver.state)
        if now is None:
            return Done()
        try:
            if self._player.mismatch:
                raise Differs(self._player.mismatch)
            self._catch_up_with_jobs()
            if isinstance(now, Model):
                reply = await self._answer(now, running)
            elif isinstance(now, Call):
                assert isinstance(work, Dispatch)
                reply = await self._call(now, work, running)
            else:
                assert isinstance(work, Perform)
                reply = await self._ask(now, work, running)
            self._catch_up_with_jobs()
            return reply
        except (Differs, SettingsError) as difference:
            return self._fail(difference)

    async def _answer(self, now: Model, running: Running) -> Reply:
        place, player = self._place(), self._player
        if (recorded := next((each for each in place.in_turn(Model) if each.is_aside == now.is_aside), None)) is None:
            news = "".join(f"\n{each.by}: {each.text:.300}" for each in now.news)
            kind = "side request" if now.is_aside else "request"
            return await self._missing(
                f"A further {kind} is not in the recording, which has {len(player.requests)}.{news}"
            )
        place.use(recorded)
        what = f"Request {player.requests[id(recorded)]} of {len(player.requests)}"
        if (pair := (recorded.heading, now.heading)) not in self._compared:
            self._compared.add(pair)
            self._compare_headings(what, player.contents.headings[recorded.heading], player.headings[now.heading])
        # A journal does not say who wrote a reminder.
        knows_yours = player.has_application and player.contents.label != "exported"
        self._comparison.news(what, recorded.news, now.news, knows_yours=knows_yours)
        reply = self._played(recorded.reply, Reply)
        if holds_scrubbed(to_json(reply)):
            player.hint(_MADE_UP)
        attempt = Attempt((lambda kind, text: None) if now.is_aside else self._session.observers.show)
        follow(running, attempt, keep_stream=not now.is_aside)
        try:
            stream_again(attempt, reply, self._played(recorded.stream, Stream) if recorded.stream else None)
        except ValueError as error:
            raise Differs(f"{what} has a damaged stream: {error}") from None
        return await self._play(recorded, running)

    def _compare_headings(self, what: str, recorded: Heading, now: Heading) -> None:
        absent: list[str] = []
        if not self._player.has_application:
            absent += ["own_tools", "plugin_instructions", "adjusted_system_prompt"]
            absent += ["project_instructions"] * (self._player.contents.workspace is None)
        tools = self.opening.tools, self._session.driver.state.config.tools
        self._comparison.headings(what, recorded, now, *tools, absent=absent)

    async def _call(self, now: Call, work: Dispatch, running: Running) -> Reply:
        place, session = self._place(), self._session
        calls = sorted(place.in_turn(Call), key=lambda each: each.id != now.id)
        same = (
            each for each in calls if each.name == now.name and self._redaction.agrees(each.arguments, now.arguments)
        )
        if (recorded := next(same, None)) is None:
            if calls and calls[0].id == now.id:
                self._comparison.values(f"The call of {now.name}", calls[0].arguments, now.arguments)
            return await self._missing(f"The call of {now.name} with {now.arguments!r:.200} is not in the recording.")
        # Without the application's tools, the command cannot tell which of them ask.
        if self._player.has_application and place.has_unasked_approval(recorded):
            raise Differs(f"The call of {now.name} needed approval in the recording, and now would run without it.")
        place.use(recorded)
        is_own = now.name in self.transcriber.application.tools
        # Our tools that only delegate run, so that their subagents and inner calls are played. A job cannot be.
        is_job = isinstance(recorded.reply, ToolDone) and "job" in recorded.reply.details
        delegates = session.tools[now.name].delegates and not is_own and not is_job
        if not (delegates or self._runs(now.name)):
            reply = await self._play(recorded, running)
            limit = session.settings.options.tool_output_chars
            if isinstance(reply, ToolDone) and len(reply.output) > limit and not session.driver.state.turn.nested:
                self._comparison.results(now.name, recorded.reply, session.outputs.fit(now.id, reply, limit))
            return reply
        reply = await self._run(recorded, work, running)
        if not (recorded.was_cut_short or running.scope.cancel_called):
            self._comparison.results(now.name, recorded.reply, reply, is_yours=not delegates)
        return reply

    def _runs(self, name: str) -> bool:
        has_body = self._session.tools[name].run is not only_recorded
        return has_body and self._player.is_live(name, OWN if name in self.transcriber.application.tools else "")

    async def _ask(self, now: Ask, work: Perform, running: Running) -> Reply:
        place = self._place()
        same = (each for each in place.in_turn(Ask) if self._redaction.agrees(_identity(each), _identity(now)))
        if (recorded := next(same, None)) is not None:
            place.use(recorded)
        if isinstance(work.request, Approve) and not self._player.has_application:
            self._has_waited |= recorded is not None and isinstance(recorded.reply, Deferred)
            if self._has_waited and (recorded is None or isinstance(recorded.reply, Deferred)):
                return await self._late_answer(work.request.call_id)
        if self._performs(work.request, is_recorded=recorded is not None, effect=work.id):
            return await self._run(recorded, work, running)
        if recorded is None:
            return await self._missing(f"The ask {_identity(now)} is not in the recording.")
        return await self._play(recorded, running)

    async def _late_answer(self, call_id: str) -> Reply:
        """The application answered a deferred approval outside any effect. What followed shows how."""
        place, name = self._place(), self._session.driver.state.turn.slot(call_id).call.name
        if any(each.id == call_id for each in place.in_turn(Call)):
            return Approval("once")
        request, end = next(place.in_turn(Model), None), next(place.in_turn(End), None)
        if request or any(each.request.get("type") == Approve.type for each in place.in_turn(Ask)):
            told = (each.text for each in (request.news if request else ()) if each.by.startswith(f"{name},"))
            return Approval("no", next(told, "").partition(". ")[2])
        if end is None:
            return Deferred()
        if place.was_cancelled:
            await self._be_cancelled()
        return Approval("no", ends_turn=end.stop_reason == "blocked")

    def _performs(self, request: Request, *, is_recorded: bool, effect: int) -> bool:
        """Whether a policy's request is really performed."""
        live, setup, state = self._player.live, self._session.setup, self._session.driver.state
        match request:
            case RunSubagent() | RunTask() | OfferResultTool():
                return True
            case Inspect():  # It only looks. A call that will really run is never judged by a recorded look.
                return not is_recorded or self._runs(state.turn.slot(request.call_id).call.name)
            case CheckSyntax():  # It only looks too, but a played change keeps no earlier content to compare with.
                return not is_recorded or live == "all"
            case RunHooks() | RunCheck():
                return live == "all"
            case Approve():
                hooks = (state.config.policies or {}).get("hooks", {})
                is_yours = setup.approve is not None and not hooks.get("PermissionRequest")
                return is_yours or not is_recorded
            case AskUser():
                return setup.ask is not None or not is_recorded
            case _:
                return not self.transcriber.is_asked_by_us(effect) and (live != "none" or self._player.has_application)

    async def _run(self, recorded: Action | None, work: Work, running: Running) -> Reply:
        places = self.children[work.id] = [_Place(each) for each in (recorded.subagents if recorded else ())]
        async with trio.open_nursery() as nursery:
            if recorded and recorded.was_cut_short and not recorded.subagents:
                nursery.start_soon(self._be_cancelled, _PATIENCE_S)
            failure = None
            try:
                reply = await super().handle(self._session, work, running)
            except BaseException as error:
                failure = error  # Raised outside the nursery, which would wrap it in a group.
            nursery.cancel_scope.cancel()
        if failure is not None:
            raise failure
        is_over = not (running.scope.cancel_called or (isinstance(reply, ToolDone) and "job" in reply.details))
        if is_over and (unused := self._player.unused_among([entry for each in places for entry in each.left])):
            raise Differs(unused)
        return reply

    async def _play(self, recorded: Performed, running: Running) -> Reply:
        reply = self._played(recorded.reply, Reply)
        running.usage = recorded.usage
        if not isinstance(recorded, Model):
            self._make(recorded.changes)
        if recorded.was_cut_short:
            running.if_aborted = lambda: reply
            await self._be_cancelled()
        return reply

    async def _missing(self, problem: str) -> Reply:
        """An effect is not in the recording. That is no difference if the recorded turn was cancelled before it."""
        if not self._place().was_cancelled:
            raise Differs(problem)
        await self._be_cancelled()
        return Aborted(started=False)

    async def _be_cancelled(self, patience_s: float = 0) -> None:
        await trio.sleep(_PATIENCE_S if self._player.has_application else patience_s)
        self._player.has_cancelled = True
        self._session.context.main.agent.cancel(keep_inbox=True)
        await trio.sleep_forever()

    def _catch_up_with_jobs(self) -> None:
        """A job's changes are made once all that began before them has been played."""
        place = self._place()
        for entry in list(place.left):
            if isinstance(entry, Background):
                place.use(entry)
                if self._player.live != "all":
                    self._make(entry.changes)
                    files = tuple(parsed(self._redaction.played(each), FileTouch) for each in entry.files)
                    self._session.context.report(entry.source, usage=entry.usage, files=files)
            elif isinstance(entry, Prompt | Model | Call | End):
                return

    def _make(self, changes: Sequence[FileChange]) -> None:
        for change in sorted(changes, key=lambda each: not each.deleted):
            if change.left_out:
                self._player.note(f"The change to {change.path} is not played: {change.left_out}.")
                continue
            try:
                make(self._played(change, FileChange), self._session.setup.cwd)
            except (OSError, ValueError) as error:
                raise Differs(f"The recorded change to {change.path} cannot be made: {error}") from None

    def _played(self, value: object, kind: type[T]) -> T:
        return parsed(self._redaction.played(to_json(value)), kind)


def _identity(ask: Ask) -> JsonObject:
    return {key: ask.request[key] for key in _ASK_IDENTITY if key in ask.request}


def _asked(prompt: Prompt) -> Any:
    return to_json(evolve(prompt, opening=None, marks=(), is_yours=True))
