"""What a step costs with each tool: python tests/bench/tool_steps.py [--pi PROGRAM] [STEP...]

docs/performance.md has the method.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parent))

from loop_overhead import LIFTED, fc_agent
from reading_server import ReadingServer, make_files, reply_frames

MODES = ("danger", "auto")
NOTES = "notes-of-{who}.txt"
PACE_S = 0.01
"""Between the pieces of a paced reply: 100 tokens a second."""
SETTLE_S = 0.01
"""Before each reply, so that nobody is timed while the one before is still busy."""


class Step(NamedTuple):
    tool: str
    arguments: Callable[[int], dict]
    """As fc-agent spells them, for the call of this number."""
    proof: str
    """What the result must hold, so that a quick failure is not taken for a quick step."""
    bare: Callable[[int], list[str]] | None = None
    is_paced: bool = False


def command(text, proof):
    return Step("bash", lambda n: {"command": text(n)}, proof, lambda n: ["bash", "-c", text(n)])


def pattern(number):
    """Never the same twice, or the agent would be told that it is going in circles."""
    return f"def makedirs|def makedirs_{number}"


def edit(number):
    return {"file_path": NOTES, "old_string": f"version {number}.", "new_string": f"version {number + 1}."}


STEPS = {
    "read": Step("read", lambda n: {"file_path": f"f{n}.txt"}, "line of file"),
    "paced": Step("read", lambda n: {"file_path": f"f{99 - n}.txt"}, "line of file", is_paced=True),
    "edit": Step("edit", edit, "notes-of-"),
    "bash-read": command(lambda n: f"head -n 5 f{n}.txt", "line of file"),
    "bash-change": command(lambda n: f"echo {n} >> log.txt && echo appended", "appended"),
    "grep": Step("grep", lambda n: {"pattern": pattern(n)}, "os.py", lambda n: ["rg", "-n", pattern(n), "."]),
}


def as_pi_spells(arguments):
    if "old_string" in arguments:
        edits = [{"oldText": arguments["old_string"], "newText": arguments["new_string"]}]
        return {"path": arguments["file_path"], "edits": edits}
    return {"path": arguments["file_path"]} if "file_path" in arguments else arguments


def pi(program):
    def argv(url, home):
        provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "none"}
        provider["models"] = [{"id": "bench", "contextWindow": 10**9}]
        (home / ".pi/agent").mkdir(parents=True)
        (home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"bench": provider}}))
        return [program, "--model", "bench/bench", "--tools", "read,edit,write,bash,grep", "--print", "Go."]

    return argv


class HeldServer(ReadingServer):
    """Holds each request until it is told what to answer, so that several agents can take turns step by step."""

    def __init__(self, writing_s):
        super().__init__(0)
        self._writing_s = writing_s
        self._arrived = threading.Semaphore(0)

    def answer(self, connection, step, request):
        self._held = connection, step, request
        self._arrived.release()

    def wait(self):
        if not self._arrived.acquire(timeout=60):
            raise SystemExit(f"No request came after the first {len(self.sizes)}.")

    def reply(self, call, is_paced=False):
        """Returns when the model's last token went out. What follows it is sent at once, as providers do."""
        connection, step, request = self._held
        frames = reply_frames(step, call, len(request))
        while is_paced and len(frames) > 4:
            connection.sendall(frames.pop(0))
            time.sleep(PACE_S)
        if self._writing_s:  # The last four frames end the reply.
            connection.sendall(b"".join(frames[:-4]))
            del frames[:-4]
            time.sleep(self._writing_s)
        sent = time.perf_counter()
        connection.sendall(b"".join(frames))
        return sent

    def gap(self, call, proof, is_paced=False):
        sent = self.reply(call, is_paced)
        self.wait()
        result = json.loads(self._held[2])["messages"][-1]
        if result["role"] != "tool" or proof not in str(result["content"]):
            raise SystemExit(f"{call} gave {result}.")
        return self.arrivals[-1] - sent


