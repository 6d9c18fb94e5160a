"""The garbage collector, among hundreds of agents. It is the whole process's, so this gets a process of its own."""

import json
import subprocess
import sys

CROWD = """
import gc, json, sys, weakref, trio
from fc_agent import open_harness

class Knot:
    def __init__(self):
        self.itself = self

async def model(request, attempt):
    raise AssertionError("No turn is taken.")

async def main():
    full, seen = [], {}
    gc.set_threshold(700, 10, 7)
    gc.callbacks.append(lambda phase, info: full.append(1) if (phase, info["generation"]) == ("stop", 2) else None)
    settings = {"profile": "bare", "provider": "p", "model": "m"}
    async with open_harness(settings, providers={"p": model}) as harness:
        for _ in range(260):
            await harness.create()
        full.clear()
        for _ in range(340):
            await harness.create()
        seen["full collections while it grows"] = len(full)

        knot = Knot()
        gc.collect(1)
        old_garbage, knot = weakref.ref(knot), None
        for _ in range(100):
            knots = [Knot() for _ in range(50_000)]
            if old_garbage() is None:
                break
        seen["old garbage is freed"] = old_garbage() is None
    print(json.dumps({**seen, "thresholds afterwards": gc.get_threshold(), "callbacks": len(gc.callbacks)}))

trio.run(main)
"""


def test_full_collections_wait_for_garbage_and_the_hosts_thresholds_come_back(tmp_path):
    env = {"HOME": str(tmp_path), "FC_AGENT_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", CROWD], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen.pop("thresholds afterwards") in ([700, 10, 7], [700, 10, 0])  # Some Pythons have no third.
    assert seen == {"full collections while it grows": 0, "old garbage is freed": True, "callbacks": 1}
