"""From what a model says to a memory that may be kept."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from fc_agent.features.memory.store import MAX_CHARS, TYPES, Entry, slug, slugs
from fc_agent.providers.keys import is_secret_name, without_keys
from fc_agent.runtime.tool import ToolError
from fc_core.messages import AssistantMessage, Message, UserMessage
from fc_core.policies.requests import CallModel

_DIGEST_CHARS = 24_000
_MESSAGE_CHARS = 3_000
_TIMEOUT_S = 120
_SECRET = re.compile(
    r"""-----BEGIN[A-Z ]*PRIVATE[ ]KEY
      | \b(?: (?:sk|rk)[-_](?=[\w-]*\d)[\w-]{16,} | gh[pousr]_\w{20,} | github_pat_\w{20,} | glpat-[\w-]{16,}
            | xox[a-z]-[\w-]{10,} | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,} | (?:hf|npm|gsk)_[A-Za-z0-9]{30,}
            | eyJ[\w-]{8,}\.[\w-]{8,}\. )
      | ://[^\s/:@]*:(?![$<{*])[^\s/@]+@
      | (?i: \bbearer\s+ (?=\S*\d)[\w.~+/-]{16,} )
      | (?i: (?:password|passwd|passphrase|secret|token|(?:api|access|secret)[ _-]?key) ["'`]?
             (?: \s*[:=]\s* | \s+(?:is\s+)? ) ["'`]? (?![$<{~/.]) (?=[^\s\d]*\d) [^\s"'`]{6,} )
      | (?i: (?:password|passwd|passphrase|secret|token|api_?key) = ["']? (?![$<{.]) [^\s"'`]{6,} )""",
    re.VERBOSE,
)
_SYSTEM = """You keep a coding agent's long-term memory of one project. From the conversation, pick at most {limit} \
facts that will still matter in later sessions and that the code does not show: who the user is (user), how they want \
work done (feedback), decisions and constraints (project), where things are found (reference). Leave out the progress \
of the task, what is remembered already, and every secret. Most conversations hold none.
Reply with a JSON array and nothing else, [] for none:
[{{"name": "a-few-words", "type": "feedback", "text": "The fact, and why.", "tags": [], "links": [], "supersedes": []}}]
In `links` name related memories, and in `supersedes` those that are now wrong."""


def known_secrets(keys: Iterable[str], environ: Mapping[str, str]) -> tuple[str, ...]:
    named = (value.strip() for name, value in environ.items() if is_secret_name(name) and not value.startswith("/"))
    return (*keys, *named)


def entry_from(given: Mapping[str, object], secrets: Sequence[str]) -> Entry:
    """Raises `ToolError` with the reason if it cannot be kept."""
    text, name, kind = given.get("text"), given.get("name"), given.get("type")
    if not isinstance(text, str) or not (text := text.strip()):
        raise ToolError("Nothing was saved: give the fact as `text`.")
    if len(text) > MAX_CHARS:
        raise ToolError(f"Nothing was saved: a memory holds {MAX_CHARS:,} characters at most. Shorten or split it.")
    name = name if isinstance(name, str) else ""
    lists = [_strings(given.get(key)) for key in ("tags", "links", "supersedes")]
    everything = "\n".join([text, name[:200], *(item for each in lists for item in each)])
    if _SECRET.search(everything) or without_keys(everything, secrets) != everything:
        raise ToolError("Nothing was saved: this seems to hold a secret. Save where it is kept, not its value.")
    tags, links, supersedes = map(slugs, lists)
    name = slug(name) or slug(" ".join(text.split()[:6])) or "note"
    return Entry(name, text, str(kind) if kind in TYPES else "project", tags, links, supersedes)


def conversation(messages: Sequence[Message]) -> str:
    """Its newest part. Tools' output stays out, so that a file or a web page cannot dictate a memory."""
    parts: list[str] = []
    room = _DIGEST_CHARS
    for message in reversed(messages):
        match message:
            case UserMessage(source="user") if message.text:
                part = f"User: {message.text[:_MESSAGE_CHARS]}"
            case AssistantMessage() if message.text:
                part = f"Agent: {message.text[:_MESSAGE_CHARS]}"
            case _:
                continue
        if (room := room - len(part)) < 0:
            break
        parts.append(part)
    return "\n\n".join(reversed(parts))


def extraction_call(talk: str, known: Iterable[Entry], limit: int) -> CallModel:
    listed = "\n".join(f"- {each.name}: {' '.join(each.text.split())[:160]}" for each in known) or "Nothing."
    prompt = f"Remembered already:\n{listed}\n\n<conversation>\n{talk}\n</conversation>"
    return CallModel(prompt=prompt, system=_SYSTEM.format(limit=limit), timeout_s=_TIMEOUT_S)


def extracted(answer: str, secrets: Sequence[str]) -> Iterator[Entry]:
    """The memories in an answer that may be kept. Models wrap JSON in prose, fences or an outer object."""
    decoder, end = json.JSONDecoder(strict=False), 0
    for start in re.finditer(r'\{(?=\s*"(?:name|type|text|tags|links|supersedes)")', answer):
        if start.start() >= end:
            with suppress(ValueError, RecursionError, ToolError):
                given, end = decoder.raw_decode(answer, start.start())
                yield entry_from(given, secrets)


def _strings(value: object) -> list[str]:
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else []
    return [item[:200] for item in items[:20] if isinstance(item, str)]
