"""What the loop costs: python tests/bench/loop_overhead.py [--rivals PYTHON]. docs/performance.md has the method."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parent))

from reading_server import ReadingServer, make_files

CONTENDERS = Path(__file__).parent / "contenders"
LIFTED = ("CONTEXT_WINDOW", "TOOL_RESULT_BUDGET_CHARS", "COMPACT_AT_TOKENS", "MAX_TURN_TOKENS")
QUIET = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "PYDANTIC_AI_NO_BANNER": "1"}


class Run(NamedTuple):
    start_s: float
    gap_s: float
    """The median over the last tenth of the steps."""
    peak_mb: float
    sizes: list[int]


def fc_agent(*options):
    program = str(Path(sys.executable).with_name("fc-agent"))
    return lambda url, home: [program, "run", "--base-url", url, "--model", "bench", *options, "Go."]


def script(python, name):
    return lambda url, home: [python, str(CONTENDERS / name), url, str(home)]


def measure(command, steps, workspace, home=None):
    with tempfile.TemporaryDirectory() as scratch, ReadingServer(steps) as server:
        home = home or scratch
        env = {"PATH": os.environ["PATH"], "HOME": scratch, "FC_AGENT_HOME": str(home), **QUIET}
        env |= {f"FC_AGENT_{name}": str(10**12) for name in LIFTED}
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        began = time.perf_counter()
        process = subprocess.Popen(command(server.url, home), cwd=workspace, env=env, **silent)
        _, status, resources = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode or len(server.sizes) != steps + 1:
        raise SystemExit(f"{process.args} exited with {process.returncode} after {len(server.sizes)} requests.")
    gap_s = median(server.gaps[-max(steps // 10, 1) :]) if steps else 0
    return Run(server.arrivals[0] - began, gap_s, resources.ru_maxrss / 1024, server.sizes)


def figures(contenders, rounds, empty, full):
    """The contenders take turns, so that a slow spell of the machine falls on all of them."""
    runs = {(name, steps): [] for name in contenders for steps in (0, 200, 1000)}
    for steps, workspace, repeats in ((0, empty, 3 * rounds), (200, full, 3 * rounds), (1000, full, rounds)):
        for _ in range(repeats):
            for name, command in contenders.items():
                runs[name, steps].append(measure(command, steps, workspace))
    return {
        name: (
            median(run.start_s for run in runs[name, 0]),
            *(median(run.gap_s for run in runs[name, steps]) * 1000 for steps in (200, 1000)),
            median(run.peak_mb for run in runs[name, 1000]),
        )
        for name in contenders
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rivals", metavar="PYTHON", help="of an environment with pydantic-ai and LangGraph")
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as full:
        make_files(Path(full), 1000)
        rows = figures({"floor": script(sys.executable, "floor.py"), "fc-agent": fc_agent()}, given.rounds, empty, full)
        if given.rivals:
            rivals = {"pydantic-ai": "with_pydantic_ai.py", "LangGraph": "with_langgraph.py"}
            rows |= figures({name: script(given.rivals, file) for name, file in rivals.items()}, 1, empty, full)
    print("| | Cold start | Gap at 200 steps | Gap at 1,000 | Peak memory at 1,000 |\n|---|---|---|---|---|")
    for name, row in rows.items():
        units = zip(row, rows["floor"], ("s", "ms", "ms"), strict=False)
        cells = [f"{value:.3g} {unit} ({value / floor:.2f}x)" for value, floor, unit in units]
        print(f"| {name} | {' | '.join(cells)} | {row[3]:.0f} MB |")


if __name__ == "__main__":
    main()
