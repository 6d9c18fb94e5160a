"""Assembling an answer from fragments: the part of decoding that all dialects share."""

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias, TypeVar

from attrs import Factory, define, frozen
from returns.result import Failure, Result, Success

from fc_core.jsonvalue import JsonObject, clean_text, parse_json
from fc_core.messages import Part, Reasoning, Text, ToolCall
from fc_core.outcomes import Failed, Finish
from fc_core.usage import NO_USAGE
from fc_core.wire._errors import bounded
from fc_core.wire._think_tags import ThinkTags, with_thought_apart

MAX_ARGUMENT_CHARS = 32 * 2**20
MAX_CALLS = 512
TOO_MANY_CALLS = f"The answer passed the limit of {MAX_CALLS} tool calls, so none of them ran."

_CUT_BY_CAP = (
    "The output limit cut this call off before its arguments were complete, so it did not run. "
    "Write it in smaller parts, over several calls."
)
_NOT_AN_OBJECT = "The arguments must be one JSON object, so this call did not run. Send it again with an object."

# Gateways pass their upstream's stop reason on in any dialect, so all vendors' words are in one vocabulary.
_CUT_OFF = {
    "length",
    "model_length",
    "max_tokens",
    "max_output_tokens",
    "model_context_window_exceeded",
    "continuation",
}
_REFUSED = {
    *("refusal", "content_filter", "sensitive", "safety", "recitation", "language", "blocklist", "prohibited_content"),
    *("spii", "model_armor", "escalation", "image_safety", "image_prohibited_content", "image_recitation"),
    "pup_limited_disabled",
}
_CALLING = {"tool_calls", "tool_use", "function_call"}
_UNUSABLE = {
    *("error", "network_error", "abort", "insufficient_system_resource", "schema_enforcement_failed"),
    *("function_call_filter", "malformed_function_call", "malformed_response", "unexpected_tool_call"),
    "too_many_tool_calls",
}


@frozen
class Delta:
    """Something to show while the answer streams."""

    kind: Literal["text", "reasoning", "tool"]
    text: str
    """For `tool`, the name of the call that begins."""


@define(eq=False)
class Prose:
    """Text or reasoning as it arrives."""

    kind: Literal["text", "reasoning"]
    pieces: list[str] = Factory(list)
    opaque: str = ""
    bound: bool = False
    held: str = ""
    """The first half of a surrogate pair, not shown until the second comes."""

    def part(self) -> Text | Reasoning:
        text = "".join(self.pieces)
        return Text(text, self.opaque) if self.kind == "text" else Reasoning(text, self.opaque, self.bound)


@define(eq=False)
class Call:
    """A tool call as it arrives."""

    id: str = ""
    name: str = ""
    pieces: list[str] = Factory(list)
    size: int = 0
    opaque: str = ""

    def part(self, *, cut_by: Finish | None) -> ToolCall:
        read = _read_arguments("".join(self.pieces), cut_by)
        return ToolCall(self.id, self.name, read.value_or({}), read.swap().value_or(""), self.opaque)


Draft: TypeAlias = Prose | Call
_D = TypeVar("_D", bound=Draft)


