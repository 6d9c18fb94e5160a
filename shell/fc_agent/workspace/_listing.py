"""Which files make up a workspace. These calls block.

Git is asked only for names and for what its index holds. Where that may make it read a file, its filters are switched
off. It runs nothing of the repository's, and it writes nothing.
"""

import os
import re
import subprocess
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from fc_agent.workspace.processes import command_environment

_MAX_WALKED = 50_000
_GIT_TIMEOUT_S = 30
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_LITERAL_PATHSPECS")
_INERT = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
_INDEX_ENTRY = re.compile(r"\d+ (\w+) 0\t([^\0]+)\0  ctime: (\d+):(\d+)\n.*\n.*\n.*\n  size: (\d+)")


def list_files(folder: Path) -> list[str]:
    """The paths that git does not ignore, a nested repository as one. Where git cannot say, the shallowest files."""
    listed = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return list(_walk(folder)) if listed is None else listed.split("\0")[:-1]


def index_file(folder: Path) -> str | None:
    """Absolute, or relative to `folder`."""
    path = _git(folder, "rev-parse", "--git-path", "index")
    return path and path.removesuffix("\n")


def indexed_files(folder: Path) -> tuple[set[str], set[str]] | None:
    """The paths that `restamped_files` looks at, and the indexed ones that it passes over, such as submodules."""
    if (listed := _git(folder, "ls-files", "-z", "-v", "--stage")) is None:
        return None
    checked: set[str] = set()
    skipped: set[str] = set()
    for entry in listed.split("\0")[:-1]:
        (checked if entry.startswith(("H 100", "H 120")) else skipped).add(entry.partition("\t")[2])
    return checked, skipped


def untracked_files(folder: Path) -> set[str] | None:
    return _names(_git(folder, "ls-files", "-z", "--others", "--exclude-standard"))


def restamped_files(folder: Path) -> set[str] | None:
    """The indexed paths whose stamps, to the second, are not those in the index."""
    names = _names(_git(folder, "config", "-z", "--list", "--name-only"))
    filters = {name.rpartition(".")[0] for name in names or () if name.startswith("filter.")}
    if names is None or any("=" in name for name in filters):  # `-c` cannot spell such a name.
        return None
    settings = ["core.trustctime=true", "core.checkStat=default"]
    settings += [f"{name}.{key}=" for name in filters for key in ("clean", "process", "required")]
    options = [word for setting in settings for word in ("-c", setting)]
    return _names(_git(folder, *options, "diff-files", "-z", "--name-only", "--relative", "--ignore-submodules=all"))


def _names(listed: str | None) -> set[str] | None:
    return None if listed is None else set(listed.split("\0")[:-1])


def is_ignored(path: Path) -> bool:
    # Asking from the nearest folder puts the question to the innermost repository.
    folder = next(parent for parent in path.parents if os.path.isdir(parent))
    return _git(folder, "check-ignore", "-q", f"./{path.relative_to(folder)}") is not None


def indexed_blobs(folder: Path) -> Iterator[tuple[str, str, int, int]]:
    """Each indexed path with its blob's id, and the ctime (ns) and size that its file had when it held that blob."""
    for entry in _INDEX_ENTRY.finditer(_git(folder, "ls-files", "-z", "--stage", "--debug") or ""):
        blob, path, seconds, nanoseconds, size = entry.groups()
        yield path, blob, int(seconds) * 10**9 + int(nanoseconds), int(size)


def _git(folder: Path, *arguments: str) -> str | None:
    """None if git is missing, finds no repository or says no."""
    env = {name: value for name, value in command_environment(os.environ).items() if name not in _OTHER_REPOSITORY}
    env["PATH"] = os.pathsep.join(filter(os.path.isabs, os.get_exec_path())) or os.defpath
    try:
        result = subprocess.run(
            ["git", "-c", "core.fsmonitor=", "-c", "safe.bareRepository=explicit", *arguments],
            cwd=folder,
            env=env | _INERT,
            stdin=subprocess.DEVNULL,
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
