"""What is known of each family of models. The settings can override all of it."""

import re
from collections.abc import Mapping
from typing import Any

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
    dialect: str = "openai-chat"
    """The one in which it works best, where a gateway offers a choice."""
    needs_responses: bool = False
    """OpenAI's Chat endpoint refuses it tools while it reasons."""
    deep_output_cap: int | None = None
    """The default output cap at the efforts `xhigh` and `max`."""


def _quirky(family: Family, **quirks: Any) -> Family:
    return evolve(family, quirks={**family.quirks, **quirks})


def _taking(efforts: str, family: Family) -> Family:
    return _quirky(family, efforts=efforts.split())


UNKNOWN = Family()
"""An unknown model is sent images. Recovery removes one that is refused, but nothing brings back one withheld."""
LOCAL = _quirky(UNKNOWN, alternate_roles=True)
"""Whatever a local server has loaded."""

_THREE, _TO_XHIGH, _TO_MAX = "low medium high", "low medium high xhigh", "low medium high xhigh max"
_ANY_CLAUDE = Family(
    "anthropic",
    1_000_000,
    128_000,
    quirks={"eager_tool_input": True},
    quirks_at={"openrouter": {"cache_control": True}},
    dialect="anthropic",
)
_OLD_CLAUDE = _quirky(evolve(_ANY_CLAUDE, window=200_000, max_output=64_000), thinking="budget")
_CLAUDE_4_6 = _quirky(evolve(_ANY_CLAUDE, deep_output_cap=64_000), reasons_unasked=True)
_CLAUDE_4_7 = _quirky(_CLAUDE_4_6, temperature=False)
_CLAUDE_4_8 = evolve(_CLAUDE_4_7, system_in_history=("anthropic",))
_CLAUDE_5_5 = _taking(_TO_MAX, _CLAUDE_4_8)
_OPENAI_DIALECTS = ("openai-chat", "openai-responses")
_GPT = Family(
    "openai",
    272_000,
    128_000,
    system_in_history=_OPENAI_DIALECTS,
    quirks={"temperature": False, "max_tokens_field": "max_completion_tokens", "reasons_unasked": True},
    quirks_at={"openrouter": {"max_tokens_field": "max_tokens"}, "gateway": {"prompt_cache_key": True}},
    dialect="openai-responses",
)
_GPT_5_2 = _taking(f"none {_TO_XHIGH}", _GPT)
_BIG_GPT = evolve(_GPT, window=922_000, needs_responses=True)
_GPT_5_6 = evolve(
    _taking(f"none {_TO_MAX}", _BIG_GPT),
    quirks_at={**_GPT.quirks_at, "openai-chat": {"efforts": _GPT_5_2.quirks["efforts"]}},
)
_OLD_GPT = Family(
    "openai", 128_000, 16_384, system_in_history=_OPENAI_DIALECTS, quirks={"efforts": [], "encrypted_reasoning": False}
)
_O_SERIES = _taking(_THREE, evolve(_GPT, window=200_000, max_output=100_000))
_GEMINI = Family("gemini", 1_000_000, 65_536)
_OLD_GEMINI = _quirky(_GEMINI, thinking_config="budget", signature_placeholder=False)
_GROK = Family("xai", 500_000)
_MISTRAL = Family("mistral", 262_144)
_TAKES_TURNS = _quirky(Family("mistral", 128_000), alternate_roles=True)

