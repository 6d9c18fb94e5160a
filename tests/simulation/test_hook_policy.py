import pytest
from attrs import evolve, frozen

from fc_core import events as e
from fc_core.outcomes import ToolDone
from fc_core.policies import default_policies
from fc_core.policies.hooks import EVENTS, RunHooks
from fc_core.policy import Policy
from fc_core.testing import simulate
from fc_core.testing._world import EVERY_HOOK

RUN_BY_THE_SHELL = {"PermissionRequest", "Notification", "SessionEnd"}
OF_SUBAGENTS = {"SubagentStart", "SubagentStop"}
OF_MAIN_AGENTS = {"SessionStart", "UserPromptSubmit", "TurnStart", "Stop", "TurnEnd"}


@pytest.mark.parametrize("in_subagent", [False, True])
def test_hooks_keep_every_invariant_and_fire_where_they_belong(in_subagent):
    fired = set()

    @frozen
    class Spy(Policy):
        name = "spy"

        def fold(self, own, event, state):
            if isinstance(event, e.Asked) and isinstance(event.request, RunHooks):
                fired.add(event.request.event)

    policies = default_policies([evolve(EVERY_HOOK, in_subagent=in_subagent, max_stop_blocks=1), Spy()])
    simulate(policies, seeds=30)
    simulate(
        policies, 15, moves=80, chaos=False, run_tool=lambda call, dice: ToolDone("So.", is_error=dice.chance(0.5))
    )
    assert fired == set(EVENTS) - RUN_BY_THE_SHELL - (OF_MAIN_AGENTS if in_subagent else OF_SUBAGENTS)
