"""Confining a command with bubblewrap."""

import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeAlias

from fc_agent.base.homes import Homes
from fc_agent.workspace._gitfiles import repository_root
from fc_agent.workspace._guards import (
    Watch,
    git_storage,
    guarded_by_git,
    guarded_in,
    nested_repositories,
    real,
    stand_in,
)
from fc_agent.workspace.processes import StartError, run_process
from fc_agent.workspace.sandbox_settings import SandboxSettings

_View: TypeAlias = Literal["writable", "read-only", "hidden"]

# No --die-with-parent: that follows the thread that started bwrap, and trio retires idle threads. No --new-session:
# `run_process` gives a session without a terminal, and ends the sandbox by killing its first process in that session.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
_CREDENTIALS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".password-store", ".pki", ".mozilla"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".vault-token", ".s3cfg", ".boto"),
    *(".env", ".Xauthority", ".bash_history", ".zsh_history", ".claude.json", ".claude/.credentials.json"),
    *(".codex/auth.json", ".gemini", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".terraform.d/credentials.tfrc.json"),
    *(".cache/huggingface/token", ".local/share/keyrings"),
)
_CREDENTIALS_IN_CONFIG = ("gh", "glab-cli", "gcloud", "git/credentials", "rclone", "op", "sops", "google-chrome")
_FILE_TROUBLE = r"Read-only file system|Device or resource busy|Permission denied|EROFS|(?m:^bwrap: )"
_NETWORK_TROUBLE = r"(?i)unreachable|resolve host|name resolution|Connection refused|connect to|EAI_AGAIN|ECONNREFUSED"
_TMP = Path("/tmp")

_probed: dict[str, str] = {}
"""For each bwrap that this process has tried: why it does not work, or ""."""


def find_bwrap(environ: Mapping[str, str], workspace: Path) -> str | None:
    """Never one that the project supplies, or that a command could have written."""
    folders = [each for each in os.get_exec_path(environ) if os.path.isabs(each)]
    outside = [each for each in folders if not real(Path(each)).is_relative_to(workspace)]
    return shutil.which("bwrap", path=os.pathsep.join(outside))


async def why_unavailable(bwrap: str | None) -> str:
    """Empty if the sandbox works here. Only running it can tell."""
    if sys.platform != "linux":
        return "There is no sandbox for this system yet."
    if bwrap is None:
        return "bwrap is not on the PATH. Install bubblewrap."
    if bwrap not in _probed:
        said = bytearray()
        try:
            argv = [bwrap, *_ISOLATION, "/bin/sh", "-c", ":"]
            ended = await run_process(argv, cwd=Path("/"), env={}, on_output=said.extend, timeout_s=20)
            why = said.decode(errors="replace").strip()[:300] or f"exit code {ended.code}"
            _probed[bwrap] = f"bwrap cannot run here ({why}). It needs user namespaces." if ended.code else ""
        except StartError as error:
            _probed[bwrap] = str(error)
    return _probed[bwrap]


def hint_for(output: str, settings: SandboxSettings) -> str:
    """A line for the model, if a failed command's output suggests that the sandbox was the cause."""
    if re.search(_FILE_TROUBLE, output):
        return "[Sandbox: only the workspace and /tmp are writable; git's config and hooks are not; keys are hidden.]"
    if not settings.network and re.search(_NETWORK_TROUBLE, output):
        return "[Sandbox: no network, and each command has its own localhost. The user can set sandbox.network.]"
    return ""


