"""The names that `--provider` takes."""

from collections.abc import Mapping
from typing import Literal

from attrs import evolve, field, frozen

from fc_core.jsonvalue import JsonObject

COMMAND = "api_key_command"
"""The source of a key that a command printed. The source of any other is its variable."""


@frozen
class Preset:
    dialect: str
    base_url: str
    """In it, `{A|B|text}` stands for the variable A, or else B. A name in lower case is the default value."""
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
    url_variable: str = ""
    """The vendor's own variable for another address, to which its SDK adds `url_suffix`."""
    url_suffix: str = ""
    url_tail: str = ""
    """The end of the base URL wherever it points, with variables as in `base_url`."""
    key_headers: Mapping[str, tuple[str, ...]] = field(factory=dict)
    """The headers that carry a key, by its source, where the dialect's own will not do."""
    header_variables: Mapping[str, str] = field(factory=dict)
    """Headers, by the variable that holds their value."""
    headers_variable: str = ""
    """It holds more headers, one `Name: value` a line."""
    by_family: bool = False
    """It speaks several dialects, and the model's family picks one."""
    for_claude: "Preset | None" = None
    """Claude models are served from there."""
    is_cloud: bool = False
    key_command: str | None = None
    headers: Mapping[str, str] = field(factory=dict, repr=False)

    @property
    def key_variables(self) -> tuple[str, ...]:
        return tuple(name for name in (self.key_variable, self.other_key_variable) if name)

    def moved_to(self, environ: Mapping[str, str]) -> str:
        """The address in the vendor's variable, or ""."""
        url = environ.get(self.url_variable, "").strip().rstrip("/") if self.url_variable else ""
        return url and url.removesuffix(self.url_suffix) + self.url_suffix


_CHAT, _RESPONSES = "openai-chat", "openai-responses"
_CACHE_KEY = {"prompt_cache_key": True}
_BEARER, _BOTH = ("authorization",), ("authorization", "x-api-key")
_OPENAI = Preset(
    _RESPONSES,
    "https://api.openai.com/v1",
    "OPENAI_API_KEY",
    "gpt-6.2-sol",
    url_variable="OPENAI_BASE_URL",
    header_variables={"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"},
    headers_variable="OPENAI_CUSTOM_HEADERS",
)
_SONNET, _GEMINI = "claude-sonnet-5-6", "gemini-4-hydrogen"
# The clouds get the version of the API that Anthropic's SDK sends them. It takes no temperature.
_CLOUD_VERSION = "2026-10-21"
_CLOUD_CLAUDE = {"headers": {"anthropic-version": _CLOUD_VERSION}, "temperature": False}
_MANTLE = "https://bedrock-mantle.{AWS_REGION|AWS_DEFAULT_REGION}.api.aws"

