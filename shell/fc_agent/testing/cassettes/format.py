"""A cassette's entries, and its files: recording format 2. docs/cassettes.md is the reference."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import orjson
import yaml
from attrs import define, evolve, field, frozen

from fc_agent.base.atomic import write_privately
from fc_agent.base.errors import SettingsError, unwrap_or_raise
from fc_agent.testing.recording.format import MANIFEST, SavedWorkspace, damaged, read_part
from fc_core.config import Route, ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.messages import Image, Message
from fc_core.outcomes import Aborted, Stream
from fc_core.payloads import Reply
from fc_core.serde import from_json, to_json
from fc_core.usage import NO_USAGE, Usage

T = TypeVar("T")
FORMAT = 2
OWN = "own"
"""The source of a tool that was passed from Python, or by a plugin that was."""
_CONVERSATION, _SETUP, _WORKSPACE = "conversation.yaml", "setup.yaml", "workspace.json"


@frozen(kw_only=True)
class Opening:
    """What the world gave an agent when it was created or resumed."""

    routes: tuple[Route, ...]
    """The route, and then its fallbacks."""
    given: JsonObject = field(factory=dict)
    """Settings from code or flags."""
    found: JsonObject = field(factory=dict)
    """Settings from files and the environment."""
    of_project: JsonObject = field(factory=dict)
    """Those of the project's files alone, so that playback can tell when they have changed."""
    policy_values: Mapping[str, JsonObject] = field(factory=dict)
    sources: Mapping[str, str] = field(factory=dict)
    """For each tool: `own`, the feature that brought it, or nothing if that is not known."""
    tools: tuple[ToolSpec, ...] = ()
    on_demand: tuple[str, ...] = ()
    """The tools of MCP servers that no request offered."""
    mcp_instructions: str = ""


@frozen(kw_only=True)
class Heading:
    """All of a request but its messages. It seldom changes, so it is stored once."""

    route: Route
    yours: JsonObject = field(factory=dict)
    """What the application or the project chose."""
    system: str = ""
    tools: Mapping[str, str] = field(factory=dict)
    """A digest of each tool on offer."""
    is_exported: bool = False
    """A journal does not say who wrote which part, so `yours` has only the call's options."""


@frozen(kw_only=True)
class Said:
    """Something put before the model that is neither a prompt nor a tool's own result."""

    by: str
    text: str = ""
    is_yours: bool = False


@frozen(kw_only=True)
class FileChange:
    """Has one of `text`, `base64`, `link`, `deleted` and `left_out`, or else is an empty file."""

    path: str
    text: str = ""
    base64: str = ""
    link: str = ""
    executable: bool = False
    deleted: bool = False
    left_out: str = ""


@define(kw_only=True)
class Prompt:
    text: str
    images: tuple[Image, ...] = ()
    output_schema: JsonObject | None = None
    history: tuple[Message, ...] = ()
    opening: int | None = None
    """On the first prompt after the agent was opened."""
    marks: tuple[str, ...] = ()
    """Only where several agents begin with the same text: what tells this one from the others."""
    is_yours: bool = True


@define(kw_only=True)
class Model:
    """One request to the model."""

    heading: int
    news: tuple[Said, ...] = ()
    """What was put before the model since its last request."""
    is_aside: bool = False
    """A side call, such as for a summary."""
    reply: Reply = Aborted()
    usage: Usage = NO_USAGE
    stream: Stream | None = None
    was_cut_short: bool = False


@define(kw_only=True)
class Action:
    """The outcome of an effect that can change files and start subagents."""

    reply: Reply = Aborted()
    usage: Usage = NO_USAGE
    changes: tuple[FileChange, ...] = ()
    was_cut_short: bool = False
    subagents: list[Any] = field(factory=list)
    """A `Track` for each."""


def _own_fields_first(kind: type, fields: list[Any]) -> list[Any]:
    """So that a file says what was asked before it says what came of it."""
    return sorted(fields, key=lambda each: each.inherited)


@define(kw_only=True, field_transformer=_own_fields_first)
class Call(Action):
    id: str
    name: str
    arguments: JsonObject = field(factory=dict)


@define(kw_only=True, field_transformer=_own_fields_first)
class Ask(Action):
    """A policy's request, such as a hook, a check or an approval."""

    request: JsonObject


@define(kw_only=True)
class Background:
    """What a job changed or spent, outside any call."""

    source: str
    files: tuple[JsonObject, ...] = ()
    changes: tuple[FileChange, ...] = ()
    usage: Usage = NO_USAGE


@define(kw_only=True)
class End:
    stop_reason: str


Performed: TypeAlias = Model | Call | Ask
Entry: TypeAlias = Prompt | Performed | Background | End
Track: TypeAlias = list[Entry]
"""One session, in the order in which things began."""
_KINDS: dict[str, type[Entry]] = {each.__name__.lower(): each for each in (Prompt, Model, Call, Ask, Background, End)}


@define(kw_only=True)
class Contents:
    label: str = "recorded"
    openings: list[Opening] = field(factory=list)
    headings: list[Heading] = field(factory=list)
    tracks: list[Track] = field(factory=list)
    workspace: SavedWorkspace | None = None
    """Only the command saves one."""
    session: str = ""
    """The stored session that `run --record --continue` goes on with."""


