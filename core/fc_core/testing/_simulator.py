"""Runs many seeded schedules over a set of policies."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from attrs import frozen

from fc_core.config import Change
from fc_core.events import StopReason
from fc_core.messages import ToolCall
from fc_core.payloads import Reply, Request
from fc_core.policies import default_policies
from fc_core.policy import Policy
from fc_core.testing import _branches, _world
from fc_core.testing._chaos import Chaos, Witness
from fc_core.testing._dice import Dice
from fc_core.testing._schedule import Schedule, Setup


@frozen
class Report:
    """What the schedules covered. Reports add up."""

    schedules: int = 0
    inputs: int = 0
    branches: Mapping[str, int] = dict.fromkeys(_branches.NAMES, 0)
    """How often each rare branch ran."""

    @property
    def missed(self) -> list[str]:
        return [name for name, count in self.branches.items() if not count]

    def __add__(self, other: "Report") -> "Report":
        branches = {name: count + other.branches[name] for name, count in self.branches.items()}
        return Report(self.schedules + other.schedules, self.inputs + other.inputs, branches)

    def __str__(self) -> str:
        rows = [f"{count:>9,}  {name}" for name, count in sorted(self.branches.items())]
        return "\n".join([f"{self.schedules:,} schedules, {self.inputs:,} inputs", *rows])


def simulate(
    policies: Sequence[Policy[Any]] | None = None,
    seeds: int | Iterable[int] = 200,
    *,
    config: Change = Change(),  # noqa: B008 (frozen)
    replies: Mapping[type[Request], Callable[[Any, Dice], Reply]] | None = None,
    run_tool: Callable[[ToolCall, Dice], Reply] = _world.run_tool,
    tasks: Sequence[Request] = (),
    moves: int = 24,
    chaos: bool = True,
    endings: tuple[StopReason, ...] = ("completed",),
    may_raise: Collection[str] = (),
) -> Report:
    """Run one schedule a seed, and raise `Violation` at the first that breaks an invariant.

    `policies` defaults to the built-in ones. `config` fixes parts of the first configuration, such as the tools.
    `replies` answers your own request types, and `tasks` adds maintenance tasks. `chaos` puts a policy in front that
    gives every verdict. `endings` are the ways in which the last, undisturbed turn may end, and `may_raise` names the
    policies whose exceptions are meant.
    """
    setup = Setup(
        policies=(*([Chaos()] if chaos else []), *(default_policies() if policies is None else policies), Witness()),
        config=config,
        replies={**_world.REPLIES, **(replies or {})},
        run_tool=run_tool,
        tasks=(*_world.TASKS, *tasks),
        moves=moves,
        endings=endings,
        # Listeners raises to end a turn whose plugin gave no answer.
        may_raise=(Chaos.name, "listeners", *may_raise),
    )
    counts: Counter[str] = Counter()
    for seed in range(seeds) if isinstance(seeds, int) else seeds:
        Schedule(setup, seed, counts).run()
        counts["schedules"] += 1
    return Report(counts["schedules"], counts["inputs"], {name: counts[name] for name in _branches.NAMES})