class Contender:
    def __init__(self, who, argv, workspace, home, writing_s=0):
        self._who, self._server = who, HeldServer(writing_s).__enter__()
        (workspace / NOTES.format(who=who)).write_text("version 0.\n" + "A line of the notes.\n" * 100)
        home.mkdir()
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "FC_AGENT_HOME": str(home / "fc"), "PI_OFFLINE": "1"}
        env |= {f"FC_AGENT_{name}": str(10**12) for name in LIFTED}
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._process = subprocess.Popen(argv(self._server.url, home), cwd=workspace, env=env, **silent)

    def begin(self):
        self._server.wait()
        self._server.gap(("read", self._spell({"file_path": NOTES})), "version")  # An edit needs a read first.

    def time(self, step, number):
        return self._server.gap((step.tool, self._spell(step.arguments(number))), step.proof, step.is_paced)

    def _spell(self, arguments):
        arguments = {name: value.replace("{who}", self._who) for name, value in arguments.items()}
        return as_pi_spells(arguments) if self._who == "pi" else arguments

    def close(self):
        self._process.terminate()
        self._process.wait()
        self._server.__exit__()


def time_bare(argv, workspace):
    began = time.perf_counter()
    subprocess.run(argv, cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - began


def commit_all(folder):
    identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def make_repository(folder, many_files):
    if many_files:
        for number in range(many_files):
            (folder / f"d{number // 100}").mkdir(parents=True, exist_ok=True)
            (folder / f"d{number // 100}/f{number}.txt").write_text(f"{number}\n")
    else:
        left_out = shutil.ignore_patterns("site-packages", "__pycache__", "lib-dynload", "config-*")
        shutil.copytree(sysconfig.get_path("stdlib"), folder, ignore=left_out)
    make_files(folder, 100)
    time.sleep(0.1)  # Files as new as the index would all have to be read.
    commit_all(folder)


def measure(names, rounds, pi_program, workspace, homes, writing_s):
    """For each step and contender, its times. They share the workspace, so each also meets the others' changes."""
    starts = {"pi": pi(pi_program)} if pi_program else {}
    starts |= {mode: fc_agent("--mode", mode) for mode in MODES}
    times = {name: {who: [] for who in ("bare", *starts)} for name in names}
    contenders = {}
    try:
        for who, argv in starts.items():
            contenders[who] = Contender(who, argv, workspace, homes / who, writing_s)
        for contender in contenders.values():
            contender.begin()
        for name in names:
            step = STEPS[name]
            for number in range(rounds // 4 if step.is_paced else rounds):
                if step.bare:
                    times[name]["bare"].append(time_bare(step.bare(number), workspace))
                for who, contender in contenders.items():
                    time.sleep(SETTLE_S)
                    times[name][who].append(contender.time(step, number))
    finally:
        for contender in contenders.values():
            contender.close()
    return times


def report(times):
    columns = list(next(iter(times.values())))
    print(f"| Step | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name, row in times.items():
        ms = {who: median(seconds) * 1000 for who, seconds in row.items() if seconds}
        cells = {who: f"{value:.1f}" for who, value in ms.items()}
        if "pi" in ms:
            cells |= {mode: f"{cells[mode]} ({ms[mode] / ms['pi']:.2f}x)" for mode in MODES}
        print(f"| {name} | {' | '.join(cells.get(who, '') for who in columns)} |")


def report_first_command(times, workspace):
    """Only if no other command ran before the first that changes a file, for any would have begun the survey."""
    if next((name for name in times if STEPS[name].tool == "bash"), None) == "bash-change":
        row = times["bash-change"]
        status = median(time_bare(["git", "status"], workspace) for _ in range(5))
        firsts = (f"{row[mode][0]:.2f} s in {mode} ({row[mode][0] / status:.1f}x)" for mode in MODES)
        print(f"`git status` takes {status:.3f} s, and the first command {' and '.join(firsts)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"of {', '.join(STEPS)}; all by default")
    parser.add_argument("--pi", metavar="PROGRAM", help="pi's command; it needs its Node on the PATH")
    parser.add_argument("--rounds", type=int, default=40, choices=range(4, 81), metavar="4..80")
    parser.add_argument("--files", type=int, help="use this many tiny files instead of the standard library")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="make the repository here, or use it again")
    parser.add_argument(
        "--writing", type=float, default=0, metavar="SECONDS", help="from a tool's name to its call's end"
    )
    given = parser.parse_args()
    if unknown := set(given.steps) - set(STEPS):
        parser.error(f"no such step: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        workspace = given.keep or Path(scratch, "repository")
        if not workspace.exists():
            make_repository(workspace, given.files)
        times = measure(given.steps or list(STEPS), given.rounds, given.pi, workspace, Path(scratch), given.writing)
        report(times)
        report_first_command(times, workspace)


if __name__ == "__main__":
    main()