# The first pattern that matches the start of a name wins. Dots in a name count as dashes.
_FAMILIES = {
    r"claude-3-7": _OLD_CLAUDE,
    r"claude-3-5": _quirky(evolve(_OLD_CLAUDE, max_output=8_192), thinking="none"),
    r"claude-3": _quirky(evolve(_OLD_CLAUDE, max_output=4_096), thinking="none"),
    r"claude-opus-4(-[01]\b|-\d{8}|$)": evolve(_OLD_CLAUDE, max_output=32_000),
    r"claude-\w+-4(-[0-5]\b|-\d{8}|$)": _OLD_CLAUDE,
    r"claude-\w+-4-6": _taking("none low medium high max", _CLAUDE_4_6),
    r"claude-(opus-4-7|sonnet-5(-\d{8})?$)": _CLAUDE_4_7,
    r"claude-opus-(4-8|5(-\d{8})?$)": _CLAUDE_4_8,
    r"claude-\w+-5(-[0-5]\b|-\d{8}|$)": _CLAUDE_5_5,
    r"claude-": _quirky(_CLAUDE_5_5, standard_schemas=True),
    r"gpt-oss": _taking(_THREE, Family(None, 131_072, vision=False)),
    r"gpt-3-5": evolve(_OLD_GPT, window=16_385, max_output=4_096, vision=False),
    r"gpt-4-1(-|$)": evolve(_OLD_GPT, window=1_000_000, max_output=32_768),
    r"(chat)?gpt-4o": _OLD_GPT,
    r"gpt-4-turbo": evolve(_OLD_GPT, max_output=4_096),
    r"gpt-4(-0613)?$": evolve(_OLD_GPT, window=8_192, max_output=4_096, vision=False),
    r"gpt-(5.*-chat|chat|5-3$)": _quirky(evolve(_GPT, window=128_000, max_output=16_384), reasons_unasked=False),
    r"gpt-5-1\b": _taking(f"none {_THREE}", _GPT),
    r"gpt-5-[23]\b": _GPT_5_2,
    r"gpt-5-4-(mini|nano)": evolve(_GPT_5_2, needs_responses=True),
    r"gpt-5(-\d{4}|-[a-z]|$)": _taking(f"minimal {_THREE}", _GPT),
    r"gpt-5-[45]-pro": _taking("medium high xhigh", _BIG_GPT),
    r"gpt-5-[45]\b": _taking(f"none {_TO_XHIGH}", _BIG_GPT),
    r"gpt-(5-|6-sol|6-luna|6-1-terra)": _GPT_5_6,
    r"gpt-[5-9]": _taking(_TO_MAX, _BIG_GPT),
    r"o3-mini": evolve(_O_SERIES, vision=False),
    r"o[134](-|$)": _O_SERIES,
    r"gemini-(1-|2-0)": _quirky(evolve(_OLD_GEMINI, max_output=8_192), thinking_config="none"),
    r"gemini-2-5": _OLD_GEMINI,
    r"gemini-4-(neon|hydrogen)": _taking(_TO_XHIGH, _GEMINI),
    r"gemini-(3-[78]-flash|3-1-pro|4)": _taking(_THREE, _GEMINI),
    r"gemini-3-pro": _taking("low high", _GEMINI),
    r"gemini-": _GEMINI,
    r"gemma-?[23]": LOCAL,
    r"deepseek-(v[4-9](-\d)?-)?flash": Family("deepseek", 1_000_000),
    r"deepseek-v[4-9]": Family("deepseek", 1_000_000, vision=False),
    r"deepseek-(chat|reasoner)": Family("deepseek", 128_000, 8_192, vision=False),
    r"deepseek-": Family("deepseek", 128_000, vision=False),
    r"grok-(3|code)": Family("xai", 131_072, vision=False),
    r"grok-4-[56]\b": _taking(_THREE, _GROK),
    r"grok-4-[7-9]\b": _taking(_TO_XHIGH, _GROK),
    r"grok-([4-9]|build)": Family("xai", 256_000),
    r"devstral": evolve(_TAKES_TURNS, vision=False),
    r"ministral": _TAKES_TURNS,
    r"codestral": Family("mistral", 128_000, vision=False),
    r"mistral-large-(latest|2[6-9]\d\d|4)": _taking(_THREE, _MISTRAL),
    r"mistral-large-2512": _MISTRAL,
    r"mistral-(medium|small)-(latest|2512|2[6-9]\d\d|3-5|4)": _taking("none high", _MISTRAL),
    r"mistral-medium(-3)?$|magistral-\w+-latest": _taking("none high", Family("mistral", 128_000)),
    r"mistral-(large|medium|small)|magistral|pixtral": Family("mistral", 128_000),
}


def plain_name(model: str) -> str:
    """Without what a reseller adds, as in `anthropic/NAME:batch`, `us.anthropic.NAME-v1:0` and `NAME@DATE`."""
    name = model.rpartition("/")[2].partition(":")[0].partition("@")[0].lower()
    return re.sub(r"^([a-z-]+\.)?(anthropic|openai|mistral|google|xai)\.(.+?)(-v\d)?$", r"\3", name)


def family_of(model: str) -> Family:
    name = plain_name(model).replace(".", "-")
    return next((family for pattern, family in _FAMILIES.items() if re.match(pattern, name)), UNKNOWN)
