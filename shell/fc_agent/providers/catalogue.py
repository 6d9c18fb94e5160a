"""What is known of each family of models. The settings can override all of it."""

import re
from collections.abc import Mapping

from attrs import evolve, field, frozen

from fc_core.config import DEFAULT_OUTPUT_CAP
from fc_core.jsonvalue import JsonObject


@frozen
class Family:
    vendor: str | None = None
    """The preset of its maker. None for open weights, which many serve."""
    window: int = 100_000
    """Where a vendor also caps the input, that cap: it holds however little output is asked for."""
    max_output: int = DEFAULT_OUTPUT_CAP
    vision: bool = True
    system_in_history: tuple[str, ...] = ()
    """The dialects in which it takes a system message after the history."""
    quirks: JsonObject = field(factory=dict)
    quirks_at: Mapping[str, JsonObject] = field(factory=dict)
    """More quirks, by preset."""


UNKNOWN = Family()
"""It is taken to see, because recovery removes an image that is refused, but nothing would bring back one withheld."""

_CLAUDE = Family(
    "anthropic", 1_000_000, 128_000, quirks={"temperature": False}, quirks_at={"openrouter": {"cache_control": True}}
)
_OLD_CLAUDE = evolve(_CLAUDE, window=200_000, max_output=64_000, quirks={"thinking": "budget"})
_OPENAI_DIALECTS = ("openai-chat", "openai-responses")
_GPT = Family(
    "openai",
    272_000,
    128_000,
    system_in_history=_OPENAI_DIALECTS,
    quirks={"temperature": False, "max_tokens_field": "max_completion_tokens"},
    quirks_at={"openrouter": {"max_tokens_field": "max_tokens"}},
)
_OLD_GPT = Family(
    "openai", 128_000, 16_384, system_in_history=_OPENAI_DIALECTS, quirks={"efforts": [], "encrypted_reasoning": False}
)
_O_SERIES = evolve(
    _GPT, window=200_000, max_output=100_000, quirks={**_GPT.quirks, "efforts": ["low", "medium", "high"]}
)
_GEMINI = Family("gemini", 1_000_000, 65_536)
_OLD_GEMINI = evolve(_GEMINI, quirks={"thinking_config": "budget", "signature_placeholder": False})

# The first pattern that matches the start of a name wins. Dots in a name count as dashes.
_FAMILIES = {
    r"claude-3-7": _OLD_CLAUDE,
    r"claude-3-5": evolve(_OLD_CLAUDE, max_output=8_192, quirks={"thinking": "none"}),
    r"claude-3": evolve(_OLD_CLAUDE, max_output=4_096, quirks={"thinking": "none"}),
    r"claude-opus-4(-[01]\b|-\d{8}|$)": evolve(_OLD_CLAUDE, max_output=32_000),
    r"claude-\w+-4(-[0-5]\b|-\d{8}|$)": _OLD_CLAUDE,
    r"claude-\w+-4-6": evolve(_CLAUDE, quirks={}),
    r"claude-(opus-4-7|sonnet-5(-\d{8})?$)": _CLAUDE,
    r"claude-": evolve(_CLAUDE, system_in_history=("anthropic",)),
    r"gpt-oss": Family(None, 131_072, vision=False),
    r"gpt-3-5": evolve(_OLD_GPT, window=16_385, max_output=4_096, vision=False),
    r"gpt-4-1(-|$)": evolve(_OLD_GPT, window=1_000_000, max_output=32_768),
    r"(chat)?gpt-4o": _OLD_GPT,
    r"gpt-4-turbo": evolve(_OLD_GPT, max_output=4_096),
    r"gpt-4(-0613)?$": evolve(_OLD_GPT, window=8_192, max_output=4_096, vision=False),
    r"gpt-(5.*-chat|chat|5-3$)": evolve(_GPT, window=128_000, max_output=16_384),
    r"gpt-5(-[1-3]\b|-\d{4}|(-4)?-(mini|nano)|-[a-z]|$)": _GPT,
    r"gpt-[5-9]": evolve(_GPT, window=922_000),
    r"o3-mini": evolve(_O_SERIES, vision=False),
    r"o[134](-|$)": _O_SERIES,
    r"gemini-(1-|2-0)": evolve(_GEMINI, max_output=8_192, quirks={**_OLD_GEMINI.quirks, "thinking_config": "none"}),
    r"gemini-2-5": _OLD_GEMINI,
    r"gemini-": _GEMINI,
    r"deepseek-(v[4-9](-\d)?-)?flash": Family("deepseek", 1_000_000),
    r"deepseek-v[4-9]": Family("deepseek", 1_000_000, vision=False),
    r"deepseek-(chat|reasoner)": Family("deepseek", 128_000, 8_192, vision=False),
    r"deepseek-": Family("deepseek", 128_000, vision=False),
    r"grok-(3|code)": Family("xai", 131_072, vision=False),
    r"grok-4-[5-9]\b": Family("xai", 500_000),
    r"grok-([4-9]|build)": Family("xai", 256_000),
    r"codestral|devstral": Family("mistral", 128_000, vision=False),
    r"mistral-(large|medium|small)-(latest|2512|2[6-9]\d\d|3-5|4)": Family("mistral", 262_144),
    r"mistral-(large|medium|small)|magistral|ministral|pixtral": Family("mistral", 128_000),
}


def family_of(model: str) -> Family:
    """A reseller's spelling, as `anthropic/claude-sonnet-4.5:batch`, finds the same family."""
    name = model.rpartition("/")[2].partition(":")[0].lower().replace(".", "-")
    return next((family for pattern, family in _FAMILIES.items() if re.match(pattern, name)), UNKNOWN)
