"""Builds a saved workspace again, in a temporary folder. Recordings of both formats replay in one."""

import os
import subprocess
import tempfile
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fc_agent.base.homes import Homes
from fc_agent.providers.keys import is_secret_name
from fc_agent.testing.recording.format import MAX_ENTRIES, SavedWorkspace, damaged
from fc_agent.testing.recording.masking import Mask
from fc_agent.workspace.folders import memory_folder


class Copy(NamedTuple):
    workspace: Path
    environ: Mapping[str, str]
    homes: Homes
    mask: Mask


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="fc-agent-replay-", ignore_cleanup_errors=True) as temporary:
        yield Path(temporary).resolve()


def programs_only(*, with_keys: bool = False) -> dict[str, str]:
    """This process's variables, without those that name the user's settings, folders and secrets."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("FC_AGENT_", "XDG_", "GIT_")) and "PWD" not in name
        if with_keys or not is_secret_name(name)
    }


@contextmanager
def temporary_copy(saved: SavedWorkspace, environ: Mapping[str, str]) -> Iterator[Copy]:
    """The copy has a home of its own, which is added to `environ`."""
    with scratch_folder() as scratch:
        work, home = scratch / "work", scratch / "home"
        workspace, root = inside(work, saved.path), work / PurePosixPath(saved.path).parts[0]
        home.mkdir()
        environ = {**environ, "HOME": str(home), "FC_AGENT_HOME": str(scratch / "config")}
        homes = Homes.find(environ)
        mask = Mask({"workspace": workspace, "root": root, "config": homes.config, "home": home})
        _restore(saved, root, user_places(root, homes, home), mask)
        yield Copy(workspace, environ, homes, mask)


def user_places(root: Path, homes: Homes, home: Path) -> dict[str, Path]:
    """Each may lie inside the next."""
    return {"memory": memory_folder(homes, root), "config": homes.config, "home": home.resolve()}


def inside(folder: Path, name: str) -> Path:
    """A recording may come from anyone, so its paths must not lead out."""
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or "\0" in name or {"..", ".git"} & {each.lower() for each in path.parts}:
        raise damaged(f"{name!r} is not a path in its workspace")
    return folder / path


def _restore(saved: SavedWorkspace, root: Path, places: Mapping[str, Path], mask: Mask) -> None:
    parent = root.parent
    files = {inside(parent, name): file for name, file in saved.files.items()}
    for name, file in saved.user_files.items():
        place, _, below = name.partition("/")
        if place not in places:
            raise damaged(f"{name!r} is not one of a user's files")
        files[inside(places[place], below)] = file
    try:
        for folder in (*(inside(parent, name) for name in (saved.path, *saved.folders)), *(p.parent for p in files)):
            folder.mkdir(parents=True, exist_ok=True)
        for path, file in files.items():
            if file.link:
                path.symlink_to(os.path.relpath(inside(parent, file.link), path.parent))
                continue
            path.write_bytes(b64decode(file.base64) or mask.expand(file.text).encode())
            path.chmod(0o755 if file.executable else 0o644)
            os.utime(path, (file.modified, file.modified))
    except (OSError, ValueError, OverflowError) as error:
        raise damaged(f"its workspace cannot be built: {error}") from None
    if saved.is_repository:
        (root / ".git").mkdir()
        with suppress(OSError):  # Without git, the empty folder still marks the root.
            path_only = {"PATH": os.environ.get("PATH", os.defpath)}
            subprocess.run(["git", "init", "-q"], cwd=root, env=path_only, capture_output=True, check=False)


def omissions(saved: SavedWorkspace) -> str:
    files = {**saved.files, **saved.user_files}
    left_out = [f"{name.partition('/')[2]} ({file.left_out})" for name, file in files.items() if file.left_out]
    named = left_out[:10] + [f"{len(left_out) - 10} more, named in workspace.json"] * (len(left_out) > 10)
    beyond = [] if saved.is_complete else [f"all beyond the first {MAX_ENTRIES:,} files and folders"]
    return ", ".join([*named, *beyond, "git's history and what git ignores"])
