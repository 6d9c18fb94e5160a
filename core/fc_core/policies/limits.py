"""Caps on one turn's steps, tokens and money. One budget covers the turn and all that it starts."""

from attrs import evolve, field, frozen
from attrs.validators import ge

from fc_core.checkpoints import BeforeRequest, BeforeRequestVerdict, RequestFailed, Some, Spending, Stopping
from fc_core.events import Answered, AttemptFailed, Event, TurnStarted, UsageReported
from fc_core.payloads import Note
from fc_core.policies.requests import AskUser, UserSaid
from fc_core.policy import Policy
from fc_core.state import State
from fc_core.verdicts import Ask, End, Pass, Remind

_GO_ON = "Go on"
_WRAP_UP = (
    "This is your last step: the step limit is reached. Call no more tools. Say what is done, what is not, and what "
    "should happen next."
)


@frozen
class Extended(Note):
    """The user granted the turn its budget once more."""

    type = "limits/extended"


@frozen
class Spent:
    """What the turn has used since it began, or was last extended."""

    tokens: float = 0
    usd: float = 0


@frozen(kw_only=True)
class Limits(Policy[Spent]):
    """For each cap, 0 means none."""

    name = "limits"
    folds = (TurnStarted, Extended, Answered, AttemptFailed, UsageReported)
    max_steps: int = field(default=0, validator=ge(0))
    max_turn_tokens: int = field(default=10_000_000, validator=ge(0))
    max_cost: float = field(default=0.0, validator=ge(0))
    cache_read_weight: float = field(default=0.1, validator=ge(0))
    """What a token read from the cache counts as. Most tokens of a long turn are such, and cost about a tenth."""

    def initial(self) -> Spent:
        return Spent()

    def fold(self, own: Spent, event: Event, state: State) -> Spent:
        if isinstance(event, TurnStarted | Extended):
            return Spent()
        if not isinstance(event, Answered | AttemptFailed | UsageReported) or not event.usage:
            return own
        usage, price = event.usage, state.route and state.route.price
        tokens = usage.input + usage.output - usage.cache_read * (1 - self.cache_read_weight)
        usd = price.of(usage, long_cache=state.call.cache_ttl == "1h") if price else 0
        return evolve(own, tokens=own.tokens + tokens, usd=own.usd + usd)

    def before_request(self, own: Spent, at: BeforeRequest) -> Some[BeforeRequestVerdict]:
        step = at.state.turn.step
        if 0 < self.max_steps < step:
            return self._cut_short()
        wrap_up = Remind(_WRAP_UP) if step == self.max_steps else Pass()
        if self.max_cost and at.state.route and at.state.route.price is None:
            return End("budget", f"The price of {at.state.route.model} is unknown, so its cost cannot be capped.")
        match self._overspent(own), at.reply:
            case End(detail=detail), None:
                return Ask(AskUser(f"{detail} Spend as much again?", (_GO_ON, "Stop")))
            case End(), UserSaid(text) if isinstance(at.asked, AskUser) and text == at.asked.options[0]:
                return Extended(), wrap_up
            case End() as verdict, _:
                return verdict
            case _:
                return wrap_up

    def request_failed(self, own: Spent, at: RequestFailed) -> Pass | End:
        return self._overspent(own)

    def spending(self, own: Spent, at: Spending) -> Pass | End:
        return self._overspent(own)

    def stopping(self, own: Spent, at: Stopping) -> Pass | End:
        """The model was told to stop, so its answer is a summary and not a claim to have finished."""
        return self._cut_short() if 0 < self.max_steps <= at.state.turn.step else Pass()

    def _cut_short(self) -> End:
        steps = "1 step" if self.max_steps == 1 else f"{self.max_steps} steps"
        return End("max_steps", f"The work was cut short by the limit of {steps} (--max-steps).")

    def _overspent(self, own: Spent) -> Pass | End:
        if 0 < self.max_turn_tokens <= own.tokens:
            limit = f"{self.max_turn_tokens:,} (--max-turn-tokens)"
            return End("budget", f"The turn has used {own.tokens:,.0f} tokens, and its limit is {limit}.")
        if 0 < self.max_cost <= own.usd:
            return End("budget", f"The turn has cost ${own.usd:.4g}, and its limit is ${self.max_cost:g} (--max-cost).")
        return Pass()
