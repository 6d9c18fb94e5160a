"""Time and history for each step of a session on Temporal, with a model that answers at once."""

import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from support.provider import Provider, call
from support.temporal_cluster import Cluster, dev_server

STEPS = 30


def main():
    asked_at = []

    def script(request):
        asked_at.append(time.monotonic())
        return call("read", file_path=f"{len(asked_at)}.txt") if len(asked_at) <= STEPS else "Done."

    with tempfile.TemporaryDirectory() as folder, dev_server(Path(folder)) as address:
        with Cluster(Path(folder), address) as cluster, Provider(script) as provider:
            for number in range(1, STEPS + 1):
                cluster.cli.write(f"{number}.txt", f"File {number}\n")
            cluster.start_worker()
            finished = cluster.follow(provider, cluster.cli.workspace, "--mode", "danger", "Read them.")
            (history,) = cluster.histories(finished.result["session_id"])
        assert finished.returncode == 0 and len(asked_at) == STEPS + 1
    step_s = statistics.median(later - earlier for earlier, later in pairwise(asked_at))
    print(f"{step_s * 1000:.0f} ms (median) and {len(history.events) / STEPS:.0f} history events a step")


if __name__ == "__main__":
    main()
