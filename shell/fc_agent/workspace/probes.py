"""What a model would spend its first steps asking: whether the tree is dirty, and what the project is built with.

The project may be a stranger's, so nothing of it is run: no program in it, and none that its git settings name.
"""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from fc_agent.workspace.gitfiles import read_small
from fc_agent.workspace.processes import program_path
from fc_agent.workspace.walk import one_line

_PATIENCE_S = 0.5
"""For all the programs together. A session does not wait longer for its background."""
_NAMED_CHANGES = 5
_LANGUAGES = {
    ("python3", "--version"): ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile", ".py"),
    ("node", "--version"): ("package.json", ".js", ".mjs", ".ts"),
    ("go", "version"): ("go.mod", ".go"),
    ("rustc", "--version"): ("Cargo.toml", ".rs"),
    ("ruby", "--version"): ("Gemfile", ".rb"),
    ("php", "--version"): ("composer.json", ".php"),
    ("javac", "-version"): ("pom.xml", "build.gradle", "build.gradle.kts"),
}
"""How to ask for a language's version, and how the names that call for it end."""
_MANAGERS = {
    "uv.lock": "uv",
    "poetry.lock": "poetry",
    "pdm.lock": "pdm",
    "Pipfile": "pipenv",
    "requirements.txt": "pip",
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "Cargo.toml": "cargo",
    "Gemfile": "bundle",
    "composer.json": "composer",
    "pom.xml": "mvn",
}
_VERSION = r"\d+\.\d+(?:\.\d+)?"


class Probes(ExitStack):
    """Runs programs side by side, and ends those that are still running when it is closed."""

    def __init__(self, workspace: Path, env: Mapping[str, str]) -> None:
        super().__init__()
        self._workspace, self._deadline = workspace, time.monotonic() + _PATIENCE_S
        self._path = program_path(env)
        # Version managers would otherwise download what they lack. GIT_DIR and its like would name another repository.
        self._env = {name: value for name, value in env.items() if not name.startswith("GIT_")}
        self._env |= {
            "GOTOOLCHAIN": "local",
            "RUSTUP_AUTO_INSTALL": "0",
            "GIT_NO_LAZY_FETCH": "1",
            "GIT_ALLOW_PROTOCOL": "",
        }

    def facts(self, in_repository: bool) -> list[str]:
        names: list[str] = []
        with suppress(PermissionError, FileNotFoundError):
            names = sorted(os.listdir(self._workspace))
        wanted = [argv for argv, ends in _LANGUAGES.items() if any(name.endswith(ends) for name in names)]
        asked = {argv[0]: self._start(*argv) for argv in wanted}
        changes = [f"Uncommitted: {self._changes()}"] if in_repository else []
        tools = [self._version(program, process) for program, process in asked.items()]
        tools += [f"{each}{self._absence(each)} (by {name})" for name, each in _MANAGERS.items() if name in names]
        tools += filter(None, (self._environment(name) for name in (".venv", "venv", "env") if name in names))
        if "package.json" in names:
            tools.append(f"node_modules is {'there' if 'node_modules' in names else 'missing'}")
        return [*changes, *([f"Toolchain: {'; '.join(tools)}"] if tools else [])]

    def _changes(self) -> str:
        git = [
            "git",
            "-C",
            str(self._workspace),
            "--no-optional-locks",
            "-c",
            "core.fsmonitor=",
            "-c",
            "safe.bareRepository=explicit",
        ]
        settings = self._output(self._start(*git, "config", "-z", "--list", "--name-only"))
        filters = {name.rpartition(".")[0] for name in (settings or "").split("\0") if name.startswith("filter.")}
        if settings is None or any("=" in name for name in filters):  # `-c` cannot switch such a filter off.
            return "not known"
        git += [
            word for name in filters for key in ("clean", "process", "required") for word in ("-c", f"{name}.{key}=")
        ]
        status = self._output(
            self._start(*git, "status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=all", ".")
        )
        if status is None:
            return "not known"
        changes = status.split("\0")[:-1]
        named = ", ".join(one_line(each.strip()[:80]) for each in changes[:_NAMED_CHANGES])
        more = f", and {len(changes) - _NAMED_CHANGES} more" if len(changes) > _NAMED_CHANGES else ""
        return f"the tree is dirty ({named}{more})" if changes else "nothing, the tree is clean"

    def _version(self, program: str, process: "subprocess.Popen[bytes] | None") -> str:
        version = re.search(_VERSION, self._output(process) or "")
        bare_name = " (there is no `python`)" if program == "python3" and self._absence("python") else ""
        return f"{program} {version[0]}{bare_name}" if version else f"{program}{self._absence(program)}"

    def _environment(self, name: str) -> str:
        if not (settings := read_small(self._workspace / name / "pyvenv.cfg")):
            return ""
        version = re.search(rf"^version(?:_info)? = ({_VERSION})", settings, re.MULTILINE)
        is_active = str(self._workspace / name / "bin") in self._path.split(os.pathsep)
        use = "active" if is_active else f"not active: run {name}/bin/python"
        return f"venv {name} ({f'Python {version[1]}, ' if version else ''}{use})"

    def _absence(self, program: str) -> str:
        return "" if shutil.which(program, path=self._path) else " is not installed"

    def _start(self, program: str, *arguments: str) -> "subprocess.Popen[bytes] | None":
        found = shutil.which(program, path=self._path)
        if found is None or Path(found).is_relative_to(self._workspace):
            return None
        try:
            process = subprocess.Popen(
                [found, *arguments],
                cwd="/",
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError:
            return None  # The snapshot then says that it does not know.
        self.enter_context(process)
        self.callback(_end, process)
        return process

    def _output(self, process: "subprocess.Popen[bytes] | None") -> str | None:
        """None unless it ended well, and in time."""
        with suppress(subprocess.TimeoutExpired):
            if process is not None:
                output, _ = process.communicate(timeout=max(0.01, self._deadline - time.monotonic()))
                return None if process.returncode else os.fsdecode(output)
        return None


def _end(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
