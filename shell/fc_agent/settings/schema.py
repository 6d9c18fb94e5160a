"""The shell's own settings. A policy's settings are its fields, under `POLICY.FIELD`."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from attrs import astuple, field, fields_dict, frozen
from attrs.validators import ge, gt, optional

from fc_agent.workspace.sandbox_settings import SandboxSettings
from fc_core.config import Mode, Profile
from fc_core.jsonvalue import JsonObject
from fc_core.policies.hooks import EVENTS
from fc_core.usage import Price


def _positive(default: Any) -> Any:
    return field(default=default, validator=optional(gt(0)))


@frozen(kw_only=True)
class DeclaredAgent:
    id: str
    provider: str | None = None
    model: str | None = None
    effort: str | None = None
    max_output_tokens: int | None = _positive(None)
    cwd: str | None = None
    session_id: str | None = None
    resume_session_id: str | None = None


def _check_quirks(_: object, __: object, quirks: JsonObject) -> None:
    if quirks:
        from fc_core.wire import Quirks

        if problem := Quirks.read(quirks).swap().value_or(None):
            raise ValueError(problem)


def _check_price(_: object, __: object, price: Price | None) -> None:
    if price and any(each is not None and each < 0 for each in astuple(price)):
        raise ValueError("a price cannot be negative")


@frozen(kw_only=True)
class ModelSettings:
    """An entry of `models`. None keeps what the catalogue says."""

    context_window: int | None = field(default=None, validator=optional(ge(256)))
    max_output_tokens: int | None = _positive(None)
    vision: bool | None = None
    text_calls: bool | None = None
    system_in_history: bool | None = None
    quirks: JsonObject = field(factory=dict, validator=_check_quirks)
    price: Price | None = field(default=None, validator=_check_price)


@frozen(kw_only=True)
class ProviderSettings:
    """An entry of `providers`: a preset of the user's own."""

    dialect: Literal["anthropic", "openai-chat", "openai-responses", "gemini"] = "openai-chat"
    base_url: str
    key_variable: str | None = field(default=None)
    api_key_command: str | None = None
    headers: Mapping[str, str] = field(factory=dict, repr=False)
    default_model: str | None = None
    quirks: JsonObject = field(factory=dict, validator=_check_quirks)

    @key_variable.validator
    def _check_variable(self, _: object, name: str | None) -> None:
        if name is not None and not (name.isidentifier() and name.isupper()):
            raise ValueError("key_variable must be the name of a variable, such as WORK_API_KEY, and not the key")


@frozen(kw_only=True)
class Options:
    profile: Profile = "coding"
    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key_command: str | None = None
    headers: Mapping[str, str] = field(factory=dict, repr=False)
    mode: Mode = "build"
    effort: str | None = None
    max_output_tokens: int | None = _positive(None)
    temperature: float | None = field(default=None, validator=optional(ge(0)))
    cache_ttl: Literal["5m", "1h"] = "5m"
    context_window: int | None = field(default=None, validator=optional(ge(256)))
    vision: bool | None = None
    models: Mapping[str, ModelSettings] = field(factory=dict)
    providers: Mapping[str, ProviderSettings] = field(factory=dict)
    system_prompt: str | None = None
    tools: tuple[str, ...] | None = None
    web_search: str = "auto"
    tool_presentation: Literal["native", "code", "both"] = "native"
    max_parallel_tool_calls: int = _positive(10)
    tool_output_chars: int = field(default=30_000, validator=ge(500))
    subagent_max_steps: int = _positive(50)
    subagent_max_depth: int = field(default=3, validator=ge(0))
    header_timeout_s: float = _positive(300.0)
    stall_timeout_s: float = _positive(180.0)
    plugins: tuple[str, ...] = ()
    agents: tuple[DeclaredAgent, ...] = ()
    mcp_servers: JsonObject = field(factory=dict)
    sandbox: SandboxSettings = SandboxSettings()
    add_dirs: tuple[str, ...] = ()
    agent_type: str | None = None
    """The named subagent whose prompt and tools this agent has."""
    trust_claude_settings: bool = False
    """Take the allow rules and hooks of the user's own Claude Code settings. A project cannot set it."""
    store: str | None = field(default=None, repr=False)
    """The URL of a database for sessions. It may hold a password."""
    trust: bool = False
    """Counts only among a run's own settings, never in a file."""


_ENTRIES: dict[str, Any] = {"models": ModelSettings, "providers": ProviderSettings, "agents": DeclaredAgent}


def unknown_in_table(key: str, value: Any) -> Iterator[tuple[str, list[str]]]:
    """Each key that an entry of this setting cannot have, with those it can. `value` has been checked."""
    if key not in _ENTRIES:
        return
    for name, entry in value.items() if isinstance(value, Mapping) else enumerate(value):
        known = [f"{key}.{name}.{each}" for each in fields_dict(_ENTRIES[key])]
        yield from ((path, known) for each in entry if (path := f"{key}.{name}.{each}") not in known)


ALIASES: dict[str, str] = {
    "max_steps": "limits.max_steps",
    "max_turn_tokens": "limits.max_turn_tokens",
    "max_cost": "limits.max_cost",
    "tool_result_budget_chars": "pruning.budget_chars",
    "compact_at_tokens": "compaction.at_tokens",
}
"""Short names for settings that belong to a policy."""

SECTIONS: dict[str, Any] = {"sandbox": SandboxSettings}
"""Options whose fields are settings of their own, as `SECTION.FIELD`."""

ADDITIVE: tuple[str, ...] = (
    "plugins",
    "add_dirs",
    "sandbox.writable",
    "sandbox.hidden",
    "permissions.allow",
    "permissions.ask",
    "permissions.deny",
    *(f"hooks.{event}" for event in EVENTS),
)
"""Lists that every layer adds to."""
