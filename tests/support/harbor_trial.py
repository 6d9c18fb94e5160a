"""Run by Harbor's Python: one attempt at a task, as Harbor makes it, with this machine in the container's place.

Its argument is a JSON object with `root`, `instruction`, and `options`. It prints what Harbor is told.
A file named `time-is-up` in the workspace stands for the end of the time allowed.
"""

import asyncio
import json
import os
import shutil
import signal
import sys
from pathlib import Path, PurePosixPath

from harbor.agents.factory import AgentFactory
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths
from harbor.utils.trajectory_validator import TrajectoryValidator

given = json.loads(sys.argv[1])
root = Path(given["root"])


def placed(text):
    return text.replace("/installed-agent", str(root / "installed-agent"))


class Local(BaseEnvironment):
    """Like a container, it has none of Harbor's keys, and a command is over when its output is closed."""

    @staticmethod
    def type():
        return "local"

    def _validate_definition(self):
        pass

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, placed(target_path))

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        if "apt-get" in command:
            raise RuntimeError("This test installs no system package. It needs bash, curl and git.")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("ANTHROPIC", "OPENAI"))}
        process = await asyncio.create_subprocess_exec(
            *("bash", "-c", placed(command)),
            cwd=root / "app",
            env=inherited | (env or {}),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        try:
            out, err = await process.communicate()
        except asyncio.CancelledError:
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            raise
        return ExecResult(stdout=out.decode(), stderr=err.decode(), return_code=process.returncode)

    start = stop = upload_dir = download_file = download_dir = None


async def main():
    logs, paths = root / "logs", TrialPaths(root / "trial")
    for folder in (logs, root / "app"):
        folder.mkdir(parents=True, exist_ok=True)
    environment = Local(root, "task", "trial", paths, EnvironmentConfig())
    agent = AgentFactory.create_agent_from_import_path(
        "fc_agent.harbor:FcAgent",
        logs_dir=logs,
        model_name="anthropic/claude-sonnet-4-5",
        environment_logs_dir=PurePosixPath(logs),
        **given["options"],
    )
    await agent.setup(environment)
    context, error = AgentContext(), None
    running = asyncio.create_task(agent.run(given["instruction"], environment, context))
    while not running.done():
        if (root / "app" / "time-is-up").exists():
            running.cancel()
        await asyncio.wait([running], timeout=0.1)
    if running.cancelled() or running.exception():
        error = "timeout" if running.cancelled() else repr(running.exception())
    assert context.is_empty(), "Harbor would not ask for the usage."
    agent.populate_context_post_run(context)
    validator, trajectory = TrajectoryValidator(), logs / "trajectory.json"
    flaws = (validator.validate(trajectory), validator.get_errors())[1] if trajectory.exists() else None
    print(json.dumps({**context.model_dump(), "error": error, "flaws": flaws, "version": agent.version()}))


asyncio.run(main())
