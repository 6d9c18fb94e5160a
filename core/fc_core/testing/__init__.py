"""Tools for testing policies and hosts, with no model, clock or disk.

`fc_core.testing.strategies` needs Hypothesis, so it is not imported here.
"""

from fc_core.testing._checker import Checker, check_journal
from fc_core.testing._conformance import Trial, check_host
from fc_core.testing._dice import Dice
from fc_core.testing._invariants import Violation
from fc_core.testing._scripted_host import ScriptedHost, answer, call
from fc_core.testing._simulator import Report, simulate
from fc_core.testing._turns import TurnLog, turns

__all__ = [
    "Checker",
    "Dice",
    "Report",
    "ScriptedHost",
    "Trial",
    "TurnLog",
    "Violation",
    "answer",
    "call",
    "check_host",
    "check_journal",
    "simulate",
    "turns",
]
