"""Runs many schedules: python tests/simulation/long_run.py --seeds 100000 --processes 4"""

import argparse
import gc
import sys
import time
from multiprocessing import Pool

from attrs import evolve

from fc_core.config import Change, Route
from fc_core.outcomes import ToolDone
from fc_core.policies import Compaction, Health, Limits, Pruning, Redirection, Verify, default_policies
from fc_core.policies.gates.jobs import JobGate
from fc_core.policies.gates.syntax import Syntax
from fc_core.policies.listeners import Listeners
from fc_core.policies.memory import Memory
from fc_core.testing import Report, Violation, _world, simulate

CHUNK = 500


def run_tool(call, dice):
    """Some results start a job, or load something that a compaction has to restate."""
    done = _world.run_tool(call, dice)
    details = dice.pick(({"job": "j1", "running": True}, {"restate": "skill a"}))
    return evolve(done, details=details) if isinstance(done, ToolDone) and dice.chance(0.4) else done


def with_policies(*policies, **how):
    return {"policies": default_policies(policies), "run_tool": run_tool, **how}


# Many policies are silent with their default settings, or in so short a session. The seeds take turns with these.
# Their number has no factor in common with those of the simulator's own rotations, which are 3 and 7.
SETUPS = (
    {},
    with_policies(Syntax(suffixes=(".py",)), JobGate(headless=True), Verify(command="make", always=True), moves=48),
    with_policies(_world.EVERY_HOOK, Memory(has_any=True), Listeners({"before_tool": ("p",), "stopping": ("p",)})),
    {},
    with_policies(
        Pruning(budget_chars=500),
        Compaction(pruned_share=0.9),
        Health(repeat_warn=3, repeat_stop=5, oscillation_warn=1, no_progress_warn=1, no_progress_remind=1),
        Redirection(enabled=True),
        Limits(max_steps=6),
        config=Change(route=Route("simulated", "anthropic", "model", window=6_000), mode="danger"),
        endings=("completed", "stuck"),
        chaos=False,
        moves=64,
    ),
)


def run(seeds):
    """Goes on after a failure, so that one run shows them all."""
    report, failures = Report(), []
    for seed in seeds:
        try:
            report += simulate(seeds=[seed], **SETUPS[seed % len(SETUPS)])
        except Violation as violation:
            failures.append(f"{violation}\nTo repeat it here: --first {seed} --seeds 1")
    return report, failures


def main():
    parser = argparse.ArgumentParser(description="Simulate the built-in policies.")
    parser.add_argument("--seeds", type=int, default=100_000, help="how many schedules")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    if options.seeds < 1 or options.processes < 1:
        parser.error("--seeds and --processes must be at least 1")

    seeds = range(options.first, options.first + options.seeds)
    chunks = [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
    total, failed, began = Report(), 0, time.monotonic()
    with Pool(options.processes, gc.set_threshold, (100_000,)) as pool:
        for report, failures in pool.imap(run, chunks):
            total, failed = total + report, failed + len(failures)
            progress = f"{total.schedules:,} passed, {failed:,} failed, {time.monotonic() - began:.0f} s"
            print(*failures, progress, sep="\n", flush=True)
    print(total)
    print("Never acted:", ", ".join(name for name, verdicts in total.acted.items() if not verdicts) or "none")
    print("Never ran:", ", ".join(total.missed) or "none")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
