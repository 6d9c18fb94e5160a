"""Turns one agent's events and effects into entries, and tells the application's words from fc-agent's."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import orjson
from attrs import evolve, frozen

from fc_agent.runtime.driver import Work
from fc_agent.runtime.plugin import overriding
from fc_agent.runtime.session import LiveSession
from fc_agent.runtime.setup import Setup
from fc_agent.settings.layers import Settings
from fc_agent.settings.sources import reading_rules
from fc_agent.storage.base import SessionInfo
from fc_agent.testing.cassettes.format import Ask, Background, Call, End, Entry, Heading, Model, Prompt, Said
from fc_agent.workspace.instructions import load_instructions
from fc_core import events
from fc_core.config import Header, ToolSpec
from fc_core.effects import CallProvider, Dispatch, Perform, Sleep
from fc_core.events import Event
from fc_core.jsonvalue import JsonObject, canonical, digest
from fc_core.messages import AssistantMessage, Message, UserMessage
from fc_core.outcomes import Answer, Timing
from fc_core.payloads import Reply
from fc_core.policies import CallModel
from fc_core.policies.requests import DIFF_HEADING
from fc_core.policy import Policy
from fc_core.serde import to_json
from fc_core.state import State

_NOT_PROMPTS = ("snapshot", "job", "summary", "tool")


@frozen(kw_only=True)
class Application:
    """What the user brought to an agent."""

    tools: frozenset[str] = frozenset()
    policies: frozenset[str] = frozenset()
    checkpoints: frozenset[str] = frozenset()
    """Where it has a say: at `before_tool`, `after_tool` or both."""
    instructions: JsonObject | None = None
    """None if it is not known."""

    @classmethod
    def of(cls, session: LiveSession, setup: Setup, settings: Settings) -> "Application":
        options = settings.options
        objection = reading_rules(session.standing, lambda: settings.policies, session.host.around.environ)
        policies = [*setup.policies, *(policy for plugin in setup.plugins for policy in plugin.policies)]
        tools = [*setup.tools, *(tool for plugin in setup.plugins for tool in plugin.tools)]
        # The user's own AGENTS.md is left out: it differs between one machine and the next.
        project, _ = load_instructions(setup.cwd, Path("/dev/null"), {}, objection)
        instructions = {
            "system_prompt": options.system_prompt,
            "project_instructions": project,
            "plugin_instructions": "\n\n".join(each.instructions for each in setup.plugins if each.instructions),
            "offered": options.tools and sorted(options.tools),
        }
        return cls(
            tools=frozenset(tool.spec.name for tool in tools),
            policies=frozenset(
                {"listeners", *(each.name for each in policies), *(each.name for each in setup.plugins)}
            ),
            checkpoints=frozenset(
                name
                for name in ("before_tool", "after_tool")
                if overriding(setup.plugins, name)
                or any(getattr(type(each), name) is not getattr(Policy, name) for each in policies)
            ),
            instructions={key: value for key, value in instructions.items() if value},
        )


class Transcriber:
    def __init__(self, number_of: Callable[[Heading], int], parent: "Transcriber | None", parent_effect: int) -> None:
        self.application = Application()
        self.opening: int | None = None
        """Goes on the next prompt, and marks it as the first since the agent was opened."""
        self._number_of, self._is_subagent = number_of, parent is not None
        self._is_briefed_by_us = parent is not None and parent.is_asked_by_us(parent_effect)
        self._queued: dict[str, UserMessage] = {}
        self._history: tuple[Message, ...] = ()
        self._news: list[Said] = []
        self._started: set[str] = set()
        self._askers: dict[int, str] = {}

    def is_asked_by_us(self, effect: int) -> bool:
        return effect in self._askers and self._askers[effect] not in self.application.policies

    def entries_for(self, event: object) -> list[Entry]:
        """Call it with every event. Most make no entry, and some make news for the next request."""
        match event:
            case events.Seeded() if not self._is_subagent:
                self._history = tuple(map(_unsigned, filter(_is_history, event.messages)))
            case events.Inserted():
                self._queued[event.item.id] = event.item.message
            case events.Edited():
                self._queued[event.id] = event.message
            case events.Claimed():
                claimed = [self._queued.pop(each) for each in event.ids if each in self._queued]
                return [self._prompt(each) for each in claimed if each.source not in _NOT_PROMPTS]
            case events.Asked():
                self._askers[event.effect] = event.policy
            case events.ToolStarted():
                self._started.add(event.id)
            case events.FilesReported():
                return [Background(source=event.source, files=tuple(map(to_json, event.files)))]
            case events.UsageReported(source="job"):
                return [Background(source=event.source, usage=event.usage)]
            case events.TurnEnded():
                return [End(stop_reason=event.stop_reason)]
            case events.Reminded() | events.ToolFinished() | events.ToolAmended() | events.Invalidated():
                self._news += self._said_in(event)
            case _:
                pass
        return []

    def _said_in(self, event: Event) -> Iterable[Said]:
        application = self.application
        match event:
            case events.Reminded():
                yield Said(by=event.source, text=event.text, is_yours=event.source in application.policies)
            case events.ToolFinished() if event.id not in self._started:
                is_yours = bool(event.denial) and "before_tool" in application.checkpoints
                yield Said(by=f"{event.name}, which did not run", text=event.output, is_yours=is_yours)
            case events.ToolAmended():
                yield Said(by="an amended result", text=event.output, is_yours="after_tool" in application.checkpoints)
            case events.Invalidated():
                yield Said(by="a change of history", text=event.cause)
            case _:
                pass

    def _prompt(self, message: UserMessage) -> Prompt:
        # A subagent's first paragraph is our briefing.
        text = message.text.partition("\n\n")[2] if self._is_subagent else message.text
        is_yours = not self._is_briefed_by_us
        if not is_yours:  # Playback changes no files, so it has no diff.
            text = text.partition(DIFF_HEADING)[0]
        prompt = Prompt(
            text=text,
            images=message.images,
            output_schema=message.output_schema,
            history=self._history,
            opening=self.opening,
            is_yours=is_yours,
        )
        self._history, self.opening = (), None
        return prompt

    def entry_for(self, work: Work, state: State) -> Model | Call | Ask | None:
        """The entry for an effect that starts, still without its outcome. A sleep gets none."""
        match work:
            case CallProvider():
                # Results arrive in any order, and a request does not show which came first.
                news, self._news = sorted(self._news, key=lambda each: (each.by, each.text)), []
                return Model(heading=self._number_of(self._heading(work.request.header, state)), news=tuple(news))
            case Perform(request=CallModel() as aside):
                is_yours, by = not self.is_asked_by_us(work.id), self._askers.get(work.id, "")
                texts = filter(None, (aside.system, aside.prompt))
                assert state.route is not None
                number = self._number_of(Heading(route=state.route))
                return Model(
                    heading=number,
                    news=tuple(Said(by=by, text=each, is_yours=is_yours) for each in texts),
                    is_aside=True,
                )
            case Perform():
                return Ask(request=to_json(work.request))
            case Dispatch():
                return Call(id=work.call.id, name=work.call.name, arguments=work.call.arguments)
            case Sleep():
                return None

    def _heading(self, header: Header, state: State) -> Heading:
        application, call = self.application, header.call
        options = {name: getattr(call, name) for name in ("effort", "temperature", "max_output_tokens")}
        yours: dict[str, Any] = {"model": header.route.model}
        yours |= {name: value for name, value in options.items() if value is not None and name not in call.defaulted}
        if application.instructions is not None:
            yours |= application.instructions
            if state.system != state.config.system:
                yours["adjusted_system_prompt"] = state.system.replace(state.config.system, "{{@system}}")
            offered = (*header.tools, *state.config.inner_tools)
            if own := {each.name: as_offered(each) for each in offered if each.name in application.tools}:
                yours["own_tools"] = own
        tools = {
            each.name: digest(orjson.dumps(as_offered(each), option=orjson.OPT_SORT_KEYS)) for each in header.tools
        }
        is_exported = application.instructions is None
        return Heading(route=header.route, yours=yours, system=header.system, tools=tools, is_exported=is_exported)


def marks_of(session: LiveSession, info: SessionInfo) -> tuple[str, ...]:
    """Tells one user's agent from another's. The digests are too short to give away what they are of."""
    try:
        deps = re.sub(r" at 0x\w+", "", repr(session.given.deps))
    except Exception:  # The application's own `__repr__`. The other marks may be enough.
        deps = ""
    metadata, prompt = canonical(info.metadata), session.settings.options.system_prompt
    return tuple(digest(ascii(each).encode())[:6] for each in (deps, metadata, prompt))


def as_offered(spec: ToolSpec) -> JsonObject:
    return {"description": spec.description, "parameters": spec.parameters}


def as_kept(reply: Reply) -> Reply:
    """Without signatures and timings: playback needs neither, and each new recording would change them."""
    return evolve(reply, message=_unsigned(reply.message), timing=Timing()) if isinstance(reply, Answer) else reply


def _is_history(message: Message) -> bool:
    return not (isinstance(message, UserMessage) and message.source == "snapshot")


def _unsigned(message: Any) -> Any:
    if not isinstance(message, AssistantMessage):
        return message
    return evolve(message, parts=tuple(evolve(part, opaque="") for part in message.parts))


def number_in(items: list[Any], item: Any) -> int:
    """Its place in the list, to which it is added if it is new."""
    if item not in items:
        items.append(item)
    return items.index(item)
