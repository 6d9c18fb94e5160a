"""Runs many schedules: python tests/simulation/long_run.py --seeds 100000 --processes 4"""

import argparse
import sys
import time
from multiprocessing import Pool

from fc_core.testing import Report, Violation, simulate

CHUNK = 500


def run(seeds):
    """Goes on after a failure, so that one run shows them all."""
    report, failures = Report(), []
    for seed in seeds:
        try:
            report += simulate(seeds=[seed])
        except Violation as violation:
            failures.append(str(violation))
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
    with Pool(options.processes) as pool:
        for report, failures in pool.imap(run, chunks):
            total, failed = total + report, failed + len(failures)
            progress = f"{total.schedules:,} passed, {failed:,} failed, {time.monotonic() - began:.0f} s"
            print(*failures, progress, sep="\n", flush=True)
    print(total)
    print("Never ran:", ", ".join(total.missed) or "none")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
