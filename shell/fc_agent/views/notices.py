"""Tells the user of what would otherwise go wrong in silence: a retry, an unseen image, a cache miss."""

from collections.abc import Callable, Sequence

from fc_agent.runtime.plugin import Plugin, overriding
from fc_agent.runtime.updates import Frame, Live, Observers, Update
from fc_core.config import ModelRequest
from fc_core.events import Adjusted, Answered, Asked, Edited, Inserted, RequestSent, RetryScheduled, ToolFinished
from fc_core.payloads import Note
from fc_core.policies.adaptation import Learnt
from fc_core.policies.context.cache_watch import CacheMissed, CacheStatus, CacheWatch
from fc_core.policies.requests import CallModel
from fc_core.state import State


class Notices:
    def __init__(self, state: Callable[[], State], observers: Observers, plugins: Sequence[Plugin]) -> None:
        self._state, self._observers, self._plugins = state, observers, overriding(plugins, "notice_for")
        self._sent: ModelRequest | None = None
        self._is_retry_explained = False
        self._answered: tuple[ModelRequest | None, ModelRequest | None] = (None, None)

    def observe(self, update: Update) -> None:
        match update:
            case RequestSent() if header := self._state().header:
                self._is_retry_explained = False
                self._sent = ModelRequest(header, self._state().transcript.messages)
            case Answered() if update.usage.input:
                self._answered = (self._answered[1], self._sent)
            case Adjusted(policy="recovery", route=route) if route:
                self._say(f"Falling back on {route.provider}/{route.model}.")
            case Learnt():
                self._say(f"{update.for_people().notice} It said: {update.said}")
                self._is_retry_explained = True
            case RetryScheduled() if (failure := self._state().turn.failure) and not self._is_retry_explained:
                wait = f" in {update.delay_s:.1f} s" if update.delay_s else ""
                cause = failure.message.partition("\n")[0]  # The rest is advice for when the retries have failed.
                self._say(f"{failure.kind}: {cause.rstrip('.')}. Trying again{wait}.")
            case Asked(policy="compaction", request=CallModel()):
                self._say("Summarising the conversation to make room.")
            case CacheMissed():
                self._say(f"{update.for_people().notice} {prefix_verdict(*self._answered)}")
            case Note():
                self._say(update.for_people().notice)
            case Inserted() if update.item.message.images:
                self._warn_if_blind()
            case Edited() if update.message.images:
                self._warn_if_blind()
            case ToolFinished() if update.images or update.details.get("image"):
                self._warn_if_blind()
            case _ if not isinstance(update, Live):
                for plugin in self._plugins:
                    self._say(plugin.notice_for(update, self._state()))
            case _:
                pass

    def _warn_if_blind(self) -> None:
        route = self._state().route
        if route is not None and not route.vision:
            self._say(
                f"{route.model} is not known to see images, so it is only told that there was one. "
                'Choose another model or, if this one can see, set "vision" to true.'
            )

    def _say(self, text: str | None) -> None:
        if text:
            self._observers.publish_next(Frame("notice", text))


def latest_cache_status(state: State) -> CacheStatus | None:
    """None if a host has replaced `CacheWatch` with a policy of its own."""
    return state.state_of(policy).status if (policy := state.policy(CacheWatch)) else None


def prefix_verdict(old: ModelRequest | None, new: ModelRequest | None) -> str:
    """Says whether `new` extends `old`. It encodes both again, so that no step has to keep its request's body."""
    from fc_core.wire import DIALECTS, Codec, blocks

    if old is None or new is None or (dialect := new.header.route.dialect) not in DIALECTS:
        return "The request before it is not at hand, so their prefixes were not compared."
    before, after = (blocks(dialect, Codec().encode(request).body) for request in (old, new))
    for index, block in enumerate(before):
        if after[index : index + 1] != [block]:
            return f"Our own prefix changed, at block {index + 1} of {len(before)}. This is a fault in fc-agent."
    return "Our own prefix did not change, so the cause lies with the provider."
