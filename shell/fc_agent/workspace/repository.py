"""What change tracking asks of git. These calls block.

Only `ls-files` and `cat-file` are run, in forms that read the index and the objects and never a working file. So git
runs no filter or other program that the repository names, takes no lock and writes nothing.
"""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from fc_agent.workspace.processes import command_environment, program_path
from fc_agent.workspace.versions import CTIME, INODE, Stamp

_TIMEOUT_S = 30
_INERT = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_NO_REPLACE_OBJECTS": "1"}
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_LITERAL_PATHSPECS")
_CONVERTED = ":(exclude,attr:!filter !ident !working-tree-encoding)"
_ENTRY = re.compile(r" ([^ ]++) 0\t([^\0]++)\0  ctime: ([^:]++):(.++)[^\t]++\tino: (.++)\n.++\n.++")
_INODE_BITS = 2**32 - 1
"""The index keeps no more of an inode's number."""


def git(folder: Path | str, *arguments: str, stdin: bytes = b"") -> bytes:
    """Empty if git is missing or refuses, as it does outside a repository. Raises OSError if it could not be asked."""
    env = {name: value for name, value in command_environment(os.environ).items() if name not in _OTHER_REPOSITORY}
    env["PATH"] = program_path(os.environ) or os.defpath
    try:
        result = subprocess.run(
            ["git", "-c", "core.fsmonitor=", "-c", "safe.bareRepository=explicit", *arguments],
            cwd=folder,
            env=env | _INERT,
            input=stdin,
            capture_output=True,
            timeout=_TIMEOUT_S,
            start_new_session=True,
            check=False,
        )
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return b""
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"git did not answer within {_TIMEOUT_S} s") from None
    return b"" if result.returncode else result.stdout


def _names(folder: Path | str, *arguments: str) -> list[str]:
    return os.fsdecode(git(folder, "ls-files", "-z", *arguments)).split("\0")[:-1]


def added_by_force(folder: Path | str) -> list[str]:
    """The files that git tracks although a rule ignores them."""
    return _names(folder, "--cached", "--ignored", "--exclude-standard")


def read_index(folder: Path) -> tuple[bytes, set[str]]:
    """A listing for `blobs_of_unchanged`, and the files whose blobs differ by more than line ends, as with Git LFS."""
    return git(folder, "ls-files", "-z", "--stage", "--debug"), set(_names(folder, "--", _CONVERTED))


def blobs_of_unchanged(listing: bytes, stamps: Mapping[str, Stamp], before_ns: int) -> dict[str, str]:
    """By path, the blob of each file that is the very one that git read, and last changed before `before_ns`."""
    return {
        path: blob
        for blob, path, seconds, nanoseconds, inode in map(re.Match.groups, _ENTRY.finditer(os.fsdecode(listing)))
        if (stamp := stamps.get(path))
        and stamp[CTIME] == int(seconds) * 10**9 + int(nanoseconds) < before_ns
        and stamp[INODE] & _INODE_BITS == int(inode)  # Files keep their ctimes when their folders change places.
    }


def read_blobs(folder: Path, blobs: Sequence[str]) -> dict[str, bytes]:
    """Those that git still has."""
    output, found, at = git(folder, "cat-file", "--batch", stdin="\n".join(blobs).encode()), {}, 0
    while (end := output.find(b"\n", at)) >= 0:
        name, *rest = output[at:end].decode().split()
        at = end + 1
        if len(rest) == 2:
            found[name] = output[at : (at := at + int(rest[1]))]
            at += 1
    return found


def as_checked_out(blob: bytes, size: int) -> bytes | None:
    """The bytes of the file of `size` that git stored as `blob`. None if git evened out mixed line ends."""
    data = blob if len(blob) == size else blob.replace(b"\n", b"\r\n")
    return data if len(data) == size else None
