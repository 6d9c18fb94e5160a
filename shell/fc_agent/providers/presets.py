"""The names that `--provider` takes."""

from attrs import frozen


@frozen
class Preset:
    dialect: str
    base_url: str
    key_variable: str
    default_model: str | None = None


PRESETS = {
    "anthropic": Preset("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "claude-sonnet-5-5"),
    "openai-chat": Preset("openai-chat", "https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-5.6"),
}


def named_provider(model: object) -> str | None:
    """The preset in `PROVIDER/NAME`."""
    prefix, _, name = str(model or "").partition("/")
    return prefix if name and prefix in PRESETS else None
