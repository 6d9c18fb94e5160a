"""What a provider's error means. Vendors disagree on statuses, so their words are tried first."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from attrs import frozen

from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ErrorKind, Failed
from fc_core.wire._lenient_json import as_count, as_object, as_objects, as_text, spell

MAX_MESSAGE_CHARS = 1000
_MAX_SEARCHED_CHARS = 16_000
_IN_STREAM = 200


@frozen
class _Rule:
    kind: ErrorKind
    statuses: tuple[int, ...] = ()
    """Empty for any. An error inside a stream that names no status of its own is judged by its words alone."""
    words: str = ""
    """A pattern to find in the lower-cased error. Empty for any."""

    def matches(self, status: int, text: str) -> bool:
        if self.statuses and status not in self.statuses and not (self.words and status == _IN_STREAM):
            return False
        return re.search(self.words, text) is not None


_OVERFLOW = (
    "(prompt|input) (is )?too long|prompt exceeds max|context[ _]?(length|window)[ _]?exceed|exceed_context_size"
    "|exceeds? (the )?context (window|limit)|exceeds the maximum number of tokens|maximum (context|prompt) length"
    "|reduce the length of the (messages|input)|too large for model|exceeded model token limit"
    "|max_prompt_tokens_exceeded"
    # llama.cpp, Ollama, vLLM, SGLang, LM Studio and TGI
    "|exceeds the available context size|context size has been exceeded|greater than max_model_len"
    r"|(longer|greater) than the (model's |maximum )?(context|model) length|tokens\) exceeds the maximum allowed length"
    r"|context length of only|`inputs` (tokens \+ `max_new_tokens` must be|must have less than)"
)
_QUOTA = (
    "insufficient_quota|billing_error|billing_hard_limit|you have reached your specified|credit balance is too low"
    "|enforced_spend_limit_reached|usage_limit_reached|exceeded_current_quota|insufficient balance|key limit exceeded"
)
_ECHOES = ("failed_generation", "detail", "choices", "message")
"""Fields that may hold the model's or the user's text, which must not be taken for a cause."""

# The first match wins.
_RULES = (
    _Rule("auth", (401,)),
    # The model wrote a bad call, and may do better next time. Its text is quoted, and may hold any of the words below.
    _Rule("server", (400, 500), "tool_use_failed|output_parse_failed|error parsing tool call"),
    _Rule("context_overflow", words=_OVERFLOW),
    _Rule("quota", words=_QUOTA),
    # Bigger than a whole minute's allowance: waiting never helps, and shrinking does.
    _Rule("context_overflow", (413, 429), "request too large"),
    _Rule("quota", (429,), "perday|per[ -]day"),
    _Rule("quota", (403, 429), r"(available|any|enough|no|insufficient|out of) credits|spending limit"),
    _Rule("quota", (402,)),
    _Rule("auth", (400,), "api_key_invalid|(incorrect|invalid)[ _]api[ _]key|authentication_error|permission_error"),
    _Rule("not_found", (400, 403, 422), "model_not_found|not_found_error|invalid[ _]model|not a valid model"),
    _Rule("not_found", (400, 422), "model not (found|exist)|unknown model|supported (api )?model names"),
    _Rule("not_found", (400, 422), r"\bmodel \S{1,200} (does not exist|not found)"),
    _Rule("rate_limit", (413,), "rate[ _]limit|slow_down|resource_exhausted|too many requests"),
    _Rule("context_overflow", (413,)),
    _Rule("rate_limit", (429,)),
    _Rule("overloaded", (503, 529)),
    _Rule("overloaded", (500, 502), "overloaded"),
    _Rule("invalid_request", (403,), "input was flagged"),
    _Rule("auth", (403, 407)),
    _Rule("not_found", (301, 302, 303, 307, 308, 404, 405, 410)),
    _Rule("timeout", (408,)),
    # llama.cpp and Ollama report mistakes in their set-up as 500.
    _Rule("invalid_request", (500,), "--jinja|image input|jinja exception|roles must alternate"),
    # 499 is Gemini's, for work that it cancelled itself.
    _Rule("server", (409, *range(499, 600))),
    _Rule("invalid_request", tuple(range(300, 500))),
    _Rule("invalid_request", (_IN_STREAM,), "invalid_request|invalid_argument|invalid_prompt"),
    _Rule("invalid_request", (_IN_STREAM,), "policy_violation|bio_policy|data_residency_mismatch|invalid_image"),
)

_WINDOWS = (
    r'"n_ctx": ?(\d{3,9})\b',
    r"tokens > (\d{3,9}) maximum",
    r"context limit: \d+ \+ \d+ > (\d{3,9})\b",
    r"maximum (?:context|prompt) length (?:is|of) (\d{3,9})\b",
    r"(?:tokens allowed|context size|context length) \((\d{3,9})\b",
    r"model with (\d{3,9}) maximum",
    r"(?:context window|configured limit) of (\d{3,9})\b",
    r"(?:context length (?:is|of) only|maximum model length of|model token limit:|exceeds the limit of) (\d{3,9})\b",
    r"(?:max_model_len=|maximum allowed length \(|`max_new_tokens` must be <= )(\d{3,9})\b",
    r"request too large.{0,300}?limit:? (\d{3,9})\b",
)

_REJECTED: tuple[tuple[Literal["images", "reasoning"], str], ...] = (
    ("reasoning", "bound to a different conversation|invalid .?signature|thought.?signature|items are not persisted"),
    ("reasoning", "thinking.? blocks?|encrypted.content|reasoning_(content|details)|of type .reasoning."),
    ("images", r"(?<![a-z])(images?|vision|multi-?modal)(?![a-z])"),
)


def classify(status: int, headers: Mapping[str, str], body: Any, raw: bytes) -> Failed:
    """The failure that a response reports. `body` is `raw` parsed, or the part of it that is the error."""
    outer = as_object(body[0] if isinstance(body, list) and body else body)
    error = as_object(outer.get("error")) or outer
    said = _message(error) or excerpt(raw)
    facts = {name: error[name] for name in error if name not in _ECHOES}
    text = f"{said} {spell(facts)}"[:_MAX_SEARCHED_CHARS].lower()
    code = _effective_status(status, error)
    kind: ErrorKind = next((rule.kind for rule in _RULES if rule.matches(code, text)), "server")
    retry_after_s = _retry_after(headers, text)
    should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", "").lower())
    if code == 402 and retry_after_s is not None:  # OpenRouter: credit is held by requests still in flight.
        kind = "rate_limit"
    if 300 <= status < 400:
        said = f"Redirected to {headers.get('location', 'another address')}; check the base URL."
    return Failed(
        kind,
        bounded(said) or f"HTTP {status} with no explanation.",
        status,
        retry_after_s,
        should_retry,
        window=_window(text) if kind == "context_overflow" else None,
        rejected=_rejected(text) if kind in ("invalid_request", "not_found") else None,
    )


def excerpt(body: bytes) -> str:
    """The start of a body that is not JSON, without its markup if it is a page."""
    text = body[:_MAX_SEARCHED_CHARS].decode("utf-8", "replace").strip()
    if text.startswith("<"):
        text = re.sub(r"(?is)<(script|style)\b.*?(</\1>|\Z)|<[^<>]*>", " ", text)
    return bounded(text)


def bounded(text: str) -> str:
    """One line without control characters, which a terminal would obey."""
    line = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text[:_MAX_SEARCHED_CHARS]).strip()
    return line if len(line) <= MAX_MESSAGE_CHARS else line[: MAX_MESSAGE_CHARS - 1] + "…"


def _message(error: JsonObject) -> str:
    said = as_text(error.get("message")) or as_text(error.get("error")) or as_text(error.get("detail"))
    problems = as_objects(error.get("detail") or as_object(error.get("message")).get("detail"))
    said = said or "; ".join(f"{as_text(each.get('msg'))} at {spell(each.get('loc'))}" for each in problems)
    upstream = as_text(as_object(error.get("metadata")).get("raw"))
    return f"{said}: {upstream}" if upstream else said


def _effective_status(status: int, error: JsonObject) -> int:
    if not 200 <= status < 300:
        return status
    named = (error.get(name) for name in ("code", "status", "status_code", "http_status_code"))
    codes = (as_count(_number(each) if isinstance(each, str) else each) for each in named)
    return next((code for code in codes if 400 <= code < 600), _IN_STREAM)


def _window(text: str) -> int | None:
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text)
    return next((int(found[1]) or None for pattern in _WINDOWS if (found := re.search(pattern, text))), None)


def _rejected(text: str) -> Literal["images", "reasoning"] | None:
    return next((part for part, pattern in _REJECTED if re.search(pattern, text)), None)


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    milliseconds = _number(headers.get("retry-after-ms", ""))
    if milliseconds:  # Azure sends 0 here beside a real `retry-after`.
        return milliseconds / 1000
    header = headers.get("retry-after", "")
    in_body = re.search(r'"retrydelay": "([\d.]+)s"', text)
    waits = (_number(header), _until(header, headers.get("date", "")), _number(in_body[1]) if in_body else None)
    return next((wait for wait in waits if wait is not None), milliseconds)


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\s*[0-9]{1,15}(\.[0-9]+)?\s*", text) else None


def _until(then: str, now: str) -> float | None:
    """Seconds between two HTTP dates. The server's own date stands in for a clock."""
    if not (then and now):
        return None
    from email.utils import parsedate_to_datetime  # Slow to import, and rarely needed.

    try:
        end, start = (parsedate_to_datetime(date).replace(tzinfo=None) for date in (then, now))  # Both are in GMT.
    except (ValueError, OverflowError):
        return None
    return max((end - start).total_seconds(), 0.0)
