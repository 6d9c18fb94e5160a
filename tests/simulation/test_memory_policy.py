from attrs import frozen

from fc_core.policies import default_policies
from fc_core.policies.memory import MemoriesShown, Memory
from fc_core.policy import Policy
from fc_core.testing import simulate


def test_recall_keeps_every_invariant_and_shows_each_memory_once():
    histories = set()

    @frozen
    class Spy(Policy):
        name = "spy"

        def fold(self, own, event, state):
            if isinstance(event, MemoriesShown):
                histories.add(own := (*(own or ()), *event.names))
            return own

    simulate(default_policies([Memory(has_any=True), Spy()]), seeds=25)
    assert {len(names) for names in histories} == {1, 2, 3}
    assert all(len(set(names)) == len(names) for names in histories)
