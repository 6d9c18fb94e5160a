"""Lets Harbor score this agent: `harbor run --agent fc_agent.harbor:FcAgent`. See docs/scoring.md.

This runs in Harbor's process. It installs this copy of fc-agent in the task's container and runs the command there.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed import base
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

import fc_core
from fc_agent.settings.presets import PRESETS, named_provider

__all__ = ["FcAgent"]

_ROOT = "/installed-agent/fc-agent"
"""Off the PATH and with a Python of its own, so that the task's tools are neither changed nor relied on."""
_PROGRAM = f"{_ROOT}/venv/bin/fc-agent"
_HOME, _EVENTS, _LOG = "fc-agent", "fc-agent.jsonl", "fc-agent.txt"
"""In the trial's folder of logs, which Harbor keeps even after a timeout."""
_GRADED = (0, 3, 4, 5, 6)
"""The exit codes of a turn that ran its course. Whether it solved the task is for the grader to say."""
_ERRORS = {
    "auth": base.AgentAuthenticationError,
    "quota": base.ApiUsageLimitError,
    "rate_limit": base.ApiRateLimitError,
    "overloaded": base.ApiOverloadedError,
    "context_overflow": base.ContextWindowExceededError,
    "not_found": base.ModelNotFoundError,
    "server": base.ApiInternalServerError,
    "transport": base.NetworkConnectionError,
    "timeout": base.ApiResponseStalledError,
    "refused": base.AgentSafetyRefusalError,
}
"""By our kind of failure. Harbor's `--retry-include` goes by these classes."""


class _Options(InstalledAgentOptions):
    max_steps: int | None = None
    max_cost: float | None = None
    python: str | None = None
    """An interpreter in the container. Without it, uv downloads one."""


