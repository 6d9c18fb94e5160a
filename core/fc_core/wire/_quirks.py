"""How an endpoint departs from its dialect: the typed form of `Route.quirks`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from attrs import field, fields_dict, frozen
from returns.result import Failure, Result, Success

from fc_core.jsonvalue import JsonObject

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@frozen(kw_only=True)
class Quirks:
    """The defaults suit a generic compatible server, such as llama.cpp. A dialect ignores the fields of others."""

    auth: Literal["dialect", "bearer", "api-key"] = "dialect"
    """Where the key goes: the dialect's own header, `authorization: Bearer`, or Azure's `api-key`."""
    headers: Mapping[str, str] = field(factory=dict)
    """More headers. They are journalled, so they must hold no secret."""
    body: JsonObject = field(factory=dict)
    """More top-level fields. Each replaces the codec's own, and null removes it."""
    stream: bool = True
    """False asks for a whole body, for a server or proxy that cannot stream."""
    temperature: bool = True
    """False for a model that refuses a temperature."""
    temperature_with_effort: bool = True
    """False for a model that refuses a temperature while it reasons (OpenAI). Anthropic's never gets both."""
    efforts: Sequence[str] = EFFORTS
    """The efforts that the model takes. Another becomes the nearest of them, and an empty list sends none."""
    short_call_ids: bool = False
    """Call ids must be exactly nine alphanumerics (Mistral)."""
    alternate_roles: bool = False
    """The user and the assistant must take turns, as many chat templates demand."""
    standard_schemas: bool = False
    """Leave out of tools' schemas the keywords that JSON Schema does not define."""

    # anthropic and openai-responses
    reasons_unasked: bool = False
    """Beside tools, ask for visible reasoning even if no effort is set."""

    # openai-chat and openai-responses
    system_role: Literal["system", "developer"] = "system"
    prompt_cache_key: bool = False
    """Send the conversation's cache key (OpenAI)."""

    # openai-chat
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """OpenAI's reasoning models need the second."""
    stream_options: bool = True
    """Ask for usage. Mistral refuses the question, and reports it anyway."""
    effort_field: Literal["reasoning_effort", "reasoning", "none"] = "reasoning_effort"
    """`reasoning` is OpenRouter's `{"effort": ...}`."""
    send_reasoning: Literal["as_received", "always", "never"] = "as_received"
    """`always` puts `reasoning_content` on every assistant message, even when empty (DeepSeek)."""
    cache_control: bool = False
    """Send a top-level `cache_control` (Claude models on OpenRouter)."""
    user_after_tool: bool = True
    """False if a user message may not directly follow a tool's (Mistral)."""

    # anthropic
    thinking: Literal["adaptive", "budget", "none"] = "adaptive"
    """How an effort is asked for. Claude 4.5 and older need `budget`, which 4.7 and newer refuse."""
    cache_breakpoints: bool = True
    """False for a server that refuses `cache_control`."""
    eager_tool_input: bool = False
    """Have arguments streamed as they are written. Otherwise a long one is a long silence."""
    model_in_path: bool = False
    """The model is named in the path, and not in the body (Vertex)."""

    # openai-responses
    encrypted_reasoning: bool = True
    """Ask for reasoning in encrypted form, to send back. False for a model that does not reason and refuses this."""
    reasoning_summary: bool = True
    """Ask for a summary of the reasoning along with an effort. OpenAI refuses that to unverified organisations."""

    # gemini
    thinking_config: Literal["level", "budget", "none"] = "level"
    """How an effort is asked for. Gemini 3 and newer take `level`, 2.5 `budget`, and older models do not think."""
    signature_placeholder: bool = True
    """Give a step whose first call has no thought signature the placeholder that Gemini 3 and newer need."""

    @staticmethod
    def read(data: JsonObject) -> Result["Quirks", str]:
        known = fields_dict(Quirks)
        for name, value in data.items():
            if name not in known:
                return Failure(f"unknown quirk {name!r}: use one of {', '.join(known)}")
            if wanted := _unmet(known[name].type, value):
                return Failure(f"the quirk {name!r} must be {wanted}, not {value!r}")
        return Success(Quirks(**data))


def _unmet(annotation: Any, value: Any) -> str:
    """What `value` should have been, or "" if it fits."""
    if annotation is bool:
        return "" if isinstance(value, bool) else "true or false"
    if get_origin(annotation) is Literal:
        return "" if value in get_args(annotation) else f"one of {', '.join(get_args(annotation))}"
    if get_origin(annotation) is Sequence:
        fits = isinstance(value, list | tuple) and all(each in EFFORTS for each in value)
        return "" if fits else f"a list of any of {', '.join(EFFORTS)}"
    if not isinstance(value, Mapping):
        return "a table"
    if get_args(annotation)[1] is str and not all(map(_fits_a_header, (*value, *value.values()))):
        return "a table of strings in printable ASCII"
    return ""


def _fits_a_header(text: Any) -> bool:
    return isinstance(text, str) and text.isascii() and text.isprintable()
