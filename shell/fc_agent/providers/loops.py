"""Cuts a response that has fallen into a loop, whichever provider it comes from."""

from collections.abc import Callable

import trio

from fc_agent.providers.base import Attempt, DeltaKind
from fc_core.outcomes import Answer, Failed
from fc_core.repetition import MIN_CHARS, Repetition


class WatchedAttempt(Attempt):
    """Call the provider inside `scope`, and then ask for `failure`. Calls' arguments are not watched."""

    def __init__(self, show: Callable[[DeltaKind, str], None]) -> None:
        super().__init__(show)
        self.scope = trio.CancelScope()
        self._watches = {"text": Repetition(), "reasoning": Repetition()}
        self._passage = ""

    def stream(self, text: str, kind: DeltaKind = "text") -> None:
        if self._passage:
            return
        if isinstance(text, str) and (watch := self._watches.get(kind)):
            taken = watch.feed(text)
            if watch.passage:
                self._passage, text = watch.passage, text[:taken]
                self.scope.cancel()
        super().stream(text, kind)

    def failure(self, outcome: Answer | Failed | None) -> Failed | None:
        """If it looped.

        A provider need not stream, so what it kept to itself is looked at now. And repeats that only the output cap
        ended were a loop even if they are no prose.
        """
        period = len(self._passage)
        if isinstance(outcome, Answer):
            is_capped = outcome.finish == "length"
            wholes: dict[DeltaKind, str] = {"reasoning": outcome.message.reasoning, "text": outcome.message.text}
            for kind, whole in wholes.items():
                if not period and len(whole) >= MIN_CHARS and (is_capped or whole != self._joined(kind)):
                    (watch := Repetition()).feed(whole)
                    period = watch.period if is_capped else len(watch.passage)
        if not period:
            return None
        # The passage is not quoted: a subagent's error reaches its parent, which might take the loop up.
        message = (
            f"The model kept repeating the same {period} characters, so its reply was cut off and dropped. "
            "Reword the request, or try another model or temperature."
        )
        return Failed("server", message, looped=True)
