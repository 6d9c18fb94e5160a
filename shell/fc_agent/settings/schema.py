"""The shell's own settings. A policy's settings are its fields, under `POLICY.FIELD`."""

from typing import Any, Literal

from attrs import field, frozen
from attrs.validators import ge, gt, optional

from fc_core.config import Mode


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


@frozen(kw_only=True)
class Options:
    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    mode: Mode = "build"
    effort: str | None = None
    max_output_tokens: int | None = _positive(None)
    temperature: float | None = field(default=None, validator=optional(ge(0)))
    cache_ttl: Literal["5m", "1h"] = "5m"
    context_window: int | None = field(default=None, validator=optional(ge(256)))
    system_prompt: str | None = None
    tools: tuple[str, ...] | None = None
    max_parallel_tool_calls: int = _positive(10)
    tool_output_chars: int = field(default=30_000, validator=ge(500))
    tool_result_budget_chars: int = field(default=200_000, validator=ge(500))
    header_timeout_s: float = _positive(300.0)
    stall_timeout_s: float = _positive(180.0)
    agents: tuple[DeclaredAgent, ...] = ()


ALIASES: dict[str, str] = {}
"""Short names for settings that belong to a policy."""

ADDITIVE: tuple[str, ...] = ()
"""Lists that every layer adds to."""
