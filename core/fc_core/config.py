"""What a session runs with: where requests go, what they offer, and how that changes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal, TypeAlias

from attrs import evolve, field, fields, frozen, validators

from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.messages import Message, ToolCall
from fc_core.usage import Price

Mode: TypeAlias = Literal["build", "auto", "plan", "explore", "danger"]
MODES: tuple[Mode, ...] = ("build", "auto", "plan", "explore", "danger")
READ_ONLY_MODES: tuple[Mode, ...] = ("plan", "explore")
_BY_RIGHTS: tuple[Mode, ...] = ("explore", "plan", "build", "auto", "danger")

Profile: TypeAlias = Literal["coding", "bare"]
"""Which parts the shell gives an agent. The machine only keeps it."""

Role: TypeAlias = Literal[
    "plain", "read", "write", "edit", "patch", "search", "command", "program", "fetch", "todos", "output", "job"
]
"""The part that a tool plays. Policies go by this, and never by a tool's name."""

DEFAULT_OUTPUT_CAP = 32_000


def lesser_mode(one: Mode, other: Mode) -> Mode:
    """The one that allows less."""
    return min(one, other, key=_BY_RIGHTS.index)


@frozen
class Route:
    """One model behind one endpoint. It is journalled, so it never holds a key."""

    provider: str
    dialect: str
    model: str
    base_url: str = ""
    window: int = 100_000
    max_output: int = DEFAULT_OUTPUT_CAP
    system_in_history: bool = False
    """The endpoint takes system messages after the history."""
    vision: bool = False
    """The model can see images. If not, a codec sends a line of text in place of each."""
    text_calls: bool = True
    """An answer without native calls may hold them in a `[TOOL_CALLS]` block."""
    price: Price | None = None
    """Set where the user gave one, or a decision needs one. None is unknown, never free."""
    quirks: JsonObject = field(factory=dict)
    """How this endpoint departs from its dialect. Only the codec reads it."""
    other_dialect: str = ""
    """Set where `dialect` is a guess: the one to use if the server turns out not to speak it."""
    deep_output_cap: int | None = None
    """The default output cap at the two highest efforts, since thinking counts against it."""
    url_from_environment: bool = False
    """The base URL came from a vendor's variables. It goes with their key, so a later run reads both again."""

    @property
    def key(self) -> str:
        """Two routes with one key can read each other's reasoning."""
        return f"{self.dialect}:{self.provider}/{self.model}"


@frozen
class CallOptions:
    """Per-request choices. None leaves one to the route."""

    effort: str | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    cache_ttl: Literal["5m", "1h"] = "5m"
    defaulted: tuple[str, ...] = ()
    """The fields that `for_route` filled in. Another route derives them afresh."""

    def for_route(self, route: Route) -> "CallOptions":
        if self.max_output_tokens is not None:
            return self
        deep = route.deep_output_cap if self.effort in ("xhigh", "max") else None
        cap = min(route.max_output, deep or DEFAULT_OUTPUT_CAP, route.window // 4)
        return CallOptions(self.effort, cap, self.temperature, self.cache_ttl, ("max_output_tokens",))


@frozen
class ToolSpec:
    """What the model and the scheduler know of a tool. The host has its body."""

    name: str
    description: str = field(converter=clean_text)
    parameters: JsonObject
    """A JSON Schema for an object."""
    read_only: bool = False
    """It changes nothing, so it may run beside others and needs no fsync first."""
    read_only_when: Mapping[str, tuple[str, ...]] = field(factory=dict)
    """It is also read-only when each of these arguments has one of the listed values."""
    needs_approval: bool = False
    """It reaches things that the permission policy cannot see, so it asks unless a rule or the mode allows it."""
    role: Role | None = None
    """The shell always declares one. Read it with `fc_core.policies.roles.role_of`."""
    concludes: bool = False
    """A step that only calls it, with success, is the model's last word: the stop gates decide what follows."""
    may_be_read_only: bool = False
    """Some of its calls change nothing, and only a look at their `Access` can tell which."""
    other_names: tuple[str, ...] = ()
    """What models call it out of habit. Case, `_` and `-` make no difference, here or below.

    A name that stands for one use of the tool has the form `NAME ARGUMENT=VALUE`.
    """
    other_arguments: Mapping[str, str] = field(factory=dict)
    """From a habit to what it means: `NAME`; for a flag, `not NAME` or `NAME=CHOICE`; or "" for a mere caption.

    `START..COUNT` is for the last of a range, or for its first and last as a pair.
    """
    forwards: bool = False
    """A call of it is a call of the tool `name` with `arguments`. That is how a model reaches `inner_tools`."""

    @property
    def as_sent(self) -> tuple[str, str, JsonObject]:
        """The part that reaches the provider, and so its cache."""
        return self.name, self.description, self.parameters

    def is_read_only(self, arguments: JsonObject) -> bool:
        when = self.read_only_when
        return self.read_only or (bool(when) and all(arguments.get(name) in when[name] for name in when))


def _sorted_by_name(tools: tuple[ToolSpec, ...] | None) -> tuple[ToolSpec, ...] | None:
    return None if tools is None else tuple(sorted(tools, key=lambda tool: tool.name))


@frozen(kw_only=True)
class Change:
    """New values for some fields of `Config`. None keeps a field as it is."""

    route: Route | None = None
    call: CallOptions | None = None
    system: str | None = None
    tools: tuple[ToolSpec, ...] | None = field(default=None, converter=_sorted_by_name)
    inner_tools: tuple[ToolSpec, ...] | None = None
    mode: Mode | None = field(default=None, validator=validators.optional(validators.in_(MODES)))
    max_parallel: int | None = field(
        default=None, validator=validators.optional([validators.instance_of(int), validators.ge(1)])
    )
    policies: Mapping[str, JsonObject] | None = None
    session_id: str | None = None
    workspace: str | None = None
    profile: Profile | None = None


@frozen(kw_only=True)
class Config:
    route: Route | None = None
    call: CallOptions = CallOptions()
    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    inner_tools: tuple[ToolSpec, ...] = ()
    """These can be called, as from code mode, but no request offers them."""
    mode: Mode = "build"
    max_parallel: int = 10
    policies: Mapping[str, JsonObject] | None = None
    """The policies that decide, by name, with their settings. None means all that the state was made with."""
    session_id: str = ""
    """Also the cache key, and the seed of all jitter."""
    workspace: str = ""
    profile: Profile = "coding"

    def tool(self, name: str) -> ToolSpec | None:
        return self._tools_by_name.get(name)

    @cached_property
    def _tools_by_name(self) -> Mapping[str, ToolSpec]:
        return {tool.name: tool for tool in self.inner_tools + self.tools}

    def is_read_only(self, call: ToolCall) -> bool:
        tool = self.tool(call.name)
        return tool is not None and tool.is_read_only(call.arguments)

    def changed(self, change: Change) -> "Config":
        values = {each.name: getattr(change, each.name) for each in fields(Change)}
        return evolve(self, **{name: value for name, value in values.items() if value is not None})

    def news_in(self, change: Change) -> Change:
        """`change` without what holds already."""
        same = [each.name for each in fields(Change) if getattr(change, each.name) == getattr(self, each.name)]
        return evolve(change, **dict.fromkeys(same))


@frozen
class Header:
    """Everything in a request but its messages."""

    route: Route
    call: CallOptions
    system: str
    tools: tuple[ToolSpec, ...]


@frozen
class ModelRequest:
    header: Header
    messages: tuple[Message, ...]
    cache_key: str = ""
