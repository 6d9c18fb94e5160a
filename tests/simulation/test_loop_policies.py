from fc_core.config import Change, ToolSpec
from fc_core.events import TurnEnded
from fc_core.outcomes import ToolDone
from fc_core.policies import default_policies
from fc_core.policies.loops.health import Health
from fc_core.policies.loops.notes import LoopWarned, Redirected, RedirectSkipped
from fc_core.policies.loops.redirection import Redirection
from fc_core.policy import Policy
from fc_core.testing import simulate


def test_the_invariants_hold_when_every_hiccup_counts_as_a_loop():
    reached = set()

    class Tally(Policy):
        name = "tally"

        def fold(self, own, event, state):
            match event:
                case LoopWarned() | RedirectSkipped():
                    reached.add(event.reason)
                case Redirected():
                    reached.add("redirected")
                case TurnEnded():
                    reached.add(event.stop_reason)

    touchy = Health(repeat_warn=3, repeat_stop=5, oscillation_warn=1, no_progress_warn=1, no_progress_remind=1)
    policies = default_policies([touchy, Redirection(enabled=True, min_steps_apart=20), Tally()])
    simulate(
        policies,
        seeds=50,
        moves=100,
        chaos=False,
        config=Change(mode="danger", tools=(ToolSpec("read", "Reads.", {"type": "object"}, read_only=True),)),
        run_tool=lambda call, dice: ToolDone(dice.pick(("this", "that"))),
        endings=("completed", "stuck"),
    )
    assert reached >= {"repeated_identical_tool", "no_progress", "redirected", "unparseable", "debounced", "stuck"}
