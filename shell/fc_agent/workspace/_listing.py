"""Which files make up a workspace. These calls block.

Git is asked only for names and for what its index holds. Where that may make it read a file, its filters are switched
off. It runs nothing of the repository's, and it writes nothing.
"""

import os
import subprocess
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from fc_agent.workspace.processes import command_environment, program_path

_MAX_WALKED = 50_000
_GIT_TIMEOUT_S = 30
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_LITERAL_PATHSPECS")
_INERT = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}


def list_files(folder: Path) -> list[str]:
    """The paths that git does not ignore, a nested repository as one. Where git cannot say, the shallowest files."""
    listed = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return list(_walk(folder)) if listed is None else listed.split("\0")[:-1]


def is_ignored(path: Path) -> bool:
    # Asking from the nearest folder puts the question to the innermost repository.
    folder = next(parent for parent in path.parents if os.path.isdir(parent))
    return git(folder, "check-ignore", "-q", f"./{path.relative_to(folder)}") is not None


def git_names(folder: Path, *arguments: str, index: int | None = None) -> set[str] | None:
    listed = git(folder, *arguments, index=index)
    return None if listed is None else set(listed.split("\0")[:-1])


def git(folder: Path, *arguments: str, index: int | None = None) -> str | None:
    """None if git is missing, finds no repository or says no. `index` is an open file to use in place of git's own."""
    env = {name: value for name, value in command_environment(os.environ).items() if name not in _OTHER_REPOSITORY}
    env["PATH"] = program_path(os.environ) or os.defpath
    if index is not None:
        env["GIT_INDEX_FILE"] = f"/dev/fd/{index}"
    try:
        result = subprocess.run(
            ["git", "-c", "core.fsmonitor=", "-c", "safe.bareRepository=explicit", *arguments],
            cwd=folder,
            env=env | _INERT,
            stdin=subprocess.DEVNULL,
            pass_fds=() if index is None else (index,),
            capture_output=True,
            timeout=_GIT_TIMEOUT_S,
            start_new_session=True,
            check=True,
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return os.fsdecode(result.stdout)


def _walk(root: Path) -> Iterator[str]:
    folders, seen = deque([""]), 0
    while folders:
        folder = folders.popleft()
        try:
            with os.scandir(root / folder) as entries:
                for entry in entries:
                    if (seen := seen + 1) > _MAX_WALKED:
                        return
                    if entry.name == ".git":
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}{entry.name}/")
                    else:
                        yield folder + entry.name
        except OSError:
            continue
