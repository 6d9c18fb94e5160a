"""Other starts than the plain one: python tests/bench/start_up.py. docs/performance.md has the method."""

import os
import pty
import select
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent))

from loop_overhead import fc_agent, measure, script
from reading_server import ReadingServer, make_files

ROUNDS = 11
PROMPT = "\u203a".encode()


def to_prompt(workspace):
    """Seconds from the launch until the terminal draws its prompt."""
    with tempfile.TemporaryDirectory() as home, ReadingServer(0) as server:
        env = {"PATH": os.environ["PATH"], "HOME": home, "FC_AGENT_HOME": home, "TERM": "xterm", "LANG": "C.UTF-8"}
        command = [Path(sys.executable).with_name("fc-agent"), "--base-url", server.url, "--model", "bench"]
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (40, 100))
        began, shown = time.perf_counter(), b""
        with subprocess.Popen(command, cwd=workspace, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
            try:
                while PROMPT not in shown:
                    if not select.select([ours], [], [], 30)[0]:
                        raise SystemExit(f"No prompt came after: {shown!r}")
                    shown += os.read(ours, 65_536)
                return time.perf_counter() - began
            finally:
                process.kill()
                os.close(ours)
                os.close(theirs)


def to_request(command, workspace):
    return lambda: measure(command, 0, workspace).start_s


def main():
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as project:
        make_files(Path(project), 1000)
        Path(project, "pyproject.toml").touch()
        subprocess.run(["git", "init", "-q", project], check=True)
        starts = {
            "floor": to_request(script(sys.executable, "floor.py"), empty),
            "`run`, in an empty folder": to_request(fc_agent(), empty),
            "`run --mode auto`, in an empty folder": to_request(fc_agent("--mode", "auto"), empty),
            "`run`, in a git repository with 1,000 files": to_request(fc_agent(), project),
            "The terminal, to its prompt, in an empty folder": lambda: to_prompt(empty),
        }
        rounds = [[start() for start in starts.values()] for _ in range(ROUNDS)]
        times = [median(column) for column in zip(*rounds, strict=True)]
        for name, seconds in zip(starts, times, strict=True):
            print(f"| {name} | {seconds:.2f} s ({seconds / times[0]:.2f}x) |")
        for model in ("bench", "gpt-4.1"):
            for mode in ((), ("--mode", "auto")):
                size = measure(fc_agent("--model", model, *mode), 0, empty).sizes[0]
                print(f"First request, {' '.join((model, *mode))}: {size:,} bytes")


if __name__ == "__main__":
    main()
