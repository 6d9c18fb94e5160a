"""The names that `--provider` takes."""

from collections.abc import Mapping
from typing import Literal

from attrs import field, frozen

from fc_core.jsonvalue import JsonObject


@frozen
class Preset:
    dialect: str
    base_url: str
    key_variable: str = ""
    default_model: str | None = None
    quirks: JsonObject = field(factory=dict)
    vendor_quirks: JsonObject = field(factory=dict)
    """These hold only at `base_url`. At another address, a dialect's name stands for any compatible server."""
    other_key_variable: str = ""
    local: Literal["openai", "ollama"] | None = None
    """Set for a server of the user's own, which needs no key: the API that tells its models and their windows."""
    maker_in_ids: Literal["never", "sometimes", "always"] = "never"
    """Whether its models are named MAKER/NAME."""
    check_path: str = "/models"
    """A free GET that fails with a bad key."""

    @property
    def key_variables(self) -> tuple[str, ...]:
        return tuple(name for name in (self.key_variable, self.other_key_variable) if name)

    def variable_in(self, environ: Mapping[str, str]) -> str | None:
        """The variable that holds its key, if one does."""
        return next((name for name in self.key_variables if environ.get(name, "").strip()), None)


_CHAT = "openai-chat"
_OPENAI = ("https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-6.2-sol")
_CACHE_KEY = {"prompt_cache_key": True}

# Of several keys, the first in this order is used.
PRESETS = {
    "anthropic": Preset("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "claude-sonnet-5-5"),
    "openai": Preset("openai-responses", *_OPENAI, quirks=_CACHE_KEY),
    "openai-chat": Preset(_CHAT, *_OPENAI, vendor_quirks=_CACHE_KEY | {"max_tokens_field": "max_completion_tokens"}),
    "openai-responses": Preset("openai-responses", *_OPENAI, vendor_quirks=_CACHE_KEY),
    "gemini": Preset(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta",
        "GEMINI_API_KEY",
        "gemini-3.8-flash",
        other_key_variable="GOOGLE_API_KEY",
    ),
    "deepseek": Preset(
        _CHAT,
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        "deepseek-v4-pro",
        {"send_reasoning": "always", "efforts": ["low", "high", "max"]},
    ),
    "openrouter": Preset(
        _CHAT,
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        "anthropic/claude-sonnet-5.5",
        {"effort_field": "reasoning"},
        maker_in_ids="always",
        check_path="/key",  # Its list of models is public.
    ),
    "groq": Preset(
        _CHAT, "https://api.groq.com/openai/v1", "GROQ_API_KEY", "openai/gpt-oss-120b", maker_in_ids="sometimes"
    ),
    "mistral": Preset(
        _CHAT,
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        "mistral-medium-latest",
        {"stream_options": False, "short_call_ids": True, "user_after_tool": False},
    ),
    "xai": Preset(_CHAT, "https://api.x.ai/v1", "XAI_API_KEY", "grok-4.7"),
    "ollama": Preset(_CHAT, "http://127.0.0.1:11434/v1", "OLLAMA_API_KEY", local="ollama"),
    "llamacpp": Preset(_CHAT, "http://127.0.0.1:8080/v1", "LLAMA_API_KEY", local="openai"),
    "vllm": Preset(_CHAT, "http://127.0.0.1:8000/v1", "VLLM_API_KEY", local="openai"),
}


def named_provider(model: object) -> str | None:
    """The preset in `PROVIDER/NAME`."""
    prefix, _, name = str(model or "").partition("/")
    return prefix if name and prefix in PRESETS else None
