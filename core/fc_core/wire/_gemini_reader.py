"""Reading Gemini, where an event of a stream and a whole body have the same shape."""

from typing import Literal

from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import Failed, Finish
from fc_core.usage import Usage
from fc_core.wire._errors import bounded
from fc_core.wire._json import as_count, as_object, as_objects, as_text, spell
from fc_core.wire._reader import Call, Prose, Reader

SIGNATURE = "thoughtSignature"

_REFUSALS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "ESCALATION"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "PUP_LIMITED_DISABLED"),
)
_STOPS: dict[str, Finish] = {"MAX_TOKENS": "length", "CONTINUATION": "length"}
_UNUSABLE_STOPS = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")


class GeminiReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, int] = {}

    def read_event(self, event: JsonObject) -> None:
        for candidate in as_objects(event.get("candidates"))[:1]:
            for part in as_objects(as_object(candidate.get("content")).get("parts")):
                self._read_part(part)
            self._read_stop(candidate)
        if as_object(event.get("promptFeedback")).get("blockReason"):
            self.stop = "refusal"
        self._read_usage(as_object(event.get("usageMetadata")))

    def read_whole(self, body: JsonObject) -> None:
        self.read_event(body)

    def _read_part(self, part: JsonObject) -> None:
        signature = as_text(part.get(SIGNATURE))
        if isinstance(function := part.get("functionCall"), dict):
            self._read_call(function, signature)
        elif (text := as_text(part.get("text"))) or (signature and part.keys() <= {"text", "thought", SIGNATURE}):
            self.add_prose(self._prose("reasoning" if part.get("thought") else "text", signature), text)

    def _prose(self, kind: Literal["text", "reasoning"], signature: str) -> Prose:
        """A signed part must go back as it came, so only unsigned ones are joined."""
        last = self.drafts[-1] if self.drafts else None
        if isinstance(last, Prose) and last.kind == kind and not (signature or last.opaque):
            return last
        return self.begin(Prose(kind, opaque=_kept({SIGNATURE: signature})))

    def _read_call(self, function: JsonObject, signature: str) -> None:
        if function.get("partialArgs") or function.get("willContinue"):  # Vertex does this only when asked to.
            reason = "The provider sent a call's arguments in pieces. Turn streamFunctionCallArguments off."
            self.failure = Failed("invalid_request", reason)
        elif function:
            id_ = as_text(function.get("id"))
            call = self.begin(Call(id_, opaque=_kept({"id": id_, SIGNATURE: signature})))
            self.name_call(call, as_text(function.get("name")))
            self.add_arguments(call, "{}" if function.get("args") is None else spell(function["args"]))

    def _read_stop(self, candidate: JsonObject) -> None:
        reason = as_text(candidate.get("finishReason"))
        if reason == "MISSING_THOUGHT_SIGNATURE":
            self.failure = Failed("invalid_request", "A thought signature is missing.", rejected="reasoning")
        elif reason in _UNUSABLE_STOPS:
            detail = as_text(candidate.get("finishMessage"))
            self.failure = Failed("server", bounded(f"The provider gave up on this answer ({reason}). {detail}"))
        elif reason not in ("", "FINISH_REASON_UNSPECIFIED") and self.stop in (None, "stop"):
            self.stop = "refusal" if reason in _REFUSALS else _STOPS.get(reason, "stop")

    def _read_usage(self, counts: JsonObject) -> None:
        def latest(name: str) -> int:
            self._counts[name] = as_count(counts.get(f"{name}TokenCount"), self._counts.get(name, 0))
            return self._counts[name]

        if counts:
            prompt, thoughts = latest("prompt") + latest("toolUsePrompt"), latest("thoughts")
            self.usage = Usage(prompt, latest("candidates") + thoughts, latest("cachedContent"), 0, thoughts)


def _kept(fields: dict[str, str]) -> str:
    present = {name: value for name, value in fields.items() if value}
    return spell(present) if present else ""
