"""Git's own files, read without running git."""

import os
import re
import stat
from functools import lru_cache
from pathlib import Path

from fc_agent.workspace.paths import OUT_OF_REACH

_EXCLUDES_FILE = re.compile(r'(?im)^[ \t]*excludesfile[ \t]*=[ \t]*"?([^"#;\r\n]*)')
_MAX_BYTES = 8_000_000
_ROOM_TO_GROW = 2**16
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def read_small(path: Path) -> str:
    """The text of a regular file, spelled as file names are; "" if there is none to read."""
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):  # Opening a FIFO would wait for a writer.
            return ""
        with open(path, "rb", buffering=0) as file:
            data = file.read(min(status.st_size + _ROOM_TO_GROW, _MAX_BYTES))  # All that is asked for is allocated.
    except ValueError:
        return ""
    except OSError as error:
        if error.errno not in OUT_OF_REACH:
            raise
        return ""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data.decode("utf-16", "replace")
    return os.fsdecode(data.removeprefix(b"\xef\xbb\xbf"))


@lru_cache(maxsize=8_192)
def lineage(path: Path) -> tuple[Path, ...]:
    """The path and the folders above it. Every step asks for the same ones, and pathlib is slow."""
    return (path, *path.parents)


def repository_root(folder: Path) -> Path | None:
    return next((each for each in lineage(folder) if os.path.exists(f"{each}/.git")), None)


def git_dir_of(root: Path) -> Path:
    """In a worktree or a submodule, `.git` is a file that points to the folder."""
    return root / (read_small(root / ".git").removeprefix("gitdir:").strip() or ".git")


def common_dir(root: Path) -> Path:
    """Where all worktrees of a repository keep their branches and `info/exclude`."""
    own = git_dir_of(root)
    return own / read_small(own / "commondir").strip()


def excludes_file(root: Path) -> Path:
    """The user's own ignore rules, which hold in every repository."""
    user = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
    configs = (user / "config", Path(os.path.expanduser("~/.gitconfig")), common_dir(root) / "config")
    named = [value for config in configs for value in _EXCLUDES_FILE.findall(read_small(config))]
    return root / os.path.expanduser(named[-1].strip()) if named else user / "ignore"


def describe_head(root: Path) -> str:
    head = read_small(git_dir_of(root) / "HEAD").strip()
    if _OBJECT_ID.fullmatch(head):
        return f"detached HEAD {head[:12]}"
    common = common_dir(root)
    # The reftable format is binary, and leaves only a placeholder in HEAD.
    if not head.startswith("ref: refs/") or os.path.isdir(common / "reftable"):
        return "a repository, HEAD unknown"
    ref = head.removeprefix("ref: ")
    commit = _commit_of(ref, common)
    return f"branch {ref.removeprefix('refs/heads/')}, " + (f"HEAD {commit[:12]}" if commit else "no commits yet")


def head_above(folder: Path) -> str:
    """`describe_head` for the repository that holds `folder`, or "" if none does."""
    return describe_head(root) if (root := repository_root(folder)) else ""


def _commit_of(ref: str, common: Path) -> str | None:
    found = read_small(common / ref).strip()
    if not found:
        before, named, _ = read_small(common / "packed-refs").partition(f" {ref}\n")
        found = before.rpartition("\n")[2] if named else ""
    return found if _OBJECT_ID.fullmatch(found) else None
