"""Tells the user of what would otherwise go wrong in silence: a retry, an unseen image, a cache miss."""

from collections.abc import Callable

from fc_agent.features.files.read import CANNOT_SEE
from fc_agent.runtime.updates import Frame, Observers, Update
from fc_agent.views.gate_notices import gate_notice
from fc_core.config import ModelRequest
from fc_core.events import Adjusted, Answered, Asked, Edited, Inserted, RequestSent, RetryScheduled, ToolFinished
from fc_core.policies.context.cache_watch import CacheMissed, CacheStatus, Watched
from fc_core.policies.context.compaction import Compacted
from fc_core.policies.loops.notes import LoopWarned, Redirected, RedirectSkipped
from fc_core.policies.requests import CallModel
from fc_core.state import State

_COMPACTED_BY = {
    "pruned": "by pruning old tool results",
    "summary": "with a summary",
    "model_free": "without a summary from the model",
}


class Notices:
    def __init__(self, state: Callable[[], State], observers: Observers) -> None:
        self._state, self._observers = state, observers
        self._sent: ModelRequest | None = None
        self._answered: tuple[ModelRequest | None, ModelRequest | None] = (None, None)

    def observe(self, update: Update) -> None:
        match update:
            case RequestSent() if header := self._state().header:
                self._sent = ModelRequest(header, self._state().transcript.messages)
            case Answered() if update.usage.input:
                self._answered = (self._answered[1], self._sent)
            case Adjusted(policy="recovery", route=route) if route:
                self._say(f"Falling back on {route.provider}/{route.model}.")
            case RetryScheduled() if failure := self._state().turn.failure:
                wait = f" in {update.delay_s:.1f} s" if update.delay_s else ""
                cause = failure.message.partition("\n")[0]  # The rest is advice for when the retries have failed.
                self._say(f"{failure.kind}: {cause.rstrip('.')}. Trying again{wait}.")
            case LoopWarned(reminded=True):
                self._say(f"The model may be going round in circles, and has been told so. {update.detail}")
            case Redirected():
                self._say("A supervisor suggested other directions to the model.")
            case RedirectSkipped(reason="timeout" | "provider_error" | "unparseable"):
                self._say(f"The supervisor gave no advice ({update.reason}). The turn goes on without it.")
            case Asked(policy="compaction", request=CallModel()):
                self._say("Summarising the conversation to make room.")
            case Compacted():
                sizes = f"from about {update.tokens_before:,} tokens to {update.tokens_after:,}"
                self._say(f"Compacted the context {sizes}, {_COMPACTED_BY[update.method]}.")
            case CacheMissed():
                self._say(
                    f"The prompt cache missed: {update.read:,} of an expected {update.expected:,} tokens came from it. "
                    + prefix_verdict(*self._answered)
                )
            case Inserted() if update.item.message.images:
                self._warn_if_blind()
            case Edited() if update.message.images:
                self._warn_if_blind()
            case ToolFinished() if update.images or (update.name == "read" and update.output.endswith(CANNOT_SEE)):
                self._warn_if_blind()
            case _:
                if notice := gate_notice(update, self._state()):
                    self._say(notice)

    def _warn_if_blind(self) -> None:
        route = self._state().route
        if route is not None and not route.vision:
            self._say(
                f"{route.model} is not known to see images, so it is only told that there was one. "
                'Choose another model or, if this one can see, set "vision" to true.'
            )

    def _say(self, text: str) -> None:
        self._observers.publish_next(Frame("notice", text))


def latest_cache_status(state: State) -> CacheStatus | None:
    """None if a host has replaced the policy with one of its own."""
    return next((own.status for own in state.own if isinstance(own, Watched)), None)


def prefix_verdict(old: ModelRequest | None, new: ModelRequest | None) -> str:
    """Encodes both again, so that an ordinary step need keep no body."""
    from fc_core.wire import DIALECTS, Codec, blocks

    if old is None or new is None or (dialect := new.header.route.dialect) not in DIALECTS:
        return "The request before it is not at hand, so their prefixes were not compared."
    before, after = (blocks(dialect, Codec().encode(request).body) for request in (old, new))
    for index, block in enumerate(before):
        if after[index : index + 1] != [block]:
            return f"Our own prefix changed, at block {index + 1} of {len(before)}. This is a fault in fc-agent."
    return "Our own prefix did not change, so the cause lies with the provider."
