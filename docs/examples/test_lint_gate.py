"""A stop gate and its properties. Run them with `pytest test_lint_gate.py`."""

from attrs import frozen
from hypothesis import given

from fc_core import Policy
from fc_core.events import Continued, TurnStarted
from fc_core.payloads import Reply, Request
from fc_core.policies import default_policies
from fc_core.testing import simulate, turns
from fc_core.testing.strategies import stories
from fc_core.verdicts import Ask, Continue, End, Pass


@frozen
class RunLinter(Request):
    type = "example/run_linter"


@frozen
class Linted(Reply):
    type = "example/linted"
    clean: bool


@frozen
class LintGate(Policy[int]):
    """A turn that changed files completes only if the linter is content. Its state counts the repairs."""

    name = "lint"
    max_rounds: int = 2

    def initial(self):
        return 0

    def fold(self, own, event, state):
        return 0 if isinstance(event, TurnStarted) else own + (event == Continued(self.name))

    def stopping(self, own, at):
        if at.reply is None:
            return Ask(RunLinter()) if at.state.turn.files_changed else Pass()
        if at.reply == Linted(clean=True):
            return Pass()
        return Continue("Fix the lint.") if own < self.max_rounds else End("unverified", "The lint is not clean.")


REPLIES = {RunLinter: [Linted(clean=True), Linted(clean=False)]}


@given(stories([LintGate()], replies=REPLIES))
def test_changed_files_complete_only_when_clean(story):
    for turn in story.turns:
        if turn.result.stop_reason == "completed" and turn.result.files_changed:
            assert turn.replies_to(RunLinter)[-1:] == [Linted(clean=True)]


def at_most_two_repairs(records, state):
    for turn in turns(records):
        assert turn.seen(Continued).count(Continued("lint")) <= 2


def test_the_gate_among_the_built_in_policies():
    report = simulate(default_policies([LintGate()]), seeds=15, moves=60, replies=REPLIES, check=at_most_two_repairs)
    assert report.acted["lint"]["Continue"] > 0
