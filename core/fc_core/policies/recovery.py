"""What to do when the provider fails: repair, wait, move to a fallback, or give up and say why."""

from datetime import UTC, datetime
from typing import Any

from attrs import evolve, field, frozen
from attrs.validators import deep_iterable, ge, le, min_len

from fc_core.checkpoints import RequestFailed, RequestFailedVerdict, Some
from fc_core.config import Route
from fc_core.events import Adjusted, Answered, AttemptFailed, Event, Invalidated, TurnStarted
from fc_core.jsonvalue import digest
from fc_core.messages import AssistantMessage, Reasoning, UserMessage
from fc_core.outcomes import ErrorKind, Failed
from fc_core.policy import Policy, added_setting, set_by_host
from fc_core.state import State
from fc_core.transcript import Edit
from fc_core.verdicts import Adjust, End, Pass, Remind, Retry, Rewrite

_PASSING: tuple[ErrorKind, ...] = ("rate_limit", "overloaded", "server", "transport", "timeout", "empty_response")
_MAX_LOOPS = 3
"""Replies in a row that loop, on one route. Each is paid for, and a model that looped is likely to again."""
_LOOPED = (
    "Your last reply kept repeating the same passage, so it was cut off and nobody saw it. "
    "Give the reply again, briefly, and say each thing once."
)
_YEAR_S = 365 * 86_400


@frozen
class Tries:
    failures: int = 0
    """Failures in a row on the present route."""
    repairs: int = 0
    fallbacks_used: int = 0
    loops: int = 0


@frozen(kw_only=True)
class Recovery(Policy[Tries]):
    name = "recovery"
    folds = (TurnStarted, Answered, AttemptFailed, Invalidated, Adjusted)
    attempts: int = field(default=5, validator=ge(0))
    """How often one request is tried on one route. 0 means without end."""
    first_wait_s: float = field(default=0.5, validator=ge(0))
    max_wait_s: float = field(default=10.0, validator=ge(0))
    rate_limit_waits_s: tuple[float, ...] = field(
        default=(5.0, 10.0, 20.0, 30.0), validator=deep_iterable(ge(0), min_len(1))
    )
    max_retry_after_s: float = field(default=60.0, validator=ge(0))
    wait_out_limits: bool = added_setting(True, before=False)
    """With no limit on `attempts` and no fallback left, a longer Retry-After is waited for too."""
    jitter: float = field(default=0.1, validator=[ge(0), le(1)])
    fallbacks: tuple[Any, ...] = ()
    """The fallback models, as the user named them. The host turns them into `routes`."""
    routes: tuple[Route, ...] = set_by_host(())

    def initial(self) -> Tries:
        return Tries()

    def fold(self, own: Tries, event: Event, state: State) -> Tries:
        match event:
            case TurnStarted():
                return Tries()
            case Answered() if own.failures or own.repairs:
                return Tries(fallbacks_used=own.fallbacks_used)
            case AttemptFailed(error=error) if error.kind != "context_overflow":
                return evolve(own, failures=own.failures + 1, loops=own.loops + error.looped)
            case Invalidated(cause="repair"):
                return evolve(own, repairs=own.repairs + 1)
            case Adjusted(policy=self.name):
                return Tries(fallbacks_used=own.fallbacks_used + 1)
            case _:
                return own

    def request_failed(self, own: Tries, at: RequestFailed) -> Some[RequestFailedVerdict]:
        failure = at.failure
        if failure.kind == "context_overflow":
            return Pass()
        if failure.rejected and not own.repairs and _holds(at.state, failure.rejected):
            return Rewrite("repair", Edit(drop=(failure.rejected,))), Retry()
        if failure.looped:
            if own.loops < _MAX_LOOPS and not 0 < self.attempts <= own.failures:
                # The same request would often bring the same loop.
                return Remind(_LOOPED), Retry()
        elif (wait_s := self._wait_s(own, failure, at.state)) is not None:
            return Retry(wait_s)
        if own.fallbacks_used < len(self.routes):
            return Adjust(route=self.routes[own.fallbacks_used]), Retry()
        return End("error", error=evolve(failure, message=failure.message + _history(own, failure, at.now)))

    def _wait_s(self, own: Tries, failure: Failed, state: State) -> float | None:
        """None if this route is not worth another attempt."""
        failures = own.failures
        may_pass = failure.kind in _PASSING if failure.should_retry is None else failure.should_retry
        if not may_pass or 0 < self.attempts <= failures:
            return None
        spread = self.jitter * _dice(state)
        if failure.retry_after_s is not None:
            # Never sooner than the server asked.
            is_patient = self.wait_out_limits and not self.attempts and own.fallbacks_used >= len(self.routes)
            is_bearable = failure.retry_after_s <= (_YEAR_S if is_patient else self.max_retry_after_s)
            return round(failure.retry_after_s * (1 + abs(spread)), 3) if is_bearable else None
        if failure.kind == "rate_limit":
            base = self.rate_limit_waits_s[min(failures, len(self.rate_limit_waits_s)) - 1]
        else:
            base = min(self.first_wait_s * 2 ** min(failures - 1, 30), self.max_wait_s)
        return round(base * (1 + spread), 3)


def _dice(state: State) -> float:
    """From -1 to 1. It differs between sessions, so that they do not retry in step, and is the same in a replay."""
    return int(digest(f"{state.config.session_id} {state.seq}".encode())[:4], 16) / 0x8000 - 1


def _holds(state: State, rejected: str) -> bool:
    """Whether the request really had what the provider says it refused."""
    route, messages = state.route, state.transcript.messages
    assert route is not None
    if rejected == "images":
        return route.vision and any(isinstance(each, UserMessage) and each.images for each in messages)
    own = (each for each in messages if isinstance(each, AssistantMessage) and each.origin == route.key)
    return any(part.opaque or isinstance(part, Reasoning) for each in own for part in each.parts)


def _history(own: Tries, failure: Failed, now: float) -> str:
    notes = [f"Gave up after {own.failures} attempts."] if own.failures > 1 else []
    if own.fallbacks_used:
        notes.append("Every fallback failed too.")
    if failure.retry_after_s:
        wait_s = min(failure.retry_after_s, _YEAR_S)
        reset = datetime.fromtimestamp(now + wait_s, UTC)
        span = f"{wait_s / 3600:.3g} h" if wait_s >= 3600 else f"{wait_s:.0f} s"
        notes.append(f"The limit resets in {span} (Retry-After: {wait_s:.0f}), at {reset:%Y-%m-%d %H:%M:%S} UTC.")
    return "".join(f" {note}" for note in notes)
