"""How costs grow with a session, a fleet and a repository: python tests/bench/scaling.py [PART...]"""

import gc
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent))

import trio
from loop_overhead import fc_agent, measure
from reading_server import ReadingServer, make_files

from fc_agent import FileStore, open_harness
from fc_agent.workspace.mutations import MutationTracker
from fc_core import step
from fc_core.config import Route
from fc_core.policies import Access, default_policies
from fc_core.policies.context.compaction import Compaction
from fc_core.policies.context.pruning import Pruning
from fc_core.testing import ScriptedHost, call

HUGE = 10**12


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def folder(root, name):
    (root / name).mkdir(exist_ok=True)
    return root / name


def in_turns(measures, rounds):
    """The median of each. They take turns, so that a slow spell of the machine falls on all of them."""
    return map(median, zip(*([each() for each in measures] for _ in range(rounds)), strict=True))


def cold_start(workspace):
    return measure(fc_agent(), 0, workspace).start_s


def resumed_start(workspace, home):
    """On a copy, so that each resume finds the same journal."""
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(home, copy, dirs_exist_ok=True)
        os.sync()
        return measure(fc_agent("--continue"), 0, workspace, copy).start_s


def sessions(root):
    empty, full = folder(root, "empty"), folder(root, "full")
    make_files(full, 2000)
    print(f"First request: {measure(fc_agent(), 0, empty).sizes[0]:,} bytes")
    for steps in (1000, 2000):
        home = folder(root, f"home{steps}")
        conversation = measure(fc_agent(), steps, full, home).sizes[-1]
        (journal,) = home.glob("sessions/*/journal.jsonl")
        ratio = journal.stat().st_size / conversation
        program = [fc_agent()("", "")[0], "replay", journal]
        replayed = timed(lambda program=program: subprocess.run(program, check=True, capture_output=True))
        cold, resumed = in_turns([partial(cold_start, empty), partial(resumed_start, full, home)], 21)
        print(
            f"{steps:,} steps: the journal is {ratio:.2f}x the conversation, resumes in {resumed:.2f} s "
            f"({resumed / cold:.2f}x the cold start) and replays in {replayed:.2f} s"
        )


def steps(root):
    policies = default_policies([Pruning(budget_chars=HUGE), Compaction(at_tokens=HUGE)])
    host = ScriptedHost(policies, route=Route("p", "openai-chat", "m", window=HUGE), workspace="/w")
    host.send("Go.")
    measures = []
    for size in (100, 10_000):
        while len(host.state.transcript.messages) < size:
            before, first, number = host.state, len(host.records), len(host.requests)
            reading = call("read", f"call_{number}", file_path=f"f{number}")
            host.play([reading], lambda call: call.id * 200, lambda request: Access(reads=("/w/f",)))
            host.requests[:] = [None] * len(host.requests)  # Each holds its own copy of the history.
            host.effects.clear()

        def one_step(state=before, records=host.records[first:]):
            for record in records:
                state = step(state, record.input).state

        measures.append(partial(timed, one_step))
    few, many = (seconds * 1e6 for seconds in in_turns(measures, 1000))
    print(f"`step`, for a whole step: {few:.0f} µs at 100 messages, {many:.0f} µs at 10,000 ({many / few:.2f}x)")


def fleet(root, count=1000):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    def resident_mb():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    async def one_turn(agent):
        assert (await agent.run("Go.")).stop_reason == "completed"

    async def main(server):
        settings, environ = {"base_url": server.url, "model": "bench"}, {"FC_AGENT_HOME": str(root / "home")}
        async with open_harness(settings, store=FileStore(root / "sessions"), environ=environ) as harness:
            await one_turn(await harness.create(folder(root, "empty")))
            gc.collect()
            before, began = resident_mb(), time.perf_counter()
            agents = [await harness.create(root / "empty") for _ in range(count)]
            created = time.perf_counter()
            async with trio.open_nursery() as nursery:
                for agent in agents:
                    nursery.start_soon(one_turn, agent)
            each = (resident_mb() - before) / count
            print(f"{count:,} agents: {each:.2f} MB each, made in {created - began:.1f} s;", end=" ")
            print(f"one turn each, all at once, in {time.perf_counter() - created:.1f} s", end=" ")
            print(f"over {server.connections} connections")

    with ReadingServer(0) as server:
        trio.run(main, server)


def repository(root):
    big = folder(root, "big")
    for number in range(100_000):
        (folder(big, f"d{number // 100}") / f"f{number}.txt").write_text(f"{number}\n")

    def git(*arguments):
        identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0")
        subprocess.run(["git", *identity, *arguments], cwd=big, check=True, capture_output=True)

    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        git(*arguments)
    empty, full = in_turns([partial(cold_start, folder(root, "empty")), partial(cold_start, big)], 11)
    print(f"100,000 files: cold start {full:.2f} s ({full / empty:.2f}x an empty workspace's)")

    async def track():
        tracker, costs, statuses = MutationTracker(big), [], []
        for number in range(8):
            began = time.perf_counter()
            mark = await tracker.before()
            (big / "d0" / "f0.txt").write_text(f"changed {number}")
            assert [touch.path for touch in await tracker.after(mark)] == ["d0/f0.txt"]
            costs.append(time.perf_counter() - began)
            statuses.append(timed(lambda: git("status")))
        cost, status = median(costs[1:]), median(statuses[1:])
        print(f"Tracking adds {cost:.2f} s a command ({cost / status:.2f}x `git status`); {costs[0]:.2f} s the first")

    trio.run(track)


PARTS = {part.__name__: part for part in (sessions, steps, fleet, repository)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch))
