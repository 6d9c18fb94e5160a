"""How long a model has slept between polls that brought no news."""

import re
from typing import NamedTuple

_SLEEPS = re.compile(r"(?:^|[;&|({\n]|\b(?:do|then|else) )[ \t]*sleep +(\d{1,9}(?:\.\d*)?|\.\d+)([smh]?)\b")
_STARTS_IN_BACKGROUND = re.compile(r"(?<![&>|])&[ \t]*(?:\n|sleep\b)")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3_600}
_LEAST_POLL_S = 15
"""Each sleep counts as at least this. A poll costs a request too, and sleeps of a millisecond would never add up."""


class Wait(NamedTuple):
    polls: int = 0
    slept_s: float = 0.0
    counted_s: int = 0
    is_poll_due: bool = False
    """The last step only slept, so the next one is its poll."""

    def after(self, slept_s: float, *, is_poll_due: bool) -> "Wait":
        counted_s = max(round(slept_s), _LEAST_POLL_S) if slept_s else 0
        return Wait(self.polls + (slept_s > 0), self.slept_s + slept_s, self.counted_s + counted_s, is_poll_due)


def seconds_slept(command: str) -> float:
    """As the command says: a policy has no clock. `serve & sleep 2; curl` is an attempt, not a wait."""
    if "sleep" not in command or _STARTS_IN_BACKGROUND.search(command):
        return 0.0
    return sum(float(amount) * _UNITS[unit] for amount, unit in _SLEEPS.findall(command))
