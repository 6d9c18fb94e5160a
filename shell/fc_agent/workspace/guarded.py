"""The files that would let a command get code run outside the sandbox later, as git's hooks do.

One that exists is mounted read-only. A missing one, or a link, cannot be: a folder gets an empty stand-in for as long
as commands run, and the rest is looked at when the command has ended.
"""

import fcntl
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count, islice
from pathlib import Path

from fc_agent.workspace.gitfiles import common_dir, git_dir_of, lineage, read_small, repository_root
from fc_agent.workspace.handover import handed_over
from fc_agent.workspace.ignores import rules_above

_IN_A_PROJECT = (".fc-agent", ".mcp.json", ".claude/settings.json", ".claude/settings.local.json", ".claude/hooks")
_RUNS_FOR_A_VIEW = (
    r"(?im)(?:^|\])\s*(external|textconv|command|clean|smudge|process|program|path|uploadpack|sshcommand)\s*="
    r"(?! *git-lfs [\w -]+(%f)?$)"
)
_MAX_NESTED = 32
"""Each adds mounts to every command."""
_IN_A_GIT_DIR = ("config", "config.worktree", "commondir", "hooks")
_NAMES_A_PATH = r'(?im)^\s*(hookspath|path)\s*=\s*"?([^"#;\n]+?)"?\s*(?:[#;].*)?$'
_HARMLESS_LINE = (
    r'(?i)\s*(\[(core|user|commit|init|extensions|(remote|branch) "[\w./-]+")\]|(repositoryformatversion|filemode|bare'
    r"|logallrefupdates|ignorecase|symlinks|precomposeunicode|autocrlf|objectformat|refstorage|name|email|gpgsign"
    r"|defaultbranch|url|fetch|remote|merge)\s*=[^\\]*)?\s*"
)


@lru_cache(maxsize=8_192)
def as_path(*parts: Path | str) -> Path:
    """Every command names the same paths, and a `Path` is slow to make, and to hash or print for the first time."""
    return Path(*parts)


def real(path: Path) -> Path:
    return as_path(os.path.realpath(path))


def git_storage(workspace: Path) -> Path | None:
    """The git folder that a worktree or a submodule commits to.

    It counts only if it points back to the workspace. Otherwise a `.git` file could make any folder writable.
    """
    own = real(git_dir_of(workspace))
    if own.parent.name == "worktrees" and real(own / read_small(own / "gitdir").strip()) == workspace / ".git":
        return own.parent.parent
    back = re.search(r"(?m)^\s*worktree = (.+)$", read_small(own / "config"))
    return own if back and real(own / back[1]) == workspace else None


def guarded_in(folder: Path, home: Path) -> Iterator[Path]:
    """The guarded paths of a workspace or an added folder. They need not exist."""
    root = repository_root(folder)
    for each in (folder, *(parent for parent in lineage(folder)[1:] if root in lineage(parent))):
        yield from (as_path(each, name) for name in _IN_A_PROJECT)
    if root:
        yield from guarded_by_git(root, home)


def guarded_by_git(root: Path, home: Path) -> Iterator[Path]:
    if (entry := as_path(root, ".git")).is_symlink() or not entry.is_dir():
        yield entry
    configs = [as_path(home, ".gitconfig"), as_path(home, ".config/git/config")]
    for git_dir in _with_dependants(real(common_dir(root))):
        yield from (as_path(git_dir, name) for name in _IN_A_GIT_DIR)
        configs.append(as_path(git_dir, "config"))
    for config in islice(configs, 100):  # It grows by the files that are included.
        for key, value in re.findall(_NAMES_A_PATH, read_small(config)):
            is_included = key.lower() == "path"
            path = home / value[2:] if value.startswith("~/") else (config.parent if is_included else root) / value
            configs += [path] * is_included
            yield path.parent if path.name == "_" else path  # Husky's hooks only call those in the folder above.


def git_may_run_programs(folder: Path) -> bool:
    """Whether `git status` or `git diff` could start something that came with this folder."""
    if any(os.path.isfile(each / "HEAD") for each in lineage(folder)):
        return True  # Even a clone can bring a bare repository along.
    if (root := repository_root(folder)) is None:
        return False
    for git_dir in _with_dependants(real(common_dir(root))):
        config = f"{read_small(git_dir / 'config')}\n{read_small(git_dir / 'config.worktree')}"
        hooks = [git_dir / "hooks", *(root / value for _, value in re.findall(_NAMES_A_PATH, config))]
        if re.search(_RUNS_FOR_A_VIEW, config) or any(os.path.exists(each / "post-index-change") for each in hooks):
            return True
    return False


def nested_repositories(workspace: Path, repositories: Iterable[str]) -> list[Path]:
    """The first of these that lie below the workspace. Not ignored ones: a build must be able to delete its clones."""
    top = repository_root(workspace) or workspace
    below = (root for root in map(Path, repositories) if workspace in root.parents)
    return list(islice((root for root in below if rules_above(root, top, workspace) is not None), _MAX_NESTED))


def _with_dependants(git_dir: Path) -> Iterator[Path]:
    """The git folder, and those of its worktrees and submodules."""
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
        missing = [path for path in paths if not os.path.exists(path)]
        self._missing = [each for path in missing for each in {path, real(path)} if not os.path.lexists(each)]
        steps = {each for path in paths for each in lineage(path)}
        self._links = {each: target for each in steps if (target := _target(each))}
        self._no_repository = None if os.path.lexists(workspace / ".git") else workspace / ".git"

    def undo(self) -> list[str]:
        """A line for each file that was set aside."""
        changed = {link: target for link, target in self._links.items() if _target(link) != target}
        suspects = [*changed, *self._missing, *(_unsafe_in(self._no_repository) if self._no_repository else ())]
        lines = [set_aside(path, "can run code") for path in suspects if os.path.lexists(path)]
        for link, target in changed.items():
            with suppress(OSError):
                link.symlink_to(target)
        return lines


def _target(path: Path) -> str:
    return os.readlink(path) if os.path.islink(path) else ""


def _unsafe_in(new: Path) -> Iterator[Path]:
    """What could run code in a `.git` that a command has made. A plain `git init` leaves nothing of the kind."""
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


def set_aside(path: Path, why: str) -> str:
    names = (path.with_name(f"{path.name}.blocked{number or ''}") for number in count())
    aside = next(each for each in names if not os.path.lexists(each))
    try:
        if not os.access(path.parent, os.W_OK):
            path.parent.chmod(path.parent.stat().st_mode | stat.S_IRWXU)
        path.rename(aside)
    except OSError as error:
        return f"{path} appeared during a sandboxed command, {why}, and could not be renamed: {error.strerror}."
    return f"{path} appeared during a sandboxed command and {why}, so it was renamed to {aside.name}."