# Of several keys, the first in this order is used.
PRESETS = {
    "anthropic": Preset(
        "anthropic",
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        _SONNET,
        other_key_variable="ANTHROPIC_AUTH_TOKEN",
        url_variable="ANTHROPIC_BASE_URL",
        url_suffix="/v1",
        key_headers={"ANTHROPIC_AUTH_TOKEN": _BEARER, COMMAND: _BOTH},
        header_variables={"ANTHROPIC_WORKSPACE_ID": "anthropic-workspace-id"},
        headers_variable="ANTHROPIC_CUSTOM_HEADERS",
    ),
    "openai": evolve(_OPENAI, quirks=_CACHE_KEY),
    "openai-chat": evolve(
        _OPENAI, dialect=_CHAT, vendor_quirks=_CACHE_KEY | {"max_tokens_field": "max_completion_tokens"}
    ),
    "openai-responses": evolve(_OPENAI, vendor_quirks=_CACHE_KEY),
    "gemini": Preset(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta",
        "GEMINI_API_KEY",
        _GEMINI,
        other_key_variable="GOOGLE_API_KEY",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        url_suffix="/v1beta",
    ),
    "deepseek": Preset(
        _CHAT,
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        "deepseek-flash",
        {"send_reasoning": "always", "efforts": ["low", "high", "max"]},
    ),
    "openrouter": Preset(
        _CHAT,
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        "anthropic/claude-sonnet-5.6",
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
        "mistral-large-4",
        {"stream_options": False, "short_call_ids": True, "user_after_tool": False, **_CACHE_KEY},
    ),
    "xai": Preset(_RESPONSES, "https://api.x.ai/v1", "XAI_API_KEY", "grok-4.7", _CACHE_KEY),
    "bedrock": Preset(
        _CHAT,
        f"{_MANTLE}/openai/v1",
        "AWS_BEARER_TOKEN_BEDROCK",
        f"anthropic.{_SONNET}",
        url_variable="AWS_BEDROCK_BASE_URL",
        by_family=True,
        is_cloud=True,
        for_claude=Preset(
            "anthropic",
            f"{_MANTLE}/anthropic/v1",
            "AWS_BEARER_TOKEN_BEDROCK",
            quirks={**_CLOUD_CLAUDE, "auth": "bearer"},
            url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
            url_suffix="/v1",
            is_cloud=True,
        ),
    ),
    "vertex": Preset(
        "gemini",
        "https://{VERTEX_HOST}/v1beta1",
        default_model=_SONNET,
        quirks={"auth": "bearer"},
        url_variable="GOOGLE_VERTEX_BASE_URL",
        url_suffix="/v1beta1",
        url_tail="/projects/{GOOGLE_CLOUD_PROJECT|ANTHROPIC_VERTEX_PROJECT_ID}"
        "/locations/{GOOGLE_CLOUD_LOCATION|CLOUD_ML_REGION|global}/publishers/google",
        is_cloud=True,
        for_claude=Preset(
            "anthropic",
            "https://{VERTEX_HOST}/v1",
            quirks={
                "temperature": False,
                "auth": "bearer",
                "model_in_path": True,
                "body": {"anthropic_version": _CLOUD_VERSION},
            },
            url_variable="ANTHROPIC_VERTEX_BASE_URL",
            url_tail="/projects/{ANTHROPIC_VERTEX_PROJECT_ID|GOOGLE_CLOUD_PROJECT}"
            "/locations/{CLOUD_ML_REGION|GOOGLE_CLOUD_LOCATION|global}/publishers/anthropic",
            is_cloud=True,
        ),
    ),
    "azure": Preset(
        _RESPONSES,
        "https://{AZURE_OPENAI_RESOURCE}.openai.azure.com/openai/v1",
        "AZURE_OPENAI_API_KEY",
        quirks={**_CACHE_KEY, "max_tokens_field": "max_completion_tokens"},
        other_key_variable="AZURE_OPENAI_AD_TOKEN",
        url_variable="AZURE_OPENAI_ENDPOINT",
        url_suffix="/openai/v1",
        key_headers={"AZURE_OPENAI_API_KEY": ("api-key",)},
        is_cloud=True,
    ),
    "foundry": Preset(
        "anthropic",
        "https://{ANTHROPIC_FOUNDRY_RESOURCE}.services.ai.azure.com/anthropic/v1",
        "ANTHROPIC_FOUNDRY_API_KEY",
        _SONNET,
        _CLOUD_CLAUDE,
        url_variable="ANTHROPIC_FOUNDRY_BASE_URL",
        url_suffix="/v1",
        key_headers={"ANTHROPIC_FOUNDRY_API_KEY": ("x-api-key", "api-key"), COMMAND: _BEARER},
        is_cloud=True,
    ),
    "gateway": evolve(_OPENAI, dialect=_CHAT, by_family=True, key_headers={"OPENAI_API_KEY": _BOTH, COMMAND: _BOTH}),
    "ollama": Preset(_CHAT, "http://127.0.0.1:11434/v1", "OLLAMA_API_KEY", local="ollama"),
    "llamacpp": Preset(_CHAT, "http://127.0.0.1:8080/v1", "LLAMA_API_KEY", local="openai"),
    "vllm": Preset(_CHAT, "http://127.0.0.1:8000/v1", "VLLM_API_KEY", local="openai"),
}


def named_provider(model: object) -> str | None:
    """The preset in `PROVIDER/NAME`."""
    prefix, _, name = str(model or "").partition("/")
    return prefix if name and prefix in PRESETS else None