class FcAgent(base.BaseInstalledAgent):
    capabilities = AgentCapabilities(atif=True, reasoning_effort=True, native_web_tools=True)
    options_model = _Options

    @staticmethod
    def name() -> str:
        return "fc-agent"

    def get_version_command(self) -> str:
        return f"{_PROGRAM} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    async def install(self, environment: BaseEnvironment) -> None:
        await self.ensure_system_dependencies(environment, ("curl", "bash", "git"))
        await self.exec_as_root(environment, f"mkdir -p {_ROOT}")
        with TemporaryDirectory() as folder:
            wheel = _wheel_of_this_copy(Path(folder))
            await environment.upload_file(wheel, f"{_ROOT}/{wheel.name}")
        python = shlex.quote(self.options.python) if self.options.python else "3.13 --managed-python"
        steps = (
            f'cd {_ROOT} && export PATH="$PATH:$PWD/uv" UV_UNMANAGED_INSTALL="$PWD/uv"',
            'export UV_PYTHON_INSTALL_DIR="$PWD/python" UV_NO_CONFIG=1',
            "{ command -v uv || curl -LsSf https://astral.sh/uv/install.sh | sh; }",
            f"uv venv --clear --python {python} venv",
            f"uv pip install --python venv ./{wheel.name}",
            "chmod -R a+rX .",
        )
        await self.exec_as_root(environment, " && ".join(steps))

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        logs = self.environment_logs_dir
        # As a file, since an argument has a limit on its size and shows in the task's `ps` and `pkill -f`.
        await self._upload_config_text(
            environment, content=self.render_instruction(instruction), remote_path=f"{_ROOT}/task", filename="task"
        )
        events, log = (shlex.quote(str(logs / name)) for name in (_EVENTS, _LOG))
        ran = await environment.exec(
            command=f"{shlex.join([_PROGRAM, 'run', *self._arguments()])} <{_ROOT}/task >{events} 2>{log}",
            env={**self._variables(), "FC_AGENT_HOME": str(logs / _HOME)},
        )
        if ran.return_code in _GRADED:
            return
        last, said = [(await environment.exec(command=f"tail -n 5 {each}")).stdout or "" for each in (events, log)]
        result = _result_in(last)
        error = result.get("error") or {}
        raise _ERRORS.get(error.get("kind") or result.get("stop_reason", ""), base.NonZeroAgentExitCodeError)(
            f"fc-agent exited with {ran.return_code}: {error.get('message') or said.strip() or ran.stderr or ''}"
        )

    def populate_context_post_run(self, context: AgentContext) -> None:
        """From what was stored as the turn went, so a trial that timed out has its usage and trajectory too."""
        try:
            if not (sessions := self._ask("sessions", "list", "--json")):
                return
            total = self._ask("usage", "--json")["total"]
            trajectory = self._ask("sessions", "export", sessions[0]["id"], "--format", "atif")
        except subprocess.CalledProcessError as error:  # Raising would cost the trial its grade.
            self.logger.error("fc-agent's usage and trajectory cannot be read: %s", error.stderr)
            return
        metrics = trajectory["final_metrics"]
        context.n_input_tokens = metrics["total_prompt_tokens"]
        context.n_output_tokens = metrics["total_completion_tokens"]
        context.n_cache_tokens = metrics["total_cached_tokens"]
        # A response is priced a moment after it is journalled. A kill in between leaves the cost unknown.
        context.cost_usd = total["cost_usd"] if total["usage"]["input"] == context.n_input_tokens else None
        context.metadata = {"session_id": sessions[0]["id"], "stop_reason": sessions[0]["stop_reason"]}
        metrics["total_cost_usd"] = context.cost_usd
        (self.logs_dir / "trajectory.json").write_text(json.dumps(trajectory, indent=2), encoding="utf-8")

    def _arguments(self) -> list[str]:
        # The container is the sandbox, and the grader may need a service that the agent started.
        arguments = ["--mode=danger", "--keep-jobs", "--output=jsonl"]
        given = {
            "model": self.model_name,
            "effort": self.options.reasoning_effort,
            "max-steps": self.options.max_steps,
            "max-cost": self.options.max_cost,
        }
        arguments += [f"--{name}={value}" for name, value in given.items() if value is not None]
        return arguments + (["--deny=WebFetch", "--deny=WebSearch"] if self.options.disable_web_search else [])

    def _variables(self) -> dict[str, str]:
        """Those of the model's provider, and no other's. Harbor itself adds what `--agent-env` gives."""
        if (provider := named_provider(self.model_name)) is None:
            return {}
        names: list[str] = []
        for preset in filter(None, (PRESETS[provider], PRESETS[provider].for_claude)):
            names += [*preset.key_variables, preset.url_variable, *preset.header_variables, preset.headers_variable]
            names += re.findall(r"\b[A-Z_]{2,}\b", preset.base_url + preset.url_tail)
        return {name: value for name in names if name and (value := self._get_env(name))}

    def _ask(self, *arguments: str) -> Any:
        """Runs the command here, on the trial's home. None of the user's own settings apply."""
        home = str((self.logs_dir / _HOME).absolute())
        env = {name: value for name, value in os.environ.items() if not name.startswith("FC_AGENT_")}
        command = [sys.executable, "-m", "fc_agent", *arguments]
        done = subprocess.run(
            command, env=env | {"FC_AGENT_HOME": home}, cwd=self.logs_dir, capture_output=True, check=True
        )
        return json.loads(done.stdout)


def _result_in(lines: str) -> dict[str, Any]:
    """The object that ends `--output jsonl`. A command that could not start, or was killed, printed none."""
    try:
        last = json.loads(lines.rstrip().rpartition("\n")[2])
    except ValueError:
        return {}
    return dict(last) if last.get("type") == "result" else {}


def _wheel_of_this_copy(folder: Path) -> Path:
    """What is scored is the code that is installed beside Harbor, whether it came from a checkout or from a URL."""
    installed = distribution("fc-agent")
    stem = f"fc_agent-{installed.version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as wheel:
        for package in (Path(__file__).parent, Path(fc_core.__file__).parent):
            for file in package.rglob("*"):
                if file.is_file() and "__pycache__" not in file.parts:
                    wheel.write(file, file.relative_to(package.parent))
        for name in ("METADATA", "WHEEL", "entry_points.txt"):
            wheel.writestr(f"{stem}.dist-info/{name}", installed.read_text(name) or "")
        record = f"{stem}.dist-info/RECORD"
        wheel.writestr(record, "".join(f"{name},,\n" for name in (*wheel.namelist(), record)))
    return path