def requests_in(tracks: list[Track]) -> Iterator[Model]:
    for entry in (entry for track in tracks for entry in track):
        if isinstance(entry, Model):
            yield entry
        elif isinstance(entry, Action):
            yield from requests_in(entry.subagents)


def track_as_json(track: Track) -> list[Any]:
    def as_json(entry: Entry) -> Any:
        if isinstance(entry, Action):
            entry = evolve(entry, subagents=[track_as_json(each) for each in entry.subagents if each])
        return {type(entry).__name__.lower(): to_json(entry)}

    return [as_json(entry) for entry in track]


def track_from_json(data: Any) -> Track:
    track: Track = []
    for item in _listed(data):
        if not isinstance(item, dict) or len(item) != 1 or not item.keys() <= _KINDS.keys():
            raise damaged(f"{item!r:.60} is none of {', '.join(_KINDS)}")
        ((kind, fields),) = item.items()
        entry: Entry = parsed(fields, _KINDS[kind])
        if isinstance(entry, Action):
            entry.subagents = [track_from_json(each) for each in entry.subagents]
        track.append(entry)
    return track


def parsed(data: Any, kind: type[T]) -> T:
    return unwrap_or_raise(from_json(data, kind), lambda problem: damaged(f"{kind.__name__.lower()}: {problem}"))


def _listed(data: Any) -> list[Any]:
    if not isinstance(data, list):
        raise damaged(f"expected a list, found {data!r:.60}")
    return data


def format_of(folder: Path) -> Any:
    """None if the folder holds no recording."""
    if not (folder / MANIFEST).is_file():
        return None
    manifest = read_part(folder / MANIFEST)
    if not isinstance(manifest, dict) or manifest.get("format") is None:
        raise damaged(f"{folder / MANIFEST} names no format")
    return manifest["format"]


def save(contents: Contents, folder: Path) -> None:
    """Raises OSError. The manifest goes last, so that a new folder which has one is whole."""
    setup = {"openings": to_json(contents.openings), "headings": to_json(contents.headings)}
    manifest = {"format": FORMAT, "label": contents.label} | ({"session": contents.session} if contents.session else {})
    files = {
        _SETUP: as_yaml(setup).encode(),
        _CONVERSATION: as_yaml([{"agent": track_as_json(each)} for each in contents.tracks if each]).encode(),
        _WORKSPACE: _as_json(to_json(contents.workspace)) if contents.workspace else None,
        "exchanges.json": None,  # Of a recording of format 1 that this one replaces.
        MANIFEST: _as_json(manifest),
    }
    for name, data in files.items():
        if data is None:
            (folder / name).unlink(missing_ok=True)
        else:
            write_privately(folder / name, data)


def load(folder: Path) -> Contents:
    if (version := format_of(folder)) != FORMAT:
        remedy = f"Replay it with `fc-agent replay {folder}`" if version == 1 else "Upgrade fc-agent"
        raise SettingsError(
            f"{folder} has recording format {version!r:.20}, and a cassette has format {FORMAT}. "
            f"{remedy}, or record it again."
        )
    manifest = read_part(folder / MANIFEST)
    setup, agents = (read_part(folder / name, from_yaml) for name in (_SETUP, _CONVERSATION))
    if not isinstance(setup, dict) or not all(isinstance(each, dict) for each in _listed(agents)):
        raise damaged(f"{folder} does not hold a setup and a list of agents")
    contents = Contents(
        label=str(manifest.get("label", "recorded")),
        session=str(manifest.get("session", "")),
        openings=[parsed(each, Opening) for each in _listed(setup.get("openings"))],
        headings=[parsed(each, Heading) for each in _listed(setup.get("headings"))],
        tracks=[track_from_json(each.get("agent")) for each in agents],
        workspace=parsed(read_part(folder / _WORKSPACE), SavedWorkspace) if (folder / _WORKSPACE).exists() else None,
    )
    openings = {each.opening for track in contents.tracks for each in track if isinstance(each, Prompt)} - {None}
    if (
        not (contents.openings and all(each.routes for each in contents.openings))
        or not openings <= set(range(len(contents.openings)))
        or not {each.heading for each in requests_in(contents.tracks)} <= set(range(len(contents.headings)))
    ):
        raise damaged(f"{folder / _SETUP} lacks an opening, a route or a heading")
    return contents


def _as_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


_UNFIT_FOR_A_BLOCK = re.compile(
    r"\A\n*(?:\t|\Z)|[^\t\n\x20-\x7e\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\U00010000-\U0010ffff]"
)


class _Dumper(yaml.SafeDumper):
    """Text of several lines is written as those lines, so that a review shows which of them changed."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> Any:
        # PyYAML would quote any text with a tab or a trailing space, which is most output.
        assert isinstance(self.event, yaml.ScalarEvent)
        text = self.event.value
        if text and _UNFIT_FOR_A_BLOCK.search(text):
            return '"'
        style = super().choose_scalar_style()
        return "|" if "\n" in text and not self.simple_key_context else style


def as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1_000_000)


def from_yaml(text: str) -> Any:
    try:
        return yaml.load(text, yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None
