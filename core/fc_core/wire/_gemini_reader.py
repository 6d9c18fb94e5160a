"""Reading Gemini, where an event of a stream and a whole body have the same shape."""

from typing import Literal

from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import Failed
from fc_core.usage import Usage
from fc_core.wire._json import as_count, as_object, as_objects, as_text, spell
from fc_core.wire._reader import Call, Prose, Reader

SIGNATURE = "thoughtSignature"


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
        if reason in ("", "FINISH_REASON_UNSPECIFIED"):
            return
        detail = as_text(candidate.get("finishMessage"))
        if reason == "MISSING_THOUGHT_SIGNATURE":
            self.failure = Failed("invalid_request", "A thought signature is missing.", rejected="reasoning")
        elif reason == "OTHER":  # Here an internal error, though a gateway may call any stop that.
            self.give_up(reason, detail)
        else:
            self.stop_for(reason, detail)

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
