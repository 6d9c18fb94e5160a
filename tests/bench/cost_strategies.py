"""What one script costs with our policies, and with each of the ways that they are compared with."""

from statistics import fmean

from attrs import evolve, frozen

from bench.prefix_cache import Bill, Sent, bills_with_foresight, prefixes
from bench.scripted_session import Session
from fc_core.events import Invalidated
from fc_core.messages import AssistantMessage, ToolResult
from fc_core.policies import default_policies
from fc_core.policies.context.cache_watch import CacheMissed
from fc_core.wire import Codec

OURS = "fc-agent"
FLOOR = "Dropped in batches, no summary"
"""No baseline: it treats the cache as we do, but keeps no trace of what it drops. The gap is what remembering costs."""


@frozen
class Figures:
    bills: list[Bill]
    kept: float
    """Tokens of whole results in the average step's request."""
    summaries: int = 0
    prunes: int = 0
    unexplained: int = 0

    @property
    def cost(self):
        return sum(bill.cost for bill in self.bills)

    @property
    def hit_rate(self):
        return sum(bill.read for bill in self.bills) / sum(bill.input for bill in self.bills)

    @property
    def request_tokens(self):
        return fmean(bill.input for bill in self.bills)


def compare(script, policies=None):
    policies = policies or default_policies()
    mine = ours(script, policies)
    history = Session.played(script, _without(policies, "pruning", "compaction", "todo_gate"))
    sliding, jumping = (_widest(history, mine.kept, starts) for starts in (_sliding, _jumping))
    return {
        OURS: mine,
        "No caching": evolve(mine, bills=[Bill(bill.input, output=bill.output) for bill in mine.bills]),
        "Todos in the system prompt": _todos_in_system(script, policies),
        "Window, old results masked": _window(history, sliding, _masked),
        "Window, old steps dropped": _window(history, sliding, _dropped),
        FLOOR: _window(history, jumping, _dropped),
    }


def ours(script, policies):
    return _figures(Session.played(script, policies))


def _figures(session):
    prunes = sum(event.cause == "prune" for event in session.host.seen(Invalidated))
    unexplained = max(len(session.unexplained), len(session.host.seen(CacheMissed)))
    return Figures(session.bills, fmean(session.kept), len(session.summaries), prunes, unexplained)


def _without(policies, *names):
    assert set(names) <= {policy.name for policy in policies}
    return [policy for policy in policies if policy.name not in names]


def _todos_in_system(script, policies):
    """It needs no reminders, and it prunes for free whenever the list changes."""
    session = Session.played(script, _without(policies, "todo_gate"), todos_in_system=True)
    return evolve(_figures(session), bills=bills_with_foresight(session.sent))


def _sliding(steps, width):
    """For each step, the oldest step whose results it still sees."""
    return [max(step - width, 0) for step in range(steps)]


def _jumping(steps, width):
    """A full window is cut to a fifth."""
    stride = max(width * 4 // 5, 1)
    return [-(-start // stride) * stride for start in _sliding(steps, width)]


def _widest(history, kept, starts):
    """The widest window that keeps no more than `kept`. Rounding down favours the window."""
    steps = len(history.kept)
    windows = (starts(steps, width) for width in range(steps, 0, -1))
    return next(window for window in windows if _kept_by(history, window) <= kept)


def _kept_by(history, window):
    return fmean(total - history.kept[start] for total, start in zip(history.kept, window, strict=True))


def _window(history, window, shorten):
    codec, session, requests = Codec(), [], history.host.requests
    old, cut = (), 0
    for request, sent, start in zip(requests, history.sent, window, strict=True):
        previous, cut = cut, len(requests[start].messages)
        old += shorten(request.messages[previous:cut])
        body = codec.encode(evolve(request, messages=old + request.messages[cut:])).body
        session.append(Sent(prefixes(body), sent.at, sent.output))
    return Figures(bills_with_foresight(session), _kept_by(history, window))


def _masked(messages):
    return tuple(evolve(each, output="[Removed.]") if isinstance(each, ToolResult) else each for each in messages)


def _dropped(messages):
    return tuple(each for each in messages if not isinstance(each, ToolResult | AssistantMessage))