class Sandbox:
    """One for each agent, whose commands share a private /tmp."""

    def __init__(self, workspace: Path, homes: Homes, environ: Mapping[str, str]) -> None:
        self.bwrap = find_bwrap(environ, workspace)
        self._workspace, self._homes, self._environ = workspace, homes, environ
        self._home = Path(environ.get("HOME") or os.path.expanduser("~"))
        self._temporary: str | None = None

    @contextmanager
    def around(
        self, argv: Sequence[str], settings: SandboxSettings, tell: Callable[[str], None]
    ) -> Iterator[list[str]]:
        """Gives the command line to run within the block. Raises StartError, and never falls back."""
        assert self.bwrap is not None
        with ExitStack() as cleanup:
            try:
                self._temporary = self._temporary or tempfile.mkdtemp(prefix="fc-agent-tmp-")
                cleanup.enter_context(stand_in(self._workspace / ".fc-agent"))
                views, guarded = self._plan(settings)
                watch = Watch(guarded, self._workspace)
                mounts = list(_mounts(views, self._temporary))
            except (OSError, ValueError) as error:
                raise StartError(f"Nothing ran: the sandbox could not be prepared: {error}") from error
            network = ["--share-net"] if settings.network else []
            place = ["--setenv", "TMPDIR", "/tmp", "--chdir", str(self._workspace)]
            try:
                yield [self.bwrap, *_ISOLATION, *network, *mounts, *place, "--", *argv]
            finally:
                for line in watch.undo():
                    tell(line)

    def close(self) -> None:
        if self._temporary is None:
            return
        for folder, below, _ in os.walk(self._temporary):  # Some tools leave read-only folders.
            for path in (os.path.join(folder, name) for name in below):
                with suppress(OSError):
                    if not os.path.islink(path):
                        os.chmod(path, stat.S_IRWXU)
        shutil.rmtree(self._temporary, ignore_errors=True)
        self._temporary = None

    @cached_property
    def _nested(self) -> list[Path]:
        return nested_repositories(self._workspace)

    def _plan(self, settings: SandboxSettings) -> tuple[dict[Path, _View], list[Path]]:
        """How each path is seen, the deepest entry deciding; and the guarded paths that a command could reach."""
        roots = [self._workspace, *_existing(map(self._named, settings.writable))]
        storage = git_storage(self._workspace)
        views: dict[Path, _View] = dict.fromkeys(_existing([Path("/run"), Path("/var/run")]), "hidden")
        for path in _existing(self._needed(settings)):
            is_covered = path.is_relative_to(_TMP) or path.is_relative_to("/run")
            if is_covered and len(path.parts) > 2 and not any(map(path.is_relative_to, roots)):
                views[path] = "read-only"
        views |= dict.fromkeys([*roots, *([storage] if storage else [])], "writable")
        views |= {path: "hidden" for path in _existing(self._secrets(settings)) if path not in roots}
        ours = [self._homes.config / "settings.json", self._homes.data / "trust"]
        candidates = [*ours, *(path for root in roots if root.is_dir() for path in guarded_in(root))]
        candidates += [path for root in self._nested if os.path.lexists(root / ".git") for path in guarded_by_git(root)]
        guarded = [path for path in candidates if "writable" in (_view_of(path, views), _view_of(real(path), views))]
        views |= {path: "read-only" for path in _existing(guarded) if _view_of(path, views) == "writable"}
        # A mount point cannot be renamed. Any other folder could be, taking a protected file away from its rule.
        for path in [*views, *(real(path.parent) / path.name for path in guarded)]:
            views |= {
                each: "writable" for each in path.parents if _view_of(each, views) == "writable" and each.is_dir()
            }
        return views, guarded

    def _needed(self, settings: SandboxSettings) -> Iterator[Path]:
        """What commands must still read, should it lie in /tmp or /run."""
        yield from (self._home, repository_root(self._workspace) or self._workspace)
        for folder in map(Path, filter(os.path.isabs, os.get_exec_path(self._environ))):
            yield folder.parent if os.path.exists(folder.parent / "pyvenv.cfg") else folder
        if settings.network:
            yield Path("/etc/resolv.conf")

    def _secrets(self, settings: SandboxSettings) -> Iterator[Path]:
        homes, config = self._homes, Path(self._environ.get("XDG_CONFIG_HOME") or self._home / ".config")
        yield from (self._home / name for name in _CREDENTIALS)
        yield from (config / name for name in _CREDENTIALS_IN_CONFIG)
        yield from (homes.config, homes.data, homes.cache, homes.config / "settings.json", homes.sessions)
        yield from (Path(self._environ[name]) for name in ("SSH_AUTH_SOCK",) if self._environ.get(name))
        yield from map(self._named, settings.hidden)

    def _named(self, given: str) -> Path:
        return self._home / given[2:] if given == "~" or given.startswith("~/") else self._workspace / given


def _existing(paths: Iterable[Path]) -> list[Path]:
    return [real(path) for path in paths if os.path.exists(path)]


def _view_of(path: Path, views: Mapping[Path, _View]) -> _View:
    return next((views[each] for each in (path, *path.parents) if each in views), "read-only")


def _mounts(views: dict[Path, _View], temporary: str) -> Iterator[str]:
    if _TMP not in views:
        # Mount points are not made in the private /tmp, where a command could swap them for links.
        tops = {Path(*path.parts[:3]) for path in views if path.is_relative_to(_TMP)}
        views = {path: views.get(path, "hidden") for path in (*tops, *views)}
    steps = sorted({_TMP, *views}, key=lambda path: (len(path.parts), path))
    emptied = [path for path in steps if views.get(path) == "hidden" and path.is_dir()]
    for path in steps:
        if path in emptied:
            yield from ("--tmpfs", str(path))
        elif path not in views:
            yield from ("--bind", temporary, str(path))
        else:
            source = os.devnull if views[path] == "hidden" else str(path)
            yield from ("--bind" if views[path] == "writable" else "--ro-bind", source, str(path))
    for path in emptied:
        yield from ("--remount-ro", str(path))