class Reader(ABC):
    """One response's state. A dialect's subclass reads events into it, and must accept JSON of any shape."""

    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self.deltas: list[Delta] = []
        self.usage = NO_USAGE
        self.stop: Finish | None = None
        self.failure: Failed | None = None
        self.overran = False
        self.ended = False
        """The stream's last event has come. A stop reason is not that: some servers put one in every event."""
        self._calls_begun = 0
        self._think_tags = ThinkTags()

    @abstractmethod
    def read_event(self, event: JsonObject) -> None:
        """Take one event of a stream."""

    def read_whole(self, body: JsonObject) -> None:
        """Take the body from a server that did not stream. By default it has the shape of an event."""
        self.read_event(body)

    def seal(self) -> None:  # noqa: B027
        """Called once the answer is known to be complete, before its parts are taken."""

    def error_in(self, event: JsonObject) -> JsonObject | None:
        """The error body that `event` is or holds. Only asked of an event with the word "error" in it."""
        return event if event.get("error") or "error" in (event.get("type"), event.get("object")) else None

    def begin(self, draft: _D) -> _D:
        self.drafts.append(draft)
        self._calls_begun += isinstance(draft, Call)
        if self._calls_begun > MAX_CALLS:
            self.overrun(TOO_MANY_CALLS)
        return draft

    def stop_for(self, reason: str, detail: str = "") -> None:
        """An unknown reason is an ordinary stop, which never replaces a cut or a refusal."""
        word = reason.partition(":")[0].lower()  # Gemini's Chat endpoint adds a cause after a colon.
        if word in _UNUSABLE:
            self.give_up(reason, detail)
        elif word and self.stop not in ("length", "refusal"):
            ordinary: Finish = "tool_calls" if word in _CALLING else self.stop or "stop"
            self.stop = "length" if word in _CUT_OFF else "refusal" if word in _REFUSED else ordinary

    def give_up(self, reason: str, detail: str = "") -> None:
        self.failure = Failed("server", bounded(f"The provider gave up on this answer ({reason}). {detail}"))

    def overrun(self, reason: str) -> None:
        """The response has passed a limit. Asking again would only cost as much again."""
        self.overran, self.failure = True, Failed("server", reason, should_retry=False)

    def add_prose(self, prose: Prose, text: str) -> None:
        if not text:
            return
        prose.pieces.append(text)
        text, prose.held = prose.held + text, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, prose.held = text[:-1], text[-1]
        if text and prose.kind == "text" and not self._think_tags.is_past:
            self.deltas += [Delta(kind, clean_text(piece)) for kind, piece in self._think_tags.feed(text) if piece]
        elif text:
            self.deltas.append(Delta(prose.kind, clean_text(text)))

    def name_call(self, call: Call, name: str) -> None:
        if name and not call.name:
            call.name = name
            self.deltas.append(Delta("tool", clean_text(name)))

    def add_arguments(self, call: Call, text: str) -> None:
        call.size += len(text)
        if call.size > MAX_ARGUMENT_CHARS:
            self.overrun(f"The arguments of one tool call passed the limit of {MAX_ARGUMENT_CHARS >> 20} MB.")
        elif text:
            call.pieces.append(text)

    def prose_parts(self) -> tuple[Part, ...]:
        return with_thought_apart(draft.part() for draft in self.drafts if isinstance(draft, Prose) and draft.pieces)

    def parts(self) -> tuple[Part, ...]:
        self.seal()
        last_call = next((draft for draft in reversed(self.drafts) if isinstance(draft, Call)), None)
        cut_by = self.stop if self.stop in ("length", "refusal") else None
        return with_thought_apart(
            draft.part(cut_by=cut_by if draft is last_call else None) if isinstance(draft, Call) else draft.part()
            for draft in self.drafts
            if draft.pieces or draft.opaque or (isinstance(draft, Call) and draft.name)
        )


def _read_arguments(source: str, cut_by: Finish | None) -> Result[JsonObject, str]:
    """The arguments, or why there are none. Nothing is ever completed by guessing."""
    if cut_by is None and source.strip() in ("", "null"):
        return Success({})
    return (
        parse_json(source)
        .alt(lambda reason: _CUT_BY_CAP if cut_by == "length" else _not_json(source, clean_text(reason)))
        .bind(lambda value: Success(value) if isinstance(value, dict) else Failure(_NOT_AN_OBJECT))
    )


def _not_json(source: str, reason: str) -> str:
    # llama.cpp's Responses endpoint calls an answer complete even when the cap cut it.
    hint = "" if source.rstrip().endswith("}") else " If the output limit cut it off, write it in smaller parts."
    return f"The arguments are not valid JSON ({reason}), so this call did not run. Send it again.{hint}"
