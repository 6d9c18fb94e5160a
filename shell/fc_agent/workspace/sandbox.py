"""Confining a command with bubblewrap.

Some files would let a command get code run outside the sandbox later, as git's hooks do. They are guarded: one that
exists is mounted read-only. A missing one, or a link, cannot be: a folder gets an empty stand-in for as long as
commands run, and the rest is looked at when the command has ended.
"""

import fcntl
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from typing import Literal, TypeAlias

from fc_agent.base.homes import Homes
from fc_agent.workspace.gitfiles import common_dir, git_dir_of, read_small, repository_root
from fc_agent.workspace.handover import handed_over
from fc_agent.workspace.processes import StartError, run_process
from fc_agent.workspace.sandbox_settings import SandboxSettings
from fc_agent.workspace.walk import Folder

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
                if handed_over():
                    self._temporary = None  # It is the kept program's /tmp now.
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


_MAX_FOLDERS = 1_000
_MAX_ENTRIES = 500
_MAX_NESTED = 32
"""Each adds mounts to every command."""
_IN_A_GIT_DIR = ("config", "config.worktree", "commondir", "hooks")
_NAMES_A_PATH = r'(?im)^\s*(hookspath|path)\s*=\s*"?([^"#;\n]+?)"?\s*(?:[#;].*)?$'
_HARMLESS_LINE = (
    r'(?i)\s*(\[(core|user|commit|init|extensions|(remote|branch) "[\w./-]+")\]|(repositoryformatversion|filemode|bare'
    r"|logallrefupdates|ignorecase|symlinks|precomposeunicode|autocrlf|objectformat|refstorage|name|email|gpgsign"
    r"|defaultbranch|url|fetch|remote|merge)\s*=[^\\]*)?\s*"
)


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def git_storage(workspace: Path) -> Path | None:
    """Where a worktree or a submodule commits to. That must point back, or a `.git` file could open up any folder."""
    own = real(git_dir_of(workspace))
    if own.parent.name == "worktrees" and real(own / read_small(own / "gitdir").strip()) == workspace / ".git":
        return own.parent.parent
    back = re.search(r"(?m)^\s*worktree = (.+)$", read_small(own / "config"))
    return own if back and real(own / back[1]) == workspace else None


def guarded_in(folder: Path) -> Iterator[Path]:
    """They need not exist."""
    yield from (folder / ".fc-agent", folder / ".mcp.json")
    if root := repository_root(folder):
        yield from guarded_by_git(root)


def guarded_by_git(root: Path) -> Iterator[Path]:
    if (root / ".git").is_symlink() or not (root / ".git").is_dir():
        yield root / ".git"
    for git_dir in _with_dependants(real(common_dir(root))):
        yield from (git_dir / name for name in _IN_A_GIT_DIR)
        for key, value in re.findall(_NAMES_A_PATH, read_small(git_dir / "config")):
            yield (git_dir if key.lower() == "path" else root) / os.path.expanduser(value)


def nested_repositories(workspace: Path) -> list[Path]:
    """The shallowest ones. Ignored folders are left out: a build must be able to delete the clones that it keeps."""
    found: list[Path] = []
    folders = [Folder.open(workspace, workspace)]  # It grows as it is read, a level at a time.
    for folder in islice(folders, _MAX_FOLDERS):
        folders += folder.list(_MAX_ENTRIES).folders
        if folder.relative and os.path.exists(os.path.join(folder.path, ".git")):
            found.append(Path(folder.path))
    return found[:_MAX_NESTED]


def _with_dependants(git_dir: Path) -> Iterator[Path]:
    yield git_dir
    for kind in ("worktrees", "modules"):
        for folder, below, files in os.walk(git_dir / kind):
            if "HEAD" in files:
                below.clear()
                yield from _with_dependants(Path(folder))


@contextmanager
def stand_in(folder: Path) -> Iterator[None]:
    """An empty folder to mount over, which git does not show. Its sticky bit marks it, and its last user removes it."""
    try:
        with suppress(FileExistsError):
            folder.mkdir(0o1777 & ~0o022)
        held = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        held = None
    if held is None:
        yield
        return
    try:
        with suppress(OSError):
            fcntl.flock(held, fcntl.LOCK_SH)
        yield
    finally:
        with suppress(OSError):
            if os.fstat(held).st_mode & stat.S_ISVTX and not handed_over():
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                folder.rmdir()
        os.close(held)


class Watch:
    """Made before a command. `undo` renames what has appeared since, and never deletes: it may be the user's."""

    def __init__(self, paths: Iterable[Path], workspace: Path) -> None:
        paths = list(paths)
        self._missing = [each for path in paths for each in {path, real(path)} if not os.path.lexists(each)]
        self._links = {each: _target(each) for path in paths for each in (path, *path.parents) if _target(each)}
        self._no_repository = None if os.path.lexists(workspace / ".git") else workspace / ".git"

    def undo(self) -> list[str]:
        """A line for each file that was set aside."""
        changed = {link: target for link, target in self._links.items() if _target(link) != target}
        suspects = [*changed, *self._missing, *(_unsafe_in(self._no_repository) if self._no_repository else ())]
        lines = [_set_aside(path) for path in suspects if os.path.lexists(path)]
        for link, target in changed.items():
            with suppress(OSError):
                link.symlink_to(target)
        return lines


def _target(path: Path) -> str:
    return os.readlink(path) if os.path.islink(path) else ""


def _unsafe_in(new: Path) -> Iterator[Path]:
    """A plain `git init` may stay."""
    if os.path.islink(new) or not os.path.isdir(new):
        yield new
        return
    config, hooks = new / "config", new / "hooks"
    yield from (new / "commondir", new / "config.worktree")
    if os.path.islink(config) or not all(re.fullmatch(_HARMLESS_LINE, each) for each in read_small(config).split("\n")):
        yield config
    try:
        if hooks.is_symlink() or not all(name.endswith(".sample") for name in os.listdir(hooks)):
            yield hooks
    except OSError:
        yield hooks


def _set_aside(path: Path) -> str:
    names = (path.with_name(f"{path.name}.blocked{number or ''}") for number in count())
    aside = next(each for each in names if not os.path.lexists(each))
    try:
        if not os.access(path.parent, os.W_OK):
            path.parent.chmod(path.parent.stat().st_mode | stat.S_IRWXU)
        path.rename(aside)
    except OSError as error:
        return f"{path} appeared during a sandboxed command, can run code, and could not be renamed: {error.strerror}."
    return f"{path} appeared during a sandboxed command and can run code, so it was renamed to {aside.name}."
