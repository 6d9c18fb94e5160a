"""Runs the installed `fc-agent` command in a scratch workspace, with a scratch home and none of the user's settings."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

FC_AGENT = str(Path(sys.executable).with_name("fc-agent"))


class Finished(subprocess.CompletedProcess):
    @property
    def lines(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def result(self):
        return self.lines[-1]

    def events(self, kind):
        return [line for line in self.lines if line["type"] == kind]


class Command:
    replays = True
    """Whether the `cli` fixture ends by replaying every session. Off for a test that damages a journal."""

    def __init__(self, root):
        self.workspace, self.home = root / "my project", root / "fc home"
        self.workspace.mkdir()
        (root / "user").mkdir()
        self.env = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(root / "user"),
            "FC_AGENT_HOME": str(self.home),
            "LANG": "C.UTF-8",
        }

    def __call__(self, *arguments, stdin=None, env=None):
        with self.start(*arguments, stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE, env=env) as process:
            return self.finish(process, stdin)

    def start(self, *arguments, env=None, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        argv = [FC_AGENT, *map(str, arguments)]
        return subprocess.Popen(
            argv, cwd=self.workspace, env=self.env | (env or {}), encoding="utf-8", start_new_session=True, **streams
        )

    def finish(self, process, stdin=None):
        try:
            stdout, stderr = process.communicate(stdin, timeout=150)
        finally:
            process.kill()
        assert "Traceback" not in (stderr or ""), stderr
        return Finished(process.args, process.returncode, stdout, stderr)

    def run(self, provider, *arguments, dialect="openai-chat", output="jsonl", **how):
        """`fc-agent run` against a loopback provider, which must have refused nothing."""
        finished = self(*self.run_arguments(provider, dialect, output), *arguments, **how)
        assert provider.refused == []
        return finished

    def run_arguments(self, provider, dialect="openai-chat", output="jsonl"):
        return "run", "--provider", dialect, "--model", "test", "--base-url", provider.url, "--output", output

    def write(self, name, content):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def settings(self, **values):
        self.home.mkdir(exist_ok=True)
        (self.home / "settings.json").write_text(json.dumps(values))

    @property
    def sessions(self):
        return sorted(path.parent.name for path in self.home.glob("sessions/*/journal.jsonl*"))

    def journal(self, session_id):
        return self.home / "sessions" / session_id / "journal.jsonl"

    def assert_sessions_replay(self):
        import trio

        from fc_agent.storage.files import FileStore
        from fc_core import replay
        from fc_core.policies import default_policies

        store = FileStore(self.home / "sessions")
        for session_id in self.sessions:
            _, records = trio.run(store.read, session_id)
            divergence = replay(records, default_policies())
            assert divergence is None, f"the session {session_id} does not replay: {divergence}"


def wait_until(condition, patience_s=60):
    deadline = time.monotonic() + patience_s
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
