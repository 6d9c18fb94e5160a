"""The cost benchmark, on shorter sessions. Nothing in it is timed."""

from bench.cost_strategies import FLOOR, OURS, compare, ours
from bench.scripted_session import ROUTE, Script, Session
from fc_core.events import Reminded
from fc_core.policies import default_policies


def test_the_defaults_cost_least_and_miss_only_for_a_reason():
    run = compare(Script(4000, 90))
    mine = run.pop(OURS)
    del run[FLOOR]
    assert mine.summaries + mine.prunes > 0
    assert mine.unexplained == 0
    assert mine.cost < min(figures.cost for figures in run.values())
    assert 0.9 * mine.kept < run["Window, old steps dropped"].kept <= mine.kept


def test_reminders_and_a_resume_keep_the_cache_and_an_idle_gap_loses_it():
    script = Script(1000, 45)
    session = Session.played(script, default_policies())
    assert "todo_gate" in {event.source for event in session.host.seen(Reminded)}
    assert [step for step, bill in enumerate(session.bills) if not bill.read] == [0, script.turns()[2][0]]


def test_a_broken_cache_is_reported(monkeypatch):
    monkeypatch.setitem(ROUTE.quirks, "cache_breakpoints", False)
    assert ours(Script(1000, 30), default_policies()).unexplained == 28  # All but the first and the one after the gap.
